import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { spawnApp } from '../test/support/process.mjs';
import { startPostgres, startRedis } from '../test/support/servers.mjs';

const SCRIPT = fileURLToPath(new URL('load.lua', import.meta.url));
const BODY_FILE = 'build/bench-body.json';
const CHARGE = {
  amount: 4900,
  currency: 'usd',
  source: 'pm_card_visa',
  description: 'Invoice 2041, annual plan',
  metadata: { order: 'ord_77120', seats: [1, 2, 3] },
};
const REPLAYED_KEYS = 1000;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export const spawnSubject = (config) => spawnApp(new URL('app.mjs', import.meta.url), config);

/** An app with a server of its own, warmed up. */
export async function startSubject({ subject, platform = 'fastify', store = 'redis' }) {
  const server = subject === 'none' ? undefined : await { redis: startRedis, postgres: startPostgres }[store]?.();
  const config = { subject, platform, url: server?.url };
  const app = await spawnSubject(config);
  const started = { app, server, store, config, stop: () => Promise.all([app.stop(), server?.stop()]) };
  await load(started, { prefix: 'warm-up', seconds: 3 });
  await load(started, { isReplay: true, seconds: 1 });
  return started;
}

/** Microseconds, of the app and of its Redis. */
async function cpuOf({ app, server, store }) {
  const redis =
    server && store === 'redis' ? Number.parseInt(readFileSync(`/proc/${server.pid}/schedstat`, 'utf8')) / 1000 : 0;
  return redis + (await app.ask('cpu'));
}

async function load(
  subject,
  {
    isReplay,
    prefix = isReplay ? 'warm-up' : randomUUID(),
    connections = 32,
    seconds = 2,
    path = 'charge',
    body = CHARGE,
  },
) {
  mkdirSync('build', { recursive: true });
  writeFileSync(BODY_FILE, JSON.stringify(body));
  const options = [
    '--threads',
    1,
    '--connections',
    connections,
    '--duration',
    seconds,
    '--timeout',
    10,
    '--script',
    SCRIPT,
  ];
  const args = [
    ...options,
    `http://127.0.0.1:${subject.app.port}/${path}`,
    BODY_FILE,
    prefix,
    isReplay ? REPLAYED_KEYS : 1e12,
  ];
  const cpuBefore = await cpuOf(subject);
  const { stdout } = await promisify(execFile)('wrk', args.map(String));
  const [requests, duration, p50, p99, errors] = /RESULT (.*)/.exec(stdout)[1].split(' ').map(Number);
  if (errors > 0) throw new Error(`${subject.config.subject} failed under load:\n${stdout}`);
  return {
    rate: (requests / duration) * 1e6,
    p50: p50 / 1000,
    p99: p99 / 1000,
    cpu: ((await cpuOf(subject)) - cpuBefore) / requests,
  };
}

/** Loads the subjects in turn, round after round, so that the machine's moods reach all alike. Gives each one's medians. */
export async function compare(subjects, rounds, options = {}) {
  const samples = subjects.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, subject] of subjects.entries()) samples[index].push(await load(subject, options));
  }
  return samples.map((own) =>
    Object.fromEntries(Object.keys(own[0]).map((figure) => [figure, median(own.map((sample) => sample[figure]))])),
  );
}

/** Starts the subjects, uses them and stops them. */
export async function using(configs, use) {
  const subjects = [];
  try {
    for (const config of configs) subjects.push(await startSubject(config));
    return await use(subjects);
  } finally {
    for (const subject of subjects) await subject.stop();
  }
}
