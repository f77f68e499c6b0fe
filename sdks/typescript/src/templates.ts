// Matches URIs against the templates of RFC 6570 that name a resource.

import { unescape } from "node:querystring";

const escaped = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** It has `{name}` within a segment, `{+name}` or `{name*}` across them, and a last `{?a,b}`. */
export class Template {
  readonly #pattern: RegExp;
  readonly #inPath: string[] = [];
  readonly #inQuery: string[];

  constructor(text: string) {
    const [path = "", query] = text.split("{?");
    this.#inQuery = query?.replace(/}$/, "").split(",") ?? [];
    const parts = path.split(/{([^{}]*)}/).map((it, at) => {
      if (at % 2 === 0) return escaped(it);
      this.#inPath.push(it.replace(/^\+|\*$/g, ""));
      return this.#inPath.at(-1) === it ? "([^/?]+?)" : "(.+?)";
    });
    if (![...this.#inPath, ...this.#inQuery].every((it) => /^\w+$/.test(it))) {
      throw new TypeError(`"${text}" may have only {name}, {+name}, {name*} and {?a,b}`);
    }
    this.#pattern = new RegExp(`^${parts.join("")}$`, "s");
  }

  match(uri: string): Record<string, string> | undefined {
    const end = this.#inQuery.length > 0 && uri.includes("?") ? uri.indexOf("?") : uri.length;
    const found = this.#pattern.exec(uri.slice(0, end));
    if (!found) return undefined;
    const asked = [...new URLSearchParams(uri.slice(end))].filter(([it]) =>
      this.#inQuery.includes(it),
    );
    const named = this.#inPath.map((name, at) => [name, unescape(found[at + 1] ?? "")] as const);
    return Object.fromEntries([...asked, ...named]);
  }
}
