// Installs the package as its users do, outside this checkout, and checks it there. An argument picks checks by name.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { startKafka } from '../brokers/support/kafka-broker.mjs';
import { startRabbitMq } from '../brokers/support/servers.mjs';
import { startRedis, unusedPort } from '../support/servers.mjs';
import { BUNDLERS } from './bundle.mjs';
import { patchFiles } from '../support/patch-files.mjs';

const root = process.cwd();
const scratch = mkdtempSync(join(tmpdir(), 'nestjs-idempotent-'));
const newFolder = () => mkdtempSync(join(scratch, 'app-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
// An install by git URL brings the tools for development. Prisma would download an engine that nothing here needs.
Object.assign(process.env, { CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath });

async function run(cwd, command, ...args) {
  const { code, signal, stdout, stderr } = await promisify(execFile)(command, args, { cwd, timeout: 600_000 }).catch(
    (error) => error,
  );
  assert.ok(
    !code && !signal,
    `${command} ${args.join(' ')} ${signal ? 'took too long' : 'failed'}:\n${stdout}${stderr}`,
  );
  return stdout;
}

const install = (folder, ...packages) => run(folder, 'npm', 'install', '--no-audit', '--no-fund', ...packages);

const COMMONJS = {
  type: 'commonjs',
  tools: ['typescript@5', 'jest@29', 'ts-jest@29', '@types/jest@29'],
  compilerOptions: { module: 'commonjs', esModuleInterop: true, types: ['node', 'jest'] },
  exclude: ['*.mts'],
};
const ESM = {
  type: 'module',
  tools: ['typescript@6'],
  compilerOptions: { module: 'nodenext', isolatedModules: true, types: ['node'] },
  exclude: ['jest.spec.ts'],
};

/** The optional packages that go with each major version of Nest. */
const OPTIONAL = {
  10: '@nestjs/graphql@12 @nestjs/apollo@12 @apollo/server@4 @nestjs/cache-manager@3 @fastify/multipart@8',
  11: '@nestjs/graphql@13 @nestjs/apollo@13 @apollo/server@5 @as-integrations/express5 @nestjs/cache-manager@3 @fastify/multipart@9',
  12: '@nestjs/graphql@14 @nestjs/apollo@14 @apollo/server@5 @as-integrations/express5 @nestjs/cache-manager@12 @fastify/multipart@10',
  any: 'graphql@16 class-transformer@0.5 cache-manager@7 keyv@5 @keyv/redis@5 amqplib amqp-connection-manager kafkajs@2',
};
/** The newest releases of these do not always agree on a version of the API. */
const TRACING = ['api@1.9', 'instrumentation@0.223', 'instrumentation-nestjs-core@0.70', 'sdk-trace-node@2.12'];
/** These patch a driver and nothing of Nest, so their canaries are tests on real servers. */
const DRIVER_PATCHES = [
  'amqplib',
  'bullmq',
  'child-process',
  'cls-transaction-host',
  'driver-classes',
  'driver-pools',
  'drizzle-client',
  'error-reply',
  'grpc-js',
  'http2-session',
  'ioredis',
  'ioredis-command',
  'ioredis-cork',
  'ioredis-database',
  'ioredis-socket',
  'kafkajs',
  'mariadb',
  'mongodb',
  'mongoose',
  'mqtt',
  'mysql2-connection',
  'mysql2-pool',
  'native-addons',
  'nats',
  'node-redis',
  'node-redis-key-prefix',
  'nodemailer',
  'pg-client',
  'pg-pool',
  'pg-wire',
  'postgres-js-3',
  'postgres-js-4',
  'prisma',
  'rollback-only',
  'socket-writes',
  'sqlite',
  'taken-connections',
  // It touches only Node's own response, and test/http/hang-ups.spec.ts runs on Node 20 and 24.
  'connection-use',
  // test/core/observability.spec.ts builds a document with the real @nestjs/swagger.
  'swagger-metadata',
  // Its canary is `checkJest()`.
  'process-hooks',
];

/** Adds a folder of test/package to an app, and compiles the app. */
async function compile(folder, sources) {
  cpSync(join(root, 'test/package', sources), folder, { recursive: true });
  await run(folder, 'npx', 'tsc');
}

async function createApp(nest, { type, tools, compilerOptions, exclude }, source) {
  const folder = newFolder();
  const jest = { preset: 'ts-jest', testMatch: ['**/*.spec.ts'], moduleNameMapper: { '^(\\./\\w+)\\.js$': '$1' } };
  const options = { target: 'es2022', strict: true, skipLibCheck: true, rootDir: '.', outDir: 'out' };
  const decorators = { experimentalDecorators: true, emitDecoratorMetadata: true };
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, type, jest }));
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({ compilerOptions: { ...options, ...decorators, ...compilerOptions }, include: ['*'], exclude }),
  );
  const packages = ['common', 'core', 'platform-express', 'platform-fastify'].map((name) => `@nestjs/${name}@${nest}`);
  await install(folder, ...packages, ...tools, '@types/node@20', 'reflect-metadata@0.2', 'rxjs@7', source);
  const optional =
    '@nestjs/graphql @nestjs/microservices @nestjs/swagger class-transformer cache-manager ioredis redis pg';
  for (const name of optional.split(' '))
    assert.ok(!existsSync(join(folder, 'node_modules', name)), `${name} was installed`);
  await compile(folder, 'app');
  return folder;
}

/** Gives the tests an unused port as their argument, and resolves to the names of those that passed. */
async function test(folder, file) {
  const report = await run(folder, 'node', '--expose-gc', '--test-reporter=tap', `out/${file}`, await unusedPort());
  return Array.from(report.matchAll(/^ok \d+ - ([^,\n]+)/gm), ([, name]) => name);
}

async function checkBundles(folder) {
  await install(folder, 'webpack@5');
  for (const bundle of Object.values(BUNDLERS)) {
    const output = newFolder();
    const file = await bundle(folder, join(folder, 'out/bundled.js'), output);
    assert.equal(await run(output, 'node', file), 'replayed\n');
  }
}

async function checkJest(folder) {
  await run(folder, 'npx', 'jest');
  for (let file = 0; file < 20; file++)
    writeFileSync(join(folder, `out/${file}.memory.js`), "require('./jest-memory.js').testOneFile(it);");
  const config = JSON.stringify({ testMatch: ['**/out/*.memory.js'], transform: {}, testTimeout: 30_000 });
  await run(folder, 'node', '--expose-gc', 'node_modules/jest/bin/jest.js', '--runInBand', '--config', config);
}

async function checkNest(nest, style) {
  const folder = await createApp(nest, style, tarball);
  const passed = await test(folder, 'node.test.js');
  if (style === COMMONJS) await checkJest(folder);
  else await test(folder, 'two-copies.test.mjs');
  await checkBundles(folder);

  const tracing = nest === 11 ? TRACING.map((name) => `@opentelemetry/${name}`) : [];
  await install(folder, `@nestjs/microservices@${nest}`, ...`${OPTIONAL[nest]} ${OPTIONAL.any}`.split(' '), ...tracing);
  if (nest === 11) cpSync(join(root, 'test/package/tracing'), folder, { recursive: true });
  await compile(folder, 'optional');
  passed.push(...(await test(folder, 'optional.test.js')), ...(await test(folder, 'messages.test.js')));
  if (nest === 11) await test(folder, 'tracing.test.js');

  const patches = patchFiles().map((file) => file.replace(/\..*/, ''));
  const unchecked = patches.filter((name) => !passed.includes(name) && !DRIVER_PATCHES.includes(name));
  assert.deepEqual(unchecked, [], 'These patches have no canary.');
}

const packed = newFolder();
const [redis, rabbitmq, kafka] = await Promise.all([
  startRedis(),
  startRabbitMq(),
  startKafka(),
  run(root, 'npm', 'pack', '--pack-destination', packed),
]);
Object.assign(process.env, { REDIS_URL: redis.url, RABBITMQ_URL: rabbitmq.url, KAFKA_ADDRESS: kafka.address });
const tarball = join(packed, readdirSync(packed)[0]);

const CHECKS = {
  publint: () => run(root, 'npx', 'publint', '--strict', tarball),
  'are the types wrong': () => run(root, 'npx', 'attw', tarball),
  'Nest 10: CommonJS, ts-jest, bundles, canaries': () => checkNest(10, COMMONJS),
  'Nest 11: CommonJS, ts-jest, bundles, canaries, OpenTelemetry': () => checkNest(11, COMMONJS),
  'Nest 12: ESM, both copies at once, bundles, canaries': () => checkNest(12, ESM),
  'the last commit, by git URL': async () =>
    test(await createApp(12, ESM, `git+${pathToFileURL(root).href}`), 'node.test.js'),
  'the client in Chromium': async () => {
    await run(packed, 'tar', 'xf', tarball);
    await run(root, 'node', 'test/package/browser.mjs', join(packed, 'package/dist/esm/client'));
  },
};
const chosen = Object.keys(CHECKS).filter((name) => name.includes(process.argv[2] ?? ''));
assert.ok(chosen.length > 0, 'No check has that name.');
let failures = 0;
await Promise.all(
  chosen.map(async (name) => {
    try {
      await CHECKS[name]();
      console.log(`ok  ${name}`);
    } catch (error) {
      failures++;
      console.error(`FAILED  ${name}\n`, error);
    }
  }),
);
console.log(`${chosen.length - failures} passed, ${failures} failed`);
process.exitCode = failures > 0 ? 1 : 0;
for (const server of [redis, rabbitmq, kafka]) await server.stop();
