import { h } from '../dom.js';
import { count, counted, short, time } from '../format.js';
import { action, alarming, badge, card, meter, site, statementLink, table } from '../widgets.js';

const inDatabase = (route) => route.server_ms + route.reading_ms;

const repeat = (view, route, one) => h('section.finding.warning',
  h('div.words',
    h('h2', `N+1 in ${route.name}`),
    h('p', `This statement ran up to ${count(one.runs)} times in one request, in ${count(one.scopes)} of ${counted(route.latency.count, 'request')}. A join or one IN list may do instead.`)),
  h('div.well', statementLink(view, one), h('span.muted', 'borrowed at ', site(one.site))));

const howTo = () => card(null, h('div.empty',
  h('h3', 'No request has run a statement'),
  h('p', 'To attribute statements to routes, add the layer after your routes:'),
  h('pre', 'let app = app.layer(pool_console::RouteLayer::new());')));

function render(all, view) {
  const routes = all.filter((route) => route.statements || route.wait_ms);
  if (!routes.length) return howTo();
  const total = routes.reduce((sum, route) => sum + inDatabase(route), 0);
  const number = (name, cell) => ({ name, kind: 'number', cell });
  return [
    h('div.findings', routes.flatMap((route) => route.repeats.map((one) => repeat(view, route, one)))),
    card('Requests, over all pools', table([
      { name: 'Route', kind: 'main', cell: (route) => [h('code', route.name), ' ', route.repeats.length > 0 && badge('amber', 'N+1')] },
      number('In the database', (route) => meter(inDatabase(route) / total, time(inDatabase(route)))),
      number('Waiting', (route) => time(route.wait_ms)),
      number('Requests', (route) => count(route.latency.count)),
      number('Median', (route) => time(route.latency.p50_ms)),
      number('p99', (route) => time(route.latency.p99_ms)),
      number('Statements each', (route) => short(route.statements / route.latency.count)),
      number('Rows read', (route) => short(route.rows_read)),
      number('Errors', (route) => alarming(route.errors)),
    ], routes)),
  ];
}

export default {
  title: 'Routes',
  needs: 'stat',
  load: (view) => view.get('routes'),
  tools: (view) => action(view, {
    label: 'Reset routes',
    question: 'Reset the statistics of all routes?',
    detail: h('p', 'They are shared by all pools.'),
    verb: 'Reset',
    paths: ['routes/reset'],
    done: 'The routes were reset.',
  }),
  render,
};
