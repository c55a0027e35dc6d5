import type { ServerResponse } from 'node:http';
import { isGone } from './response-capture.js';

/** The methods that start a response, which may end after they have returned. */
const SENDERS = /^(send|json|end|write|render|view|download|redirect|compress|callNotFound)/;

/**
 * The response as an `@Res()` handler sees it, which tells the handler's own status from one that others set.
 * Its own 503 frees the key. The 503 of a timeout middleware must not, since the handler is still at work.
 */
export class ResponseView {
  /** The route's status, or the last that the handler set. */
  status: number;
  /** The handler used the response after it was sent or its client had gone. */
  private isUsedLate = false;
  private isSending = false;
  private hasDelegated = false;
  private depth = 0;

  constructor(
    private readonly response: object,
    private readonly raw: ServerResponse,
    private readonly next: unknown,
  ) {
    this.status = raw.statusCode;
  }

  /** An error of the handler may come from the response alone, after the handler has had its effect. */
  get mayHaveFailedToSend(): boolean {
    return this.isSending || this.isUsedLate;
  }

  /** What the handler gets in place of one of its arguments. */
  substitute(argument: unknown): unknown {
    if (argument === this.response) return this.wrap(this.response);
    if (argument !== this.next || typeof argument !== 'function') return argument;
    return (...args: unknown[]): unknown => {
      this.hasDelegated = true;
      return Reflect.apply(argument, undefined, args);
    };
  }

  /** Whether a response that is being sent with this status is the handler's. */
  vouchesFor(status: number): boolean {
    // `sendFile` may still come to a 206 or a 304.
    return this.depth > 0 || this.hasDelegated || (this.isSending && (status === this.status || status < 400));
  }

  /** Methods run on the real response, so that Node and the platform never meet the proxy. */
  private wrap(target: object): object {
    const proxy: object = new Proxy(target, {
      get: (_, name): unknown => {
        const value: unknown = Reflect.get(target, name);
        if (value === this.raw) return this.wrap(this.raw);
        if (typeof value !== 'function' || !isMethod(name)) return value;
        return (...args: unknown[]): unknown => {
          this.isSending ||= SENDERS.test(String(name));
          const result = this.asHandler((): unknown => Reflect.apply(value, target, args));
          return result === target ? proxy : result;
        };
      },
      set: (_, name, value): boolean => this.asHandler(() => Reflect.set(target, name, value)),
    });
    return proxy;
  }

  private asHandler<Result>(action: () => Result): Result {
    const before = this.raw.statusCode;
    this.isUsedLate ||= this.raw.headersSent || isGone(this.raw);
    this.depth++;
    try {
      return action();
    } finally {
      this.depth--;
      if (this.raw.statusCode !== before) this.status = this.raw.statusCode;
    }
  }
}

/** Express's `app` is a function too. */
function isMethod(name: string | symbol): boolean {
  return name !== 'constructor' && name !== 'app';
}
