// Touches: before Node 24, deletes `_maxListeners` of a protected route's Express request and response, and puts it back.
// Why: Express swaps their prototypes, after which V8 makes a hidden class for each new property. A deletion turns the
// object into a plain hash table, which is much cheaper for Express, for Node and for this package.
// If it does not take: requests are about a sixth slower, and nothing else changes.

/** On Node 24 Express is fast without it, and a hash table costs a tenth of the throughput. */
const PAYS_OFF = Number.parseInt(process.versions.node) < 24;

export function toDictionaryMode(message: { _maxListeners?: unknown }): void {
  if (!PAYS_OFF) return;
  const { _maxListeners } = message;
  delete message._maxListeners;
  message._maxListeners = _maxListeners;
}
