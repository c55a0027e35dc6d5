// What a person is told about an outcome. Nothing here decides anything.
import type { Attempt } from '../admission/attempt.js';
import { logger } from '../logger.js';
import { type Action, describeAction } from '../operation/effect-ledger.js';
import type { RunningOperation } from '../operation/running-operation.js';
import { logUnknownTraffic } from '../operation/unknown-traffic.js';
import { REMEDIES } from '../telemetry.js';
import type { CauseLog } from './cause.js';
import type { OutcomeRule } from './outcome.js';

/** Says why the rule has held the key: its reason, with the call, the write or the traffic that has made it fit. */
export function announceHold(
  causes: CauseLog,
  { reason, when }: OutcomeRule,
  operation: RunningOperation,
  doubtAgainstRefusal: Action | undefined,
): void {
  const { effects, workflow, settings } = operation;
  switch (when) {
    case 'isRefusalInDoubt':
      return causes.hold(`${reason} (${describeAction(doubtAgainstRefusal!)})`, doubtAgainstRefusal, REMEDIES.refusal);
    case 'hasUnknownTraffic':
      causes.hold(`${reason} (${operation.unknownTraffic!.label})`);
      return logUnknownTraffic(operation.trafficMark, settings.harmlessConnections);
    case 'hasEffect': {
      const effect = effects.first!;
      return causes.hold(`${reason} (${describeAction(effect)})`, effect, REMEDIES[effect.kind]);
    }
    default: {
      const stepsReason = workflow?.refusal?.cause;
      const remedy = settings.resumable ? undefined : REMEDIES.crash;
      return causes.hold(typeof stepsReason === 'string' ? stepsReason : reason, effects.first, remedy);
    }
  }
}

/** A handler that has succeeded may have caught the error of a call, and have done the same thing by another way. */
export function warnOfDoubt(attempt: Attempt, { ownEffects }: RunningOperation): void {
  const { inDoubt } = ownEffects;
  if (!inDoubt) return;
  const doubt = describeAction(inDoubt);
  logger.warn(`The success of ${attempt.toString()} is stored, although this is in doubt: ${doubt}.`);
}
