// Checked by the type checker alone.
import type { Jsonified } from 'nestjs-idempotent';
import { expectTypeOf } from 'vitest';

interface Payment {
  readonly id: string;
  at: Date;
  note?: string;
  refunds: { at: Date | null }[];
  pair: [number, undefined];
  cancel(): void;
}

expectTypeOf<Jsonified<Payment>>().toEqualTypeOf<{
  readonly id: string;
  at: string;
  note?: string;
  refunds: { at: string | null }[];
  pair: [number, null];
}>();
expectTypeOf<Jsonified<Date | undefined>>().toEqualTypeOf<string | undefined>();
expectTypeOf<Jsonified<void>>().toBeVoid();
expectTypeOf<Jsonified<bigint>>().toBeNever();
expectTypeOf<Jsonified<{ data: unknown }>>().toEqualTypeOf<{ data: unknown }>();
expectTypeOf<Jsonified<{ data: any }>>().toHaveProperty('data');
