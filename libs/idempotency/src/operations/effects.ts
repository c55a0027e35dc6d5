import { messageOf } from '../errors.js';
import type { OperationOptions, OutgoingCall } from '../idempotency.options.js';
import { logger } from '../logger.js';

const isPostOrPatch = ({ method }: OutgoingCall): boolean => method === 'POST' || method === 'PATCH';

/** An outgoing call that may change something elsewhere. */
export interface WatchedCall extends OutgoingCall {
  state: 'connecting' | 'unanswered' | 'answered';
  status?: number;
}

/** The effects that a handler or a step has been seen to cause. */
export class Effects {
  /** A call that turns out harmless leaves the set, and of those that are answered only the first stays. */
  private calls?: Set<WatchedCall>;
  private answered?: WatchedCall;
  private onConnected?: () => void;

  constructor(
    private readonly isEffect: OperationOptions['isEffect'] = isPostOrPatch,
    public isWatching = true,
  ) {}

  /** A call that has had, or may have had, an effect. */
  get first(): WatchedCall | undefined {
    return this.answered ?? this.unanswered;
  }

  /** A gateway's 504 says as little as no answer does. */
  get unanswered(): WatchedCall | undefined {
    return this.calls?.values().next().value;
  }

  get isConnecting(): boolean {
    return this.calls !== undefined && [...this.calls].some(({ state }) => state === 'connecting');
  }

  /** Resolves once every call is known to have been sent, or not. */
  async connected(): Promise<void> {
    while (this.isConnecting) await new Promise<void>((resolve) => (this.onConnected = resolve));
  }

  /** Returns nothing for a call that is no effect. */
  begin(call: OutgoingCall): WatchedCall | undefined {
    if (!this.isWatching || !this.counts(call)) return undefined;
    const watched: WatchedCall = { ...call, state: 'connecting' };
    (this.calls ??= new Set()).add(watched);
    return watched;
  }

  onSent(call: WatchedCall): void {
    if (call.state === 'connecting') call.state = 'unanswered';
    this.onConnected?.();
  }

  onAnswer(call: WatchedCall, status: number): void {
    call.state = 'answered';
    call.status = status;
    if (status !== 504) this.calls?.delete(call);
    if (status < 400) this.answered ??= call;
    this.onConnected?.();
  }

  onClose(call: WatchedCall): void {
    if (call.state === 'connecting') this.calls?.delete(call);
    this.onConnected?.();
  }

  /** Takes on the effect of a transaction that was rolled back, since no step stands between it and a retry. */
  adopt({ first }: Effects): void {
    this.answered ??= first;
  }

  private counts(call: OutgoingCall): boolean {
    try {
      return this.isEffect !== false && this.isEffect!(call);
    } catch (error) {
      logger.error(`The "isEffect" option threw, so the call counts as an effect: ${messageOf(error)}`);
      return true;
    }
  }
}

/** Leaves out the path, which may hold a secret. */
export function describeCall({ method, origin, status }: WatchedCall): string {
  return `${method} ${origin}, ${status === undefined ? 'with no answer' : `answered with ${status}`}`;
}
