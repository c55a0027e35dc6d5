/** Builds elements, calls the server, and asks for a token when a guard refuses. */
export const COMMON_SCRIPT = /* JavaScript */ `
const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes. Empty children are left out. */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

const TONES = {
  running: 'busy', undoing: 'busy', finished: 'good', completed: 'good',
  interrupted: 'warn', 'in doubt': 'warn', failed: 'bad', abandoned: 'bad', unreadable: 'bad',
};

const badge = (state) => element('span', 'badge ' + TONES[state], state);

function badgesOf({ state, isUndoing, isAbandoned }) {
  return element('span', 'badges', badge(state), isUndoing && badge('undoing'), isAbandoned && badge('abandoned'));
}

// Relative to the page, so that any prefix or proxy works. The origin leaves out credentials in the address.
const page = location.origin + location.pathname;
const recordsUrl = page + (page.endsWith('/') ? 'records' : '/records');
let token;

function showSignIn(reason) {
  byId('main').hidden = Boolean(reason);
  byId('sign-in').hidden = !reason;
  byId('refusal').textContent = reason;
  if (!reason) return;
  byId('dialog').close();
  byId('token').focus();
}

/** Resolves to the server's JSON, or rejects with a message for the operator. With a body, it posts. */
async function call(path, body) {
  const headers = { accept: 'application/json' };
  if (token) headers.authorization = 'Bearer ' + token;
  if (body) headers['content-type'] = 'application/json';
  const request = { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body), redirect: 'manual' };
  const response = await fetch(recordsUrl + path, request).catch(() => {
    throw new Error('The server did not answer.' + (body ? ' The action may still have taken effect.' : ''));
  });
  const json = await response.json().catch(() => undefined);
  if (response.ok && json) return json;

  const isRedirect = response.type === 'opaqueredirect';
  const fallback = isRedirect ? 'Your session has ended.' : 'The server answered ' + response.status + '.';
  const message = typeof json?.message === 'string' ? json.message : fallback;
  // A guard may let an operator look but not act, so a 403 for an action is shown where it was asked for.
  if (isRedirect || response.status === 401 || (response.status === 403 && !body)) showSignIn(message);
  throw Object.assign(new Error(message), { status: response.status });
}

function refresh() {
  showSignIn('');
  return Promise.all([loadList(), loadRecord()]);
}

byId('refresh').addEventListener('click', () => {
  byId('notice').textContent = '';
  refresh();
});

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  token = byId('token').value.trim().replace(/^Bearer +/i, '');
  event.target.reset();
  refresh();
});
`;
