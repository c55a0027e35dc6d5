const EFFECTS = { plain: ['charge'], steps: ['charge', 'mail', 'ship'], transaction: ['book'] };

/** What went wrong for one order, going by the ledger's calls for it and by every final answer that it got. */
export function violationsOf({ id, kind, answers }, calls) {
  const found = [];
  const successes = [...new Set(answers.filter(({ status }) => status === 201).map(({ text }) => text))];
  const isUnknown = ({ text }) => kind === 'plain' && text.includes('idempotency_outcome_unknown');

  for (const effect of EFFECTS[kind]) {
    const count = new Set(calls.filter((call) => call.effect === effect).map(({ key }) => key)).size;
    if (count > 1) found.push(`${effect} took effect ${count} times`);
    if (count === 0 && successes.length > 0) found.push(`it was answered, but ${effect} never took effect`);
  }
  if (successes.length > 1) found.push(`its answers disagree: ${successes.join(' ')}`);
  if (successes.length === 0 && !answers.some(isUnknown)) found.push('it never finished');
  for (const answer of answers) {
    if (answer.status !== 201 && !isUnknown(answer)) found.push(`it got ${answer.status} ${answer.text}`);
  }
  if (successes.length === 1 && calls.some(({ saw }) => saw && !successes[0].includes(saw))) {
    found.push('a later step saw a result that was not kept');
  }
  return found.map((violation) => `${kind} order ${id}: ${violation}`);
}
