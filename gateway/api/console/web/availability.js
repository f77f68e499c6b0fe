// A timeline for each tool or provider.

import { legend, stretch, track } from "./charts.js";
import { clock, counted, duration } from "./format.js";
import { ask, make, set } from "./page.js";
import {
  badge,
  card,
  control,
  filters,
  link,
  note,
  parameter,
  rest,
  route,
  toolLink,
} from "./view.js";

/**
 * @typedef {{from: number, standing: string | null, why: string, was_lost: boolean}} Segment
 * @typedef {{name: string, workspace: string, segments: Segment[]}} Row
 * @typedef {{rows: Row[], matched: number, since: number, until: number}} Timelines
 */

const MAX_CHANGES = 20;
/** @type {Record<string, [words: string, tone: string]>} */
const STANDINGS = {
  served: ["served", "good"],
  absent: ["absent", "quiet"],
  lost: ["absent, provider lost", "bad"],
  pinned: ["pinned, no backend", "bad"],
  standby: ["on standby", "warn"],
  pending: ["pending", "warn"],
  rejected: ["rejected", "bad"],
};

/** @type {(row: Row, data: Timelines) => HTMLElement} */
function timeline({ name, workspace, segments }, { since, until }) {
  const all = segments.map(({ from, standing, why, was_lost }, at) => {
    const [kind, to] = [
      standing ?? (was_lost ? "lost" : "absent"),
      segments[at + 1]?.from ?? until,
    ];
    return { from, to, kind, why, words: STANDINGS[kind][0], tone: STANDINGS[kind][1] };
  });
  const [now, whole] = [all[all.length - 1], until - since];
  const stretches = all.map((it) =>
    stretch(
      it.kind,
      (it.from - since) / whole,
      (it.to - it.from) / whole,
      `${clock(it.from)}: ${it.words}. ${it.why}`,
    ),
  );
  const changes = all.filter((it) => it.why || it.from > since).reverse();
  const items = changes.slice(0, MAX_CHANGES).map((it) => {
    const text = ` for ${duration(it.to - it.from)}. ${it.why}`;
    return make(
      "li",
      "",
      make("span", "quiet", it.from > since ? `${clock(it.from)}: ` : "From the start: "),
      make("span", it.tone, it.words),
      text,
    );
  });
  const last = now.kind !== "served" && now.why ? now.why : counted(all.length - 1, "change");
  const title =
    parameter("by") === "provider"
      ? link(name, "providers", { q: name })
      : toolLink(name, workspace);
  const row = make(
    "li",
    "timeline",
    make(
      "div",
      "",
      title,
      make("span", "quiet", ` in ${workspace === "*" ? "every workspace" : workspace}`),
    ),
    make(
      "div",
      "",
      track(
        all
          .map((it) => it.words)
          .slice(-MAX_CHANGES)
          .join(", then "),
        stretches,
      ),
      ...(items.length
        ? [make("details", "", make("summary", "quiet", last), make("ol", "", ...items))]
        : []),
    ),
    make("div", "", badge(now.words, now.tone)),
  );
  return set(row, { "data-key": `${name} ${workspace}` });
}

/** @returns {import("./view.js").View<Timelines>} */
export const availability = () => ({
  title: "Availability",
  everyMs: 3000,
  controls: [
    filters(
      control("Of each", "by", [
        ["", "tool"],
        ["provider", "provider"],
      ]),
      control("Name", "q", "any part of it"),
      control("Period", "minutes", [
        ["10", "10 minutes"],
        ["", "1 hour"],
        ["1440", "24 hours"],
        ["10080", "7 days"],
      ]),
    ),
  ],
  load: () => ask("console/availability", { query: route().query }),
  draw: (data) => [
    card(
      "Timelines",
      legend(Object.entries(STANDINGS).map(([kind, [words]]) => [kind, words])),
      make(
        "div",
        "timeline axis quiet",
        make("div", ""),
        make("div", "times", ...[data.since, data.until].map((it) => make("span", "", clock(it)))),
        make("div", ""),
      ),
      set(
        data.rows.length
          ? make("ul", "", ...data.rows.map((it) => timeline(it, data)))
          : note("Nothing of that name was offered in this period."),
        { id: "timelines" },
      ),
      ...rest(data.rows.length, data.matched),
    ),
  ],
});
