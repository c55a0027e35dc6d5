import { Scope, type Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { LockService } from '../locks/lock.service.js';
import type { DurableMethod } from '../operations/recovery/resumer.js';
import { handlersOf, metadata } from './handler-metadata.js';

export const DURABLE_METADATA = 'idempotency:durable';

/** The app's `@Durable()` methods, by name. Throws for one that another instance could not call. */
export function findDurableMethods(modules: ModulesContainer, store: LockService): Map<string, DurableMethod> {
  const found = new Map<string, { type: Type; method: string; call: DurableMethod }>();
  for (const wrapper of [...modules.values()].flatMap(({ providers, controllers }) => [
    ...providers.values(),
    ...controllers.values(),
  ])) {
    const instance = wrapper.instance as Record<string, (...args: unknown[]) => unknown> | undefined;
    const type = (wrapper.metatype && !wrapper.inject ? wrapper.metatype : classOf(instance)) as Type | undefined;
    for (const [method] of type?.prototype ? handlersOf(type) : []) {
      const name = metadata<string>(DURABLE_METADATA, type!.prototype as object, method);
      if (name === undefined) continue;
      const place = `@Durable(${JSON.stringify(name)}) on ${type!.name}.${method}`;
      const rival = found.get(name);
      if (!wrapper.isDependencyTreeStatic() || wrapper.scope === Scope.TRANSIENT) {
        throw new Error(
          `${place} needs a singleton provider, since there is no request when it is called in the background.`,
        );
      }
      if (!store.listUnfinished)
        throw new Error(
          `${place} needs a store that lists its records, and ${store.constructor.name} has no listUnfinished() method.`,
        );
      if (rival && (rival.type !== type || rival.method !== method))
        throw new Error(`${place} has the same name as on ${rival.type.name}.${rival.method}.`);
      found.set(name, { type: type!, method, call: (args) => instance![method]!(...args) });
    }
  }
  return new Map(Array.from(found, ([name, { call }]) => [name, call]));
}

/** Reads no property of the value, which may be a proxy that throws. */
function classOf(value: unknown): unknown {
  return typeof value === 'object' && value !== null
    ? (Object.getPrototypeOf(value) as object | null)?.constructor
    : undefined;
}
