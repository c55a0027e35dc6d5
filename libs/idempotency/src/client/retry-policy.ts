const MAX_BACKOFF = 10_000;

/** Looks for the code anywhere in the body, since an app's exception filter may have moved or dropped it. */
export async function isWorthRetrying(response: Response): Promise<boolean> {
  const { status, headers } = response;
  // A replay is the stored answer, so it would be the same again, whatever its Retry-After says.
  if (headers.get('idempotent-replayed') === 'true' || headers.get('stripe-should-retry') === 'false') return false;
  if (status === 409 && headers.has('retry-after')) return true;
  if (status !== 409 && status < 500) return status === 408 || status === 425 || status === 429;
  const body = await response.clone().text();
  if (status === 409) return body.includes('idempotency_in_progress');
  return !/idempotency_(outcome_unknown|response_unavailable)/.test(body);
}

/** Doubles with each attempt, plus up to half again, so that clients which failed together do not return together. */
export function backoff(delay: number, attempt: number): number {
  return Math.min(delay * 2 ** Math.min(attempt - 1, 30), Math.max(delay, MAX_BACKOFF)) * (1 + Math.random() / 2);
}

/** The milliseconds that the server asks for, in seconds or as a date. */
export function retryAfter(response: Response): number {
  const value = response.headers.get('retry-after') ?? '';
  return (/^\d+(\.\d+)?$/.test(value) ? Number(value) * 1000 : Date.parse(value) - Date.now()) || 0;
}
