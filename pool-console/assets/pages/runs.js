// The latest slow runs, and the latest failed ones.

import { h } from '../dom.js';
import { moment, short, time, words } from '../format.js';
import { badge, card, empty, problem, resetAction, site, statementLink, table } from '../widgets.js';

function outcome({ error, dropped }) {
  if (error) return badge('red', words(error.code));
  return dropped ? badge('amber', 'dropped') : badge('green', 'completed');
}

const list = (runs, view) => table([
  { name: 'Ended', cell: (run) => moment(run.at_ms) },
  {
    name: 'Statement and borrower',
    kind: 'main',
    cell: (run) => [
      statementLink(view, run),
      problem(run.error),
      site(run.scope ? `${run.site}  ·  ${run.scope}` : run.site),
    ],
  },
  { name: 'In the server', kind: 'number', cell: (run) => time(run.server_ms) },
  { name: 'Reading', kind: 'number', cell: (run) => time(run.reading_ms) },
  { name: 'Rows', kind: 'number', cell: (run) => short(run.rows_read || run.rows_changed) },
  { name: 'Outcome', cell: outcome },
], runs);

const page = (title, route, none) => ({
  title,
  needs: 'stat',
  load: (view) => view.get(route),
  tools: resetAction,
  render: (runs, view) => card(null, runs.length ? list(runs, view) : none(view.pool.stat)),
});

export const slow = page('Slow runs', 'slow', ({ slow_threshold_ms: least }) =>
  empty('No statement has been slow', h('code', 'filter.stat.slow_threshold'), ` is ${least == null ? 'off' : time(least)}.`));

export const failed = page('Failures', 'failed', () => empty('No statement has failed'));
