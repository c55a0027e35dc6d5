import { expect, it } from 'vitest';
import { endOf, VIOLATIONS, violationsOf } from './judge.mjs';

const [charge, backup, ship, mail, refund] = ['charge', 'backup', 'ship', 'mail', 'refund'].map((effect) => ({
  effect,
  key: effect,
}));
const created = { status: 201, body: '{"receipt":"a"}' };
const byBackup = { status: 201, body: '{"paidBy":"backup"}' };
const declined = { status: 422, body: 'Out of stock' };
const unknown = { status: 500, body: '{"code":"idempotency_outcome_unknown"}' };
const notYetKnown = { ...unknown, isPending: true };
const inDoubt = { stock: 'never', calls: [charge], answers: [unknown] };
const pending = [{ name: 'ship' }];

const order = (fields) => ({ kind: 'durable', stock: 'in', leaves: true, calls: [], answers: [], ...fields });

it.each([
  ['never began', {}],
  ['completed', { calls: [charge, charge, ship], answers: [created, created, created], leaves: false, duplicates: 1 }],
  ['completed', { kind: 'fallback', calls: [backup, ship], answers: [byBackup] }],
  ['completed', { kind: 'reconciled', calls: [charge, ship, mail], answers: [notYetKnown, created] }],
  ['refunded', { calls: [charge, refund], answers: [declined], stock: 'late' }],
  ['unknown', { kind: 'plain', calls: [charge], answers: [unknown], record: { isAbandoned: true, pending: [] } }],
  ['in doubt', { ...inDoubt, record: { isAbandoned: true, pending } }],
])('accepts an order whose end is "%s"', (end, fields) => {
  expect(endOf(order(fields))).toEqual(end);
  expect(violationsOf(order(fields))).toEqual([]);
});

const CASES: [string, object][] = [
  ['an effect happened twice', { calls: [charge, ship, { ...charge, key: 'other' }] }],
  ['an effect happened twice', { kind: 'atomic', calls: [1, 2].map((key) => ({ effect: 'book', key })) }],
  ['charged by the primary and the backup', { kind: 'fallback', calls: [charge, backup, ship] }],
  ['charged, but neither shipped nor refunded', { kind: 'fallback', calls: [backup] }],
  ['an answer claims what did not happen', { kind: 'fallback', calls: [charge, ship], answers: [byBackup] }],
  ['shipped and refunded', { calls: [charge, refund, ship] }],
  ['charged, but neither shipped nor refunded', { calls: [charge] }],
  ['charged, but neither shipped nor refunded', { calls: [charge], record: { isAbandoned: true, pending } }],
  ['answers disagree', { calls: [charge, ship], answers: [created, { ...created, body: '{}' }] }],
  ['a step built on a result that was not kept', { calls: [charge, { ...ship, saw: 'b' }], answers: [created] }],
  ['an answer claims what did not happen', { kind: 'atomic', answers: [created] }],
  ['an answer claims what did not happen', { calls: [charge, ship], answers: [declined] }],
  ['an answer that the order must not get', { calls: [charge, ship], answers: [unknown] }],
  ['an answer that the order must not get', { calls: [charge, ship], answers: [notYetKnown] }],
  ['an answer that the order must not get', { kind: 'reconciled', calls: [charge, ship, mail], answers: [unknown] }],
  ['an answer that the order must not get', { kind: 'steps', answers: [declined] }],
  ['a client that retried got no answer', { calls: [charge, ship], answers: [created], leaves: false, duplicates: 1 }],
  [
    'a checkout with reconcile was left to an operator',
    { ...inDoubt, kind: 'reconciled', record: { isAbandoned: true, pending } },
  ],
  ['a checkout with reconcile was left to an operator', { kind: 'reconciled', calls: [charge, ship] }],
  ['unsettled, and no operator was told', { ...inDoubt, record: { pending } }],
  ['unsettled, and no operator was told', { kind: 'plain', calls: [charge], answers: [unknown] }],
];

it.each(CASES)('catches: %s', (name, fields) => {
  expect(violationsOf(order(fields))).toEqual([name]);
});

it('has a case for each violation', () => {
  expect(new Set(CASES.map(([name]) => name))).toEqual(new Set(Object.keys(VIOLATIONS)));
});
