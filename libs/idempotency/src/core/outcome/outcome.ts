// What becomes of a key once its work has begun. Transports and run() only report facts, and the two tables in this
// file decide: the first says what a retry will meet, and the second which write to the record brings that about.
// handler-state.ts says which state an error leads to. Steps have been undone by the time an error gets here.
//
// Five cases are decided elsewhere:
// - A guard rejects the request. Nest runs guards before interceptors, so the key is never claimed.
// - A duplicate arrives meanwhile. admission/verdict.ts has it wait, and admission/waiting-room.ts ends that with 409.
// - The store is down at the start. admission/claims.ts rejects with 503, and undoes a claim that may have landed.
// - The process dies or freezes. Its lease runs out, record/record-codec.ts reads the record as `interrupted`, and
//   admission/verdict.ts refuses the retry. lease/record-writer.ts still stores the answer of an owner that wakes.
// - The store is down at the end. last-write.ts says what the caller gets, and lease/lease.ts repeats the write.
import type { Mark } from '../record/record.js';

export type HandlerState =
  | 'running'
  /** A pipe rejected the call, so the handler never ran. */
  | 'notCalled'
  | 'returned'
  /** It threw a `finalFailure()`, the error of a step that has failed for good, or over HTTP a final `HttpException`. */
  | 'threwFinal'
  /** It threw an error that cannot be the answer, such as a 5xx. */
  | 'threwFailure'
  /** Over HTTP, it threw an error whose status the exception filters choose. */
  | 'threwUnjudged'
  /** It threw `safeToRetry()`. */
  | 'threwSafe'
  /** It threw `OutcomeUnknownError`. */
  | 'threwUnknown'
  /** There is no handler: a durable method has come to its end in the background. */
  | 'methodEnded';

export type ResponseState =
  | 'pending'
  /** It stems from the handler, is whole, and has a final status. Outside HTTP, every result is final. */
  | 'final'
  /** It would have been final, but the steps refused it, and the caller gets their error in its place. */
  | 'refused'
  /** It was made of the handler's result or error, and its status is not final. */
  | 'failure'
  /** The handler sent it while it still ran, and its status is not final. */
  | 'earlyFailure'
  /** Something else answered in the handler's place, such as a timeout. */
  | 'foreign'
  /** The handler's response had begun, and broke off. */
  | 'broken'
  /** An outer interceptor dropped it, to call the handler again. */
  | 'retried';

export interface Facts {
  readonly handler: HandlerState;
  readonly response: ResponseState;
  /** A step is still running, or it is not yet known what has become of a call or a write. */
  readonly isBusy: boolean;
  /** The handler has had, or may have had, an effect outside its steps, and is not `resumable`. */
  readonly hasEffect: boolean;
  /** A plain handler has failed, and its work has not yet come to rest. */
  readonly isStirring: boolean;
  /** A plain handler has failed, and something that is not watched may have sent for it. */
  readonly hasUnknownTraffic: boolean;
  /** The caller is about to be told no, and a call or a commit of the handler is under way that is worth waiting for. */
  readonly isRefusalEarly: boolean;
  /** The caller is about to be told no, and a call or a commit of the handler may have gone through. */
  readonly isRefusalInDoubt: boolean;
  /** The handler is `atomic`, and was seen to do nothing outside its transaction. */
  readonly isAllOrNothing: boolean;

  // The facts below are about steps. The refusal above is the handler's no to its caller, and the one below is the
  // steps' no to the handler.

  /** The steps refuse the attempt, so it has failed, whatever the handler has made of that. */
  readonly isRefused: boolean;
  /** They refuse it because nobody knows what has become of one of them. */
  readonly isRefusedAsUnknown: boolean;
  /** A step threw `OutcomeUnknownError`, or a transaction outlived its lease. */
  readonly isStepUnsure: boolean;
  /** A step outside the durable method was cut off, and only a retry can run it again. */
  readonly hasLooseStep: boolean;
  /** This attempt or an earlier one has recorded something that the next one must know. */
  readonly hasProgress: boolean;
  readonly isDurable: boolean;
  /** If a crash kept this answer from the store, another attempt or a cancellation could end differently. */
  readonly couldEndDifferently: boolean;
}

/**
 * - `wait`: the key stays held, and the table is asked again when a fact changes.
 * - `store`: the response is the answer to every retry.
 * - `unused`: the key is as it was before this attempt.
 * - `free`: a retry runs the handler again, and skips the steps that have finished.
 * - `finished`: the record leaves the list, and waits for a retry to make an answer of the method's end.
 * - `unknown`: the key stays used, and a retry is told that the outcome is unknown, unless the handler is `resumable`.
 */
export type Outcome = 'wait' | 'store' | 'unused' | 'free' | 'finished' | 'unknown';

type YesOrNoFact = Exclude<keyof Facts, 'handler' | 'response'>;

/** A row fits if all that it names holds. */
interface Condition {
  readonly handler?: readonly HandlerState[];
  readonly response?: readonly ResponseState[];
  readonly when?: YesOrNoFact;
  readonly unless?: YesOrNoFact;
}

export interface OutcomeRule extends Condition {
  readonly outcome: Outcome;
  /** Goes into the log where the outcome is unknown. */
  readonly reason: string;
}

const MAY_ANSWER = ['returned', 'threwFinal', 'threwUnjudged'] as const;

/** The first rule that fits applies. A process that dies reaches none: its lease ends, and the outcome is unknown. */
// prettier-ignore
export const OUTCOME_RULES = tableOf<OutcomeRule>([
  // A 4xx would make the caller start again with a new key, so it is sent only if no call can belie it.
  { when: 'isRefusalEarly', unless: 'isRefused', outcome: 'wait', reason: 'a reply may yet show that the refusal is true' },
  { when: 'isRefusalInDoubt', unless: 'isRefused', outcome: 'unknown', reason: 'it refused the request while a call or a commit was in doubt' },

  { handler: ['running'], response: ['final'], outcome: 'store', reason: 'the handler has sent its answer itself' },
  { handler: MAY_ANSWER, response: ['final'], unless: 'isRefused', outcome: 'store', reason: 'the handler has answered' },
  { handler: ['threwFinal'], response: ['failure'], unless: 'isRefused', outcome: 'store', reason: 'a final error stays final, whatever a filter makes of it' },

  { handler: ['running'], outcome: 'wait', reason: 'the handler may still have its effect' },
  { when: 'isStirring', outcome: 'wait', reason: 'another branch of the handler may yet have its effect' },
  { when: 'isBusy', outcome: 'wait', reason: 'a retry would repeat work that is under way' },
  { handler: MAY_ANSWER, response: ['pending'], unless: 'isRefused', outcome: 'wait', reason: 'the response is on its way' },

  { handler: ['methodEnded'], when: 'hasLooseStep', unless: 'isRefused', outcome: 'free', reason: 'the handler has more to do' },
  { handler: ['methodEnded'], unless: 'isRefused', outcome: 'finished', reason: 'all that is left is to answer' },

  { handler: ['notCalled'], unless: 'isRefused', outcome: 'unused', reason: 'nothing has run' },
  { handler: ['threwSafe'], unless: 'isRefused', outcome: 'free', reason: 'the app says that a retry is safe' },

  { when: 'isRefusedAsUnknown', outcome: 'unknown', reason: 'its steps could not safely go on' },
  { handler: ['threwUnknown'], unless: 'isRefused', outcome: 'unknown', reason: 'it ended with OutcomeUnknownError' },
  { when: 'isAllOrNothing', outcome: 'free', reason: 'it has committed its rows and its result, or nothing' },
  { response: ['broken'], outcome: 'unknown', reason: "the handler's response broke off" },
  // As after a timeout. The handler may have succeeded, unless it threw an error that can never be an answer.
  { handler: MAY_ANSWER, response: ['foreign'], unless: 'isRefused', outcome: 'unknown', reason: "the handler's response was not the one that was sent" },
  { handler: ['returned'], response: ['retried'], unless: 'isRefused', outcome: 'unknown', reason: "an interceptor dropped the handler's result" },

  // All that is left are failures.
  { when: 'isStepUnsure', outcome: 'unknown', reason: 'it failed, and a step may have had its effect' },
  { when: 'hasEffect', outcome: 'unknown', reason: 'it failed after an effect' },
  { when: 'hasUnknownTraffic', outcome: 'unknown', reason: 'it failed while there was traffic that is not watched' },
  { outcome: 'free', reason: 'it failed, and all that it did is known to be harmless' },
]);

/** The last write to the record. last-write.ts carries it out. */
export type LastWrite =
  /** The answer is stored. If the store fails, the caller gets it all the same, and the write is repeated. */
  | { readonly kind: 'store' }
  /** The answer is stored. If the store fails, the caller gets 503 in its place, and the write is repeated. */
  | { readonly kind: 'storeOrRefuse' }
  /** The record goes back to what it was before this attempt. */
  | { readonly kind: 'giveBack' }
  | { readonly kind: 'remove' }
  /** The lease ends, and the record stays with these marks. */
  | { readonly kind: 'keep'; readonly marks: readonly Mark[] };

export interface WriteRule extends Condition {
  readonly outcome: Exclude<Outcome, 'wait'>;
  readonly write: LastWrite;
}

/** The first rule that fits the outcome applies. */
// prettier-ignore
export const WRITE_RULES = tableOf<WriteRule>([
  { outcome: 'store', when: 'couldEndDifferently', write: { kind: 'storeOrRefuse' } },
  { outcome: 'store', write: { kind: 'store' } },
  { outcome: 'unused', write: { kind: 'giveBack' } },
  // `safeToRetry()` leaves the next try to the client, so recovery must not finish the method behind its back.
  { outcome: 'free', handler: ['threwSafe'], when: 'isDurable', unless: 'isRefused', write: { kind: 'keep', marks: ['failed', 'toldNo'] } },
  { outcome: 'free', when: 'hasProgress', write: { kind: 'keep', marks: ['failed'] } },
  { outcome: 'free', write: { kind: 'remove' } },
  { outcome: 'finished', write: { kind: 'keep', marks: ['finished'] } },
  { outcome: 'unknown', write: { kind: 'keep', marks: ['interrupted'] } },
]);

export function outcomeRuleFor(facts: Facts): OutcomeRule {
  return OUTCOME_RULES.find((rule) => fits(rule, facts))!;
}

export function lastWriteFor(outcome: Outcome, facts: Facts): LastWrite {
  return WRITE_RULES.find((rule) => rule.outcome === outcome && fits(rule, facts))!.write;
}

/** Gives all rows the same fields, since V8 is slow to read objects of many shapes, and each request reads a dozen. */
function tableOf<Rule extends Condition>(rules: Rule[]): readonly Rule[] {
  return rules.map((rule) => ({
    handler: undefined,
    response: undefined,
    when: undefined,
    unless: undefined,
    ...rule,
  }));
}

function fits({ handler, response, when, unless }: Condition, facts: Facts): boolean {
  if (handler && !handler.includes(facts.handler)) return false;
  if (response && !response.includes(facts.response)) return false;
  if (when && !facts[when]) return false;
  return !(unless && facts[unless]);
}
