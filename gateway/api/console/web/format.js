// Numbers and times, as people read them.

const time = /** @type {const} */ ({ hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const zoned = /** @type {const} */ ({ ...time, second: "2-digit", timeZoneName: "short" });
const TODAY = new Intl.DateTimeFormat("en-GB", zoned);
const OTHER_DAY = new Intl.DateTimeFormat("en-GB", {
  ...zoned,
  day: "numeric",
  month: "short",
  year: "numeric",
});
const MINUTE = new Intl.DateTimeFormat("en-GB", { ...time, timeZoneName: "short" });

/** Microseconds since 1970, or RFC 3339. @param {number | string} at */
const dateOf = (at) => new Date(typeof at === "number" ? at / 1000 : at);

/** With its zone, and with its date unless that is today. @param {number | string} at */
export function clock(at) {
  const date = dateOf(at);
  return (date.toDateString() === new Date().toDateString() ? TODAY : OTHER_DAY).format(date);
}

/** @param {number} at */
export const minute = (at) => MINUTE.format(dateOf(at));

/** @param {number} micros */
export function duration(micros) {
  const short = (/** @type {number} */ it) => Number(it.toPrecision(3));
  if (micros < 999.5) return `${Math.round(micros)} µs`;
  if (micros < 999_500) return `${short(micros / 1e3)} ms`;
  if (micros < 120e6) return `${short(micros / 1e6)} s`;
  return micros < 7200e6 ? `${Math.round(micros / 60e6)} min` : `${short(micros / 3600e6)} h`;
}

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-GB");

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
