-- The functions of PostgresLockService, for a schema that you migrate yourself. See postgresql.md.

create or replace function idempotency_records_insert_1(
  _keys text[], _owners text[], _lease interval, _ttl interval, _texts text[]
) returns table (key text, owner text)
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off as $body$
#variable_conflict use_column
begin
  return query
  insert into idempotency_records as r (key, owner, data, locked_until, expires_at)
  select distinct on (key) *, statement_timestamp() + _lease, statement_timestamp() + _lease + _ttl
  from unnest(_keys, _owners, _texts) as wanted (key, owner, data)
  where case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) else '' end
    <> set_config('lock_timeout', '50', true)
  order by key
  on conflict (key) do nothing
  returning key, owner;
end $body$;

create or replace function idempotency_records_append_1(
  _keys text[], _texts jsonb, _lease interval, _ttl interval, _least_lease interval
) returns table (key text)
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off as $body$
#variable_conflict use_column
begin
  return query
  with changed as (
    update idempotency_records r
    set locked_until = case
        when is_released or locked_until between statement_timestamp() + _least_lease and statement_timestamp() + _lease
        then locked_until else statement_timestamp() + _lease end,
      expires_at = case
        when is_released or locked_until between statement_timestamp() + _least_lease and statement_timestamp() + _lease
        then expires_at else statement_timestamp() + _lease + _ttl end,
      data = data || (_texts ->> (owner || ' ' || key))
    where key = any(_keys) and r.expires_at - statement_timestamp() > '0'
      and case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) else '' end
        <> set_config('lock_timeout', '50', true)
      and entry_count = 0 and octet_length(data) + octet_length((_texts ->> (owner || ' ' || key))) <= 8192
    returning key
  )
  select key from changed;
end $body$;

create or replace function idempotency_records_finish_1(
  _keys text[], _texts jsonb, _ttl interval
) returns table (key text, "hasEntries" boolean)
language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off as $body$
#variable_conflict use_column
begin
  return query
  with changed as (
    update idempotency_records r
    set owner = '', data = (_texts ->> (owner || ' ' || key)), locked_until = '-infinity',
      expires_at = statement_timestamp() + _ttl
    where key = any(_keys) and (_texts ->> (owner || ' ' || key)) is not null and r.expires_at - statement_timestamp() > '0'
      and case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) else '' end
        <> set_config('lock_timeout', '50', true)
    returning key, entry_count > 0 as "hasEntries"
  )
  select * from changed;
end $body$;
