import { hash } from 'node:crypto';
import { types } from 'node:util';
import { PayloadTooDeepError, PayloadUnreadableError } from '../errors.js';

const MAX_DEPTH = 256;
const NEEDS_NO_ESCAPE = /^[ !#-[\]-~]*$/;

/** `JSON.stringify` for a string, which is slow to start for the short ones that most payloads hold. */
export function quote(text: string): string {
  return NEEDS_NO_ESCAPE.test(text) ? `"${text}"` : JSON.stringify(text);
}

/**
 * A value as text that is the same only for the same data: JSON with sorted keys, plus forms of their own for
 * what JSON would blur. It is part of the stored format.
 */
export function canonical(value: unknown, depth = 0): string {
  switch (typeof value) {
    case 'string':
      return quote(value);
    case 'bigint':
      return `${value}n`;
    case 'function':
    case 'symbol':
      throw new PayloadUnreadableError(`it holds a ${typeof value}`);
    case 'object':
      if (value === null) return 'null';
      if (depth >= MAX_DEPTH) throw new PayloadTooDeepError(MAX_DEPTH);
      if (Array.isArray(value)) return canonicalList(value, depth + 1);
      return isPlain(value) ? canonicalFields(value, depth + 1) : canonicalInstance(value, depth + 1);
    default:
      return String(value);
  }
}

/** Also true for what query parsers make, whose prototype is an empty object with none of its own. */
function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

function canonicalList(items: unknown[], depth: number): string {
  let text = '';
  for (const item of items) text += (text && ',') + canonical(item, depth);
  return `[${text}]`;
}

function canonicalFields(fields: object, depth: number): string {
  let text = '';
  for (const name of sorted(Object.keys(fields))) {
    const value = (fields as Record<string, unknown>)[name];
    if (value !== undefined) text += `${text && ','}${quote(name)}:${canonical(value, depth)}`;
  }
  return `{${text}}`;
}

/** The built-in sort allocates close to a kilobyte however few the names, so a few are sorted by insertion. */
function sorted(names: string[]): string[] {
  if (names.length > 16) return names.sort();
  for (let next = 1; next < names.length; next++) {
    const name = names[next]!;
    let at = next;
    for (; at > 0 && names[at - 1]! > name; at--) names[at] = names[at - 1]!;
    names[at] = name;
  }
  return names;
}

function canonicalInstance(value: object, depth: number): string {
  if (types.isAnyArrayBuffer(value)) return canonicalBytes(Buffer.from(value));
  if (ArrayBuffer.isView(value)) return canonicalBytes(Buffer.from(value.buffer, value.byteOffset, value.byteLength));
  if (types.isMap(value) || types.isSet(value)) {
    return `<${Array.from(value as Iterable<unknown>, (item) => canonical(item, depth))
      .sort()
      .join()}>`;
  }
  if ('then' in value || Symbol.asyncIterator in value || value instanceof Blob || 'subscribe' in value) {
    throw new PayloadUnreadableError('it holds a stream or a promise');
  }
  if ('toJSON' in value && typeof value.toJSON === 'function') return canonical(value.toJSON(), depth);
  if (Symbol.iterator in value) return canonicalList([...(value as Iterable<unknown>)], depth);
  // An instance with private fields only, such as a RegExp, shows its content as text or not at all.
  const isOpaque = Object.keys(value).length === 0 && value.toString !== Object.prototype.toString;
  return isOpaque ? quote((value as { toString(): string }).toString()) : canonicalFields(value, depth);
}

function canonicalBytes(bytes: Buffer): string {
  return `#${hash('sha256', bytes, 'hex')}`;
}
