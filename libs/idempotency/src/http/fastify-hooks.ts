import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { SETTINGS, type Settings } from '../core/settings/settings.js';
import { addCaptureHook, type FastifyServer } from './capture/fastify-capture.js';
import { addBatchingHook, type HasRequestHooks } from './request/request-batching.js';

/** Adds the `onSend` hook as early as it can be added, which puts it ahead of the app's own and of compression. */
@Injectable()
export class CaptureHook implements OnModuleInit {
  constructor(private readonly host: HttpAdapterHost) {
    this.addHook();
  }

  /** A testing module gets its adapter only after its providers are made. */
  onModuleInit(): void {
    this.addHook();
  }

  private addHook(): void {
    const server = fastifyOf(this.host);
    if (server) addCaptureHook(server);
  }
}

/** Adds the hook that batches requests. This provider needs the options, for which `CaptureHook` must not wait. */
@Injectable()
export class BatchingHook implements OnModuleInit {
  constructor(
    private readonly host: HttpAdapterHost,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  onModuleInit(): void {
    const server = fastifyOf(this.host);
    if (server) addBatchingHook(server, this.settings.header.toLowerCase());
  }
}

/** The Fastify instance of the app. An app on Express has none, and neither has a microservice. */
function fastifyOf(host: HttpAdapterHost): (FastifyServer & HasRequestHooks) | undefined {
  const adapter = host.httpAdapter as HttpAdapterHost['httpAdapter'] | undefined;
  return adapter?.getType() === 'fastify' ? adapter.getInstance() : undefined;
}
