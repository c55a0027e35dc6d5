// Reads from a call whose key it is, and what a retry must match. A call that fails here has not touched its key.
import type { ExecutionContext } from '@nestjs/common';
import type { Attempt } from '../admission/attempt.js';
import { KeyMissingError, PayloadUnreadableError, ScopeUnknownError } from '../errors.js';
import { logger } from '../logger.js';
import { descriptionOf } from '../record/operation-info.js';
import type { Settings } from '../settings/settings.js';
import type { RecordStore } from '../store/record-store.js';
import type { Call, HandlerInfo } from '../transport/adapter.js';
import { callerBinding, type CallerSource, defaultScope, isGuest } from './caller.js';
import { canonical } from './canonical.js';
import { parseKey, scopeText } from './digests.js';
import { attemptFor, chooseRecord, mayHaveOtherRecord } from './record-choice.js';

/** The advice that has been logged for each handler. */
const advised = new WeakMap<HandlerInfo, Set<string>>();

/**
 * Resolves to the call's attempt, or to nothing for a call that runs unprotected. The app's callbacks are awaited here
 * and not in the helpers, so that a call which uses none of them pays for no promise of theirs.
 */
export async function identify(
  context: ExecutionContext,
  call: Call,
  handler: HandlerInfo,
  records: RecordStore,
): Promise<Attempt | undefined> {
  const { settings } = handler;
  if (call.isExempt) return undefined;
  const ready = call.ready?.();
  if (ready) await ready;

  const suppliedKey = settings.key ? await settings.key(context) : call.suppliedKey();
  const key = checkedKey(suppliedKey, call, settings);
  if (key === undefined) return undefined;
  const route = call.route();

  const caller = settings.scope ? undefined : call.caller();
  const scope = settings.scope ? scopeText(await settings.scope(context)) : scopeOf(caller, context, handler, route);
  if (scope === undefined) throw scopeUnknown(route, `Return the caller's id from the "scope" option.`);

  let payload: string;
  try {
    const text = settings.fingerprint ? canonical(await settings.fingerprint(context)) : call.payload();
    payload = typeof text === 'string' ? text : await text;
  } catch (error) {
    if (error instanceof PayloadUnreadableError) adviseOnce(handler, route, error);
    throw error;
  }

  const description = settings.describe ? await descriptionOf(route, () => settings.describe!(context)) : undefined;
  const bindingFacts = bindingFactsOf(call, caller, settings);
  const facts = { handler, route, key, scope, caller, payload, bindingFacts, description };
  return mayHaveOtherRecord(call) ? await chooseRecord(call, facts, records) : attemptFor(facts);
}

/** Returns nothing if the call has no key and needs none. */
function checkedKey(supplied: unknown, call: Call, settings: Settings): string | undefined {
  if (supplied !== undefined && supplied !== null) return parseKey(supplied);
  if (!settings.required) return undefined;
  throw new KeyMissingError(settings.key ? 'the place that this route expects' : call.keyPlace);
}

function scopeOf(
  caller: CallerSource | undefined,
  context: ExecutionContext,
  handler: HandlerInfo,
  route: string,
): string | undefined {
  if (!caller) return undefined;
  // A guard may keep its user somewhere else. Taking all its callers for one guest would let them share answers.
  const needsUser = handler.isGuarded && context.getType() !== 'rpc' && !handler.settings.allowGuests;
  if (needsUser && isGuest(caller)) {
    throw scopeUnknown(
      route,
      `It has a guard, but the request has no user. Return the caller's id from the "scope" option, or set "allowGuests: true" if it serves guests.`,
    );
  }
  return defaultScope(caller);
}

function bindingFactsOf(call: Call, caller: CallerSource | undefined, settings: Settings): unknown[] {
  const facts = caller ? callerBinding(caller, settings.header) : [];
  if (!settings.fingerprint) return facts;
  // The `fingerprint` option replaces the payload, path and all. One order's answer must not be replayed for another.
  const pathValues = call.pathValues?.();
  if (pathValues?.length) facts.push({ pathValues });
  return facts;
}

/**
 * Only the client sees the 415, though it may be the route that has to change. Any client can cause one, so each
 * message is logged once, and cannot flood the log.
 */
function adviseOnce(handler: HandlerInfo, route: string, { message }: Error): void {
  const messages = advised.get(handler) ?? new Set();
  if (messages.has(message)) return;
  messages.add(message);
  advised.set(handler, messages);
  logger.warn(
    `${JSON.stringify(route)} has refused a request with 415. ${message} If the route streams its upload elsewhere, ` +
      `as multer-s3 does, return what identifies it, such as its name, size and checksum, from the "fingerprint" option.`,
  );
}

function scopeUnknown(route: string, advice: string): ScopeUnknownError {
  logger.error(`Cannot tell who is calling ${JSON.stringify(route)}. ${advice}`);
  return new ScopeUnknownError();
}
