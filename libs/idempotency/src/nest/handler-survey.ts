import { Injectable, type Type } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { NEST_METADATA } from '../patches/nest-metadata.js';
import { classesIn, globalInterceptorsIn } from '../patches/nest-providers.js';
import {
  type HandlerKind,
  handlersOf,
  isAppliedTo,
  isInterceptor,
  isProtected,
  kindOf,
  metadata,
  NAME_METADATA,
  OPTIONS_METADATA,
  optionsOn,
  patternsOf,
} from './handler-metadata.js';
import { describeInOpenApi } from './openapi.js';
import { Routes } from './routes.js';

const CANNOT_PROTECT: Partial<Record<HandlerKind, string>> = {
  sse: 'an @Sse() stream has no one answer to replay',
  websocket: 'WebSocket messages are not supported. Call IdempotencyService.run() in the handler',
  clientStream: 'a gRPC client stream has no one payload to compare. Call IdempotencyService.run() in the handler',
  query: 'in GraphQL it protects mutations only',
  method:
    'Nest runs interceptors only on routes, mutations and message handlers. Call IdempotencyService.run() instead',
};

/** Looks at every handler before the app starts: stops the boot where protection would fail, and documents the rest. */
@Injectable()
export class HandlerSurvey {
  private readonly nameOwners = new Map<object, string>();

  constructor(
    modules: ModulesContainer,
    private readonly routes: Routes,
  ) {
    const isGlobal = globalInterceptorsIn(modules).some(isInterceptor);
    for (const type of classesIn(modules)) this.surveyClass(type, isGlobal);
  }

  private surveyClass(type: Type, isGlobal: boolean): void {
    const handlers = handlersOf(type);
    const kinds = handlers.map(([, handler]) => kindOf(handler));
    if (isAppliedTo(type) && kinds.includes('websocket')) refuse(type.name, 'websocket');
    if (isAppliedTo(type) && kinds.length > 0 && kinds.every((kind) => kind === 'method')) refuse(type.name, 'method');

    for (const [name, handler] of handlers) {
      const place = `${type.name}.${name}`;
      if (kindOf(handler) !== 'method') Reflect.defineMetadata(NAME_METADATA, name, handler);
      if (Reflect.hasOwnMetadata(OPTIONS_METADATA, ownerOf(type, name), name) && !isAppliedTo(handler)) {
        throw new Error(`A decorator has replaced ${place} and dropped its protection. Put @Idempotent() above it.`);
      }
      if (isAppliedTo(handler) && !isProtected(handler)) refuse(place, kindOf(handler));
      if (isAppliedTo(type) && kindOf(handler) === 'clientStream') refuse(place, 'clientStream');
      if (patternsOf(handler)) this.routes.microservices.hasHandlers = true;
      if (!(isGlobal || isAppliedTo(type) || isAppliedTo(handler)) || !isProtected(handler)) continue;
      const settings = this.routes.settingsFor(type, handler);
      if (settings.name) this.reserveName(place, optionsOn(handler)?.name ? optionsOn(handler)! : optionsOn(type)!);
      for (const pattern of patternsOf(handler) ?? [])
        this.routes.microservices.subscriptions.add(place, pattern, settings.name);
      if (metadata(NEST_METADATA.method, handler) !== undefined) describeInOpenApi(type, handler, settings);
    }
  }

  /** A name on a class, or on an inherited method, would make different handlers replay each other's answers. */
  private reserveName(place: string, declaration: object): void {
    const rival = this.nameOwners.get(declaration);
    if (rival) throw new Error(`${rival} and ${place} get one "name" from one @Idempotent(). Give each its own.`);
    this.nameOwners.set(declaration, place);
  }
}

function ownerOf(type: Type, method: string): object {
  let prototype = type.prototype as object;
  while (!Object.hasOwn(prototype, method)) prototype = Object.getPrototypeOf(prototype) as object;
  return prototype;
}

function refuse(place: string, kind: HandlerKind): never {
  throw new Error(`@Idempotent() cannot protect ${place}: ${CANNOT_PROTECT[kind]}.`);
}
