// Gives a script its globals, and runs it. `host` is the only way out, and the script never sees it.
(host, code) => {
  const waiting = new Map();
  const { parse, stringify } = JSON;

  const ask = (kind, name, args) =>
    new Promise((resolve, reject) => {
      // Made now, so that its stack names the line of the call.
      const error = new Error();
      const id = host.ask(kind, String(name), stringify(args ?? {}, plain) ?? "null");
      waiting.set(id, { resolve, reject, error });
    });

  const plain = (_, value) => {
    if (typeof value === "string") return value.toWellFormed();
    if (typeof value === "bigint") return value.toString();
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    if (value instanceof Error) return { name: value.name, message: value.message, ...value };
    return value;
  };

  const show = (value) => {
    if (value instanceof Error) return `${value.code ?? value.name}: ${value.message}`;
    if (typeof value !== "object") return String(value);
    try {
      return stringify(value, plain);
    } catch {
      return String(value);
    }
  };

  const fail = (isSyntax, error) => {
    const line = /<input>:(\d+)/.exec(error?.stack)?.[1];
    // The function's header takes two lines.
    if (isSyntax && line - 2 > code.split("\n").length) {
      return host.failed(true, "SyntaxError: the code ends too early");
    }
    const place = line > 2 ? ` (line ${line - 2})` : "";
    host.failed(isSyntax, (show(error) + place).toWellFormed());
  };

  const log = (...values) => host.log(values.map(show).join(" ").toWellFormed());
  globalThis.console = { log, info: log, warn: log, error: log, debug: log, dir: log, table: log };
  globalThis.listTools = (query) => ask("list", query ?? "");
  globalThis.findTools = (query, limit) => ask("find", query ?? "", limit ?? 0);
  globalThis.describeTool = (name) => ask("describe", name);
  // Awaiting or printing `tools` itself must not call one.
  const isToolName = (name) => typeof name === "string" && name !== "then" && name !== "toJSON";
  globalThis.tools = new Proxy(
    {},
    {
      get: (_, name) => (isToolName(name) ? (args) => ask("call", name, args) : undefined),
      ownKeys: () => {
        throw new TypeError("tools cannot be enumerated; use await listTools()");
      },
    },
  );

  try {
    if (/^\s*```/.test(code)) throw new SyntaxError("send the code without a Markdown fence");
    const AsyncFunction = (async () => {}).constructor;
    new AsyncFunction(code)()
      .then((value) => host.returned(stringify(value, plain) ?? ""))
      .catch((error) => fail(false, error));
  } catch (error) {
    fail(true, error);
  }

  return (id, succeeded, json) => {
    const { resolve, reject, error } = waiting.get(id);
    waiting.delete(id);
    try {
      if (succeeded) resolve(parse(json));
      else reject(Object.assign(error, parse(json)));
    } catch (failure) {
      reject(failure);
    }
  };
};
