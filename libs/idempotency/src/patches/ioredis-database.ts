// Touches: an ioredis client's `autoPipeliningIgnoredCommands`, and the `select` of its `condition`.
// Why: a claim that reaches another database finds no record, and its handler runs again. After a reconnect, ioredis 4
// and 5 can send one to database 0. This does for them what ioredis 6 does by itself.
// If it does not take: on those versions, a retry during a reconnect can run again if the database is not 0.

/** ioredis makes a new one for each connection. */
interface Condition {
  select: number;
}

export interface SelectingClient {
  readonly options: { db?: number; autoPipeliningIgnoredCommands?: string[] };
  readonly condition?: Condition | null;
  on(event: 'close' | 'connecting', listener: () => void): unknown;
}

const patched = new WeakSet<SelectingClient>();

export function keepDatabase(client: SelectingClient): void {
  if (patched.has(client)) return;
  patched.add(client);
  // Before 5.3.1, its own SELECT waits in an automatic pipeline while the queued commands go ahead.
  const { options } = client;
  options.autoPipeliningIgnoredCommands = [...(options.autoPipeliningIgnoredCommands ?? []), 'select'];
  // Before 6, it forgets the app's `select()` until it is ready again.
  let closed = client.condition;
  client.on('close', () => (closed = client.condition));
  client.on('connecting', () => {
    if (closed && client.condition) client.condition.select = closed.select;
  });
}

/** A duplicate would know only the database of the options. */
export function databaseOf(client: SelectingClient): number | undefined {
  return client.condition?.select ?? client.options.db;
}
