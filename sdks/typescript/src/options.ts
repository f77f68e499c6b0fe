// Where a gateway is, and as whom to connect to it.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";

/** Each that is not given comes from its variable, such as TOOLGATE_GATEWAY. */
export interface ConnectionOptions {
  /** One URL or several, which are tried in turn. */
  gateway?: string | readonly string[];
  token?: string;
  /** The paths of PEM files. They are read at each connection, so they can be renewed in place. */
  caCert?: string;
  clientCert?: string;
  clientKey?: string;
}

/** Where and as whom a provider attaches. */
export interface Options extends ConnectionOptions {
  /** The workspace to serve, or "*" for every caller. */
  workspace?: string;
  maxConcurrentCalls?: number;
}

/** @internal */
export interface Target {
  url: string;
  files: { ca?: string; cert?: string; key?: string };
}

const FLAGS = {
  gateway: "The gateway to attach to. Several, with commas, are tried in turn",
  workspace: "The workspace to serve, or '*' for every caller",
  token: "The credential to present",
  "max-concurrent-calls": "How many calls to take at once [default: the gateway's limit]",
  "ca-cert": "Trust the authorities in this PEM file instead of Node's",
  "client-cert": "The certificate to present, for mutual TLS",
  "client-key": "That certificate's private key",
};

const variableName = (flag: string) => `TOOLGATE_${flag.toUpperCase().replaceAll("-", "_")}`;

/** @internal */
export const variable = (flag: string) => process.env[variableName(flag)] || undefined;

/** Reads the flags, such as --gateway. Exits on --help or wrong usage. */
export function optionsFromCommandLine(args: string[] = process.argv.slice(2)): Options {
  if (args.includes("--help") || args.includes("-h")) {
    const lines = Object.entries(FLAGS).map(
      ([flag, text]) => `  --${flag} VALUE\n      ${text} [env: ${variableName(flag)}]`,
    );
    console.log(["Offers tools to a Toolgate gateway", "", ...lines].join("\n"));
    process.exit(0);
  }
  try {
    const kinds = Object.keys(FLAGS).map((it) => [it, { type: "string", multiple: true }] as const);
    const { values } = parseArgs({ args, options: Object.fromEntries(kinds) });
    const last = (flag: keyof typeof FLAGS) => values[flag]?.at(-1);
    const calls = last("max-concurrent-calls");
    const options = {
      gateway: values.gateway,
      workspace: last("workspace"),
      token: last("token"),
      maxConcurrentCalls: calls === undefined ? undefined : Number(calls),
      caCert: last("ca-cert"),
      clientCert: last("client-cert"),
      clientKey: last("client-key"),
    };
    resolve(options);
    concurrencyOf(options);
    return options;
  } catch (error) {
    console.error(`error: ${(error as Error).message}`);
    process.exit(2);
  }
}

/** @internal */
export function concurrencyOf(options: Options): number {
  const calls = options.maxConcurrentCalls ?? Number(variable("max-concurrent-calls") ?? 0);
  if (calls >>> 0 !== calls)
    throw new TypeError("the number of concurrent calls is not a whole one");
  return calls;
}

/** @internal Finds the mistakes that would fail with any gateway. */
export function resolve(options: ConnectionOptions): {
  targets: Target[];
  headers: Record<string, string>;
} {
  const lists = [options.gateway ?? variable("gateway") ?? "127.0.0.1:7400"].flat();
  const urls = lists.flatMap((it) => it.split(",")).map(normalized);
  const files = {
    ca: options.caCert ?? variable("ca-cert"),
    cert: options.clientCert ?? variable("client-cert"),
    key: options.clientKey ?? variable("client-key"),
  };
  if (urls.length === 0) throw new TypeError("no gateway URL was given");
  if (!files.cert !== !files.key) {
    throw new TypeError("a client certificate and its key must be given together");
  }
  if ((files.ca || files.cert) && !urls.some((it) => it.startsWith("https"))) {
    throw new TypeError("certificates are given, but the URL does not begin with https://");
  }
  Object.values(files).forEach(readPem);
  const token = options.token ?? variable("token");
  const headers = token ? header("authorization", `Bearer ${token.trim()}`) : {};
  return { targets: urls.map((url) => ({ url, files })), headers };
}

/** @internal */
export function header(name: string, value: string | undefined): Record<string, string> {
  if (value === undefined) return {};
  if (/[^ -~]/.test(value.trim())) {
    throw new TypeError(`the value for ${name} holds a control character, or one outside ASCII`);
  }
  return { [name]: value.trim() };
}

/** @internal */
export function readPem(path: string | undefined): string | undefined {
  const text = path ? new TextDecoder().decode(readFileSync(path)) : undefined;
  if (text?.includes("-----BEGIN") === false) throw new TypeError(`${path} is not a PEM file`);
  return text;
}

function normalized(text: string): string {
  const whole = text.includes("://") ? text.trim() : `http://${text.trim()}`;
  const url = URL.canParse(whole) ? new URL(whole) : undefined;
  const problems: [unknown, string][] = [
    [/^\s*:?\d*\s*$/.test(text), "it has no host"],
    [!url, "it is malformed"],
    [!/^https?:$/.test(url?.protocol ?? ""), "only http:// and https:// are supported"],
    [url?.username, "it has a user name"],
    [!/^\/(mcp\/?)?$/.test(url?.pathname ?? "") || url?.search, "it has a path"],
  ];
  const problem = problems.find((it) => it[0])?.[1];
  if (url && !problem) return url.origin;
  const shown = JSON.stringify(text.split("@").at(-1));
  throw new TypeError(`${shown} is not a usable URL (${problem}); write it as http://HOST:PORT`);
}
