import { AsyncLocalStorage } from 'node:async_hooks';
import { holdHooks } from '../patches/process-hooks.js';
import { type EffectLedger, UNWATCHED } from './effect-ledger.js';
import type { Operation } from './operation.js';

/** The async context of running code: the operation and the step to which that code belongs. */
export interface Zone {
  readonly operation: Operation & {
    readonly hasEnded: boolean;
    /** Hears of each zone in which its code runs. */
    noteZone?(zone: Zone): void;
    readonly caller?: { hasLeft(): boolean };
  };
  /** The ledger that hears of the code's calls and writes: a step's own, or else the operation's. */
  readonly effects: EffectLedger;
  /** The step or the durable method inside which the code runs. */
  readonly callSite?: { readonly isInsideStep: boolean };
  readonly transaction?: { readonly db: unknown; isOpen: boolean };
  /** Where a nested `run()` was called. */
  outer?: Zone;
}

const storage = new AsyncLocalStorage<Zone | undefined>();

let holders = 0;

/**
 * Before Node 24, a storage that is in use slows down every promise in the process. So it is switched off whenever no
 * operation holds it, and the next zone switches it on again. Returns the function that lets go.
 */
export function holdZones(): () => void {
  holders++;
  // An operation can outlast its app, or run in one that was never initialised, and must be watched all the same.
  const releaseHooks = holdHooks();
  return () => {
    releaseHooks();
    holders--;
    if (holders === 0) storage.disable();
  };
}

export function currentZone(): Zone | undefined {
  return storage.getStore();
}

export function inZone<Result>(zone: Zone, action: () => Result): Result {
  zone.operation.noteZone?.(zone);
  return storage.run(zone, action);
}

const ENDED = { hasEnded: true } as Zone['operation'];

/** A socket or a timer keeps the zone in which it was made, and would keep an ended operation alive through it. */
export function emptyZone(zone: { -readonly [Field in keyof Zone]: Zone[Field] }): void {
  zone.operation = ENDED;
  zone.effects = UNWATCHED;
  zone.callSite = undefined;
  zone.transaction = undefined;
  // A job that schedules its successor would keep all earlier ones in memory as well.
  zone.outer = innermostRunning(zone.outer);
}

/** Runs the library's own work in no zone. A store that talks HTTP must not look like an effect of the handler. */
export function outsideOperations<Result>(action: () => Result): Result {
  return storage.run(undefined, action);
}

export function innermostRunning(from: Zone | undefined): Zone | undefined {
  for (let zone = from; zone; zone = zone.outer) if (!zone.operation.hasEnded) return zone;
  return undefined;
}

/** The innermost running operation, for any code below a protected handler or `run()`. Throws elsewhere. */
export function currentOperation(): Operation {
  const zone = innermostRunning(currentZone());
  if (zone) return zone.operation;
  throw new Error(
    'No operation is running here. Call this below an @Idempotent() handler or IdempotencyService.run(). ' +
      'In a unit test, wrap the call in runInOperation() from "nestjs-idempotent/testing".',
  );
}
