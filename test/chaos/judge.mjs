// Judges an order by the `calls` that took effect for it, by the final `answers` that its clients got, and by its
// `record`, if an operator's list shows one at the end.

/** What an answer with each status says has happened. */
const PROMISED = {
  plain: { 201: ['charge'] },
  steps: { 201: ['charge', 'mail', 'ship'] },
  durable: { 201: ['charge', 'ship'], 422: ['charge', 'refund'] },
  reconciled: { 201: ['charge', 'ship', 'mail'], 422: ['charge', 'refund'] },
  fallback: { 201: ['ship'] },
  transaction: { 201: ['book'] },
  atomic: { 201: ['book'] },
};

const distinct = (values) => [...new Set(values)];
const isUnknown = ({ body }) => body.includes('idempotency_outcome_unknown');
const definiteAnswers = ({ answers }) => answers.filter((answer) => !isUnknown(answer));

/** Calls with one key are one effect. */
const countOf = ({ calls }, effect) =>
  distinct(calls.filter((call) => call.effect === effect).map(({ key }) => key)).length;

function claimsOf({ kind }, { status, body }) {
  const { paidBy, mail } = kind === 'fallback' && status === 201 ? JSON.parse(body) : {};
  return [...(PROMISED[kind][status] ?? []), paidBy, mail && 'mail'].filter(Boolean);
}

function mayGet({ kind, stock }, answer) {
  if (!isUnknown(answer)) return answer.status in PROMISED[kind];
  // An attempt looks a step up once. If it then runs the step and loses the reply, the next attempt has to look again.
  if (kind === 'reconciled' && answer.isPending) return true;
  return kind === 'plain' || stock !== 'in';
}

/** The warehouse declined, but an earlier call to it has no answer and may have shipped. So nothing may be refunded. */
const isInDoubt = ({ stock, record }) =>
  stock === 'never' && record?.pending.some(({ name }) => name === 'ship') === true;

/** How an order ended. `unknown` and `in doubt` are for an operator to settle. */
export function endOf(order) {
  if (order.kind === 'plain') return definiteAnswers(order).length > 0 ? 'completed' : 'unknown';
  if (order.calls.length === 0) return 'never began';
  if (!['durable', 'reconciled', 'fallback'].includes(order.kind) || countOf(order, 'ship') > 0) return 'completed';
  if (countOf(order, 'refund') > 0) return 'refunded';
  return isInDoubt(order) ? 'in doubt' : 'stuck';
}

/** Each says whether an order shows that violation. */
export const VIOLATIONS = {
  'an effect happened twice': (order) => order.calls.some(({ effect }) => countOf(order, effect) > 1),

  'charged by the primary and the backup': (order) => countOf(order, 'charge') > 0 && countOf(order, 'backup') > 0,

  'shipped and refunded': (order) => countOf(order, 'ship') > 0 && countOf(order, 'refund') > 0,

  'charged, but neither shipped nor refunded': (order) => endOf(order) === 'stuck',

  'answers disagree': (order) => distinct(definiteAnswers(order).map(({ body }) => body)).length > 1,

  'a step built on a result that was not kept': (order) => {
    const answered = order.answers.filter(({ status }) => status === 201).map(({ body }) => JSON.parse(body).receipt);
    return distinct([...order.calls.map(({ saw }) => saw), ...answered].filter(Boolean)).length > 1;
  },

  'an answer claims what did not happen': (order) =>
    order.answers.some((answer) => claimsOf(order, answer).some((effect) => countOf(order, effect) === 0)),

  'an answer that the order must not get': (order) => order.answers.some((answer) => !mayGet(order, answer)),

  'a client that retried got no answer': ({ leaves, duplicates, answers }) =>
    !leaves && answers.length < duplicates + 2,

  'a checkout with reconcile was left to an operator': (order) => {
    if (order.kind !== 'reconciled') return false;
    const { steps = [], pending = [] } = order.record ?? {};
    const isMailMissing = countOf(order, 'ship') > countOf(order, 'mail');
    return steps.length + pending.length > 0 || isMailMissing;
  },

  'unsettled, and no operator was told': (order) =>
    ['unknown', 'in doubt'].includes(endOf(order)) && !order.record?.isAbandoned,
};

export const violationsOf = (order) => Object.keys(VIOLATIONS).filter((name) => VIOLATIONS[name](order));
