import { hash } from 'node:crypto';
import { types } from 'node:util';
import { PayloadTooDeepError, PayloadUnreadableError } from '../errors.js';
import { remembered } from './remembered.js';

const MAX_DEPTH = 256;
const FEW_TEXTS = 16;
const ITEMS_PER_JOIN = 64;
const NEEDS_NO_ESCAPE = /^[ !#-[\]-~]*$/;

/** `JSON.stringify()` for a string. A request has dozens of short ones, on which the built-in takes twice as long. */
export function quoted(text: string): string {
  return NEEDS_NO_ESCAPE.test(text) ? `"${text}"` : JSON.stringify(text);
}

/**
 * A value as text that is the same only for the same data: JSON with sorted keys, plus forms of their own for
 * what JSON would blur. The text is part of the stored format.
 */
export function canonical(value: unknown, depth = 0): string {
  switch (typeof value) {
    case 'string':
      return quoted(value);
    case 'bigint':
      return `${value}n`;
    case 'function':
    case 'symbol':
      throw new PayloadUnreadableError(`it holds a ${typeof value}`);
    case 'object':
      if (value === null) return 'null';
      if (depth >= MAX_DEPTH) throw new PayloadTooDeepError(MAX_DEPTH);
      if (Array.isArray(value)) return listText(value, depth + 1);
      return isPlain(value) ? fieldsText(value, depth + 1) : instanceText(value, depth + 1);
    default:
      return String(value);
  }
}

/** Also true for what query parsers make, whose prototype is an empty object with none of its own. */
function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** V8 keeps text that is added up as a tree of its parts. Joining makes it flat, so that a long list needs little memory. */
function listText(items: Iterable<unknown>, depth: number): string {
  let earlierText = '';
  let texts: string[] = [];
  for (const item of items) {
    if (texts.length === ITEMS_PER_JOIN) {
      earlierText += `${texts.join()},`;
      texts = [];
    }
    texts.push(canonical(item, depth));
  }
  return `[${earlierText}${texts.join()}]`;
}

const fieldStart = remembered((name) => `${quoted(name)}:`);

function fieldsText(fields: object, depth: number): string {
  let text = '';
  for (const name of sortInPlace(Object.keys(fields))) {
    const value = (fields as Record<string, unknown>)[name];
    if (value !== undefined) text += `${text === '' ? '' : ','}${fieldStart(name)}${canonical(value, depth)}`;
  }
  return `{${text}}`;
}

/** The built-in `sort()` allocates a work area on each call, which for a few names costs more than the sorting. */
function sortInPlace(texts: string[]): string[] {
  if (texts.length > FEW_TEXTS) return texts.sort();
  for (let next = 1; next < texts.length; next++) {
    const text = texts[next]!;
    let place = next;
    for (; place > 0 && texts[place - 1]! > text; place--) texts[place] = texts[place - 1]!;
    texts[place] = text;
  }
  return texts;
}

function instanceText(value: object, depth: number): string {
  if (types.isAnyArrayBuffer(value)) return bytesText(Buffer.from(value));
  if (ArrayBuffer.isView(value)) return bytesText(Buffer.from(value.buffer, value.byteOffset, value.byteLength));
  if (types.isMap(value) || types.isSet(value)) {
    const items = Array.from(value as Iterable<unknown>, (item) => canonical(item, depth));
    return `<${items.sort().join()}>`;
  }
  if (isStreamOrPromise(value)) throw new PayloadUnreadableError('it holds a stream or a promise');
  if (hasMethod(value, 'toJSON')) return canonical((value as { toJSON(): unknown }).toJSON(), depth);
  if (hasMethod(value, Symbol.iterator)) return listText(value as Iterable<unknown>, depth);
  // An instance with private fields only, such as a RegExp, shows its content as text or not at all.
  const isOpaque = Object.keys(value).length === 0 && value.toString !== Object.prototype.toString;
  return isOpaque ? JSON.stringify((value as { toString(): string }).toString()) : fieldsText(value, depth);
}

/** An Observable has `pipe` too. An entity whose only such method is `subscribe()` is data. */
function isStreamOrPromise(value: object): boolean {
  if (value instanceof Blob || hasMethod(value, 'then') || hasMethod(value, Symbol.asyncIterator)) return true;
  return hasMethod(value, 'subscribe') && (hasMethod(value, 'pipe') || Object.keys(value).length === 0);
}

function hasMethod(value: object, name: PropertyKey): boolean {
  return typeof Reflect.get(value, name) === 'function';
}

function bytesText(bytes: Buffer): string {
  return `#${hash('sha256', bytes, 'hex')}`;
}
