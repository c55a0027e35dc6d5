import type { ExecutionContext } from '@nestjs/common';
import type { Observer, Subscriber } from 'rxjs';
import type { Answer } from '../records/answer.js';
import { Attempt, type Caller } from '../operations/attempt.js';
import { canonical } from '../records/canonical.js';
import type { Coordinator } from '../operations/coordinator.js';
import { Execution } from '../operations/execution.js';
import { fingerprintOf, parseKey, recordId, routeIdentity, scopeText } from '../records/identity.js';
import type { Operation } from '../operations/operation.js';
import { unprotectedSteps } from '../operations/steps.js';
import { InProgressError, KeyMissingError, ScopeUnknownError } from '../errors.js';
import { logger } from '../logger.js';
import type { Settings } from '../settings.js';
import { type CallerSource, callerTraits, defaultScope } from './caller.js';
import { Emissions } from '../patches/handler-apply.js';

/** The right to run, an answer to replay, or nothing for a call that needs no protection. */
export type Admission = Execution | Answer | undefined;

export interface RouteName {
  readonly label: string;
  readonly identity: string;
}

export function routeName(label: string): RouteName {
  return { label, identity: routeIdentity(label) };
}

const LATEST = Symbol('idempotency exchange');

interface Carrier {
  [LATEST]?: Exchange;
}

/** The argument that belongs to one call: GraphQL's `info`, a message's context, or the HTTP request. */
function carrierOf(context: ExecutionContext): Carrier {
  const args = context.getArgs<Carrier[]>();
  const type = context.getType<string>();
  return (type === 'graphql' ? args[3] : type === 'rpc' ? args[1] : undefined) ?? args[0]!;
}

/** One call to a protected handler. A transport says what identifies it, and how its answer is kept and replayed. */
export abstract class Exchange implements Caller {
  protected subscriber!: Subscriber<unknown>;
  protected execution?: Execution;
  private keylessOperation?: Operation;
  /** One event can reach several handlers. */
  private readonly sibling: Exchange | undefined;

  constructor(
    protected readonly context: ExecutionContext,
    private readonly coordinator: Coordinator,
    protected readonly settings: Settings,
  ) {
    const carrier = carrierOf(context);
    this.sibling = carrier[LATEST];
    if (this.sibling) Exchange.of(context)?.abandon();
    carrier[LATEST] = this;
  }

  static of(context: ExecutionContext): Exchange | undefined {
    let exchange = carrierOf(context)[LATEST];
    while (
      exchange &&
      (exchange.context.getHandler() !== context.getHandler() || exchange.context.getClass() !== context.getClass())
    ) {
      exchange = exchange.sibling;
    }
    return exchange;
  }

  get operation(): Operation {
    return this.execution?.operation ?? (this.keylessOperation ??= unprotectedSteps(this.coordinator.records.store));
  }

  /** Claims the call's key and hands over what came of it. A refusal goes to the subscriber as an error. */
  admit(subscriber: Subscriber<unknown>, proceed: (admission: Admission) => void): void {
    this.subscriber = subscriber;
    this.claim().then(
      (admission) => {
        try {
          if (!(admission instanceof Execution) || !this.isAnswered()) return proceed(admission);
          void admission.giveBack();
          throw new InProgressError();
        } catch (error) {
          this.reject(error);
        }
      },
      (error: unknown) => this.reject(error),
    );
  }

  /** Passes the handler's result on to the outer interceptors. */
  relay(): Observer<unknown> {
    return {
      next: (result) => {
        if (result instanceof Emissions) for (const value of result.values) this.forward(value);
        else this.forward(result);
      },
      error: (error: unknown) => this.reject(error),
      complete: () => this.subscriber.complete(),
    };
  }

  hasLeft(): boolean {
    return this.isAnswered();
  }

  /** Nest 12 keeps a request until the next full garbage collection, and with it all that the request points to. */
  detach(): void {
    const carrier = carrierOf(this.context);
    if (carrier[LATEST] === this) carrier[LATEST] = this.sibling;
  }

  /** Starts recording. The observer decides, from how the handler ends, whether to store or to free the key. */
  abstract persistTo(execution: Execution): Partial<Observer<unknown>>;
  abstract replay(answer: Answer): void;
  abstract reject(error: unknown): void;

  /** Something around the handler, such as a timeout, has already answered in its place. */
  protected isAnswered(): boolean {
    return this.subscriber.closed;
  }

  protected forward(value: unknown): void {
    this.subscriber.next(value);
  }

  protected isExempt(): boolean {
    return false;
  }

  /** An outer interceptor has started the same call again, so this one's answer will never be sent. */
  protected abstract abandon(): void;
  protected abstract route(): RouteName;
  protected abstract suppliedKey(): unknown;
  /** Where a client puts its key, for the error message. */
  protected abstract keyPlace(): string;
  protected abstract callerSource(): CallerSource | undefined;
  /** Whatever the transport waits for before a call is identified. */
  protected abstract prepare(): Promise<void> | void;
  /** The default fingerprint's data, as canonical text. */
  protected abstract payload(): string | Promise<string>;

  private async claim(): Promise<Admission> {
    if (this.isExempt()) return undefined;
    await this.prepare();
    const { context, settings } = this;
    const supplied = settings.key ? await settings.key(context) : this.suppliedKey();
    if (supplied === undefined || supplied === null) {
      if (settings.required)
        throw new KeyMissingError(settings.key ? 'the place that this route expects' : this.keyPlace());
      return undefined;
    }
    const key = parseKey(supplied);
    const route = this.route();

    const source = settings.scope ? undefined : this.callerSource();
    const scope = settings.scope ? scopeText(await settings.scope(context)) : source && defaultScope(source);
    if (scope === undefined) {
      logger.error(
        `Cannot tell who is calling ${JSON.stringify(route.label)}. Return the caller's id from the "scope" option.`,
      );
      throw new ScopeUnknownError();
    }

    const payload = settings.fingerprint ? canonical(await settings.fingerprint(context)) : this.payload();
    const fingerprint = fingerprintOf(
      key,
      source ? callerTraits(source) : '',
      typeof payload === 'string' ? payload : await payload,
    );
    return await this.coordinator.admit(
      new Attempt(recordId(scope, route.identity, key), fingerprint, route.label, settings, this),
    );
  }
}
