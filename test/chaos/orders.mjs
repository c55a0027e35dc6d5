// The orders, and the clients that place them.
import { hash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/** Longer than any fault lasts. A client that has no answer by then gives up, which is a violation. */
const PATIENCE = 120_000;
const TIMEOUT = 5000;
const FAULT_RATES = { durable: 0.3, fallback: 0.5, reconciled: 0.9 };
/** The calls that a fault may strike. */
const FAULTY_CALLS = {
  fallback: ['charge', 'charge', 'backup', 'mail', 'ship'],
  reconciled: ['charge', 'ship', 'ship', 'mail', 'mail', 'mail', 'refund'],
};

export function randomFrom(seed) {
  let draws = 0;
  return () => hash('sha256', `${seed} ${draws++}`, 'buffer').readUInt32BE() / 2 ** 32;
}

export const pick = (random, choices) => choices[Math.floor(random() * choices.length)];

export function newOrder(id, kind, random) {
  const effects = FAULTY_CALLS[kind] ?? ['charge', 'ship', 'refund'];
  const fault = { effect: pick(random, effects), kind: pick(random, ['refuses', 'drops', 500, 502]) };
  const isCheckout = kind === 'durable' || kind === 'reconciled';
  const isDurable = isCheckout || (kind === 'fallback' && random() < 0.5);
  return {
    id,
    key: `order-${id}`,
    kind,
    isDurable,
    pause: 5 + Math.floor(random() * 40),
    client: pick(random, ['fetch', 'http', 'http', 'http']),
    /** The processor refuses one call. Or the call takes effect, and gets no answer or a gateway's error. */
    fault: random() < (FAULT_RATES[kind] ?? 0.15) ? fault : undefined,
    /** The primary processor declines its card. */
    isCardDeclined: kind === 'fallback' && random() < 0.4,
    /** `late` is declined only once, so an operation that went on after its refund would ship. */
    stock: isCheckout ? pick(random, ['in', 'in', 'in', 'in', 'late', 'never']) : 'in',
    /** Its client sends one request, and never returns. */
    leaves: (isDurable || kind === 'atomic') && random() < 0.4,
    duplicates: 1 + Math.floor(random() * 3),
    answers: [],
    calls: [],
  };
}

const isFinal = ({ status, body }) =>
  status < 500 ? status !== 409 : status !== 503 && body.includes('"idempotency_');

/** Sends one request, which may ask the handler to fail, and may hang up. Resolves to whether it got a final answer. */
async function send(order, random, { fleet, processor, agent, tally }) {
  const headers = { 'content-type': 'application/json', 'idempotency-key': order.key };
  if (random() < 0.1) headers['x-fail'] = pick(random, ['before', 'after']);
  const hangsUp = random() < 0.15;
  const port = fleet.pickPort(random);
  const outgoing = request({ host: '127.0.0.1', port, method: 'POST', path: `/${order.kind}`, headers, agent });
  const hangUp = () => outgoing.destroy(new Error('The client hung up.'));
  const timer = setTimeout(hangUp, hangsUp ? random() * 3 * order.pause : TIMEOUT);
  tally.requests++;
  try {
    const { id, pause, client, isDurable } = order;
    outgoing.on('error', () => {}).end(JSON.stringify({ id, pause, client, isDurable, processor: processor.url }));
    const [response] = await once(outgoing, 'response');
    const isPending = response.headers['idempotency-status'] === 'pending';
    const answer = { status: response.statusCode, body: await text(response), isPending };
    if (isFinal(answer)) order.answers.push(answer);
    return isFinal(answer);
  } catch {
    return false;
  } finally {
    clearTimeout(timer);
  }
}

async function retryUntilAnswered(order, random, run) {
  const deadline = Date.now() + PATIENCE;
  for (
    let pause = 20;
    !(await send(order, random, run)) && Date.now() < deadline;
    pause = Math.min(pause * 1.5, 1000)
  ) {
    await sleep(pause);
  }
}

/** An order that nothing is wrong with. It has no id, so it is not judged. */
export async function placeHealthy(port, { processor }) {
  await fetch(`http://127.0.0.1:${port}/durable`, {
    method: 'POST',
    headers: { 'content-type': 'application/json', 'idempotency-key': randomUUID() },
    body: JSON.stringify({ client: 'http', processor: processor.url }),
  }).then((response) => response.text());
}

/** A store that has lost a record in a failover shows that only to a retry that comes later. */
export async function askAtTheEnd(order, run) {
  if (!order.leaves) await retryUntilAnswered(order, randomFrom(`${run.seed} ${order.id} at the end`), run);
}

/** Sends an order as concurrent duplicates, each of which retries as a client should, and once more afterwards. */
export async function place(order, run) {
  const randomFor = (name) => randomFrom(`${run.seed} ${order.id} ${name}`);
  if (order.leaves) return send(order, randomFor('once'), run);
  await Promise.all(
    Array.from({ length: order.duplicates }, (_, index) => retryUntilAnswered(order, randomFor(index), run)),
  );
  await retryUntilAnswered(order, randomFor('afterwards'), run);
}
