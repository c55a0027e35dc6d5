import type { StepCall } from '../../records/progress.js';
import { firstAbove } from './first-above.js';

interface Suspect {
  readonly parents: readonly (string | undefined)[];
  readonly failure: StepCall | undefined;
}

/**
 * Which failures led to the steps that are missing: those that one followed soonest, or with `takesAll`, every one that
 * came before a missing step. `missing` is by parent, in the order in which the steps began.
 */
export function likelyCauses<Waiter extends Suspect>(
  waiters: readonly Waiter[],
  missing: ReadonlyMap<string | undefined, ReadonlySet<StepCall>>,
  takesAll: boolean,
): Waiter[] {
  const starts = new Map(Array.from(missing, ([parent, calls]) => [parent, Array.from(calls, ({ first }) => first)]));
  const gaps = waiters.map(({ parents, failure }) =>
    failure ? Math.min(...parents.map((parent) => gapAfter(failure.last, starts.get(parent) ?? []))) : Infinity,
  );
  const smallest = gaps.reduce((least, gap) => Math.min(least, gap), Infinity);
  return waiters.filter((_, index) => gaps[index] !== Infinity && (takesAll || gaps[index] === smallest));
}

function gapAfter(place: number, starts: readonly number[]): number {
  return (starts[firstAbove(place, starts)] ?? Infinity) - place;
}
