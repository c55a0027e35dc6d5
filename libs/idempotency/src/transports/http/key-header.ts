import type { IncomingMessage } from 'node:http';
import { KeyInvalidError } from '../../errors.js';

/** `name` is in lower case. */
export function keyFromHeader(request: IncomingMessage, name: string): unknown {
  const value = request.headers[name];
  // Node joins the values of a repeated header with a comma, which a key may also contain.
  if (
    value?.includes(',') &&
    request.rawHeaders.filter((text, index) => index % 2 === 0 && text.toLowerCase() === name).length > 1
  ) {
    throw new KeyInvalidError(`The ${name} header was sent more than once.`);
  }
  return value;
}
