// The reports of the filters that have no page of their own, whatever their form.

import { h } from '../dom.js';
import { words } from '../format.js';
import { badge, card, empty, facts, table } from '../widgets.js';

const MOST_ITEMS = 200;

const isNested = (value) => value !== null && typeof value === 'object';
const isBlank = (report) => report === null || (isNested(report) && !Object.keys(report).length);

function show(value) {
  if (isBlank(value)) return h('span.muted', 'none');
  if (!isNested(value)) return String(value);
  const entries = Object.entries(value);
  if (entries.length > MOST_ITEMS) {
    const first = Array.isArray(value) ? value.slice(0, MOST_ITEMS) : Object.fromEntries(entries.slice(0, MOST_ITEMS));
    return [show(first), h('p.muted', `${entries.length - MOST_ITEMS} more are in /api/filters.`)];
  }
  if (Array.isArray(value) && !value.some(isNested)) return value.join(', ');
  if (Array.isArray(value) && value.every(isNested)) {
    const keys = [...new Set(value.flatMap(Object.keys))];
    return table(keys.map((key) => ({ name: words(key), kind: 'text', cell: (row) => show(row[key] ?? null) })), value);
  }
  return [
    facts(entries.filter(([, item]) => !isNested(item) || isBlank(item)).map(([key, item]) => [words(key), show(item)])),
    entries.filter(([, item]) => isNested(item) && !isBlank(item)).map(([key, item]) => h('div.nested', h('h3', words(key)), show(item))),
  ];
}

function render(reports, view) {
  const names = Object.keys(view.pool.filters);
  if (!names.length) return card(null, empty('This pool has no filters', 'A Cargo feature of the driver turns each built-in one on.'));
  const shown = reports.filter(({ report }) => !isBlank(report));
  return [
    card('In this pool', h('div.body', h('div.buttons', names.map((name) => badge('blue', name))))),
    shown.map(({ name, report }) => card(name, h('div.body', show(report)))),
    !shown.length && card(null, empty('No further reports', 'What a filter gives from ', h('code', 'Filter::report'), ' appears here, unless it has a page of its own.')),
  ];
}

export default { title: 'Filters', load: (view) => view.get('filters'), render };
