import { type ExecutionContext, Inject, Injectable, type Type } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { Coordinator } from '../operations/coordinator.js';
import { routeSettings, SETTINGS, type Settings } from '../settings.js';
import type { Exchange } from '../transports/exchange.js';
import { GraphqlExchange } from '../transports/graphql/graphql-exchange.js';
import { HttpExchange } from '../transports/http/http-exchange.js';
import { HttpRoute } from '../transports/http/http-route.js';
import { watchCalls } from '../patches/handler-apply.js';
import { MessageExchange } from '../transports/messages/message-exchange.js';
import {
  type Handler,
  isProtected,
  kindOf,
  metadata,
  optionsOn,
  patternsOf,
  responseAccessOf,
} from './handler-metadata.js';

/** A protected handler, with everything about it worked out once. */
export interface Route {
  readonly isHttp: boolean;
  readonly needsEdge: boolean;
  open(context: ExecutionContext): Exchange;
}

/** The app's protected handlers. */
@Injectable()
export class Routes {
  private readonly byPrototype = new Map<object, Map<object, Route>>();

  constructor(
    private readonly coordinator: Coordinator,
    private readonly config: ApplicationConfig,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  /** Called as Nest builds a handler's chain. Returns nothing for a handler that is left unprotected. */
  prepare(instance: object, handler: Handler, hasOuterInterceptors: boolean): Route | undefined {
    const type = instance.constructor as Type;
    const routes = this.byPrototype.get(type.prototype as object) ?? new Map<object, Route>();
    const route = routes.get(handler) ?? this.create(type, handler, hasOuterInterceptors);
    if (!route) return undefined;
    this.byPrototype.set(type.prototype as object, routes.set(handler, route));
    if (route.isHttp) watchCalls(instance, handler);
    return route;
  }

  exchangeFor(context: ExecutionContext): Exchange {
    const route = this.byPrototype.get(context.getClass().prototype as object)?.get(context.getHandler());
    if (route) return route.open(context);
    throw new Error(
      `IdempotencyInterceptor cannot protect ${context.getClass().name}.${context.getHandler().name}, because Nest ` +
        'did not apply it. Use @Idempotent(), and do not call it from another interceptor.',
    );
  }

  settingsFor(type: Type, handler: Handler): Settings {
    return routeSettings(
      routeSettings(this.settings, optionsOn(type) ?? {}, type.name),
      optionsOn(handler) ?? {},
      `${type.name}.${handler.name}`,
    );
  }

  private create(type: Type, handler: Handler, hasOuterInterceptors: boolean): Route | undefined {
    if (!isProtected(handler)) return undefined;
    const { coordinator } = this;
    const settings = this.settingsFor(type, handler);
    const kind = kindOf(handler);
    const http = new HttpRoute(settings, {
      access: responseAccessOf(type, handler),
      hasOuterInterceptors,
      coversReads: kind === 'read',
      versioning: this.config.getVersioning(),
      version: metadata('__version__', handler) ?? metadata('__version__', type),
    });
    return {
      isHttp: kind === 'write' || kind === 'read',
      needsEdge: hasOuterInterceptors || kind === 'mutation' || patternsOf(handler) !== undefined,
      // One method can be a route and a message handler.
      open(context: ExecutionContext): Exchange {
        const transport = context.getType<string>();
        if (transport === 'http') return HttpExchange.open(context, coordinator, http);
        return new (transport === 'graphql' ? GraphqlExchange : MessageExchange)(context, coordinator, settings);
      },
    };
  }
}
