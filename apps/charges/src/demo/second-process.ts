// A second instance of the app, for the demo to kill. Its processor and its memory store are those of the first
// process, which it calls over Node's IPC channel. So they outlive it, as real ones would, with nothing to install.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import type { INestApplication } from '@nestjs/common';
import { LockService } from 'nestjs-idempotent';
import type { AppConfig } from '../app.module.js';
import { SimulatedProcessor } from '../charges/simulated-processor.js';
import { createApp } from '../create-app.js';

type Methods = Record<string, (...args: unknown[]) => Promise<unknown>>;
type Call = [id: number, method: string, args: unknown[]];

const FILE = fileURLToPath(import.meta.url);
const STORE_METHODS = ['claim', 'read', 'extend', 'finish', 'remove', 'takeOver', 'listUnfinished'];

export interface SecondProcess {
  pid?: number;
  url: string;
  /** Resolves to the signal that ended it. */
  ended: Promise<unknown>;
}

/** Starts the process, and kills it once its first charge has gone through, before it hears so. */
export async function startDoomedProcess(app: INestApplication, config: AppConfig): Promise<SecondProcess> {
  const child = fork(FILE, [JSON.stringify(config)], { serialization: 'advanced' });
  const ended = once(child, 'exit').then(([, signal]: unknown[]) => signal);
  const url = await new Promise<string>((resolve, reject) => {
    child.on('message', async (message: string | Call) => {
      if (typeof message === 'string') return resolve(message);
      const [id, method, args] = message;
      const target = app.get<unknown, Methods>(method === 'charge' ? SimulatedProcessor : LockService);
      const result = await target[method]!(...args);
      if (method === 'charge') child.kill('SIGKILL');
      else if (!child.killed) child.send([id, result]);
    });
    void ended.then(() => reject(new Error('The second process did not start.')));
  });
  return { pid: child.pid, url, ended };
}

/** An object whose methods run in the first process. */
function callingParent(methods: string[]): Methods {
  const waiting: ((result: unknown) => void)[] = [];
  process.on('message', ([id, result]: [number, unknown]) => waiting[id]!(result));
  const call = (method: string, args: unknown[]): Promise<unknown> =>
    new Promise((resolve) => process.send!([waiting.push(resolve) - 1, method, args]));
  return Object.fromEntries(methods.map((method) => [method, (...args: unknown[]) => call(method, args)]));
}

async function serve(config: AppConfig): Promise<void> {
  process.on('disconnect', () => process.exit());
  const { charge, ...store } = callingParent(['charge', ...STORE_METHODS]);
  const lock = config.redisUrl ? undefined : (store as unknown as LockService);
  const app = await createApp({ ...config, idempotency: { ...config.idempotency, lock } }, ['error']);
  Object.assign(app.get(SimulatedProcessor), { charge });
  await app.listen(0, '127.0.0.1');
  process.send!(await app.getUrl());
}

if (process.argv[1] === FILE) await serve(JSON.parse(process.argv[2]!) as AppConfig);
