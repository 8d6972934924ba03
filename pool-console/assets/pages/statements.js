import { h } from '../dom.js';
import { count, counted, moment, short, time } from '../format.js';
import { alarming, card, empty, meter, resetAction, statementLink, table } from '../widgets.js';

const PAGE = 100;

/** The server sorts and searches, so a poll carries only the rows that are shown. */
const listing = ({ parameters }) => ({
  search: parameters.get('search') ?? '',
  sort: parameters.get('sort') ?? 'total_ms',
  order: parameters.get('order') ?? 'desc',
  limit: Number(parameters.get('limit')) || PAGE,
});

function render(rows, view) {
  const { search, sort, order, limit } = listing(view);
  const { shapes, evicted, since_ms, totals } = view.pool.stat;
  const number = (name, key, format) => ({ name, kind: 'number', sort: key, cell: (row) => format(row[key]) });
  const latency = (name, key) => ({ ...number(name, key), cell: (row) => time(row.count ? row[key] : null) });
  const columns = [
    { name: 'Statement', kind: 'main', sort: 'sql', cell: (row) => statementLink(view, row) },
    number('Total time', 'total_ms', (ms) => meter(ms / totals.latency.total_ms, time(ms))),
    number('Runs', 'count', count),
    latency('Median', 'p50_ms'), latency('p99', 'p99_ms'), latency('Max', 'max_ms'),
    number('Read', 'rows_read', short),
    number('Changed', 'rows_changed', short),
    number('Errors', 'errors', alarming),
    number('Running', 'running', (running) => alarming(running, 'blue')),
  ];
  const oninput = (event) => view.change({ search: event.target.value, limit: PAGE });
  const sorting = { by: sort, order, change: (sort, order) => view.change({ sort, order }) };
  return card(null,
    h('div.bar',
      h('input', { id: 'search', type: 'search', value: search, placeholder: 'Search the SQL  ( / )', 'aria-label': 'Search the SQL', oninput }),
      h('span.muted', `${counted(shapes, 'statement')} since ${moment(since_ms)}`, evicted > 0 && `; ${count(evicted)} more evicted`)),
    rows.length ? table(columns, rows.slice(0, limit), sorting) : empty(search ? 'No statement matches' : 'No statement has run yet'),
    rows.length > limit && h('div.bar', h('button.button', { onclick: () => view.change({ limit: limit + PAGE }) }, 'Show more')));
}

export default {
  title: 'Statements',
  needs: 'stat',
  // One row more than is shown tells whether there are more.
  load: (view) => view.get('statements', { ...listing(view), limit: listing(view).limit + 1 }),
  tools: resetAction,
  render,
};
