import { hash } from 'node:crypto';
import { KeyInvalidError } from '../errors.js';
import { canonical, quoted } from './canonical.js';
import { remembered } from './remembered.js';

// Everything in this file is part of the stored format: a change loses the records that exist.

export const GUEST = 'guest';
export const DIGEST_LENGTH = 22;
/** A binding gets what is left of `HEAD_LENGTH`, after the fingerprint and the caller's digest. */
export const BINDING_LENGTH = 14;

/** The `::` keeps a Keyv cache's `clear()` away from the record. */
const SEPARATOR = '::#';
const QUOTED_KEY = /^"((?:[^"\\]|\\["\\])*)"$/;
const KEY_WITH_PARAMETERS = /^("(?:[^"\\]|\\["\\])*")(?:; *[a-z*][\w.*-]*(?:=(?:"(?:[^"\\]|\\["\\])*"|[^\s";,]+))?)+$/;
const VALID_KEY = /^[\x20-\x7e]{1,255}$/;
const MAX_QUOTED_LENGTH = 2 * 255 + 2;
const PATTERN_WITH_PARAMETERS = /^[A-Z-]+ \/.*[:*]/s;
const PARAMETER_NAME = /(?<![\\:])([:*])[\p{ID_Continue}$]+/gu;

/** 132 bits of SHA-256. */
export function digest(text: string): string {
  return hash('sha256', text, 'base64url').slice(0, DIGEST_LENGTH);
}

/** Takes a key bare, in the IETF draft's double quotes, or as an integer. */
export function parseKey(supplied: unknown): string {
  let key = Number.isSafeInteger(supplied) || typeof supplied === 'bigint' ? String(supplied) : supplied;
  if (typeof key === 'string') key = unquoted(key);
  if (typeof key !== 'string' || !VALID_KEY.test(key)) throw new KeyInvalidError();
  return key;
}

function unquoted(key: string): string {
  if (!key.startsWith('"') || key.length > MAX_QUOTED_LENGTH) return key;
  const content = QUOTED_KEY.exec(key)?.[1];
  return content === undefined ? key : content.replace(/\\(.)/g, '$1');
}

/** In a header, a quoted key may be followed by parameters (RFC 8941), which are no part of it. */
export function withoutParameters(header: string): string {
  if (!header.startsWith('"')) return header;
  return KEY_WITH_PARAMETERS.exec(header)?.[1] ?? header;
}

/** An id as text, or `undefined` where its text would not tell it from another. */
export function scopeText(id: unknown): string | undefined {
  if (typeof id === 'string') return id || undefined;
  if (typeof id === 'bigint' || Number.isFinite(id)) return String(id);
  if (id instanceof Uint8Array) return Buffer.from(id).toString('hex') || undefined;
  if (typeof id !== 'object' || Array.isArray(id) || typeof id?.toString !== 'function') return undefined;
  const text = (id as { toString(): unknown }).toString();
  // Every plain object reads `[object Object]`, which would give all callers one scope.
  if (typeof text !== 'string' || text.startsWith('[object ')) return undefined;
  return text || undefined;
}

/** A route as it goes into a record's id: an HTTP pattern loses the names of its parameters. */
export const routeIdentity = remembered((route) =>
  quoted(PATTERN_WITH_PARAMETERS.test(route) ? route.replace(PARAMETER_NAME, '$1') : route),
);

export function recordId(scope: string, identity: string, key: string): string {
  return digest(`[${quoted(scope)},${identity},${quoted(key)}]`);
}

/** Salted with the key, so that a reader of the store cannot test guesses at a payload. */
export function fingerprintOf(key: string, caller: string, payload: string): string {
  return digest(`[${quoted(key)},[${caller}],[${payload}]]`);
}

/**
 * The digest of what format 1 did not compare of a caller, or empty where there is nothing. It stays out of the
 * fingerprint, which that format's records and downstream keys hold.
 */
export function callerDigestOf(key: string, callerText: string): string {
  return callerText === '' ? '' : fingerprintOf(key, callerText, '');
}

/**
 * The digest of the facts that formats 1 to 3 did not compare, or empty where a call has none. It stays out of the
 * fingerprint and the caller's digest, so that those formats' records still match, and keep their downstream keys.
 */
export function bindingDigest(key: string, facts: readonly unknown[]): string {
  return facts.length === 0 ? '' : fingerprintOf(key, canonical(facts), '').slice(0, BINDING_LENGTH);
}

export function storeKey(prefix: string, id: string): string {
  return prefix + SEPARATOR + id;
}

export function isStoreKey(key: string): boolean {
  return key.endsWith(SEPARATOR, key.length - DIGEST_LENGTH);
}

export function idIn(key: string): string {
  return key.slice(-DIGEST_LENGTH);
}
