import { drizzleClientOf } from '../../patches/drizzle-client.js';
import {
  ignore,
  poolAdapter,
  type PostgresAdapter,
  type PostgresPool,
  type PostgresQuery,
  queryOn,
} from './postgres-adapter.js';

/** The `TransactionHost` of `@nestjs-cls/transactional`. Typed loosely, so that it does not have to be installed. */
export interface ClsTransactionHost<Transaction = unknown> {
  readonly tx: Transaction;
  isTransactionActive(): boolean;
  withTransaction<Result>(work: () => Promise<Result>): Promise<Result>;
  withoutTransaction<Result>(work: () => Promise<Result>): Promise<Result>;
}

type Work<Transaction> = (transaction: Transaction, query: PostgresQuery) => Promise<void>;

/**
 * The adapter with which `@Transactional()` services join an operation's transaction. `pool` is the ORM's own pool.
 * TypeORM, Drizzle and Prisma are known. For another ORM, `queryIn` says how to run a statement in its transaction.
 */
export function clsAdapter<Transaction>(
  host: ClsTransactionHost<Transaction>,
  pool: PostgresPool,
  queryIn: (transaction: Transaction) => PostgresQuery = queryInKnownOrm,
): PostgresAdapter<Transaction> {
  if (typeof host?.withoutTransaction !== 'function' || !('totalCount' in Object(pool))) {
    throw new TypeError('clsAdapter() needs a TransactionHost and a pg Pool.');
  }
  const ours = new WeakSet<object>();

  // When a transaction ends, the host clears it from the context that opened it. Work that is still running would then
  // commit by itself. In a context of its own, it keeps the ended transaction and its statements fail.
  const join = (work: Work<Transaction>): Promise<void> => {
    ours.add(host.tx as object);
    return host.withTransaction(() => work(host.tx, queryIn(host.tx)));
  };

  return {
    ...poolAdapter(pool),
    isInTransaction: () => host.isTransactionActive() && !ours.has(host.tx as object),

    async transaction(work: Work<Transaction>): Promise<void> {
      let failure: { error: unknown } | undefined;
      const inside = async (): Promise<void> => {
        const client = drizzleClientOf(host.tx)?.off('error', ignore).on('error', ignore);
        await join(work).catch((error: unknown) => {
          failure = { error };
          // Drizzle would let work that is still running write on this connection after the rollback.
          client?.end().catch(ignore);
          throw error;
        });
      };
      await host
        .withoutTransaction(() => host.withTransaction(inside))
        .catch((error: unknown) => {
          // A rollback that fails must not hide why it was needed.
          throw failure ? failure.error : error;
        });
    },
  };
}

function queryInKnownOrm(transaction: unknown): PostgresQuery {
  const drizzleClient = drizzleClientOf(transaction);
  if (drizzleClient) return queryOn(drizzleClient);
  const prisma = transaction as { $queryRawUnsafe?(sql: string, ...parameters: unknown[]): Promise<unknown[]> };
  if (prisma.$queryRawUnsafe) return (sql, parameters) => prisma.$queryRawUnsafe!(sql, ...parameters);
  const typeOrm = transaction as { queryRunner?: unknown; query: PostgresQuery };
  if (typeOrm.queryRunner) return (sql, parameters) => typeOrm.query(sql, parameters);
  throw new Error("clsAdapter() does not know this ORM's transaction. Its third argument says how to query in one.");
}
