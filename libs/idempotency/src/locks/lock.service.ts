/** One attempt's hold on a record. Times are milliseconds on the store's clock. */
export interface Lock {
  /** Unique to the attempt. Only letters, digits, `-` and `_`. */
  readonly owner: string;
  /** How long the record stays locked after this call. */
  readonly lease: number;
  /** How long the record is kept once the lease has run out. The same in every call of one owner. */
  readonly ttl: number;
}

export interface LockRecord {
  /** The last owner, also after its lease has run out. Empty once the record is finished. */
  readonly owner: string;
  /** Whether the owner's lease still runs. */
  readonly locked: boolean;
  /** Opaque to the store: well-formed Unicode text with no NUL. */
  readonly data: string;
}

/**
 * The store, and the DI token for the one in use. Each method is atomic. An expired record counts as absent.
 * A store that cannot answer rejects. `nestjs-idempotent/testing` checks an implementation.
 */
export abstract class LockService {
  /** Creates a locked record and resolves to `undefined`. If the key has a record, changes nothing and returns it. */
  abstract claim(key: string, lock: Lock, data: string): Promise<LockRecord | undefined>;

  abstract read(key: string): Promise<LockRecord | undefined>;

  /** If `lock.owner` owns the record: starts its lease anew (0 ends it) and appends `entry` to its data. */
  abstract extend(key: string, lock: Lock, entry: string): Promise<boolean>;

  /** If `owner` owns the record: replaces its data, leaves it with no owner and keeps it for `ttl`. */
  abstract finish(key: string, owner: string, data: string, ttl: number): Promise<boolean>;

  /** If `owner` owns the record: deletes it. */
  abstract remove(key: string, owner: string): Promise<boolean>;

  /** If the record is not locked and its data is still `seen`: gives it to `lock.owner`, with `data`. */
  abstract takeOver(key: string, seen: string, lock: Lock, data: string): Promise<boolean>;

  /**
   * Runs `work` in a database transaction, which also does what `extend` does with the entry that `work` returns.
   * Rolls back and resolves to `false` if the owner has lost its lease. With no `held`, it only runs `work`.
   */
  transaction?(work: (db: unknown) => Promise<string>, held?: { key: string; lock: Lock }): Promise<boolean>;

  /** Called at boot. A rejection stops the boot. */
  open?(): Promise<void>;

  /** Called when the app closes, after the last record is stored. */
  close?(): Promise<void>;
}
