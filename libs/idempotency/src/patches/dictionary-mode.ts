/**
 * Express swaps the prototype of each request and response. From then on V8 makes the object a hidden class of its
 * own for every new property, and each access misses its cache. Deleting a property turns the object into a plain
 * hash table, which is much cheaper for Express, for Node and for this package. The property is put back at once.
 */
export function toDictionaryMode(message: { _maxListeners?: unknown }): void {
  const { _maxListeners } = message;
  delete message._maxListeners;
  message._maxListeners = _maxListeners;
}
