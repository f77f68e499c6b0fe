// A caller's requests, on a connection that opens when one needs it.

import { constants } from "node:http2";
import {
  create,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Connection, framed, RpcError } from "./grpc.js";
import type { Target } from "./options.js";

const MAX_CONNECT_ATTEMPTS = 3;

export class Channel {
  #current?: Connection;
  /** Requests share one attempt, and so do not wait out each other's in turn. */
  #opening?: Promise<Connection>;

  constructor(
    readonly targets: Target[],
    readonly headers: Record<string, string>,
  ) {}

  /** A request is sent again only if it has never reached a gateway. */
  async *responses<M extends DescMethod>(
    method: M,
    fields: MessageInitShape<M["input"]>,
    options: { headers?: Record<string, string>; signal?: AbortSignal } = {},
  ): AsyncGenerator<MessageShape<M["output"]>, void> {
    const { signal } = options;
    const request = framed(toBinary(method.input, create(method.input, fields)));
    for (let attempt = 1; ; attempt++) {
      const connection = await this.#connection();
      let cancel = () => {};
      try {
        signal?.throwIfAborted();
        const path = `/${method.parent.typeName}/${method.name}`;
        const stream = connection.request(path, { ...this.headers, ...options.headers });
        cancel = () => stream.close(constants.NGHTTP2_CANCEL);
        signal?.addEventListener("abort", cancel);
        stream.end(request);
        for await (const it of connection.responses(stream)) {
          yield fromBinary(method.output, it) as MessageShape<M["output"]>;
        }
        return;
      } catch (error) {
        signal?.throwIfAborted();
        const isUnsent = error instanceof RpcError && error.kind === "unsent";
        if (!isUnsent || attempt === MAX_CONNECT_ATTEMPTS) throw error;
      } finally {
        signal?.removeEventListener("abort", cancel);
      }
    }
  }

  async #connection(): Promise<Connection> {
    if (this.#current && !this.#current.isClosed) return this.#current;
    this.#opening ??= this.#open().finally(() => (this.#opening = undefined));
    return this.#opening;
  }

  async #open(): Promise<Connection> {
    const failures = [];
    for (const target of this.targets) {
      try {
        this.#current = await Connection.open(target);
        return this.#current;
      } catch (error) {
        const { message, code } = error as NodeJS.ErrnoException;
        failures.push(`no gateway answers at ${target.url} (${message || code})`);
      }
    }
    throw new RpcError(failures.join("; "), "unsent");
  }

  close(): void {
    this.#current?.destroy();
  }
}
