import { h } from '../dom.js';
import { count, time, words } from '../format.js';
import { PHASES, action, badge, cancelAction, card, empty, facts, site, sql, table } from '../widgets.js';

const isRunning = (holder) => holder?.statement != null;

function activity({ holder }) {
  if (!holder) return h('span.muted', '–');
  return [
    holder.sql && h('div', !isRunning(holder) && h('span.muted', 'after '), sql(holder.sql)),
    site(holder.site),
  ];
}

const buttons = (view, { id, holder }) => h('div.buttons',
  isRunning(holder) && cancelAction(view, [holder.statement], holder.sql, 'Cancel', '.small.cancel'),
  action(view, {
    label: 'Retire',
    style: '.small',
    question: `Retire connection ${id}?`,
    detail: h('p', 'It is closed now, or when its borrower returns it.'),
    verb: 'Retire',
    paths: [`pools/${view.pool.id}/connections/${id}/retire`],
    done: `Connection ${id} was retired.`,
  }));

function list(connections, view) {
  // Brief borrows count as none, so that the rows of a healthy pool stay where they are.
  const held = ({ holder }) => (holder?.held_ms >= 1000 ? holder.held_ms : 0);
  connections.sort((a, b) => held(b) - held(a) || a.id - b.id);
  const hasSeveralHosts = new Set(connections.map((one) => one.host)).size > 1;
  return table([
    { name: 'Id', cell: ({ id }) => h('span.muted', id) },
    { name: 'State', cell: ({ phase }) => badge(PHASES[phase]?.tone ?? 'muted', PHASES[phase]?.label ?? words(phase)) },
    { name: 'Statement and borrower', kind: 'main', cell: activity },
    hasSeveralHosts && { name: 'Host', cell: ({ host }) => host },
    { name: 'Held', kind: 'number', cell: (one) => h(held(one) ? 'strong' : 'span', time(one.holder?.held_ms)) },
    { name: 'Running', kind: 'number', cell: ({ holder }) => time(isRunning(holder) ? holder.running_ms : null) },
    { name: 'Age', kind: 'number', cell: ({ age_ms }) => time(age_ms) },
    { name: 'Uses', kind: 'number', cell: ({ uses }) => count(uses) },
    view.session.actions && { name: 'Actions', kind: 'action', cell: (one) => buttons(view, one) },
  ], connections);
}

function times({ wait_time, hold_time, transaction_time, connect_time }) {
  const rows = [['Waiting for a connection', wait_time], ['Holding one', hold_time], ['In a transaction', transaction_time], ['Connecting', connect_time]];
  const column = (name, key) => ({ name, kind: 'number', cell: ([, latency]) => time(latency.count ? latency[key] : null) });
  return card('Times', table([
    { name: 'Step', kind: 'main', cell: ([name]) => name },
    column('Median', 'p50_ms'), column('p99', 'p99_ms'), column('Max', 'max_ms'),
  ], rows));
}

const counters = (pool) => card('Since the start', facts([
  ['Borrows', pool.borrows], ['Borrows that waited', pool.waits], ['Borrows that timed out', pool.borrow_timeouts],
  ['Opened', pool.opened], ['Failed connects', pool.connect_errors], ['Validations', pool.validations],
  ['Session resets', pool.resets], ['Statement timeouts', pool.statement_timeouts], ['Cancels', pool.cancels],
  ['Leak warnings', pool.leaks],
  ...Object.entries(pool.closed).map(([reason, closed]) => [`Closed: ${words(reason)}`, closed]),
].map(([name, value]) => [name, count(value)])));

const resets = ({ reset_causes }) => reset_causes.length > 0 && card('Why sessions were reset', table([
  { name: 'Statement', kind: 'main', cell: ({ sql }) => sql ?? '' },
  { name: 'Why', cell: ({ why }) => why },
  { name: 'Resets', kind: 'number', cell: (cause) => count(cause.count) },
], reset_causes));

export default {
  title: 'Connections',
  load: (view) => view.get('connections'),
  tools: (view) => action(view, {
    label: 'Retire all',
    question: `Retire every connection of ${view.pool.name}?`,
    detail: h('p', 'Idle ones are closed now, and lent ones when they come back.'),
    verb: 'Retire all',
    paths: [`pools/${view.pool.id}/retire`],
    done: 'All connections were retired.',
  }),
  render: (connections, view) => [
    card(null, connections.length ? list(connections, view) : empty('No connection is open', 'The pool opens them as borrowers need them.')),
    h('div.columns', counters(view.pool), view.pool.stat && times(view.pool.stat.pool)),
    resets(view.pool),
  ],
};
