import { KeyMissingError, messageOf, ResponseUnavailableError } from '../errors.js';
import type { RunOptions } from '../idempotency.options.js';
import { runSettings, type Settings } from '../settings.js';
import { jsonAnswer } from '../records/answer.js';
import { Attempt } from './attempt.js';
import { canonical } from '../records/canonical.js';
import type { Coordinator } from './coordinator.js';
import { Execution } from './execution.js';
import { fingerprintOf, GUEST, parseKey, recordId, routeIdentity, scopeText } from '../records/identity.js';
import { fromJson, toJson } from '../records/json.js';
import type { Operation } from './operation.js';
import { takenOver } from './record-journal.js';

/** Protects a plain function. Its answer is its result as JSON. */
export async function run(
  coordinator: Coordinator,
  defaults: Settings,
  options: RunOptions,
  work: (operation: Operation) => unknown,
): Promise<unknown> {
  const admission = await coordinator.admit(attemptFor(defaults, options));
  if (!(admission instanceof Execution)) return fromJson(admission.body.toString());

  let result: unknown;
  try {
    result = await work(admission.operation);
  } catch (error) {
    await admission.fail(error);
    throw error;
  }

  let json: string;
  try {
    json = toJson(result);
  } catch (cause) {
    await admission.complete(undefined);
    throw new ResponseUnavailableError(`The work has run, but JSON cannot hold its result: ${messageOf(cause)}`, {
      cause,
    });
  }
  if (!(await admission.complete(jsonAnswer(json)))) throw takenOver();
  return fromJson(json);
}

function attemptFor(defaults: Settings, given: RunOptions): Attempt {
  const { key: supplied, name, scope, payload, ...options } = given;
  const settings = runSettings(defaults, options, name);
  if (supplied === undefined || supplied === null) throw new KeyMissingError('the "key" option');
  const key = parseKey(supplied);
  // A scope that was given but came out undefined must not pool its callers.
  const scopeName = 'scope' in given ? scopeText(scope) : GUEST;
  if (scopeName === undefined)
    throw new TypeError('run(): the "scope" option must be a string or a number, or be left out.');
  return new Attempt(
    recordId(scopeName, routeIdentity(name), key),
    fingerprintOf(key, '', canonical(payload)),
    name,
    settings,
  );
}
