// Fills a store with copies of one completed record that the app has written. Requests would take minutes for it.
import pg from 'pg';
import { askRedis } from './stores.mjs';

const KEY_PREFIX = 'idempotency::#';
const COPIES_AT_ONCE = 100_000;

async function fillRedis(server, count) {
  const [original] = await askRedis(server, 'keys', `${KEY_PREFIX}${'?'.repeat(22)}`);
  const script = `for n = ARGV[1], ARGV[2] do redis.call('copy', KEYS[1], string.format('${KEY_PREFIX}%022d', n)) end`;
  for (let from = 1; from <= count; from += COPIES_AT_ONCE)
    await askRedis(server, 'eval', script, 1, original, from, Math.min(from + COPIES_AT_ONCE - 1, count));
  return askRedis(server, 'dbsize');
}

async function fillPostgres({ url }, count) {
  const client = new pg.Client(url);
  await client.connect();
  const { rowCount } = await client.query(
    `insert into idempotency_records (key, owner, data, locked_until, expires_at)
      select $1 || lpad(n::text, 22, '0'), owner, data, locked_until, expires_at
      from (select * from idempotency_records where owner = '' limit 1) original, generate_series(1, $2) n`,
    [KEY_PREFIX, count],
  );
  await client.end();
  return rowCount;
}

export async function fill(server, count) {
  const held = await (server.url.startsWith('postgres') ? fillPostgres : fillRedis)(server, count);
  if (held < count) throw new Error(`The store holds only ${String(held)} of ${count} records.`);
}
