// npm run bench -- [--runs 1] [--rounds 5] [--seconds 1] [--records 1000000] [--due 5000] [--abandoned 200000] [--quick]
// [section...]. Needs wrk, Redis, PostgreSQL and MariaDB.
import { availableParallelism, machine } from 'node:os';
import { parseArgs } from 'node:util';
import { locate } from '../test/support/servers.mjs';
import { medianTable } from './median-table.mjs';
import { SECTIONS } from './sections.mjs';

const FULL = { runs: 1, rounds: 5, seconds: 1, records: 1_000_000, due: 5000, abandoned: 200_000 };
/** Fewer rounds, and only the sections that have a target. */
const QUICK = { ...FULL, rounds: 3, records: 100_000, due: 3000 };
const WITH_TARGET = [
  'throughput',
  'stores',
  'interfaces',
  'encryption',
  'atomic',
  'steps',
  'queries',
  'bodies',
  'backlog',
  'finding',
];

const {
  values: { quick, ...sizes },
  positionals,
} = parseArgs({
  allowPositionals: true,
  options: {
    runs: { type: 'string' },
    rounds: { type: 'string' },
    seconds: { type: 'string' },
    records: { type: 'string' },
    due: { type: 'string' },
    abandoned: { type: 'string' },
    quick: { type: 'boolean' },
  },
});
const plan = Object.fromEntries(
  Object.entries({ ...(quick ? QUICK : FULL), ...sizes }).map(([name, value]) => [name, Number(value)]),
);
const names = Object.keys(SECTIONS);
const chosen = positionals.length > 0 ? positionals : quick ? WITH_TARGET : names;

for (const [name, value] of Object.entries(plan))
  if (!Number.isInteger(value) || value < 1) throw new Error(`--${name} must be a whole number of 1 or more.`);
if (!chosen.every((name) => names.includes(name))) throw new Error(`The sections are ${names.join(', ')}.`);
if (!['wrk', 'redis-server', 'initdb', 'mariadbd'].every(locate))
  throw new Error('First: apt install wrk redis-server postgresql mariadb-server');

const system = `Node ${process.version}, ${availableParallelism()} ${machine()} cores`;
console.log(`${system}, medians of ${plan.runs} runs, each of ${plan.rounds} rounds of ${plan.seconds} s`);
for (const name of chosen) {
  const start = performance.now();
  const tables = [];
  while (tables.length < plan.runs) tables.push(await SECTIONS[name](plan));
  const rows = medianTable(tables);
  const columns = Object.keys(rows[0]);
  const lines = [columns, columns.map(() => '---'), ...rows.map(Object.values)];
  const table = lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n');
  console.log(`\n## ${name} (${Math.round((performance.now() - start) / 1000)} s)\n\n${table}`);
}
