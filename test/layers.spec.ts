import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, relative, resolve } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';

const SOURCE = 'libs/idempotency/src';

/** From the top. A file may import from its own row and from those below, but no transport from another. */
const LAYERS = [
  ['index', 'idempotency.module', 'idempotency.service', 'durable.decorator', 'client/a', 'console/a', 'testing/a'],
  ['nest/a'],
  ['transports/http/a', 'transports/graphql/a', 'transports/messages/a'],
  ['transports/a'],
  ['operations/a', 'operations/steps/a'],
  ['records/a'],
  ['locks/lock.service', 'locks/redis/a'],
  ['patches/a'],
  ['errors', 'logger', 'settings'],
];

/** Lints files that import the listed others, and returns the imports that a rule refuses. */
function refusedBy(rule: string, imports: Record<string, string[]>): string[] {
  const root = mkdtempSync(join(tmpdir(), 'layers-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  copyFileSync('.oxlintrc.json', join(root, '.oxlintrc.json'));
  for (const [file, targets] of Object.entries(imports)) {
    const paths = targets.map((target) => relative(dirname(file), target).replace(/^(?!\.)/, './'));
    const lines = paths.map((path, index) => `import type { A as A${index} } from '${path}.js';`);
    mkdirSync(dirname(join(root, SOURCE, file)), { recursive: true });
    writeFileSync(join(root, SOURCE, `${file}.ts`), [...lines, 'export type A = 1;'].join('\n'));
  }
  const { stdout } = spawnSync(resolve('node_modules/.bin/oxlint'), ['-f', 'json'], { cwd: root, encoding: 'utf8' });
  return JSON.parse(stdout)
    .diagnostics.filter(({ code }) => code.includes(rule))
    .map(({ filename, labels }) => {
      const file = relative(SOURCE, filename).replace(/\.ts$/, '');
      return `${file} > ${imports[file]![labels[0].span.line - 1]}`;
    })
    .sort();
}

it('has a linter that refuses every upward import, and no other', () => {
  const files = LAYERS.flat();
  const rowOf = (file) => LAYERS.findIndex((row) => row.includes(file));
  const isTransport = (file) => /^transports\/.*\//.test(file);
  const imports = Object.fromEntries(files.map((file) => [file, files.filter((other) => other !== file)]));
  const forbidden = files.flatMap((from) =>
    imports[from]!.filter((to) => rowOf(to) < rowOf(from) || (isTransport(from) && isTransport(to))).map(
      (to) => `${from} > ${to}`,
    ),
  );
  expect(refusedBy('no-restricted-imports', imports)).toEqual(forbidden.sort());
});

it('has a linter that refuses a cycle, even of types', () => {
  const imports = { 'records/a': ['records/b'], 'records/b': ['records/a'], 'records/c': ['records/a'] };
  expect(refusedBy('no-cycle', imports)).toEqual(['records/a > records/b', 'records/b > records/a']);
});

it('has no folder that the linter does not know', () => {
  const foldersIn = (path) =>
    readdirSync(join(SOURCE, path), { withFileTypes: true })
      .filter((entry) => entry.isDirectory())
      .map(({ name }) => join(path, name));
  const known = new Set(LAYERS.flat().map((file) => dirname(file)));
  expect([...foldersIn('.'), ...foldersIn('transports')].filter((folder) => !known.has(folder))).toEqual([]);
});
