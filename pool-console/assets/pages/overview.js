import { chartCard } from '../charts.js';
import { h } from '../dom.js';
import { clock, count, counted, short, time } from '../format.js';
import { PHASES, cancelAction, filterIsOff, site, sql, tiles, toned } from '../widgets.js';

const LEAST_SPAN_MS = 30e3;
const MOST_SPAN_MS = 900e3;
const MOST_SLOTS = 200;

/** The samples fetched so far, so that a poll asks only for new ones. */
let known = { samples: [] };

async function loadSamples(view) {
  const before = known.pool === view.pool.id ? known.samples : [];
  const all = before.concat(await view.get('history', { after_ms: before.at(-1)?.at_ms ?? 0 }));
  known = { pool: view.pool.id, samples: all.filter((sample) => sample.at_ms > all.at(-1).at_ms - MOST_SPAN_MS) };
  return known.samples;
}

function finding(view, { severity, title, detail, sql: text, site: line, statements }) {
  const label = `Cancel ${counted(statements.length, 'statement')}`;
  const isCritical = severity === 'critical';
  return h(`section.finding.${severity}`,
    h('div.words', h('h2', title), h('p', detail)),
    statements.length > 0 && cancelAction(view, statements, text, label, isCritical ? '.danger' : ''),
    (text || line) && h('div.well', text && sql(text), line && h('span.muted', 'borrowed at ', site(line))));
}

function findings(view) {
  const { pool } = view;
  if (pool.findings.length) return pool.findings.map((one) => finding(view, one));
  const detail = pool.server ? 'Callers are getting connections, and no borrower is holding on for long.' : 'This lazy pool starts at its first borrow.';
  return h('section.finding.fine', h('div.words', h('h2', 'Nothing is wrong'), h('p', detail)));
}

/** One cell for each connection that the pool may have. */
function slots(view, connections) {
  const phases = Object.entries(PHASES)
    .map(([phase, look]) => ({ ...look, count: connections.filter((one) => one.phase === phase).length }))
    .filter((phase) => phase.count);
  const free = view.pool.max_active - connections.length;
  if (free > 0) phases.push({ label: 'Not open', tone: 'line', count: free });
  const cells = ({ tone, count }) => view.pool.max_active > MOST_SLOTS
    ? h('i', { style: `--tone: var(--${tone}); flex-grow: ${count}` })
    : Array.from({ length: count }, () => h('i', toned(tone)));
  return h('a.card.slots', { href: view.href('connections') },
    h('div.cells', { 'data-dense': view.pool.max_active > 40 && '' }, phases.map(cells)),
    h('div.legend', phases.map(({ label, tone, count }) => h('span', h('i.dot', toned(tone)), label, h('b', count)))));
}

const perSecond = (interval, key) => (interval?.[key] == null ? null : interval[key] / interval.seconds);

function charts(view, samples) {
  const end = samples.at(-1)?.at_ms ?? Date.now();
  const start = Math.min(samples[0]?.at_ms ?? end, end - LEAST_SPAN_MS);
  const chart = (title, points, yLabel, series, whole = true) => chartCard(title, {
    x: points.map((point) => point.at_ms / 1000),
    xRange: [start / 1000, end / 1000],
    xLabel: (seconds) => clock(seconds * 1000),
    yLabel,
    whole,
    series: series.map(([name, colour, value, look = { fill: true }]) => ({ name, colour, values: points.map(value), ...look })),
  });
  const read = samples.filter((sample) => sample.interval);
  const rate = (key) => (sample) => perSecond(sample.interval, key);
  return h('div.columns',
    chart('Connections', samples, short, [
      ['In use', 'blue', (sample) => sample.active],
      ['Waiting', 'orange', (sample) => sample.waiting],
      ['Limit', 'muted', (sample) => sample.max_active, { dashed: true }],
    ]),
    !view.pool.stat ? filterIsOff('stat', view) : [
      chart('Statements per second', read, short, [['Finished', 'teal', rate('statements')]]),
      chart('Latency', read, time, [
        ['Median', 'blue', (sample) => sample.interval.p50_ms],
        ['p99', 'violet', (sample) => sample.interval.p99_ms],
      ], false),
      chart('Errors per second', read, short, [
        ['Statements', 'red', rate('errors')],
        ['Borrows', 'orange', rate('failed_borrows')],
      ]),
    ]);
}

function figures({ max_active, waiting, borrow_timeouts, stat }, samples, connections) {
  // Count from the same list as the cells below. The pool's gauges were read at another moment, and could disagree.
  const active = connections.filter((one) => one.holder).length;
  const idle = connections.filter((one) => one.phase === 'idle').length;
  const latest = samples.findLast((sample) => sample.interval)?.interval;
  const errors = perSecond(latest, 'errors');
  const ofStat = (note) => (stat ? note() : 'needs the stat filter');
  return tiles([
    ['In use', [count(active), h('small', ` / ${count(max_active)}`)], `${count(idle)} idle`, active >= max_active && waiting && 'red'],
    ['Waiting', count(waiting), `${count(borrow_timeouts)} timed out in all`, waiting && 'amber'],
    ['Statements/s', short(perSecond(latest, 'statements')), ofStat(() => `${short(stat.totals.count)} in all`)],
    ['Latency p99', time(latest?.p99_ms), ofStat(() => `median ${time(latest?.p50_ms)}`)],
    ['Errors/s', short(errors), ofStat(() => `${short(stat.totals.errors)} in all`), errors && 'red'],
  ]);
}

export default {
  title: 'Overview',
  load: (view) => Promise.all([loadSamples(view), view.get('connections')]),
  render: ([samples, connections], view) => [
    h('div.findings', findings(view)),
    figures(view.pool, samples, connections),
    slots(view, connections),
    charts(view, samples),
  ],
};
