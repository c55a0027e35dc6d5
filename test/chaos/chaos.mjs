// The crash test. The seed fixes the orders and the faults; the operating system decides how they interleave.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hash } from 'node:crypto';
import pg from 'pg';
import { startPostgres, startRedis } from '../support/servers.mjs';
import { startFleet } from './fleet.mjs';
import { violationsOf } from './judge.mjs';

const CLIENTS = 48;
const LEASE = 400;
const MAX_TRIES = 400;

function randomFrom(seed) {
  let draws = 0;
  return () => hash('sha256', `${seed} ${draws++}`, 'buffer').readUInt32BE() / 2 ** 32;
}

/** Retries as a client should, and sometimes hangs up or is failed with a 502, until it has a final answer. */
async function pursue(order, fleet, random, tally) {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const headers = {
      'content-type': 'application/json',
      'idempotency-key': `order-${order.id}`,
      ...(random() < 0.1 && { 'x-fail': '1' }),
    };
    const hangsUp = random() < 0.15;
    const signal = AbortSignal.timeout(hangsUp ? 1 + Math.floor(random() * 3 * order.pause) : 5000);
    const body = JSON.stringify({ id: order.id, pause: order.pause });
    tally.requests++;
    try {
      const response = await fetch(`http://127.0.0.1:${fleet.pickPort(random)}/${order.kind}`, {
        method: 'POST',
        headers,
        body,
        signal,
      });
      const answer = { status: response.status, text: await response.text() };
      const isFinal =
        answer.status < 500 ? answer.status !== 409 : answer.text.includes('idempotency_') && answer.status !== 503;
      if (isFinal) return void order.answers.push(answer);
    } catch {
      if (hangsUp) tally.hangUps++;
    }
    await sleep(20);
  }
}

export async function runChaos({ store, operations, seed, isProtected = true }) {
  const server = await (store === 'redis' ? startRedis() : startPostgres());
  const folder = mkdtempSync(join(tmpdir(), 'chaos-'));
  const ledger = join(folder, 'ledger');
  const database = store === 'postgres' ? new pg.Client(server.url) : undefined;
  await database?.connect();
  await database?.query('create table bookings (id serial, order_id integer)');
  const fleet = await startFleet({ url: server.url, ledger, lease: LEASE, isProtected });

  try {
    const kinds = database && isProtected ? ['plain', 'steps', 'transaction'] : ['plain', 'steps'];
    const orders = [];
    const tally = { requests: 0, hangUps: 0 };
    async function client() {
      while (orders.length < operations) {
        const random = randomFrom(`${seed} order ${orders.length}`);
        const order = {
          id: orders.length,
          kind: kinds[orders.length % kinds.length],
          pause: 5 + Math.floor(random() * 40),
          answers: [],
        };
        orders.push(order);
        const pursuit = (name) => pursue(order, fleet, randomFrom(`${seed} ${order.id} ${name}`), tally);
        await Promise.all(Array.from({ length: 1 + Math.floor(random() * 3) }, (_, duplicate) => pursuit(duplicate)));
        await pursuit('afterwards');
      }
    }
    let isDone = false;
    const clients = Promise.all(Array.from({ length: CLIENTS }, client)).finally(() => (isDone = true));
    const [faults] = await Promise.all([fleet.torment(randomFrom(`${seed} faults`), () => isDone), clients]);

    const bookings = await database?.query(`select order_id as "order", 'book' as effect, id as key from bookings`);
    const lines = readFileSync(ledger, 'utf8').trim().split('\n');
    const calls = orders.map(() => []);
    for (const call of [...lines.map((line) => JSON.parse(line)), ...(bookings?.rows ?? [])])
      calls[call.order].push(call);
    return {
      ...tally,
      ...faults,
      unknown: orders.filter(({ answers }) => answers.every(({ status }) => status !== 201)).length,
      violations: orders.flatMap((order) => violationsOf(order, calls[order.id])),
    };
  } finally {
    await fleet.stop();
    await database?.end();
    await server.stop();
    rmSync(folder, { recursive: true });
  }
}
