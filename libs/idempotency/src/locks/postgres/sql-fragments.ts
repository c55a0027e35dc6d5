// Pieces of SQL that several statements share. `r` is the records table.

/** `now()` stands still for the length of a transaction. */
export const NOW = 'statement_timestamp()';

/** For this transaction only. Every other setting already waits for the disk, and some for more. */
export const COMMIT_SYNCHRONOUSLY = `
  case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) else '' end`;

/** A condition that is always true. A write that meets a locked row gives up soon, so that it holds up no other. */
export const WRITE_SETTINGS = `${COMMIT_SYNCHRONOUSLY} <> set_config('lock_timeout', '50', true)`;

/** As a difference, so that the planner spends no time on the index of `expires_at`. */
export const IS_LIVE = `r.expires_at - ${NOW} > '0'`;
export const IS_LOCKED = `r.locked_until > ${NOW}`;
/** A SQL_ASCII database counts bytes, and would cut a character in two. */
export const COUNTS_CHARACTERS = `current_setting('server_encoding') = 'UTF8'`;

export const inMilliseconds = (interval: string): string => `(extract(epoch from ${interval}) * 1000)::float8`;

// A statement that sets a lease takes `lockParameters` as `$3` and `$4`.
export const LEASE_END = `${NOW} + $3::interval`;
export const EXPIRY = `${LEASE_END} + $4::interval`;

/** Takes the lease without its margin as `$5`. A lease that its owner has ended stays ended. */
const KEEPS_LEASE = `is_released or locked_until between ${NOW} + $5::interval and ${LEASE_END}`;
export const RENEW = `
  locked_until = case when ${KEEPS_LEASE} then locked_until else ${LEASE_END} end,
  expires_at = case when ${KEEPS_LEASE} then expires_at else ${EXPIRY} end,
  is_released = is_released or $5::interval = '0'`;

/** Batches pass `$2` as a JSON object from `<owner> <key>` to text. That is much quicker to plan than a join. */
export const TEXT_FOR_OWNER = `($2::jsonb ->> (owner || ' ' || key))`;

/** The advisory lock by which an owner's open transactions are found. It ends with the transaction. */
export const tag = (owner: string): string => `hashtextextended(${owner}, 0)`;
