import type { Attempt } from './attempt.js';
import type { RecordStore } from './record-store.js';

/** Part of the stored format. 0.1.0 cannot read it, so it refuses the call and does not run it. */
const RENAMED = 'renamed';

/**
 * Whether there is a record under the name that 0.1.0 gives a call. If there is none, that name is taken, since an
 * instance of 0.1.0 that gets the retry would not find the record under the new name.
 */
export async function hasFormerRecord(records: RecordStore, { key, lock, settings }: Attempt): Promise<boolean> {
  await records.ready();
  const stored = await records.call((store) => store.claim(key, lock, RENAMED));
  if (stored && stored.data !== RENAMED) return true;
  // Whoever finds it unfinished finishes it, so that a crash leaves nothing on the list of unfinished records.
  const owner = stored ? stored.owner : lock.owner;
  if (owner) await records.call((store) => store.finish(key, owner, RENAMED, settings.ttl + settings.maxRunTime));
  return false;
}
