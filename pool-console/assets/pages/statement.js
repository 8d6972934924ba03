import { chartCard } from '../charts.js';
import { h } from '../dom.js';
import { count, moment, short, time } from '../format.js';
import { card, empty, facts, problem, site, sql, tiles, toned } from '../widgets.js';

/** The bounds of the stat filter's buckets: these steps in each decade, from 0.01 ms. */
const STEPS = [1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
const BOUNDS = Array.from({ length: 81 }, (_, place) => STEPS[place % 10] * 10 ** (Math.floor(place / 10) - 2));
const MARGIN = 3;

function distribution({ buckets }) {
  if (!buckets.length) return card('Latency distribution', empty('No run has ended yet'));
  const counts = new Map(buckets.map((bucket) => [BOUNDS.findIndex((bound) => bound * 1.001 > bucket.le_ms), bucket.count]));
  const [least, most] = [Math.min(...counts.keys()) - MARGIN, Math.max(...counts.keys()) + MARGIN];
  const x = [...BOUNDS.keys()].filter((place) => place >= least && place <= most);
  return chartCard('Latency distribution', {
    x,
    xLabel: (place) => (BOUNDS[place] ? `≤ ${time(BOUNDS[place])}` : ''),
    yLabel: short,
    series: [{ name: 'Runs', colour: 'blue', values: x.map((place) => counts.get(place) ?? 0) }],
    bars: true,
    whole: true,
  });
}

function split({ server_ms, reading_ms }) {
  const total = server_ms + reading_ms;
  if (!total) return card('Where the time goes', empty('No run has ended yet'));
  const parts = [['In the server', 'blue', server_ms], ['Reading rows', 'violet', reading_ms]];
  const advice = server_ms >= reading_ms
    ? 'Most of the time passes before the first row: in the plan, in locks, or on the network.'
    : 'Most of the time passes after the first row: the result is large, or the caller is slow between rows.';
  return card('Where the time goes', h('div.body',
    h('div.cells', parts.map(([, tone, ms]) => ms > 0 && h('i', { style: `--tone: var(--${tone}); flex-grow: ${(100 * ms) / total}` }))),
    facts(parts.map(([name, tone, ms]) => [[h('i.dot', toned(tone)), name], `${time(ms)} · ${count((100 * ms) / total)}%`])),
    h('p.muted', advice)));
}

const latest = (title, run) => run && card(title, h('div.body',
  problem(run.error),
  facts([
    ['Ended', moment(run.at_ms)], ['In the server', time(run.server_ms)], ['Reading rows', time(run.reading_ms)],
    ['Route', run.scope ?? '–'], ['Borrowed at', site(run.site)],
  ])));

function render(one) {
  const { latency } = one;
  const taken = (ms) => time(latency.count ? ms : null);
  return [
    card(null, h('div.body.text', sql(one.sql))),
    tiles([
      ['Runs', short(one.count), `${count(one.running.now)} running, at most ${count(one.running.peak)}`],
      ['Total time', time(latency.total_ms), `mean ${taken(latency.total_ms / latency.count)}`],
      ['Median', taken(latency.p50_ms), `p95 ${taken(latency.p95_ms)}`],
      ['p99', taken(latency.p99_ms), `max ${taken(latency.max_ms)}`],
      ['Errors', short(one.errors), `${count(one.timeouts)} timed out`, one.errors && 'red'],
    ]),
    h('div.columns', distribution(latency), split(one)),
    card('Figures', facts([
      ['Rows read', one.rows_read], ['Most read in a run', one.rows_read_max],
      ['Rows changed', one.rows_changed], ['Most changed in a run', one.rows_changed_max],
      ['In a transaction', one.in_transaction], ['Slow', one.slow], ['Dropped midway', one.dropped],
      ['Refused by a filter', one.refused], ['Found prepared', one.cache_hits], ['Had to prepare', one.cache_misses],
      ...Object.entries(one.errors_by_code).map(([code, errors]) => [`Error ${code}`, errors]),
    ].map(([name, value]) => [name, count(value)]))),
    h('div.columns', latest('Latest slow run', one.last_slow), latest('Latest failure', one.last_error)),
  ];
}

export default {
  title: 'Statement',
  needs: 'stat',
  load: (view) => view.get(`statements/${encodeURIComponent(view.argument)}`),
  tools: (view) => h('a.button', { href: view.href('statements') }, 'All statements'),
  render,
};
