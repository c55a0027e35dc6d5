// npm run bench -- [--rounds 5] [section...]. Needs Linux, wrk, Redis and PostgreSQL.
import { availableParallelism, machine } from 'node:os';
import { parseArgs } from 'node:util';
import { locate } from '../test/support/servers.mjs';
import * as sections from './sections.mjs';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { rounds: { type: 'string', default: '5' } },
});
const chosen = positionals.length > 0 ? positionals : Object.keys(sections);
const rounds = Number(values.rounds);
const byName = new Map(Object.entries(sections));

if (!(rounds >= 1)) throw new Error('--rounds must be 1 or more.');
if (!chosen.every((name) => byName.has(name))) throw new Error(`The sections are ${[...byName.keys()].join(', ')}.`);
if (!['wrk', 'redis-server', 'initdb'].every(locate)) throw new Error('First: apt install wrk redis-server postgresql');

console.log(`Node ${process.version}, ${availableParallelism()} ${machine()} cores, medians of ${rounds} rounds`);
for (const name of chosen) {
  const rows = await byName.get(name)(rounds);
  const columns = Object.keys(rows[0]);
  const lines = [columns, columns.map(() => '---'), ...rows.map(Object.values)];
  console.log(`\n## ${name}\n\n${lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n')}`);
}
