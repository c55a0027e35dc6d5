export type { Jsonified } from './core/json.js';
export { Operation } from './core/operation.js';
export type { RecordLocator, RecordReport, Resolution } from './core/operator.js';
export type { RecordState } from './core/record-codec.js';
export { IDEMPOTENCY_CHANNEL, type IdempotencyEvent, type IdempotencyOutcome } from './core/telemetry.js';
export { CurrentOperation } from './current-operation.decorator.js';
export {
  IdempotencyError,
  type IdempotencyErrorCode,
  InProgressError,
  KeyInvalidError,
  KeyMissingError,
  KeyReusedError,
  OutcomeUnknownError,
  PayloadTooDeepError,
  PayloadUnreadableError,
  ResponseUnavailableError,
  ScopeUnknownError,
  StepResultError,
  StoreUnavailableError,
} from './errors.js';
export { IdempotencyInterceptor } from './idempotency.interceptor.js';
export { type IdempotencyModuleAsyncOptions, IdempotencyModule } from './idempotency.module.js';
export type * from './idempotency.options.js';
export { IdempotencyService } from './idempotency.service.js';
export { Idempotent } from './idempotent.decorator.js';
export { type LocalLockOptions, LocalLockService } from './locks/local/local-lock.service.js';
export { type Lock, type LockRecord, LockService } from './locks/lock.service.js';
export {
  poolAdapter,
  type PostgresAdapter,
  type PostgresPool,
  type PostgresQuery,
} from './locks/postgres/postgres-adapter.js';
export { type PostgresLockOptions, PostgresLockService } from './locks/postgres/postgres-lock.service.js';
export type { RedisClient } from './locks/redis/redis-connection.js';
export { RedisLockService } from './locks/redis/redis-lock.service.js';
