// Who is calling. The scope picks the record. Two callers can have one scope, as all guests do, so three more digests
// must match before a record's answer is replayed: the fingerprint, the caller's digest and the binding. There are three
// because each is part of the stored format, and what a later format compares could not go into an earlier digest.
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { credentialHeaders, lastingCookies, type NamedValue, tenantIds } from './caller-fields.js';
import { canonical, quoted } from './canonical.js';
import { GUEST, scopeText } from './digests.js';
import { namingHeaders } from './naming-headers.js';
import { remembered } from './remembered.js';

/** What a transport knows about who is calling. */
export interface CallerSource {
  user?: unknown;
  raw?: { user?: unknown };
  headers?: IncomingHttpHeaders;
  /** A gRPC call's headers. They are compared as HTTP's are, but none of them is in the fingerprint. */
  metadata?: IncomingHttpHeaders;
  hostname?: string;
  /** A user that a guard may have put on a message, or its sender. That user must match, but is not trusted as the scope. */
  claimedUser?: unknown;
}

type User = Partial<Record<'id' | 'userId' | 'sub' | 'uid' | '_id' | 'tenantId' | 'orgId' | 'iss', unknown>>;

function userOf(source: CallerSource): unknown {
  // Passport leaves `false` where authentication is optional.
  const user = source.user ?? source.raw?.user;
  return user === false || user === null ? undefined : user;
}

export function isGuest(source: CallerSource): boolean {
  return userOf(source) === undefined;
}

export function defaultScope(source: CallerSource): string | undefined {
  const user = userOf(source);
  if (user === undefined) return GUEST;
  if (typeof user !== 'object') return scopeText(user);
  const { id, userId, sub, uid, _id } = user as User;
  return scopeText(id ?? userId ?? sub ?? uid ?? _id);
}

/** A guest without its passing cookies, or nothing where that is the same caller. */
export function withoutPassingCookies(source: CallerSource): CallerSource | undefined {
  if (!isGuest(source)) return undefined;
  const { headers, metadata, hostname, claimedUser } = source;
  const lastingHeaders = withLastingCookies(headers);
  const lastingMetadata = withLastingCookies(metadata);
  if (lastingHeaders === headers && lastingMetadata === metadata) return undefined;
  return { headers: lastingHeaders, metadata: lastingMetadata, hostname, claimedUser };
}

function withLastingCookies(headers: IncomingHttpHeaders | undefined): IncomingHttpHeaders | undefined {
  const cookie = lastingCookies(headers?.cookie);
  return cookie === headers?.cookie ? headers : { ...headers, cookie };
}

/** The caller's part of the fingerprint. */
export function callerFingerprintText(source: CallerSource): string {
  if (source.claimedUser === undefined) return hostAndIssuerText(source);
  const claimed = { user: source.claimedUser };
  const claimedId = valueText(defaultScope(claimed) ?? claimed.user);
  return `${hostAndIssuerText(source)},${claimedId},${hostAndIssuerText(claimed)}`;
}

/** The host, with a user's tenant and issuer, or with a guest's credentials. */
function hostAndIssuerText(source: CallerSource): string {
  const user = userOf(source) as User | undefined;
  const host = hostText(source.hostname ?? '');
  if (user !== undefined)
    return `${host},"user",${valueText(user.tenantId)},${valueText(user.orgId)},${valueText(user.iss)}`;
  const { authorization, cookie, 'x-api-key': apiKey } = source.headers ?? {};
  return `${host},"guest",${valueText(authorization)},${valueText(apiKey)},${valueText(cookie)}`;
}

function valueText(value: unknown): string {
  if (value === undefined || value === null) return 'null';
  return canonical(scopeText(value) ?? value);
}

const hostText = remembered((given) => quoted(hostOf(given)));

/** One service is reached by many addresses and ports, so only a name counts. */
function hostOf(given: string): string {
  if (given.startsWith('[') || isIP(given) !== 0) return '';
  const name = given.toLowerCase().replace(/\.?(:\d*)?$/, '');
  return isIP(name) === 0 ? name : '';
}

/** What the caller's digest is made of. `caller` is missing where the app gives the scope. */
export function callerDigestText(
  caller: CallerSource | undefined,
  host: string | undefined,
  keyHeader: string,
): string {
  const fields = caller ? digestFields(caller, keyHeader) : [];
  if (host !== undefined) fields.push(['controller host', host]);
  if (fields.length === 0) return '';
  return fields
    .map(([name, value]) => `${quoted(name)}:${valueText(value)}`)
    .sort()
    .join();
}

function digestFields(caller: CallerSource, keyHeader: string): NamedValue[] {
  const fields = isGuest(caller) ? credentialHeaders(caller.headers, keyHeader) : tenantIds(userOf(caller));
  fields.push(...tenantIds(caller.claimedUser));
  if (caller.metadata && isGuest(caller)) {
    fields.push(['metadata', hostAndIssuerText({ headers: caller.metadata })]);
    fields.push(...credentialHeaders(caller.metadata, keyHeader));
  }
  return fields;
}

/** The caller's part of a record's binding: the headers and the gRPC metadata that name the caller or its tenant. */
export function callerBinding(caller: CallerSource, keyHeader: string): unknown[] {
  const fromHeaders = namingHeaders(caller.headers, isGuest(caller), keyHeader);
  if (!caller.metadata) return fromHeaders;
  return [...fromHeaders, ...namingHeaders(caller.metadata, isGuest(caller), keyHeader)];
}
