/** Resume, resolve and release, and the dialog that confirms each. */
export const ACTIONS_SCRIPT = /* JavaScript */ `
const ACTIONS = {
  resume: {
    label: 'Resume',
    done: 'Resumed',
    style: 'primary',
    isOffered: ({ state, durable }) => durable && (state === 'interrupted' || state === 'failed'),
    consequence: 'Its durable method runs now. Finished steps are skipped, and the others keep their downstream keys.',
  },
  resolve: {
    label: 'Resolve',
    done: 'Resolved',
    style: '',
    isOffered: ({ state }) => state !== 'running',
    consequence: 'Do this when you know how it ended. Retries get the answer below, and no step runs or is undone.',
  },
  release: {
    label: 'Release',
    done: 'Released',
    style: 'danger',
    isOffered: ({ state }) => state !== 'running',
    consequence: 'Do this only if it had no effect, or you have reversed it. The record and its steps are deleted, ' +
      'nothing is undone, and a retry runs everything again.',
  },
};

/** What the open dialog asks about. */
let pending;

function buttonsFor(record, revision) {
  const offered = Object.entries(ACTIONS).filter(([, { isOffered }]) => isOffered(record));
  return element('div', 'buttons', ...offered.map(([action, { label, style }]) => {
    const button = element('button', style, label + '…');
    button.addEventListener('click', () => ask({ action, record, revision }));
    return button;
  }));
}

function offer(label) {
  Object.assign(byId('confirm'), { textContent: label, disabled: false });
  byId('cancel').textContent = 'Cancel';
}

function ask(command) {
  pending = command;
  const { action, record } = command;
  const { label, style, consequence } = ACTIONS[action];
  byId('confirmation').reset();
  byId('question').textContent = label + ' this ' + record.state + ' operation?';
  byId('subject').textContent = record.key ?? record.id;
  byId('consequence').textContent = consequence;
  byId('failure').textContent = '';
  byId('answer').hidden = byId('answer').disabled = action !== 'resolve';
  byId('confirm').className = style || 'primary';
  offer(label);
  byId('dialog').showModal();
}

function refuseRounding(name, value) {
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) throw new Error('a number is too large to keep exactly');
  return value;
}

function readAnswer() {
  const text = byId('body').value.trim();
  try {
    return { status: byId('status').valueAsNumber, body: text ? JSON.parse(text, refuseRounding) : undefined };
  } catch (error) {
    throw Object.assign(new Error('The body is not valid JSON: ' + error.message), { status: 400 });
  }
}

async function submit(command) {
  const { action, record, revision } = command;
  const { label, done } = ACTIONS[action];
  const name = record.key ?? record.id;
  const announce = (className, textContent) => Object.assign(byId('notice'), { className, textContent });
  Object.assign(byId('confirm'), { textContent: 'Working…', disabled: true });
  // An action that has been sent cannot be called back.
  byId('cancel').textContent = 'Close';
  try {
    await call('/' + record.id + '/' + action, { revision, ...(action === 'resolve' && readAnswer()) });
    announce('success', done + ' ' + name + '.');
  } catch (error) {
    // What the operator typed can be corrected, so the dialog stays.
    if (error.status === 400 && action === 'resolve' && pending === command && byId('dialog').open) {
      byId('failure').textContent = error.message;
      return offer(label);
    }
    announce('error', label + ' of ' + name + ' failed: ' + error.message);
  }
  if (pending === command) byId('dialog').close();
  await refresh();
  byId('detail').focus({ preventScroll: true });
  byId('notice').scrollIntoView({ block: 'nearest' });
}

byId('cancel').addEventListener('click', () => byId('dialog').close());
byId('confirmation').addEventListener('submit', (event) => {
  event.preventDefault();
  submit(pending);
});
`;
