// Decides whose write a query is. What becomes of that write is followed in database-session.ts.
import type { EffectLedger } from '../core/operation/effect-ledger.js';
import { currentZone, innermostRunning, inZone, outsideOperations, type Zone } from '../core/operation/zone.js';
import { DatabaseSession, REPLY_TIME } from './database-session.js';
import type {
  DriverCallback,
  DriverWatcher,
  QueryEvents,
  QueuedQuery,
  SessionEvents,
  SqlDialect,
} from './driver-events.js';
import { watchPool } from './patches/driver-pools.js';
import { watchMysqlConnection } from './patches/mysql2-connection.js';
import { watchPgClient } from './patches/pg-client.js';
import { hasRole, isWrite, statementsOf } from './sql-statements.js';

const WATCHER: DriverWatcher = { bind: bindToZone, newSession: (dialect) => new WatchedConnection(dialect) };

/** While a pool starts a write that has waited for a connection: its ledger, whose work may have ended meanwhile. */
let ledgerOfQueuedWrite: EffectLedger | undefined;

/** If the class is one of `pg` or `mysql2`, the running handler or step is told of its writes through it from now on. */
export function watchDriverClass(prototype: object): void {
  watchPool(prototype, WATCHER);
  watchPgClient(prototype, WATCHER);
  watchMysqlConnection(prototype, WATCHER);
}

/** The ledger of a zone, if that takes writes now. */
function ledgerOf(zone: Zone | undefined): EffectLedger | undefined {
  const effects = zone?.effects;
  if (!effects?.isWatching) return undefined;
  const isSwitchedOff = effects.options.isEffect === false || effects.options.watchWrites === false;
  return isSwitchedOff ? undefined : effects;
}

/** A driver calls back in whatever zone its socket or pool is in, so a write in a callback would be another request's. */
export function bindToZone(callback: DriverCallback, query?: QueuedQuery): DriverCallback {
  const zone = currentZone();
  const queuedWrite = query ? beginQueuedWrite(query, zone) : undefined;

  return function (this: unknown, ...args): unknown {
    // A failure to connect goes straight to the app's callback, whose own queries have not waited.
    const hasConnected = !args[0];
    ledgerOfQueuedWrite = hasConnected ? queuedWrite?.effects : undefined;
    try {
      return callInZone(zone, () => callback.apply(this, args));
    } finally {
      ledgerOfQueuedWrite = undefined;
      queuedWrite?.end();
    }
  };
}

/** Stands in the ledger for a write that waits for a connection. */
interface QueuedWrite {
  readonly effects: EffectLedger;
  /** The connection's session now has the write, or the write will never be sent. */
  end(): void;
}

/** Without this, a handler could fail and free its key while its write still waits, and then goes through. */
function beginQueuedWrite({ sql, dialect }: QueuedQuery, zone: Zone | undefined): QueuedWrite | undefined {
  const effects = ledgerOf(zone);
  if (!effects) return undefined;
  const write = statementsOf(sql, dialect).find(isWrite);
  if (!write) return undefined;

  const action = effects.begin('write', write.kind);
  const timer = setTimeout(() => effects.update(action, 'unanswered'), REPLY_TIME).unref();
  return {
    effects,
    end(): void {
      clearTimeout(timer);
      effects.update(action, 'nothing');
    },
  };
}

function callInZone(zone: Zone | undefined, call: () => unknown): unknown {
  // Entering the zone of an operation that has ended would switch the zones on again.
  if (innermostRunning(zone)) return inZone(zone!, call);
  return currentZone() ? outsideOperations(call) : call();
}

/** Chooses, for each query on one connection, the ledgers in which its writes count. */
class WatchedConnection implements SessionEvents {
  private readonly session: DatabaseSession;
  /** Where the open transaction was begun. Its writes count there, even if they come late or have lost their zone. */
  private transactionOwner?: Zone;

  constructor(private readonly dialect: SqlDialect) {
    this.session = new DatabaseSession(dialect);
  }

  ask(sql: unknown): QueryEvents | undefined {
    const { session } = this;
    const zone = currentZone();
    const askersLedger = ledgerOfQueuedWrite ?? ledgerOf(zone);
    session.contained ??= zone?.effects.contained;
    if (!askersLedger && !this.followsEveryQuery) {
      // The query is not read, and it may end a transaction.
      session.isInTransaction = false;
      return undefined;
    }

    if (this.isStoresFence(sql, zone)) return undefined;

    const ledgers = [...new Set([askersLedger, this.ownersLedger(zone)])].filter((effects) => effects !== undefined);
    const statements = statementsOf(sql, this.dialect);
    if (hasRole(statements, 'begin')) {
      // The store reports the end of its own transaction, so no zone has to wait for that.
      const isWatchedTransaction = askersLedger !== undefined && !session.contained;
      this.passTransactionTo(isWatchedTransaction ? zone : undefined);
    }
    return session.follow(statements, ledgers);
  }

  ready(isInTransaction: boolean): void {
    this.session.ready(isInTransaction);
    if (isInTransaction) return;
    this.session.contained = undefined;
    // An owner whose BEGIN still waits behind this query has its transaction ahead of it.
    if (this.transactionOwner && !this.session.isBeginning) this.passTransactionTo(undefined);
  }

  closed(): void {
    this.session.closed();
    this.passTransactionTo(undefined);
  }

  /**
   * The store's last statements in its transaction are long, count in no ledger, and do not end the transaction, so
   * they are not read. PostgreSQL says after each query whether the transaction is still open, followed or not.
   */
  private isStoresFence(sql: unknown, zone: Zone | undefined): boolean {
    if (this.dialect !== 'postgres' || !zone?.effects.contained || this.transactionOwner) return false;
    return typeof sql === 'string' && /^\s*(select|insert)\s/.test(sql);
  }

  /** Whether a query matters even if nobody watches the code that asks for it. */
  private get followsEveryQuery(): boolean {
    if (this.transactionOwner || this.session.isBusy) return true;
    // MySQL tells of the end of the store's transaction only in the reply to a query that is followed.
    return this.session.contained !== undefined && this.dialect === 'mysql';
  }

  /** The ledger of the transaction's owner, if a query from this zone counts there. */
  private ownersLedger(zone: Zone | undefined): EffectLedger | undefined {
    const owner = this.transactionOwner;
    if (!owner) return undefined;
    // A step or `harmless()` inside the owner's operation answers for its own writes.
    const hasOwnLedger = zone?.effects !== owner.effects && isWithin(zone, owner);
    if (hasOwnLedger) return undefined;
    // While the owner waits for the transaction to end, its ledger takes writes although its work is over.
    return owner.effects.hasTransaction(this.session) ? owner.effects : ledgerOf(owner);
  }

  private passTransactionTo(next: Zone | undefined): void {
    this.transactionOwner?.effects.endTransaction(this.session);
    this.transactionOwner = next;
    next?.effects.beginTransaction(this.session);
  }
}

function isWithin(inner: Zone | undefined, { operation }: Zone): boolean {
  for (let zone = inner; zone; zone = zone.outer) {
    if (zone.operation === operation) return true;
  }
  return false;
}
