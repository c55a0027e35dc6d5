import { Injectable, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { addCaptureHook } from '../transports/http/fastify-capture.js';

/** Adds the `onSend` hook as early as it can be added, which puts it ahead of the app's own and of compression. */
@Injectable()
export class FastifyHook implements OnModuleInit {
  constructor(private readonly host: HttpAdapterHost) {
    this.onModuleInit();
  }

  /** A testing module gets its adapter only after its providers are made. */
  onModuleInit(): void {
    const adapter = this.host.httpAdapter as HttpAdapterHost['httpAdapter'] | undefined;
    if (adapter?.getType() === 'fastify') addCaptureHook(adapter.getInstance());
  }
}
