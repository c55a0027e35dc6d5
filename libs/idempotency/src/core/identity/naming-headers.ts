import type { IncomingHttpHeaders } from 'node:http';
import type { NamedValue } from './caller-fields.js';
import { remembered } from './remembered.js';

// The headers in which a gateway names the caller, or a caller names its tenant. They go into a record's binding, so a
// change to these patterns makes the retries of stored records mismatch.

const CALLER_HEADER = /(user|customer|consumer|principal|identity|client[-_]?cert)([-_]?(id|name|email))?$/;
const TENANT_HEADER = /(tenant|organi[sz]ation|(^|[-_])org|workspace|merchant|account)([-_]?id)?$/;
/** A browser sends this header only where a click has caused the request, so an honest retry may lack it. */
const CLICK_HEADER = 'sec-fetch-user';
const FORWARDED_CERTIFICATE = 'x-forwarded-client-cert';

// A closing quote is optional in these two patterns, so that a header with an open quote takes linear time.
const CERTIFICATE = /(?:[^",]|"(?:[^"\\]|\\.?)*"?)+/g;
const CERTIFICATE_FIELD = /(?:[^";]|"(?:[^"\\]|\\.?)*"?)+/g;
const HOLDER_FIELD = /^(URI|Subject)=(?!("")?$)/i;

const namesCaller = remembered((name) => CALLER_HEADER.test(name));
const namesTenant = remembered((name) => TENANT_HEADER.test(name));

/**
 * The headers that say who is calling, and for which tenant, sorted by name. A signed-in user is known by its id, so
 * only its tenant's headers count. `keyHeader` is left out, since one key can be spelt in several ways.
 */
export function namingHeaders(
  headers: IncomingHttpHeaders | undefined,
  isGuest: boolean,
  keyHeader: string,
): NamedValue[] {
  const found: NamedValue[] = [];
  for (const name in headers) {
    const isNaming = namesTenant(name) || (isGuest && namesCaller(name));
    if (!isNaming || name === CLICK_HEADER || name === keyHeader.toLowerCase()) continue;
    const value = headers[name];
    if (value === undefined) continue;
    found.push([name, name === FORWARDED_CERTIFICATE ? certificateHolders(String(value)) : value]);
  }
  return found.sort(([one], [other]) => (one < other ? -1 : 1));
}

/**
 * Envoy describes one certificate for each hop. A mesh renews them every few hours, which changes the `Hash` field,
 * so only the fields that name the holder count. A certificate that has no such field counts whole.
 */
function certificateHolders(header: string): string[][] {
  return Array.from(header.matchAll(CERTIFICATE), ([certificate]) => {
    const fields = Array.from(certificate.matchAll(CERTIFICATE_FIELD), ([field]) => field.trim());
    const holder = fields.filter((field) => HOLDER_FIELD.test(field));
    return holder.length > 0 ? holder.sort() : fields;
  });
}
