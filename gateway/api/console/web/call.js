// One call, and its trace as a waterfall.

import { cancelButton, cancelling, outcome, partsText } from "./calls.js";
import { legend, stretch, track } from "./charts.js";
import { clock, duration } from "./format.js";
import { ask, make, set } from "./page.js";
import { card, facts, link, note, parameter, toolLink } from "./view.js";

/**
 * @typedef {import("./calls.js").Call} Call
 * @typedef {{call: Call, findings: [fact: string, remedy: string][], inner: Call[],
 *   is_partial: boolean, link: string | null}} Trace
 */

/** @param {Trace} trace */
function waterfall({ call: root, inner }) {
  const whole = Math.max(root.total, 1);
  /** @type {(depth: number, label: (Node | string)[], part: string, start: number, length: number) => HTMLElement} */
  function row(depth, label, part, start, length) {
    const [name, when] = [
      make("div", "", ...label),
      `from ${duration(start)}, for ${duration(length)}`,
    ];
    name.style.paddingLeft = `${Math.min(depth, 8) * 14}px`;
    return make(
      "li",
      "span",
      name,
      track(when, [stretch(part, start / whole, length / whole, when)]),
      make("div", "number", duration(length)),
    );
  }
  /** @type {(call: Call, depth: number, start: number) => HTMLElement[]} */
  function rows(call, depth, start) {
    const title =
      call === root
        ? make("span", "code", call.tool)
        : link(call.tool, "call", { id: call.id }, "code");
    const all = [
      row(depth, [title, " ", call.code === "OK" ? "" : outcome(call)], "call", start, call.total),
    ];
    let below = depth + 1;
    for (const { part, name, miss, start: offset, length } of call.steps) {
      if (part === "hop" || part === "held") below = depth + 1;
      all.push(
        row(
          below,
          [name, miss && make("span", "bad", ` ${miss.replaceAll("_", " ")}`)],
          part,
          start + offset,
          length,
        ),
      );
      if (part === "hop") below += 1;
      else if (miss) below = depth + 1;
    }
    for (const it of inner.filter(({ parent }) => call.token_id && parent === call.token_id)) {
      // Another node's clock may differ, and a call lies within the one that made it.
      const offset = Math.max(0, Math.min(it.time - call.time, call.total - it.total));
      all.push(...rows(it, below + 1, start + offset));
    }
    return all;
  }
  return set(make("ol", "", ...rows(root, 0, 0)), { id: "waterfall" });
}

/** @param {Trace} trace */
function draw(trace) {
  const { call: it, findings } = trace;
  const outside =
    trace.link &&
    set(make("a", "code", it.trace_id), { href: trace.link, target: "_blank", rel: "noreferrer" });
  /** @type {(title: string, text: string) => HTMLElement[]} */
  const text = (title, text) => (text ? [card(title, make("pre", "", text))] : []);
  const reasons = findings.map(([fact, remedy]) =>
    make("li", "", fact, " ", make("span", "quiet", remedy)),
  );
  return [
    card(
      "Facts",
      facts([
        [
          it.method || "Tool",
          it.method ? make("span", "code", it.tool) : toolLink(it.tool, it.workspace),
        ],
        ["Outcome", make("span", "", outcome(it), " ", it.code ? "" : cancelButton(it))],
        ["Message", it.message && make("span", "text", it.message)],
        [
          "Caller",
          `${it.subject}, in the workspace ${it.workspace}${it.chat && `, chat ${it.chat}`}`,
        ],
        ["Made by", it.parent && link("another call", "call", { id: it.parent })],
        [
          "Provider",
          it.provider &&
            make("span", "", link(it.provider, "providers", { q: it.provider }), ` ${it.instance}`),
        ],
        ["Rules", it.rules.join(", ")],
        [
          "Approval",
          it.approval &&
            set(make("a", "", it.decided_by ? `decided by ${it.decided_by}` : it.approval), {
              href: `#approval-${it.approval}`,
            }),
        ],
        ["Came in at", it.address],
        ["Started", clock(it.time)],
        [it.code ? "Took" : "Age", `${duration(it.total)}: ${partsText(it.parts)}`],
        ["Id", make("span", "code", it.id)],
        ["Trace", outside || (it.trace_id && make("span", "code", it.trace_id))],
      ]),
    ),
    ...(reasons.length
      ? [
          card(
            "For this caller, as things stand now",
            set(make("ul", "findings", ...reasons), { id: "findings" }),
          ),
        ]
      : []),
    card(
      "Trace",
      legend(["call", "held", "hop", "queue", "provider"].map((it) => [it, it])),
      waterfall(trace),
      ...(trace.is_partial
        ? [note("Some of the calls that it made may be missing here.", "warn")]
        : []),
    ),
    ...text("Arguments", it.arguments),
    ...text("Result", it.result),
  ];
}

/** @returns {import("./view.js").View<Trace>} */
export function call() {
  const { said, act } = cancelling();
  return {
    title: "Call",
    controls: [said],
    act,
    draw,
    load: () => ask("console/call", { query: { id: parameter("id") } }),
  };
}
