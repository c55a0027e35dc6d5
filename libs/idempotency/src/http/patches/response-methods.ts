// Touches: the sending methods and `headersSent` of one response to a protected route. No prototype is changed.
// Why: the bytes must be stored before they leave, and a replay must go out in place of whatever Nest sends.
// If it does not take: a response that leaves by another way is not stored, and a retry is told that the outcome is unknown.
import type { ServerResponse } from 'node:http';

const WRITES = ['write', 'end', 'writeHead', 'flushHeaders'] as const;
const SENDS = ['send', 'json', 'render', 'redirect', 'end'] as const;

type ResponseMethod = (...args: unknown[]) => unknown;
export type Writes = Record<(typeof WRITES)[number], ResponseMethod>;

/** Hands a Node response's writes to `standIn` while `isDiverted()`. Returns the methods that really write. */
export function divertWrites(response: ServerResponse, standIn: Writes, isDiverted: () => boolean): Writes {
  const methods = response as unknown as Writes;
  const real = {} as Writes;
  for (const name of WRITES) {
    const method = methods[name];
    // A function that is assigned where it is written goes into the old heap, and keeps the whole request alive there.
    const diverting: ResponseMethod = (...args) =>
      isDiverted() ? standIn[name](...args) : method.apply(response, args);
    real[name] = method.bind(response);
    methods[name] = diverting;
  }
  return real;
}

/** Error handlers ask `headersSent` whether they can still send a response of their own. Returns what undoes it. */
export function showHeadersAsSent(response: ServerResponse): () => void {
  Object.defineProperty(response, 'headersSent', { value: true, configurable: true });
  return () => {
    Reflect.deleteProperty(response, 'headersSent');
  };
}

/** Calls `sendInstead` once, with the real `end`, when anything is sent on an Express response, and drops the rest. */
export function replaceNextSend(response: ServerResponse, sendInstead: (end: ResponseMethod) => void): void {
  const methods = response as unknown as Writes & Record<(typeof SENDS)[number], ResponseMethod>;
  const { end, write } = methods;
  let isSent = false;
  const send = (): unknown => {
    if (isSent || response.headersSent) return response;
    isSent = true;
    sendInstead(end.bind(response));
    return response;
  };
  for (const name of SENDS) methods[name] = send;
  // A stream may go on writing after the replay has ended the response, which would be an error.
  const writeUnlessSent: ResponseMethod = (...args) => (isSent ? true : write.apply(response, args));
  methods.write = writeUnlessSent;
  response.on('pipe', send);
}

/** Makes a Fastify reply skip its template, which has no data on a replay. */
export function skipView(reply: { send(): unknown; view?(): unknown }): void {
  if (reply.view) reply.view = (): unknown => reply.send();
}
