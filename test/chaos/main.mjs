// npm run chaos -- [--operations 10000] [--seed 1] [--unprotected]
import { parseArgs } from 'node:util';
import { runChaos } from './chaos.mjs';

const { values } = parseArgs({
  options: {
    operations: { type: 'string', default: '10000' },
    seed: { type: 'string', default: '1' },
    unprotected: { type: 'boolean' },
  },
});
const operations = Number(values.operations);
if (!Number.isInteger(operations) || operations < 1) throw new Error('--operations must be a positive whole number.');

const table = {};
for (const store of ['redis', 'postgres']) {
  console.log(`${operations} operations on ${store}, seed ${values.seed}`);
  const { violations, ...counts } = await runChaos({
    store,
    operations,
    seed: values.seed,
    isProtected: !values.unprotected,
  });
  table[store] = { ...counts, violations: violations.length };
  for (const violation of violations.slice(0, 10)) console.log(`  ${violation}`);
  if (violations.length > 0) process.exitCode = 1;
}
console.table(table);
