import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable, type OnModuleDestroy, type OnApplicationBootstrap } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { Coordinator } from '../../core/admission/coordinator.js';
import { messageOf } from '../../core/errors.js';
import { logger } from '../../core/logger.js';
import { holdHooks } from '../../core/patches/process-hooks.js';
import { SETTINGS, type Settings } from '../../core/settings/settings.js';
import { LockService } from '../../core/store/lock.service.js';
import { type Feature, FEATURES } from '../feature.js';
import { type OuterHooks, refuseBoot, surroundHooks } from '../patches/lifecycle-hooks.js';

/** The boot waits at least this long for the store, however short `storeTimeout` is. */
const MIN_OPEN_TIME = 5000;

/** Opens the store when the app boots, and stores what is running before the app closes. */
@Injectable()
export class Lifecycle implements OuterHooks, OnApplicationBootstrap, OnModuleDestroy {
  private isPatchProven = false;
  private closing?: Promise<void>;
  private releaseHooks?: () => void;

  constructor(
    private readonly store: LockService,
    private readonly coordinator: Coordinator,
    @Inject(FEATURES) private readonly features: readonly Feature[],
    @Inject(SETTINGS) private readonly settings: Settings,
    modules: ModulesContainer,
  ) {
    surroundHooks(modules, this);
  }

  beforeBootstrapHooks(): void {
    this.isPatchProven = true;
  }

  /** A boot that bypassed the patch would never come to `afterBootstrapHooks`, and the app would run without recovery. */
  onApplicationBootstrap(): void {
    if (!this.isPatchProven) refuseBoot();
  }

  async afterBootstrapHooks(): Promise<void> {
    for (const feature of this.features) feature.prepare?.();
    await this.openStore();
    this.releaseHooks ??= holdHooks();
    for (const feature of this.features) feature.start?.();
  }

  /** A failure must not keep the app's own hooks from running. Nest meets it when it calls `onModuleDestroy` itself. */
  async beforeDestroyHooks(): Promise<void> {
    await Promise.allSettled([this.onModuleDestroy()]);
  }

  onModuleDestroy(): Promise<void> {
    this.coordinator.records.shutdown.advanceTo('begun');
    this.closing ??= this.close();
    return this.closing;
  }

  private async close(): Promise<void> {
    await Promise.all(this.features.map(async (feature) => feature.stop?.()));
    await this.coordinator.drain();
    this.releaseHooks?.();
    await this.store.close?.();
  }

  /** A store that refuses stops the boot. A store that is only slow does not, or its outage would take every route down. */
  private async openStore(): Promise<void> {
    logger.log(`Records are kept by ${this.store.constructor.name}.`);
    const opening = this.coordinator.records.open();
    const patience = Math.max(this.settings.storeTimeout, MIN_OPEN_TIME);
    if (await resolvesWithin(opening, patience)) return;
    logger.warn('The store has not answered yet. Protected requests get 503 until it does.');
    this.coordinator.records.stopWaitingForOpen();
    opening.catch((error: unknown) => logger.error(messageOf(error)));
  }
}

/** Rejects if the promise does so in time. */
async function resolvesWithin(promise: Promise<unknown>, milliseconds: number): Promise<boolean> {
  const timer = new AbortController();
  try {
    const first = await Promise.race([promise, sleep(milliseconds, 'late', { signal: timer.signal })]);
    return first !== 'late';
  } finally {
    timer.abort();
  }
}
