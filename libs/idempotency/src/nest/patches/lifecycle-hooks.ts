// Touches: wraps `callBootstrapHook` and `callDestroyHook` of `NestApplicationContext`, and reads its `container`.
// Why: recovery must not start before the app's own hooks have run, and running handlers must end before the app's
// `onModuleDestroy` hooks close what they need. Nest orders the hooks of modules differently from version to version.
// If it does not take: the boot stops. If only the shutdown bypasses it, a handler that is cut off fails as in any outage.
import { type ModulesContainer, NestApplicationContext } from '@nestjs/core';

/** What runs around the hooks of all the modules of one app. */
export interface OuterHooks {
  beforeBootstrapHooks(): void;
  afterBootstrapHooks(): Promise<void>;
  beforeDestroyHooks(): Promise<void>;
}

interface ApplicationContext {
  readonly container: { getModules(): ModulesContainer };
  callBootstrapHook: (this: ApplicationContext, ...args: unknown[]) => Promise<void>;
  callDestroyHook: (this: ApplicationContext, ...args: unknown[]) => Promise<void>;
}

const hooksOfApps = new WeakMap<ModulesContainer, OuterHooks>();
let isWrapped = false;

/** `modules` tells the app from the others in the process. */
export function surroundHooks(modules: ModulesContainer, hooks: OuterHooks): void {
  if (!isWrapped) wrapHookCalls();
  hooksOfApps.set(modules, hooks);
}

function wrapHookCalls(): void {
  const context = NestApplicationContext.prototype as unknown as ApplicationContext;
  const { callBootstrapHook, callDestroyHook } = context;
  if (typeof callBootstrapHook !== 'function' || typeof callDestroyHook !== 'function') refuseBoot();

  context.callBootstrapHook = async function (...args): Promise<void> {
    const hooks = hooksOfApps.get(this.container.getModules());
    hooks?.beforeBootstrapHooks();
    await callBootstrapHook.apply(this, args);
    await hooks?.afterBootstrapHooks();
  };
  context.callDestroyHook = async function (...args): Promise<void> {
    const hooks = hooksOfApps.get(this.container.getModules());
    await hooks?.beforeDestroyHooks();
    await callDestroyHook.apply(this, args);
  };
  isWrapped = true;
}

export function refuseBoot(): never {
  throw new Error('IdempotencyModule cannot order its start and its shutdown in this version of Nest.');
}
