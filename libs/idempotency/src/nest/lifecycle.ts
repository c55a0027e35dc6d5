import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, type OnModuleDestroy, type OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Coordinator } from '../core/coordinator.js';
import { messageOf } from '../errors.js';
import { LockService } from '../locks/lock.service.js';
import { logger } from '../logger.js';
import { SETTINGS, type Settings } from '../settings.js';

const MIN_OPEN_TIME = 5000;

/** Opens the store when the app boots, and stores what is running before the app closes. */
@Injectable()
export class Lifecycle implements OnModuleInit, OnModuleDestroy {
  constructor(
    private readonly store: LockService,
    private readonly coordinator: Coordinator,
    @Inject(SETTINGS) private readonly settings: Settings,
    modules: ModulesContainer,
  ) {
    // Nest starts the module nearest to the root last and stops it first. So the app's clients are connected
    // before the store opens, and its `onModuleDestroy` hooks close nothing that a running handler needs.
    for (const module of modules.values()) if (module.providers.has(Lifecycle)) module.distance = -1;
  }

  async onModuleInit(): Promise<void> {
    logger.log(`Records are kept by ${this.store.constructor.name}.`);
    const opening = Promise.resolve(this.store.open?.());
    const timer = new AbortController();
    const patience = sleep(Math.max(this.settings.storeTimeout, MIN_OPEN_TIME), 'late', timer);
    if ((await Promise.race([opening, patience]).finally(() => timer.abort())) !== 'late') return;
    logger.warn('The store has not answered yet. Protected requests get 503 until it does.');
    opening.catch((error: unknown) => logger.error(messageOf(error)));
  }

  async onModuleDestroy(): Promise<void> {
    await this.coordinator.drain();
    await this.store.close?.();
  }
}
