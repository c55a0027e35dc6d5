import { hash } from 'node:crypto';
import { types } from 'node:util';
import { PayloadTooDeepError, PayloadUnreadableError } from '../errors.js';
import { quote, sortedNames } from './short-json.js';

const MAX_DEPTH = 256;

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
  for (const name of sortedNames(fields)) {
    const value = (fields as Record<string, unknown>)[name];
    if (value !== undefined) text += `${text && ','}${quote(name)}:${canonical(value, depth)}`;
  }
  return `{${text}}`;
}

function canonicalInstance(value: object, depth: number): string {
  if (types.isAnyArrayBuffer(value)) return canonicalBytes(Buffer.from(value));
  if (ArrayBuffer.isView(value)) return canonicalBytes(Buffer.from(value.buffer, value.byteOffset, value.byteLength));
  if (types.isMap(value) || types.isSet(value)) {
    return `<${Array.from(value as Iterable<unknown>, (item) => canonical(item, depth))
      .sort()
      .join()}>`;
  }
  if (isStreamOrPromise(value)) throw new PayloadUnreadableError('it holds a stream or a promise');
  if (hasMethod(value, 'toJSON')) return canonical((value as { toJSON(): unknown }).toJSON(), depth);
  if (hasMethod(value, Symbol.iterator)) return canonicalList([...(value as Iterable<unknown>)], depth);
  // An instance with private fields only, such as a RegExp, shows its content as text or not at all.
  const isOpaque = Object.keys(value).length === 0 && value.toString !== Object.prototype.toString;
  return isOpaque ? JSON.stringify((value as { toString(): string }).toString()) : canonicalFields(value, depth);
}

/** An Observable has `pipe` too. An entity whose only such method is `subscribe()` is data. */
function isStreamOrPromise(value: object): boolean {
  if (value instanceof Blob || hasMethod(value, 'then') || hasMethod(value, Symbol.asyncIterator)) return true;
  return hasMethod(value, 'subscribe') && (hasMethod(value, 'pipe') || Object.keys(value).length === 0);
}

function hasMethod(value: object, name: PropertyKey): boolean {
  return typeof Reflect.get(value, name) === 'function';
}

function canonicalBytes(bytes: Buffer): string {
  return `#${hash('sha256', bytes, 'hex')}`;
}
