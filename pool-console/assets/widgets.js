// The parts that several pages share.

import { post } from './api.js';
import { h } from './dom.js';
import { count, counted } from './format.js';

export const PHASES = {
  in_server: { label: 'In the server', tone: 'blue' },
  reading_rows: { label: 'Reading rows', tone: 'violet' },
  idle_in_transaction: { label: 'Idle in transaction', tone: 'amber' },
  held: { label: 'Held', tone: 'teal' },
  raw: { label: 'In raw()', tone: 'teal' },
  maintenance: { label: 'Maintenance', tone: 'muted' },
  idle: { label: 'Idle', tone: 'green' },
};

export const toned = (tone) => ({ style: `--tone: var(--${tone})` });

export const badge = (tone, text) => h('span.badge', toned(tone), text);

export const card = (title, ...body) => h('section.card', title && h('h2', title), body);

export const empty = (title, ...text) => h('div.empty', h('h3', title), text.length > 0 && h('p', text));

export const site = (text) => h('code.site', text);

/** Shapes have their keywords in upper case. */
export function sql(text) {
  const parts = text.split(/("[^"]*"|`[^`]*`|\b[A-Z]{2,}\b|\?)/);
  const paint = (part) => (part === '?' ? h('var', part) : /^[A-Z]{2,}$/.test(part) ? h('b', part) : part);
  return h('code.sql', parts.filter(Boolean).map(paint));
}

export const statementLink = (view, { id, sql: text }) =>
  h('a.statement', { href: view.href(`statements/${id}`) }, sql(text));

/** A limit's error ends with the statement, which the page shows anyway. */
export const problem = (error) => error && h('p.problem', error.message.replace(/: `.*`$/s, ''));

/** A count that stands out unless it is zero. */
export const alarming = (value, tone = 'red') => (value ? badge(tone, count(value)) : h('span.muted', '0'));

export const meter = (share, text) => h('span.meter', { style: `--share: ${share || 0}` }, text);

/** Each is [name, value, note, tone]. */
export const tiles = (items) =>
  h('dl.tiles', items.map(([name, value, note, tone]) =>
    h('div.card', h('dt', name), h('dd.value', tone ? toned(tone) : {}, value), note != null && h('dd.note', note))));

export const facts = (pairs) => h('dl.facts', pairs.map(([name, value]) => h('div', h('dt', name), h('dd', value))));

/**
 * A column is { name, cell(row), kind, sort }; `kind` is 'number', 'main' or 'action'.
 * `sorting` is { by, order, change(by, order) }. On a phone each row becomes a block.
 */
export function table(columns, rows, sorting) {
  columns = columns.filter(Boolean);
  const heading = ({ name, kind, sort }) => {
    if (!sort) return h('th', { class: kind, scope: 'col' }, name);
    const order = sorting.by === sort && sorting.order;
    const first = kind === 'main' ? 'asc' : 'desc';
    const onclick = () => sorting.change(sort, { asc: 'desc', desc: 'asc' }[order] ?? first);
    return h('th', { class: kind, scope: 'col', 'aria-sort': order && `${order}ending` },
      h('button', { onclick, 'data-sort': sort }, name));
  };
  const line = (row) => h('tr', columns.map(({ name, kind, cell }) => h('td', { class: kind, 'data-name': name }, cell(row))));
  return h('div.scroller', h('table', h('thead', h('tr', columns.map(heading))), h('tbody', rows.map(line))));
}

export function filterIsOff(name, view) {
  if (!view.pool.server) return card(null, empty('This pool has not started', 'A lazy pool starts at its first borrow.'));
  const driver = /postgres/i.test(view.pool.db_type) ? 'pool-postgres' : 'pool-mysql';
  return card(null, h('div.empty',
    h('h3', `The ${name} filter is off`),
    h('p', 'Turn it on with a Cargo feature of the driver:'),
    h('pre', `${driver} = { version = "0.1", features = ["${name}"] }`),
    h('p', 'If the pool sets ', h('code', 'filters'), ', add ', h('code', name), ' to that list too.')));
}

let toastTimer;

function toast(text) {
  const element = document.getElementById('toast');
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ''), 6000);
}

/** Rows move each second, so the confirmation names exactly what was clicked. */
function ask({ question, detail, verb }) {
  const dialog = document.getElementById('confirm');
  const button = (name, value, text) => h(name, { onclick: () => dialog.close(value) }, text);
  dialog.replaceChildren(
    h('h2', { id: 'question' }, question),
    h('div.detail', detail),
    h('div.buttons', button('button.button', '', 'Go back'), button('button.button.danger', 'yes', verb)));
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === 'yes')));
}

/** A button that asks, then posts to each of `paths`. Nothing, if the application allows no actions. */
export function action(view, { label, style = '', paths, done, ...question }) {
  const onclick = async () => {
    if (!(await ask(question))) return;
    const results = await Promise.allSettled(paths.map((path) => post(`api/${path}`)));
    const failed = results.filter((result) => result.status === 'rejected');
    const part = paths.length > 1 ? `${failed.length} of ${paths.length} not done` : 'Not done';
    toast(failed.length ? `${part}: ${failed[0].reason.message}.` : done);
    view.refresh();
  };
  return view.session.actions && h(`button.button${style}`, { onclick }, label);
}

export const cancelAction = (view, ids, text, label, style) => action(view, {
  label,
  style,
  question: `Cancel ${counted(ids.length, 'running statement')}?`,
  detail: [text && h('div.well', sql(text)), h('p', 'The server stops the work, and the caller gets an error.')],
  verb: ids.length > 1 ? 'Cancel them' : 'Cancel it',
  paths: ids.map((id) => `pools/${view.pool.id}/statements/${id}/cancel`),
  done: `${counted(ids.length, 'statement')} cancelled.`,
});

export const resetAction = (view) => action(view, {
  label: 'Reset statistics',
  question: `Reset the statistics of ${view.pool.name}?`,
  detail: h('p', 'Every filter of this pool forgets what it has gathered.'),
  verb: 'Reset',
  paths: [`pools/${view.pool.id}/reset`],
  done: 'The statistics were reset.',
});
