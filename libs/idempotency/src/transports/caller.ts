import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { canonical, quote } from '../records/canonical.js';
import { GUEST, scopeText } from '../records/identity.js';

/** What a transport knows about who is calling. */
export interface CallerSource {
  user?: unknown;
  raw?: { user?: unknown };
  headers?: IncomingHttpHeaders;
  hostname?: string;
  /** A user that a guard may have put on a message, or its sender. It must match, but is not trusted as the scope. */
  claimedUser?: unknown;
}

type User = Partial<Record<'id' | 'userId' | 'sub' | 'uid' | '_id' | 'tenantId' | 'orgId' | 'iss', unknown>>;

function userOf(source: CallerSource): unknown {
  // Passport leaves `false` where authentication is optional.
  const user = source.user ?? source.raw?.user;
  return user === false || user === null ? undefined : user;
}

export function defaultScope(source: CallerSource): string | undefined {
  const user = userOf(source);
  if (user === undefined) return GUEST;
  if (typeof user !== 'object') return scopeText(user);
  const { id, userId, sub, uid, _id } = user as User;
  return scopeText(id ?? userId ?? sub ?? uid ?? _id);
}

/** What else tells two callers with one default scope apart. It goes into the fingerprint. */
export function callerTraits(source: CallerSource): string {
  if (source.claimedUser === undefined) return traitsOf(source);
  const claimed = { user: source.claimedUser };
  return `${traitsOf(source)},${trait(defaultScope(claimed) ?? claimed.user)},${traitsOf(claimed)}`;
}

function traitsOf(source: CallerSource): string {
  const user = userOf(source) as User | undefined;
  const host = quote(hostOf(source.hostname));
  if (user !== undefined) return `${host},"user",${trait(user.tenantId)},${trait(user.orgId)},${trait(user.iss)}`;
  const { authorization, cookie, 'x-api-key': apiKey } = source.headers ?? {};
  return `${host},"guest",${trait(authorization)},${trait(apiKey)},${trait(cookie)}`;
}

function trait(value: unknown): string {
  return value === undefined || value === null ? 'null' : canonical(scopeText(value) ?? value);
}

let last = { given: '', host: '' };

/** One service is reached by many addresses and ports, so only a name counts. */
function hostOf(given = ''): string {
  if (given !== last.given) {
    const name = given.toLowerCase().replace(/\.?(:\d*)?$/, '');
    last = { given, host: given.startsWith('[') || isIP(given) || isIP(name) ? '' : name };
  }
  return last.host;
}
