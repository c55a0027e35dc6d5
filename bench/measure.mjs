import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { spawnApp } from '../test/support/process.mjs';
import { askRedis, STORES } from './stores.mjs';

const SCRIPT = fileURLToPath(new URL('load.lua', import.meta.url));
const CHARGE = {
  amount: 4900,
  currency: 'usd',
  source: 'pm_card_visa',
  description: 'Invoice 2041, annual plan',
  metadata: { order: 'ord_77120', seats: [1, 2, 3] },
};
const REPLAYED_KEYS = 1000;
/** In seconds. On two cores, V8 needs about so long to optimize a subject's code. */
const WARM_UP = 4;
/** A subject that has been under another load has only the rest of its code to warm up. */
const SECOND_WARM_UP = 2;
/** The hundredths that the host may steal in each second of a round. */
const QUIET = 2;
const MAX_TRIES = 6;

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * An app rests while the others are measured. V8 would take that time to free memory, and would throw away the optimized
 * code with it. Which apps that befalls depends on their order, so it is switched off in all.
 */
export const spawnMeasured = (file, config) =>
  spawnApp(new URL(file, import.meta.url), config, ['--no-memory-reducer']);

/** An app with a server of its own. */
async function startSubject({ subject = 'ours', platform = 'fastify', store = 'Redis', warmUp, ...more }) {
  const server = subject === 'none' ? undefined : await STORES[store]();
  const config = { subject, platform, url: server?.url, isCluster: server?.isCluster, ...more };
  const app = await spawnMeasured('app.mjs', config);
  return { app, server, warmUp, name: `${subject} on ${store}`, stop: () => app.stop().then(() => server?.stop()) };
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

/** Latencies are in milliseconds, and `cpu` is the app's microseconds for each request. */
export async function load({ app, name }, request) {
  const { seconds, isReplay = false, connections = 32, path = 'charge', body = CHARGE } = request;
  const options = ['-t', 1, '-c', connections, '-d', seconds, '--timeout', 10, '-s', SCRIPT];
  const keys = isReplay ? ['replayed', REPLAYED_KEYS] : [randomUUID(), 1e12];
  const args = [...options, `http://127.0.0.1:${app.port}/${path}`, JSON.stringify(body), ...keys];
  const cpuBefore = await app.ask('cpu');
  const { stdout } = await promisify(execFile)('wrk', args.map(String));
  const [requests, duration, p50, p99, errors] = /RESULT (.*)/.exec(stdout)[1].split(' ').map(Number);
  if (errors > 0 || requests === 0) throw new Error(`${name} failed under load:\n${stdout}`);
  const cpu = ((await app.ask('cpu')) - cpuBefore) / requests;
  return { requests, rate: (requests / duration) * 1e6, p50: p50 / 1000, p99: p99 / 1000, cpu };
}

/** As `load`, but `cpu` also has what the subject's Redis has spent, if it has one. */
export async function loadWithRedis(subject, request) {
  const before = await cpuOfRedis(subject);
  const sample = await load(subject, request);
  return { ...sample, cpu: sample.cpu + ((await cpuOfRedis(subject)) - before) / sample.requests };
}

async function cpuOfRedis({ server }) {
  if (!server) return 0;
  const info = await askRedis(server, 'info', 'cpu');
  const secondsIn = (mode) => Number(new RegExp(`used_cpu_${mode}:([\\d.]+)`).exec(info)[1]);
  return (secondsIn('sys') + secondsIn('user')) * 1e6;
}

/** The hundredths of a second for which the host has kept this machine's cores waiting. */
const stolenTime = () => Number(readFileSync('/proc/stat', 'utf8').split(/\s+/)[8]);

/**
 * Loads the subjects in turn, round after round, so that a slow moment of the machine reaches all alike, and gives each
 * one's medians. A longer round comes first and does not count: it warms the code up, and stores the keys to replay.
 * A round that the host has disturbed is made up for, and the quietest ones count.
 */
export async function compare(subjects, { rounds, seconds }, options, measure = load) {
  for (const subject of subjects) {
    await measure(subject, { ...options, seconds: subject.warmUp ?? WARM_UP });
    subject.warmUp = SECOND_WARM_UP;
  }
  const taken = [];
  const isQuiet = ({ stolen }) => stolen <= QUIET * seconds * subjects.length;
  while (taken.filter(isQuiet).length < rounds && taken.length < MAX_TRIES * rounds) {
    const [before, samples] = [stolenTime(), []];
    for (const subject of subjects) samples.push(await measure(subject, { seconds, ...options }));
    taken.push({ samples, stolen: stolenTime() - before });
  }
  const counted = taken.sort((one, other) => one.stolen - other.stolen).slice(0, rounds);
  if (!counted.every(isQuiet)) console.warn('The host was busy, so the next table is not to be trusted.');
  return subjects.map((_, index) => {
    const own = counted.map(({ samples }) => samples[index]);
    return Object.fromEntries(Object.keys(own[0]).map((figure) => [figure, median(own.map((one) => one[figure]))]));
  });
}

/** The median of the times that the app itself measures. */
export async function timeIn({ app }, rounds, ...question) {
  const times = [];
  while (times.length < rounds) times.push(await app.ask(...question));
  return median(times);
}
