import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Global,
  Module,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Coordinator } from './operations/coordinator.js';
import { RecordStore } from './operations/record-store.js';
import { Recovery } from './operations/recovery/recovery.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import type { IdempotencyModuleOptions } from './idempotency.options.js';
import { IdempotencyService } from './idempotency.service.js';
import { LockService } from './locks/lock.service.js';
import { chooseStore } from './nest/choose-store.js';
import { FastifyHook } from './nest/fastify-hook.js';
import { HandlerSurvey } from './nest/handler-survey.js';
import { EarlyShutdownModule, Lifecycle } from './nest/lifecycle.js';
import { Routes } from './nest/routes.js';
import { loadClassTransformer } from './patches/class-transformer.js';
import { moduleSettings, SETTINGS, type Settings } from './settings.js';

export type IdempotencyModuleAsyncOptions = ConfigurableModuleAsyncOptions<IdempotencyModuleOptions, 'create'>;

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<IdempotencyModuleOptions>()
  .setClassMethodName('forRoot')
  .build();

@Global()
@Module({
  imports: [EarlyShutdownModule],
  providers: [
    { provide: loadClassTransformer, useFactory: loadClassTransformer },
    { provide: SETTINGS, inject: [MODULE_OPTIONS_TOKEN], useFactory: moduleSettings },
    { provide: LockService, inject: [SETTINGS, ModulesContainer], useFactory: chooseStore },
    {
      provide: Coordinator,
      inject: [LockService, SETTINGS],
      useFactory: (store: LockService, settings: Settings): Coordinator =>
        new Coordinator(new RecordStore(store, settings)),
    },
    {
      provide: Recovery,
      inject: [Coordinator],
      useFactory: (coordinator: Coordinator): Recovery => new Recovery(coordinator),
    },
    Routes,
    HandlerSurvey,
    FastifyHook,
    Lifecycle,
    IdempotencyInterceptor,
    IdempotencyService,
  ],
  exports: [Lifecycle, LockService, Routes, IdempotencyInterceptor, IdempotencyService],
})
export class IdempotencyModule extends ConfigurableModuleClass {
  static override forRoot(options: IdempotencyModuleOptions = {}): DynamicModule {
    // Nest 10 serializes a value provider to name the module, and would walk through the store's client.
    return this.forRootAsync({ useFactory: () => options });
  }
}
