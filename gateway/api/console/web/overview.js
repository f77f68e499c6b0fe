// What is wrong now, and the last hour.

import { bars, legend, lines } from "./charts.js";
import { clock, count, counted, duration } from "./format.js";
import { ask, make, set } from "./page.js";
import { badge, card, link, note, table } from "./view.js";

/**
 * @typedef {{calls: number, failed: number, latency: (number | null)[]}} Figures
 * @typedef {{is_warning: boolean, text: string, page: string, query: Record<string, string>}} Problem
 * @typedef {{problems: Problem[], since: number, minutes: Figures[], hour: Figures,
 *   codes: Record<string, number>, started: number, nodes: number, providers: number, running: number}} Overview
 */

const PERCENTILES = ["p50", "p95", "p99"];

/** @param {Problem} it */
function problem(it) {
  const level = it.is_warning ? badge("Warning", "warn") : badge("Fault", "bad");
  const text = it.page ? link(it.text, it.page, it.query) : make("span", "", it.text);
  return set(make("li", "", level, text), { "data-key": it.text });
}

/** @param {Overview} data */
function draw({ problems, since, minutes, hour, codes, started, nodes, providers, running }) {
  const [median, slow] = hour.latency;
  const figures = [
    ["Calls in the last hour", count(hour.calls)],
    ["Failed", count(hour.failed)],
    ["Median", median ? duration(median) : "–"],
    ["95th percentile", slow ? duration(slow) : "–"],
    ["Running now", count(running)],
    ["Providers", count(providers)],
    ["Nodes that answer", count(nodes)],
  ];
  const failures = Object.entries(codes).sort((a, b) => b[1] - a[1]);
  return [
    card(
      "What is wrong now",
      set(
        problems.length
          ? make("ul", "problems", ...problems.map(problem))
          : note("Nothing.", "good"),
        { id: "problems" },
      ),
    ),
    make(
      "dl",
      "figures",
      ...figures.map(([name, value]) =>
        make("div", "", make("dt", "quiet", name), make("dd", "", value)),
      ),
    ),
    ...(started > since
      ? [
          make(
            "p",
            "quiet",
            `A node has started at ${clock(started)}, and has no figures from before that.`,
          ),
        ]
      : []),
    make(
      "div",
      "columns",
      card(
        "Calls a minute",
        bars(
          since,
          minutes.map((it) => it.calls),
          "provider",
          `${counted(hour.calls, "call")} in the last hour`,
        ),
      ),
      card(
        "Failures a minute",
        bars(
          since,
          minutes.map((it) => it.failed),
          "failures",
          `${counted(hour.failed, "failure")} in the last hour`,
        ),
      ),
      card(
        "Latency",
        legend(PERCENTILES.map((it) => [it, it])),
        lines(
          since,
          minutes.map((it) => it.latency),
          PERCENTILES,
          "Percentiles of the calls that were not refused",
        ),
      ),
      card(
        "Failures by code",
        table(
          "codes",
          ["Code", "In the last hour:number"],
          failures.map(([code, number]) => [
            code,
            [
              link(
                code,
                "calls",
                code === "(other)" ? { failed: "true" } : { code, exact: "1" },
                "code",
              ),
              count(number),
            ],
          ]),
          "No call has failed in the last hour.",
        ),
      ),
    ),
  ];
}

/** @returns {import("./view.js").View<Overview>} */
export const overview = () => ({ title: "Overview", load: () => ask("console/overview"), draw });
