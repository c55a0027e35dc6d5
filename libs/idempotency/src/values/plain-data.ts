// Most results are plain data. The built-in JSON functions keep that whole, and several times faster than the readers
// that look at each part of a value.
import { ignoreRejection, isObject, type ObjectFields, unlessItThrows } from './objects.js';
import { revivalOf } from './results/revive-result.js';

/** A deeper value is left to the readers, which also tell a cycle from it. */
const MAX_DEPTH = 64;
const DEFAULT_MAX_CHARACTERS = 2 ** 24;

/** What a value's consumer does not mind JSON to change. */
export interface JsonTolerance {
  /** An instance may come back as an object with its own fields. */
  readonly dropsClasses?: boolean;
  /** Asked of each other part that JSON does not give back as it is. */
  allows?(part: unknown): boolean;
}

/**
 * The JSON of a value, or nothing if that would lose a part of its listed fields which is not tolerated. JSON repeats an
 * object in each place that holds it, so a small value can make any amount of it. `maxCharacters` ends the walk early.
 */
export function jsonOfPlainData(
  value: unknown,
  tolerance: JsonTolerance = {},
  maxCharacters = DEFAULT_MAX_CHARACTERS,
): string | undefined {
  /** The JSON is at least this long. */
  let characters = 0;

  function isPlain(part: unknown, depth: number): boolean {
    characters += typeof part === 'string' ? part.length + 1 : 1;
    if (isJsonPrimitive(part)) return characters <= maxCharacters;
    if (!isObject(part) || !isOnlyItsFields(part, tolerance)) {
      // The walk has run the getters, and may have got this from an async one.
      ignoreRejection(part);
      return tolerance.allows?.(part) === true;
    }
    if (depth > MAX_DEPTH || characters > maxCharacters) return false;
    if (Array.isArray(part)) {
      for (const item of part) if (!isPlain(item, depth + 1)) return false;
    } else {
      // `Object.values()` would run all the getters at once, and leave the rejections of later ones unhandled.
      for (const name of Object.keys(part)) {
        characters += name.length;
        if (!isPlain((part as ObjectFields)[name], depth + 1)) return false;
      }
    }
    return true;
  }

  return unlessItThrows(() => (isPlain(value, 0) ? JSON.stringify(value) : undefined));
}

function isJsonPrimitive(value: unknown): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  return typeof value === 'string' || typeof value === 'boolean' || value === null;
}

/** Whether a consumer would see of an object or an array only its listed fields or items. */
function isOnlyItsFields(object: object, { dropsClasses }: JsonTolerance): boolean {
  if ('toJSON' in object) return false;
  const prototype: unknown = Object.getPrototypeOf(object);
  if (Array.isArray(object)) return prototype === Array.prototype;
  // Errors, boxed primitives and ids have a text of their own.
  if (object.toString !== Object.prototype.toString) return false;
  // Collections, promises and bytes have a tag, and streams can be iterated.
  if (Symbol.toStringTag in object || Symbol.asyncIterator in object) return false;
  // An object from a step's result looks plain, but may have hidden fields.
  return dropsClasses === true || (prototype === Object.prototype && !revivalOf(object));
}
