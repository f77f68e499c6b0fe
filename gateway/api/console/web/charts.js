// Charts of the last hour, a column to a minute.

import { count, duration, minute } from "./format.js";
import { make, set } from "./page.js";

const SVG = "http://www.w3.org/2000/svg";
const MINUTE_MICROS = 60e6;

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) => Element} */
function shape(tag, attributes, ...children) {
  const element = set(document.createElementNS(SVG, tag), attributes);
  element.append(...children);
  return element;
}

/** @param {[className: string, text: string][]} entries */
export const legend = (entries) =>
  make("p", "legend", ...entries.map(([className, text]) => make("span", className, text)));

/**
 * The plot is 100 high, and one wide for each minute.
 * @param {{since: number, label: string, ticks: string[], tips: string[]}} chart The ticks are from the top.
 * @param {Element[]} shapes
 */
function frame({ since, label, ticks, tips }, shapes) {
  const [width, step] = [tips.length, 100 / (ticks.length - 1)];
  const at = (/** @type {number} */ column) => minute(since + column * MINUTE_MICROS);
  const grid = ticks.map((_, row) =>
    shape("path", { class: "grid", d: `M0 ${row * step}h${width}` }),
  );
  const columns = tips.map((tip, x) =>
    shape(
      "rect",
      { class: "column", x, width: 1, height: 100 },
      shape("title", {}, `${at(x)}: ${tip}`),
    ),
  );
  const box = {
    viewBox: `0 0 ${width} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return make(
    "div",
    "chart",
    make("div", "ticks", ...ticks.map((it) => make("span", "", it))),
    shape("svg", box, ...grid, ...shapes, ...columns),
    make("div", "times", ...[at(0), at(width / 2), "now"].map((it) => make("span", "", it))),
  );
}

/** @type {(since: number, values: number[], className: string, label: string) => HTMLElement} */
export function bars(since, values, className, label) {
  const most = Math.max(2, ...values);
  const unit = 10 ** Math.floor(Math.log10(most / 2));
  const top = 2 * unit * Math.ceil(most / 2 / unit);
  const shapes = values.flatMap((value, x) => {
    // One call among thousands is still seen.
    const height = Math.max(1.5, (100 * value) / top);
    return value
      ? [
          shape("rect", {
            class: `fill ${className}`,
            x: x + 0.1,
            y: 100 - height,
            width: 0.8,
            height,
          }),
        ]
      : [];
  });
  return frame(
    { since, label, ticks: [top, top / 2, 0].map(count), tips: values.map(count) },
    shapes,
  );
}

/**
 * On a logarithmic scale.
 * @param {number} since
 * @param {(number | null)[][]} minutes Each has a time for each name, in microseconds.
 * @param {string[]} names
 * @param {string} label
 */
export function lines(since, minutes, names, label) {
  const powers = minutes.flat().flatMap((it) => (it ? [Math.log10(it)] : []));
  const low = powers.length ? Math.floor(Math.min(...powers)) : 3;
  const high = Math.max(low + 1, Math.ceil(Math.max(...powers)));
  const shapes = names.map((name, line) => {
    const steps = minutes.map((it, x) => {
      const [value, move] = [it[line], minutes[x - 1]?.[line] ? "L" : "M"];
      return value
        ? `${move}${x + 0.1} ${(100 * (high - Math.log10(value))) / (high - low)}h0.8`
        : "";
    });
    return shape("path", { class: `line ${name}`, d: steps.join("") });
  });
  const ticks = Array.from({ length: high - low + 1 }, (_, row) => duration(10 ** (high - row)));
  const tips = minutes.map((it) =>
    it[0] ? names.map((name, line) => `${name} ${duration(it[line] ?? 0)}`).join(", ") : "no calls",
  );
  return frame({ since, label, ticks, tips }, shapes);
}

/**
 * One stretch of a timeline or a waterfall.
 * @param {string} className
 * @param {number} start As a share of the whole.
 * @param {number} length
 * @param {string} title
 */
export function stretch(className, start, length, title) {
  const it = set(make("span", className), { title });
  const percent = (/** @type {number} */ share) =>
    `${(100 * Math.min(1, Math.max(0, share))).toFixed(3)}%`;
  it.style.left = `min(${percent(start)}, 100% - 3px)`;
  it.style.width = percent(Math.min(length, 1 - start));
  return it;
}

/** @type {(label: string, stretches: HTMLElement[]) => HTMLElement} */
export const track = (label, stretches) =>
  set(make("span", "track", ...stretches), { role: "img", "aria-label": label });
