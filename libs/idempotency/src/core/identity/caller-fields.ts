import { scopeText } from './digests.js';
import { remembered } from './remembered.js';

// Which headers, cookies and fields of a user tell one caller from another. A change makes records in flight mismatch.

export type NamedValue = [name: string, value: unknown];

const CREDENTIAL_HEADER =
  /key|token|secret|session|auth(?!or(?!i[sz]))|tenant|organi[sz]ation|(^|[-_])org(id)?($|[-_])|account|merchant/;
/** Headers that look like credentials, but change on an honest retry, or are a browser's or a proxy's own. */
const PASSING_HEADER =
  /idempoten|[cx]srf|forgery|verification-?token|captcha|turnstile|aws-waf|nonce|trace|^(sec|proxy|x-vercel)-|^:/;
/** Cookies that change by themselves and name no session: those of analytics, then those of load balancers and CDNs. */
const PASSING_COOKIES = [
  /^(_ga|_gid|_gat|_gac|_gcl|_dc_gtm|_pk|_hj\w+|_dd_s|_fbp|_fbc|_clck|_clsk|_uetsid|_uetvid|_ttp)(_[\w.-]+)?$/,
  /^(__utm[abctvz]|__hs(tc|sc|src)|ajs_anonymous_id|ai_session|mp_\w+_mixpanel|ph_\w+_posthog|AMP_(MKTG_)?[\da-f]{10})$/,
  /^(AWSALB(TG)?(CORS)?|AWSALBAPP-\d|AWSELB(CORS)?|GCLB|GCILB|ARRAffinity(SameSite)?|ApplicationGatewayAffinity(CORS)?)$/,
  /^(ASLBSA(CORS)?|INGRESSCOOKIE|BIGipServer.*|__cflb|__cf_bm|_cfuvid|__cfruid|ak_bmsc|bm_sv|bm_sz|_abck)$/,
];
const TENANT_FIELD =
  /(tenant|org|organi[sz]ation|workspace|company|account)[-_]?(id|uuid)$|^(tenant|org|organi[sz]ation|workspace|company|account|tid)$/i;
/** A class's getters are not enumerable, so the usual ones are asked for by name. */
const TENANT_GETTERS = [
  'organizationId',
  'organisationId',
  'workspaceId',
  'companyId',
  'accountId',
  'tenant_id',
  'org_id',
  'organization_id',
  'organisation_id',
  'workspace_id',
  'company_id',
  'account_id',
  'tid',
];
/** The headers and fields that the fingerprint has, and that the caller's digest therefore leaves out. */
const IN_FINGERPRINT = ['authorization', 'x-api-key', 'tenantId', 'orgId'];

const isCredential = remembered(
  (name) => CREDENTIAL_HEADER.test(name) && !PASSING_HEADER.test(name) && !IN_FINGERPRINT.includes(name),
);
const isTenantField = remembered((name) => TENANT_FIELD.test(name) && !IN_FINGERPRINT.includes(name));

export function credentialHeaders(headers: object | undefined, keyHeader: string): NamedValue[] {
  return Object.keys(headers ?? {})
    .filter((name) => isCredential(name) && name !== keyHeader.toLowerCase())
    .map((name) => [name, Reflect.get(headers!, name)]);
}

/** A `Cookie` header without the passing cookies. A header that has none keeps its very text, and so its digest. */
export function lastingCookies(header: string | undefined): string | undefined {
  if (typeof header !== 'string') return header;
  const cookies = header.split(';');
  const lasting = cookies.filter((cookie) => {
    const name = cookie.split('=', 1)[0]!.trim();
    return !PASSING_COOKIES.some((pattern) => pattern.test(name));
  });
  if (lasting.length === cookies.length) return header;
  return lasting.join(';').trim() || undefined;
}

export function tenantIds(user: unknown): NamedValue[] {
  if (typeof user !== 'object' || user === null) return [];
  const names = user.constructor === Object ? [] : TENANT_GETTERS.filter((name) => name in user);
  for (const name in user) {
    if (isTenantField(name) && !names.includes(name)) names.push(name);
  }
  return names
    .map((name): NamedValue => [name, tenantIdIn(name, Reflect.get(user, name))])
    .filter(([, id]) => id !== undefined && id !== null);
}

/** Of a whole organisation only the id counts, since its other data may change between two tries. */
function tenantIdIn(name: string, value: unknown): unknown {
  if (typeof value === 'function') return undefined;
  if (typeof value !== 'object' || value === null || /id$/i.test(name)) return value;
  const { id, _id, uuid } = value as Record<string, unknown>;
  const ownId = scopeText(id) ?? scopeText(_id) ?? scopeText(uuid);
  if (ownId !== undefined) return ownId;
  const isMongoId = 'toHexString' in value;
  return isMongoId ? scopeText(value) : undefined;
}
