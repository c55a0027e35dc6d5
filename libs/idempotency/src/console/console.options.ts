import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';

export interface IdempotencyConsoleOptions {
  /** Where the page is, below the app's global prefix, such as `admin/operations`. */
  path: string;
  /** Who may use it. There must be at least one, and all must agree. */
  guards: readonly (Type<CanActivate> | CanActivate)[];
  /** The modules that export what the guards inject. */
  imports?: ModuleMetadata['imports'];
  /** Who is acting, for the log. Default: the name or id of `request.user`, or else the Basic user name. */
  operator?(this: void, request: unknown): string | undefined;
}

export const CONSOLE_OPTIONS = Symbol('idempotency console options');

const NAMES = ['path', 'guards', 'imports', 'operator'];

/** Nest skips a guard that has no `canActivate` without a word, which would leave the console open. */
function isGuard(guard: unknown): boolean {
  const instance: unknown = typeof guard === 'function' ? guard.prototype : guard;
  return typeof (instance as Partial<CanActivate> | undefined)?.canActivate === 'function';
}

function refuse(reason: string): never {
  throw new TypeError(`IdempotencyConsoleModule.register(): ${reason}.`);
}

export function checkOptions(options: IdempotencyConsoleOptions): void {
  const { path, guards, operator } = { ...options };
  if (!Array.isArray(guards) || guards.length === 0)
    refuse('"guards" must list at least one guard, since the console shows and changes records');
  const invalid = guards.findIndex((guard) => !isGuard(guard));
  if (invalid >= 0) refuse(`guards[${invalid}] is not a class or an object with a canActivate method`);
  if (typeof path !== 'string' || !/^\/?[\w.~-]+(\/[\w.~-]+)*\/?$/.test(path))
    refuse('"path" must be a plain path, such as "admin/operations"');
  if (operator !== undefined && typeof operator !== 'function') refuse('"operator" must be a function');
  const unknown = Object.keys(options).find((name) => !NAMES.includes(name));
  if (unknown) refuse(`there is no option "${unknown}". It takes ${NAMES.join(', ')}`);
}
