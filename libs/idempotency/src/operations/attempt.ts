import { randomBytes } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import type { Lock } from '../locks/lock.service.js';
import type { Settings } from '../settings.js';
import { storeKey } from '../records/identity.js';

/** A record with no response is all that stands between a crash and a second run, so it outlasts a short `ttl`. */
const MIN_UNFINISHED_TTL = 7 * 24 * 3_600_000;

const PROCESS_TOKEN = randomBytes(12).toString('base64url');
let attempts = 0;

export function isFromThisProcess(owner: string): boolean {
  return owner.startsWith(PROCESS_TOKEN);
}

export function newLock({ lease, ttl }: Settings): Lock {
  return { owner: PROCESS_TOKEN + ++attempts, lease, ttl: Math.max(ttl, MIN_UNFINISHED_TTL) };
}

/** Whoever waits for an attempt's answer. */
export interface Caller {
  /** Its answer can no longer be delivered: it hung up, or something else has answered it. */
  hasLeft(): boolean;
}

/** One request's try at an operation. */
export class Attempt {
  readonly startedAt = performance.now();
  readonly key: string;
  readonly lock: Lock;

  constructor(
    readonly id: string,
    readonly fingerprint: string,
    readonly route: string,
    readonly settings: Settings,
    readonly caller?: Caller,
  ) {
    this.key = storeKey(settings.prefix, id);
    this.lock = newLock(settings);
  }

  /** Enough to find the record, and nothing that the client sent. */
  toString(): string {
    return `${JSON.stringify(this.route)}, id ${this.id}`;
  }
}
