/** The operation that the address names after its "#": its facts and its timeline. */
export const DETAIL_SCRIPT = /* JavaScript */ `
const MEANINGS = {
  running: 'A process is working on it. It can be settled once that process stops.',
  interrupted: 'Its process stopped, or could not tell what happened. It may have had an effect.',
  failed: 'It failed part of the way through. A retry skips the steps that finished.',
  finished: 'Its durable method has ended. A retry gets the result.',
  completed: 'It has ended, and a retry does not run it again.',
  unreadable: 'It is in a newer format, is damaged, or needs an encryption key that this instance lacks.',
};
const MAX_SHOWN = 20000;

const timeOf = (date) => new Date(date).toLocaleString([], { dateStyle: 'medium', timeStyle: 'long' });

function jsonBlock(value) {
  const text = typeof value === 'string' ? value : JSON.stringify(value, null, 2);
  const rest = text.length > MAX_SHOWN && element('em', '', ' … and ' + (text.length - MAX_SHOWN) + ' more characters');
  return element('pre', 'code', text.slice(0, MAX_SHOWN), rest);
}

function factsOf({ id, route, scope, startedAt, durable, status }) {
  const facts = { Id: id, Route: route, Scope: scope, Started: startedAt && timeOf(startedAt), Method: durable, Status: status };
  const known = Object.entries(facts).filter(([, value]) => value !== undefined);
  return element('dl', '', ...known.flatMap(([name, value]) => [element('dt', '', name), element('dd', '', String(value))]));
}

function stepOf({ name, isUndo, key, state, startedAt, result, error }) {
  return element('li', TONES[state],
    element('div', 'title', element('strong', '', isUndo && 'Undo ', name), badge(state)),
    startedAt && element('p', 'hint', timeOf(startedAt)),
    key && element('p', 'hint', 'Downstream key ', element('span', 'code key', key)),
    state === 'in doubt' && element('p', '', 'It may have taken effect. Look its key up in the service that it called.'),
    error && element('p', 'error', error.name + ': ' + error.message),
    result !== undefined && element('details', '', element('summary', '', 'Result'), jsonBlock(result)),
  );
}

function timelineOf({ timeline, steps = [] }) {
  // A record of 0.1.0 has only its finished steps.
  const entries = timeline ?? steps.map((step) => ({ ...step, state: 'finished' }));
  return entries.length ? element('ol', 'timeline', ...entries.map(stepOf)) : element('p', 'hint', 'No step is on record.');
}

function viewOf(record, revision) {
  return element('article', '',
    element('div', 'title', element('h2', 'code', record.key ?? record.id), badgesOf(record)),
    element('p', '', MEANINGS[record.state], record.isAbandoned && ' Nothing will finish it but a retry or you.'),
    buttonsFor(record, revision),
    factsOf(record),
    record.description !== undefined && element('section', '', element('h3', '', 'Description'), jsonBlock(record.description)),
    element('section', '', element('h3', '', 'Steps'), timelineOf(record)),
  );
}

let latestLoad = 0;

async function loadRecord() {
  const id = location.hash.slice(1);
  const load = ++latestLoad;
  const show = (node) => load === latestLoad && byId('record').replaceChildren(node);
  byId('main').classList.toggle('has-selection', id !== '');
  show(element('p', 'empty', id ? 'Loading…' : 'Choose an operation to see its steps.'));
  if (!id) return;
  try {
    const { record, revision } = await call('/' + encodeURIComponent(id));
    show(viewOf(record, revision));
  } catch (error) {
    show(element('p', error.status === 404 ? 'empty' : 'error', error.message));
  }
}

addEventListener('hashchange', () => {
  const previous = byId('records').querySelector('[aria-current=true]');
  byId('notice').textContent = '';
  byId('dialog').close();
  markSelected();
  loadRecord();
  (location.hash ? byId('detail') : previous)?.focus();
});
`;
