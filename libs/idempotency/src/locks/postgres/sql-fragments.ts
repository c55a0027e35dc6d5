// Pieces of SQL that several statements share. `r` is the records table.

/** `now()` stands still for the length of a transaction. */
export const NOW = 'statement_timestamp()';

/** For this transaction only. Every other setting already waits for the disk, and some for more. */
export const COMMIT_SYNCHRONOUSLY = `set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), true)`;

/** A condition that is always true. A write that meets a locked row gives up soon, so that it holds up no other. */
export const WRITE_SETTINGS = `${COMMIT_SYNCHRONOUSLY} <> set_config('lock_timeout', '50', true)`;

/** As a difference, so that the planner spends no time on the index of `expires_at`. */
export const IS_LIVE = `r.expires_at - ${NOW} > '0'`;
export const IS_LOCKED = `r.locked_until > ${NOW}`;
/** A SQL_ASCII database counts bytes, and would cut a character in two. */
export const COUNTS_CHARACTERS = `current_setting('server_encoding') = 'UTF8'`;

export const milliseconds = (count: string): string => `${count}::float8 * interval '1 millisecond'`;
export const inMilliseconds = (interval: string): string => `(extract(epoch from ${interval}) * 1000)::float8`;

/** A lease gets 1% more than was asked for. Renewals within that margin change no indexed column, which is cheaper. */
export const leaseEnd = (lease: string): string => `${NOW} + ${milliseconds(`1.01 * ${lease}`)}`;

/** Takes the lease as `$3` and the ttl as `$4`. A lease that its owner has ended stays ended. */
const RENEWED_UNTIL = `
  case when is_released or locked_until between ${NOW} + ${milliseconds('$3')} and ${leaseEnd('$3')}
  then locked_until else ${leaseEnd('$3')} end`;
export const RENEW = `
  locked_until = ${RENEWED_UNTIL}, expires_at = ${RENEWED_UNTIL} + ${milliseconds('$4')},
  is_released = is_released or $3::float8 = 0`;

/** Batches pass `$2` as a JSON object from `<owner> <key>` to text. That is much quicker to plan than a join. */
export const TEXT_FOR_OWNER = `($2::jsonb ->> (owner || ' ' || key))`;

/** The advisory lock by which an owner's open transactions are found. It ends with the transaction. */
export const tag = (owner: string): string => `hashtextextended(${owner}, 0)`;
