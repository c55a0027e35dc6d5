/** The filter, and the list of operations with its pages. */
export const LIST_SCRIPT = /* JavaScript */ `
const UNITS = [['d', 86400000], ['h', 3600000], ['min', 60000], ['s', 1000]];

function ageOf(startedAt, now) {
  const age = Math.max(0, now - Date.parse(startedAt));
  const [unit, size] = UNITS.find(([, size]) => age >= size) ?? UNITS.at(-1);
  return Math.floor(age / size) + ' ' + unit + ' ago';
}

function inOneLine(description) {
  const asText = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
  if (description?.constructor !== Object) return asText(description);
  return Object.entries(description).map(([name, value]) => name + ': ' + asText(value)).join(' · ');
}

function rowOf(record, now) {
  const link = element('a', 'row',
    element('div', 'title', element('strong', 'code clipped', record.key ?? record.id), badgesOf(record)),
    element('div', 'title hint',
      element('span', 'clipped', record.route),
      record.startedAt && element('span', '', ageOf(record.startedAt, now)),
    ),
    record.description !== undefined && element('div', 'hint clipped', inOneLine(record.description)),
  );
  link.href = '#' + record.id;
  return element('li', '', link);
}

function markSelected() {
  for (const link of byId('records').querySelectorAll('a')) link.ariaCurrent = String(link.hash === location.hash);
}

function setListStatus(className, textContent) {
  Object.assign(byId('list-status'), { className, textContent });
}

function describeList(query) {
  const count = byId('records').children.length;
  if (count > 0) return setListStatus('hint', count + ' shown, oldest first.');
  if (nextPage) return setListStatus('empty', 'No match so far. There are more operations to search.');
  if (query.search) return setListStatus('empty', 'Nothing matches. A completed operation is found only by its whole id.');
  setListStatus('empty', query.state || query.olderThan ? 'Nothing matches.' : 'No operation is unfinished.');
}

let nextPage;
let latestQuery;

/** A query with a cursor adds a page. The answer to any query but the latest is dropped. */
async function loadList(query = Object.fromEntries(new FormData(byId('filter')))) {
  latestQuery = query;
  if (!query.cursor) byId('records').replaceChildren();
  byId('more').hidden = true;
  setListStatus('empty', 'Loading…');
  try {
    const { records, cursor, now } = await call('?' + new URLSearchParams(query));
    if (query !== latestQuery) return;
    const rows = records.map((record) => rowOf(record, now));
    byId('records').append(...rows);
    nextPage = cursor && { ...query, cursor };
    byId('more').hidden = !nextPage;
    if (query.cursor) (rows[0]?.firstChild ?? byId('more')).focus();
    markSelected();
    describeList(query);
  } catch (error) {
    if (query !== latestQuery) return;
    byId('more').hidden = !query.cursor;
    setListStatus('error', error.message);
  }
}

byId('filter').addEventListener('submit', (event) => {
  event.preventDefault();
  loadList();
});
byId('filter').addEventListener('input', ({ target }) => {
  if (target.name !== 'search' || target.value === '') loadList();
});
byId('more').addEventListener('click', () => loadList({ ...nextPage }));
`;
