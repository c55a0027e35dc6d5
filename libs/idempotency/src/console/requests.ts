import type { Resolution } from '../index.js';
import { LISTED_STATES, type ListQuery } from '../operations/listing.js';
import { ConsoleError } from './console.error.js';

// Reads what the page sends. Each function throws a ConsoleError that names what is wrong.

const ACTIONS = ['resume', 'resolve', 'release'] as const;

export type Filter = Omit<ListQuery, 'limit'>;

export interface Command {
  action: (typeof ACTIONS)[number];
  id: string;
  /** The `revision` of the record that the operator looked at. */
  revision: string;
  answer: Resolution;
}

export function isRecordId(text: unknown): text is string {
  return typeof text === 'string' && /^[\w-]{22}$/.test(text);
}

function oneOf<Value>(values: readonly Value[], value: unknown, name: string): Value {
  if (values.includes(value as Value)) return value as Value;
  throw new ConsoleError(`"${name}" must be one of ${values.join(', ')}.`);
}

export function readId(id: unknown): string {
  if (isRecordId(id)) return id;
  throw new ConsoleError('An id has 22 letters, digits, "-" or "_".');
}

export function readFilter(url: string): Filter {
  const query = new URL(url, 'http://localhost').searchParams;
  const get = (name: string): string | undefined => query.get(name)?.trim() || undefined;
  const [state, olderThan] = [get('state'), get('olderThan')];
  if (olderThan && !/^\d{1,15}$/.test(olderThan))
    throw new ConsoleError('"olderThan" must be a number of milliseconds.');
  return {
    state: state === undefined ? undefined : oneOf(LISTED_STATES, state, 'state'),
    olderThan: olderThan === undefined ? undefined : Number(olderThan),
    search: get('search'),
    cursor: get('cursor'),
  };
}

export function readCommand(params: Record<string, string>, contentType: string | undefined, sent: unknown): Command {
  // No HTML form can send this type, which stops forged posts from browsers that do not name their origin.
  if (!/^application\/json\b/i.test(contentType ?? '')) throw new ConsoleError('The request must be application/json.');
  if (sent === undefined) throw new ConsoleError('The request has no body. The console needs a JSON body parser.');
  const { revision, status = 200, body } = { ...(sent as Record<string, unknown>) };
  if (typeof revision !== 'string') throw new ConsoleError('"revision" must be that of the record as it was shown.');
  if (typeof status !== 'number' || !Number.isInteger(status) || status < 200 || status > 599)
    throw new ConsoleError('"status" must be a whole number from 200 to 599.');
  const action = oneOf(ACTIONS, params.action, 'action');
  return { action, id: readId(params.id), revision, answer: { status, body } };
}
