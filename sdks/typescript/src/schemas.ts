// Schemas: those of any library that follows Standard Schema and Standard JSON Schema, or plain ones.

import type { Json } from "./results.js";

type Issue = {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined;
};
type Outcome<T> =
  { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };
type Converter = (options: { readonly target: "draft-2020-12" }) => Json;

interface Standard<Input, Output> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Outcome<Output> | Promise<Outcome<Output>>;
    readonly jsonSchema: { readonly input: Converter; readonly output: Converter };
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

/** A schema of zod, ArkType or the like, or a plain JSON Schema. */
export type Schema = Standard<unknown, unknown> | (Json & { "~standard"?: never });
/** What a schema makes of a value. */
export type Parsed<S> = S extends Standard<unknown, infer Output> ? Output : Json;
/** What a schema takes. */
export type Accepted<S> = S extends Standard<infer Input, unknown> ? Input : unknown;

const MAX_ISSUES = 5;

const isStandard = (it: Schema): it is Standard<unknown, unknown> => it["~standard"] !== undefined;

/** @internal */
export function jsonSchemaOf(schema: Schema, side: "input" | "output"): Json {
  if (!isStandard(schema)) {
    if (Object.values(schema).some((it) => (it as Json | null)?.["~standard"])) {
      throw new TypeError("these are fields, and not a schema: wrap them, as in z.object({ … })");
    }
    return schema;
  }
  if (!schema["~standard"].jsonSchema) {
    throw new TypeError(
      "this schema cannot give a JSON Schema. Those of zod can from 4.2, but for zod/mini's, " +
        "and valibot's can when wrapped in toStandardJsonSchema",
    );
  }
  const converted = { ...schema["~standard"].jsonSchema[side]({ target: "draft-2020-12" }) };
  delete converted.$schema;
  return converted;
}

/** @internal As `jsonSchemaOf`, with errors that say whose it is. */
export function schemaFor(name: string, schema: Schema, side: "input" | "output"): Json {
  try {
    const converted = jsonSchemaOf(schema, side);
    if (side === "input" && (converted.type ?? "object") !== "object")
      throw new TypeError("it must be an object's, since arguments have names");
    return converted;
  } catch (cause) {
    throw new TypeError(`the ${side} schema of ${name}: ${(cause as Error).message}`, { cause });
  }
}

/** @internal The gateway checks arguments against a plain JSON Schema. */
export async function validate(
  schema: Schema | undefined,
  value: unknown,
  fail: (problem: string) => Error,
): Promise<unknown> {
  if (!schema || !isStandard(schema)) return value;
  const outcome = await schema["~standard"].validate(value);
  if (!outcome.issues) return outcome.value;
  const described = Array.from(outcome.issues)
    .slice(0, MAX_ISSUES)
    .map(({ path = [], message }) => {
      const place = Array.from(path, (it) => String(typeof it === "object" ? it.key : it)).join(
        ".",
      );
      return place ? `${place}: ${message}` : message;
    });
  throw fail(described.join("; ").slice(0, 500));
}
