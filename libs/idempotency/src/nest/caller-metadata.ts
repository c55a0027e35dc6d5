import type { Type } from '@nestjs/common';
import type { ApplicationConfig } from '@nestjs/core';
import { NEST_METADATA } from '../patches/nest-metadata.js';
import { type Handler, metadata } from './handler-metadata.js';

/** Whether any guard stands in front of the handler, other than one that only limits its rate. */
export function isGuarded(type: Type, handler: Handler, config: ApplicationConfig): boolean {
  const guards = [
    ...config.getGlobalGuards(),
    ...config.getGlobalRequestGuards().map(({ metatype }) => metatype),
    ...[type, handler].flatMap((target) => metadata<unknown[]>(NEST_METADATA.guards, target) ?? []),
  ];
  return guards.some(
    (guard) => !isThrottler(typeof guard === 'function' ? guard : (guard as object | null)?.constructor),
  );
}

/** Goes by the name, so that `@nestjs/throttler` is not loaded. */
function isThrottler(type: unknown): boolean {
  return typeof type === 'function' && (type.name === 'ThrottlerGuard' || isThrottler(Object.getPrototypeOf(type)));
}

/** The hosts to which a controller is bound. */
export function hostOf(type: Type): string | undefined {
  const host = metadata<string | RegExp | (string | RegExp)[]>(NEST_METADATA.host, type);
  return host === undefined ? undefined : [host].flat().map(String).sort().join(' ');
}
