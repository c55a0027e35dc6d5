// Installs the package as its users do, outside this checkout, and checks it there.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

const root = process.cwd();
const scratch = mkdtempSync(join(tmpdir(), 'nestjs-idempotent-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

function run(cwd, command, ...args) {
  const { status, stdout, stderr } = spawnSync(command, args, { cwd, encoding: 'utf8' });
  assert.equal(status, 0, `${command} ${args.join(' ')} failed:\n${stdout}${stderr}`);
}

const COMMONJS = {
  type: 'commonjs',
  tools: { typescript: '5', jest: '29', 'ts-jest': '29', '@types/jest': '29' },
  compilerOptions: { module: 'commonjs' },
};
const ESM = {
  type: 'module',
  tools: { typescript: '6' },
  compilerOptions: { module: 'nodenext', isolatedModules: true },
};

function checkApp(nest, { type, tools, compilerOptions }, source) {
  const folder = mkdtempSync(join(scratch, 'app-'));
  const nestPackages = ['common', 'core', 'platform-express', 'platform-fastify'].map((name) => [
    `@nestjs/${name}`,
    nest,
  ]);
  const dependencies = {
    ...Object.fromEntries(nestPackages),
    ...tools,
    '@types/node': '20',
    'reflect-metadata': '0.2',
    rxjs: '7',
    'nestjs-idempotent': source,
  };
  const options = {
    ...compilerOptions,
    target: 'es2021',
    strict: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    rootDir: '.',
    outDir: 'out',
    types: tools.jest ? ['node', 'jest'] : ['node'],
  };
  writeFileSync(
    join(folder, 'package.json'),
    JSON.stringify({ private: true, type, dependencies, jest: { preset: 'ts-jest', testMatch: ['**/*.spec.ts'] } }),
  );
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions: { ...options, skipLibCheck: true } }));
  for (const file of ['check.ts', 'node.test.ts', ...(tools.jest ? ['jest.spec.ts'] : [])]) {
    copyFileSync(join(root, 'test/package/app', file), join(folder, file));
  }

  run(folder, 'npm', 'install', '--no-audit', '--no-fund');
  for (const optional of [
    '@nestjs/graphql',
    '@nestjs/microservices',
    '@nestjs/swagger',
    'cache-manager',
    'ioredis',
    'redis',
    'pg',
  ]) {
    assert.ok(!existsSync(join(folder, 'node_modules', optional)), `${optional} was installed`);
  }
  run(folder, 'npx', 'tsc');
  run(folder, 'node', '--test', 'out/node.test.js');
  if (tools.jest) run(folder, 'npx', 'jest');
  return folder;
}

mkdirSync(join(scratch, 'pack'));
run(root, 'npm', 'pack', '--pack-destination', join(scratch, 'pack'));
const tarball = join(scratch, 'pack', readdirSync(join(scratch, 'pack'))[0]);
let installed;

const CHECKS = {
  publint: () => run(root, 'npx', 'publint', '--strict', tarball),
  'are the types wrong': () => run(root, 'npx', 'attw', tarball),
  'Nest 10, CommonJS, ts-jest': () => checkApp('10', COMMONJS, tarball),
  'Nest 11, CommonJS, ts-jest': () => checkApp('11', COMMONJS, tarball),
  'Nest 12, ESM': () => (installed = checkApp('12', ESM, tarball)),
  'Nest 12, ESM, from the last commit by git URL': () => checkApp('12', ESM, `git+${pathToFileURL(root).href}`),
  'the client in Chromium': () =>
    run(root, 'node', 'test/package/browser.mjs', join(installed, 'node_modules/nestjs-idempotent/dist/esm/client')),
};
for (const [name, check] of Object.entries(CHECKS)) {
  check();
  console.log(`ok  ${name}`);
}
console.log(`${Object.keys(CHECKS).length} passed, 0 failed`);
