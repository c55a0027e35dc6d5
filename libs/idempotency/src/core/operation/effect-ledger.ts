// A handler that has failed may run again only if it has changed nothing. The watchers in effects/ report its outgoing
// calls and its writes to a ledger, and the outcome table asks that ledger three things: whether an effect was seen
// (`first`), which holds the key, whether one may still turn up (`isUndecided`, `isActive`), which puts the decision
// off, and whether a call or a commit is in doubt (`inDoubt`), which keeps a refusal from the caller.
// An empty ledger is not enough to free a key: unknown-traffic.ts has what no watcher understands.
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { OperationOptions } from '../settings/options.js';

/** What an action has come to. */
export type Consequence = 'nothing' | 'doubt' | 'effect';

/**
 * Until it has its consequence, an action is in one of these states, and counts as in doubt.
 * - `undecided`: a call that is connecting, or a statement that awaits its reply. It will soon be known.
 * - `uncommitted`: a write in a transaction that is still open.
 * - `unanswered`: a call that has been sent. Its answer may never come.
 */
export type ActionState = 'undecided' | 'uncommitted' | 'unanswered' | Consequence;

/** An outgoing call or a write. */
export interface Action {
  /** A `write` is followed to its commit. A `clientWrite` goes through a client whose replies are not read. */
  readonly kind: 'call' | 'write' | 'clientWrite';
  /** For the log, so it holds no path and no SQL: `POST https://api.stripe.com`, or `INSERT`. */
  label: string;
  /** The same for a repeat of it: a call's method, origin and path. */
  readonly identity: string;
  state: ActionState;
  status?: number;
  /** The idempotency key that a call carried in a header. It is for an operator, and stays out of the log. */
  key?: string;
  /** The same call was in doubt when this one began. */
  readonly isRepeat: boolean;
  /** The same call had come to an effect when this one began. */
  readonly followsEffect: boolean;
  /** The same call took effect while this one was under way, and this one's refusal may be all that the work has heard. */
  hidesEffect?: boolean;
  /** The action, or an earlier one with its identity, came to an effect. */
  hasHadEffect?: boolean;
  /** A write in the store's transaction, whose end the store reports. */
  isContained?: boolean;
}

/** An interceptor around the handler ends its transaction a moment after the handler has failed. */
const COMMIT_TIME = 2000;
/** `node:http` reports that a connection failed a moment before it closes the request. */
const CLOSE_TIME = 100;

/** What a handler, or one try at a step, has been seen to do. */
export class EffectLedger {
  /** The first action that had an effect or ended in doubt. */
  firstEnded?: Action;
  /** The call that ended last. */
  lastCall?: Action;
  /** Called when a call begins, since a crash may hide its end, and when a write has come to more than nothing. */
  onRisk?: (action: Action) => void;
  /** Set where the store itself works on a transaction: the ledger of the work inside that transaction. */
  contained?: EffectLedger;
  /** The ledger of an atomic handler's own work, which runs as a step. */
  atomicWork?: EffectLedger;
  /** The work has begun a call or a write of a kind that can count, whatever came of it. */
  hasActed = false;
  /** When a call or a query last came to its end, on the clock of `performance`. */
  lastActiveAt = 0;
  /** How many calls and queries of any kind are under way. */
  private activities = 0;
  private underWay?: Set<Action>;
  /** The connections on which the work has begun a transaction that is still open, and may yet write. */
  private transactions?: Set<object>;
  /** The ledger that has adopted this one, and hears of all that follows. */
  private heir?: EffectLedger;
  /** How the latest action of each identity ended. A doubt stays until a repeat gets an answer that proves something. */
  private ends?: Map<string, Action>;
  private waiters?: (() => void)[];

  constructor(
    readonly options: Pick<OperationOptions, 'isEffect' | 'watchWrites'>,
    /** Watchers begin no action while this is false. */
    public isWatching = true,
  ) {}

  /** An action that has had, or may have had, an effect. */
  get first(): Action | undefined {
    return this.firstEnded ?? this.underWay?.values().next().value;
  }

  /** One for each identity that has ended, and all that are under way. */
  get actions(): Action[] {
    return [...(this.ends?.values() ?? []), ...(this.underWay ?? [])];
  }

  get isUndecided(): boolean {
    if (this.transactions?.size) return true;
    if (!this.underWay) return false;
    for (const { state } of this.underWay) if (state !== 'unanswered') return true;
    return false;
  }

  /** Whether some branch of the work waits for a reply, and may act once it has that. */
  get isActive(): boolean {
    return this.activities > 0 || this.awaitingReply !== undefined;
  }

  /** A call or a commit that is under way. */
  get awaitingReply(): Action | undefined {
    for (const action of this.underWay ?? []) if (isFollowed(action) && action.state !== 'uncommitted') return action;
    return undefined;
  }

  /** A call or a commit that has ended in doubt, and that no repeat has cleared up. */
  get inDoubt(): Action | undefined {
    if (!this.ends) return undefined;
    for (const action of this.ends.values()) if (isFollowed(action) && action.state === 'doubt') return action;
    return undefined;
  }

  begin(kind: Action['kind'], label: string, identity = label): Action {
    this.hasActed = true;
    const earlier = this.ends?.get(identity);
    const isRepeat = earlier?.state === 'doubt';
    const followsEffect = earlier?.hasHadEffect === true;
    const action: Action = { kind, label, identity, state: 'undecided', isRepeat, followsEffect };
    (this.underWay ??= new Set()).add(action);
    this.heir?.underWay!.add(action);
    if (kind === 'call') this.onRisk?.(action);
    return action;
  }

  /** The first consequence counts, and later reports are ignored. */
  update(action: Action, state: ActionState, status?: number): void {
    if (!this.underWay?.has(action)) return;
    action.state = state;
    action.status = status;
    this.lastActiveAt = performance.now();
    if (state === 'nothing' || state === 'doubt' || state === 'effect') this.end(action);
    this.heir?.update(action, state, status);
    this.wake();
  }

  /** Counts a call or a query of any kind as under way, until the returned function is called. */
  beginActivity(): (() => void) | undefined {
    if (!this.isWatching) return undefined;
    this.activities++;
    let isUnderWay = true;
    return () => {
      if (!isUnderWay) return;
      isUnderWay = false;
      this.activities--;
      this.lastActiveAt = performance.now();
    };
  }

  beginTransaction(connection: object): void {
    (this.transactions ??= new Set()).add(connection);
  }

  hasTransaction(connection: object): boolean {
    return this.transactions?.has(connection) === true;
  }

  endTransaction(connection: object): void {
    if (this.transactions?.delete(connection)) this.wake();
  }

  /** Resolves once no action is undecided. A transaction that stays open is in doubt if it has written. */
  async decided(): Promise<void> {
    if (!this.isUndecided) return;
    const timer = setInterval(() => this.giveUpOnTransactions(), COMMIT_TIME).unref();
    while (this.isUndecided) await this.change();
    clearInterval(timer);
  }

  /** Resolves once no call and no commit awaits its reply, which may be never. */
  async answered(): Promise<void> {
    while (this.awaitingReply) await this.change();
  }

  /** For a step that has thrown. What is still undecided after this counts as in doubt. */
  async decidedSoon(): Promise<void> {
    if (!this.isUndecided) return;
    const decided = this.decided();
    while (this.transactions?.size) await this.change();
    if (this.isUndecided) await Promise.race([decided, sleep(CLOSE_TIME)]);
  }

  /** Leaves out the writes that wait for the end of the store's transaction. */
  dropContained(): void {
    for (const action of this.underWay ?? [])
      if (action.isContained && action.state === 'uncommitted') this.update(action, 'nothing');
  }

  /** Takes on the effect of a transaction that was rolled back, since no step stands between it and a retry. */
  adopt(inner: EffectLedger): void {
    this.firstEnded ??= inner.firstEnded;
    this.underWay = new Set([...(this.underWay ?? []), ...(inner.underWay ?? [])]);
    inner.heir = this;
  }

  private giveUpOnTransactions(): void {
    for (const action of this.underWay ?? []) if (action.state === 'uncommitted') this.update(action, 'doubt');
    this.transactions?.clear();
    this.wake();
  }

  private change(): Promise<void> {
    return new Promise((resolve) => (this.waiters ??= []).push(resolve));
  }

  private wake(): void {
    for (const wake of this.waiters?.splice(0) ?? []) wake();
  }

  private end(action: Action): void {
    const { kind, state, identity } = action;
    this.underWay!.delete(action);
    if (kind === 'call') this.lastCall = action;
    else if (state === 'nothing') return;

    const earlier = (this.ends ??= new Map()).get(identity);
    const kept = earlier?.state === 'doubt' && !(action.isRepeat && isProof(action)) ? earlier : action;
    kept.hasHadEffect = state === 'effect' || earlier?.hasHadEffect;
    const hasOvertaken = earlier?.hasHadEffect === true && !action.followsEffect;
    kept.hidesEffect = (hasOvertaken || earlier?.hidesEffect) && !isProof(action) && state === 'nothing';
    this.ends.set(identity, kept);
    if (state !== 'nothing') this.firstEnded ??= action;
    if (kind !== 'call') this.onRisk?.(action);
  }
}

export const UNWATCHED = new EffectLedger({}, false);

/** Whether the action's own reply tells what became of it. Only such an action can stand against a final failure. */
function isFollowed({ kind, isContained }: Action): boolean {
  return kind !== 'clientWrite' && !isContained;
}

/** A service that answers a repeat with 2xx or 402 has looked its key up. Any other status may hide the first call. */
export function isProof({ status = 0 }: Action): boolean {
  return (status >= 200 && status < 300) || status === 402;
}

export function describeAction({ kind, label, state, status }: Action): string {
  if (kind === 'clientWrite') return `a write, ${label}`;
  if (kind === 'write')
    return `a database write, ${label}${state === 'effect' ? '' : ', that may have been committed'}`;
  return `${label}, ${status === undefined ? 'with no answer' : `answered with ${status}`}`;
}
