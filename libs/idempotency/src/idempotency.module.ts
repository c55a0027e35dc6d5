import {
  type ConfigurableModuleAsyncOptions,
  ConfigurableModuleBuilder,
  type DynamicModule,
  Global,
  Module,
  type OnModuleInit,
  Scope,
} from '@nestjs/common';
import { ModuleRef, ModulesContainer } from '@nestjs/core';
import { Coordinator } from './core/admission/coordinator.js';
import { moduleSettings } from './core/settings/checked-settings.js';
import type { IdempotencyModuleOptions } from './core/settings/options.js';
import { SETTINGS, type Settings } from './core/settings/settings.js';
import { LockService } from './core/store/lock.service.js';
import { RecordStore } from './core/store/record-store.js';
import { effectsFeature, startWatching } from './effects/index.js';
import { GRAPHQL_FEATURE } from './graphql/index.js';
import { BatchingHook, CaptureHook } from './http/index.js';
import { IdempotencyService } from './idempotency.service.js';
import { messagesFeature, Microservices } from './messages/index.js';
import {
  DECLARATIONS,
  type Feature,
  FEATURES,
  HandlerDeclarations,
  HandlerSurvey,
  IdempotencyInterceptor,
  Lifecycle,
  provePatches,
  Routes,
} from './nest/index.js';
import { OPENAPI_FEATURE } from './openapi/index.js';
import { Recovery, recoveryFeature } from './recovery/index.js';
import { chooseStore } from './stores/index.js';
import { ERROR_CODEC, loadClassTransformer } from './values/index.js';
import { WorkflowEngine } from './workflow/index.js';

export type IdempotencyModuleAsyncOptions = ConfigurableModuleAsyncOptions<IdempotencyModuleOptions, 'create'>;

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<IdempotencyModuleOptions>()
  .setClassMethodName('forRoot')
  .build();

function createCoordinator(store: LockService, settings: Settings, workflows: WorkflowEngine): Coordinator {
  return new Coordinator(new RecordStore(store, settings, workflows), { workflows, errors: ERROR_CODEC });
}

function createRecovery(coordinator: Coordinator, workflows: WorkflowEngine): Recovery {
  return new Recovery(coordinator, workflows.stepHealth);
}

function listFeatures(
  modules: ModulesContainer,
  settings: Settings,
  store: LockService,
  recovery: Recovery,
  microservices: Microservices,
): Feature[] {
  return [
    effectsFeature(modules, settings),
    recoveryFeature(recovery, modules, store),
    OPENAPI_FEATURE,
    GRAPHQL_FEATURE,
    messagesFeature(microservices),
  ];
}

/** Wires the core to its store and to every feature. */
@Global()
@Module({
  providers: [
    // Nothing injects this provider. Nest awaits its factory, so the optional package is loaded before any request.
    { provide: loadClassTransformer, useFactory: loadClassTransformer },
    { provide: SETTINGS, inject: [MODULE_OPTIONS_TOKEN], useFactory: moduleSettings },
    { provide: LockService, inject: [SETTINGS, ModulesContainer], useFactory: chooseStore },
    WorkflowEngine,
    { provide: Coordinator, inject: [LockService, SETTINGS, WorkflowEngine], useFactory: createCoordinator },
    { provide: Recovery, inject: [Coordinator, WorkflowEngine], useFactory: createRecovery },
    {
      provide: FEATURES,
      inject: [ModulesContainer, SETTINGS, LockService, Recovery, Microservices],
      useFactory: listFeatures,
    },
    { provide: DECLARATIONS, useClass: HandlerDeclarations },
    Routes,
    HandlerSurvey,
    Microservices,
    {
      provide: 'idempotency:microservices',
      // The survey is injected only so that it runs first, since it finds the message handlers.
      inject: [Microservices, HandlerSurvey],
      useFactory: (microservices: Microservices): Promise<void> => microservices.load(),
    },
    CaptureHook,
    BatchingHook,
    Lifecycle,
    IdempotencyInterceptor,
    IdempotencyService,
  ],
  exports: [LockService, Routes, IdempotencyInterceptor, IdempotencyService],
})
export class IdempotencyModule extends ConfigurableModuleClass implements OnModuleInit {
  constructor(private readonly moduleRef: ModuleRef) {
    super();
  }

  static override forRoot(options: IdempotencyModuleOptions = {}): DynamicModule {
    if (options.isEffect !== false) startWatching();
    // Nest 10 serializes a value provider to name the module, and would walk through the store's client.
    return super.forRootAsync({ useFactory: () => options });
  }

  static override forRootAsync(options: IdempotencyModuleAsyncOptions): DynamicModule {
    // In a bundle a driver shows only when it is used, so the watch has to begin before any provider connects. That is
    // before these options are known, so it begins whatever their `isEffect` will be.
    startWatching();
    return super.forRootAsync(options);
  }

  /** These checks are here because the module is made at boot even where its providers are not. */
  async onModuleInit(): Promise<void> {
    if (this.moduleRef.introspect(SETTINGS).scope === Scope.REQUEST) {
      throw new Error(
        'The options of IdempotencyModule.forRootAsync() depend on a request-scoped provider, so each request would ' +
          'get a store of its own and a key could run twice. Inject only singletons, and read the request in the ' +
          '"scope" or "key" option.',
      );
    }
    await provePatches();
  }
}
