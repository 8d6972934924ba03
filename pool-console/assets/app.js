// The frame around the pages: login, navigation, and the poll that keeps a page live.
//
// A page is { title, needs, load(view), render(data, view), tools(view) }; `needs` names a filter.

import { Refusal, get, post, root } from './api.js';
import { h, patch } from './dom.js';
import { time } from './format.js';
import connections from './pages/connections.js';
import filters from './pages/filters.js';
import firewall from './pages/firewall.js';
import overview from './pages/overview.js';
import routes from './pages/routes.js';
import { failed, slow } from './pages/runs.js';
import settings from './pages/settings.js';
import statement from './pages/statement.js';
import statements from './pages/statements.js';
import { card, empty, filterIsOff } from './widgets.js';

const PAGES = new Map(Object.entries({ overview, connections, statements, slow, failed, firewall, routes, filters, settings }));
const POLL_MS = 1000;

const app = document.getElementById('app');
const logo = () => h('div.brand', h('img', { src: new URL('assets/icon.svg', root), alt: '' }), 'Pool console');

let session;
let paused = false;
let timer;
/** Counts the refreshes, so that a slow answer cannot overwrite a later one. */
let latest = 0;

/** The address is `#/page/argument?parameters`. */
function currentView(pools) {
  const [path, query] = location.hash.replace(/^#\/?/, '').split('?');
  const [name, argument] = path.split('/');
  const parameters = new URLSearchParams(query);
  const chosen = pools.find((pool) => String(pool.id) === parameters.get('pool'));
  return {
    name: PAGES.has(name) ? name : 'overview',
    argument,
    parameters,
    pools,
    pool: chosen ?? pools[0],
    session,
    refresh,
    href: (to, more) => `#/${to}?${new URLSearchParams({ ...(chosen && { pool: chosen.id }), ...more })}`.replace(/\?$/, ''),
    get(route, more) {
      return get(route, { pool: this.pool.id, ...more });
    },
    change(changes) {
      Object.entries(changes).forEach(([key, value]) => parameters.set(key, value));
      history.replaceState(null, '', `#/${path}?${parameters}`);
      refresh();
    },
  };
}

async function content(page, view) {
  if (!view.pool) return card(null, empty('No pool is open', 'Pools appear here as the application creates them.'));
  if (page.needs && !view.pool.filters[page.needs]) return filterIsOff(page.needs, view);
  try {
    return page.render(await page.load(view), view);
  } catch (error) {
    if (error.status !== 404 && error.status !== 400) throw error;
    return card(null, empty('Nothing to show', `The server says: ${error.message}.`));
  }
}

function navigation(view) {
  const severity = (pool) => pool.findings[0]?.severity ?? 'fine';
  const link = ([name, page]) => {
    const findings = name === 'overview' ? view.pool?.findings.length : 0;
    return h('a', { href: view.href(name), 'aria-current': name === view.name && 'page' },
      page.title, findings > 0 && h(`span.count.${severity(view.pool)}`, findings));
  };
  const poolLink = (pool) =>
    h('a', { href: view.href(view.name, { pool: pool.id }), 'aria-current': pool === view.pool && 'true' },
      h(`i.dot.${severity(pool)}`, { title: severity(pool) }), h('span.name', pool.name), h('small', `${pool.active}/${pool.max_active}`));
  const logOut = () => post('logout').then(refresh, showOffline);
  return h('aside',
    logo(),
    h('nav.pages', { 'aria-label': 'Pages' }, [...PAGES].map(link)),
    h('nav.pools', { 'aria-label': 'Pools' }, h('h2', 'Pools'), view.pools.map(poolLink)),
    session.login && h('button.log-out', { onclick: logOut }, 'Log out'));
}

function heading(page, view) {
  const { pool } = view;
  const onclick = () => {
    paused = !paused;
    refresh();
  };
  const about = pool && [pool.name, pool.server ?? 'not started', pool.server && `up ${time(pool.uptime_ms)}`];
  const usable = pool && (!page.needs || pool.filters[page.needs]);
  return h('header',
    h('h1', page.title),
    h('p', about?.filter(Boolean).join('  ·  ')),
    h('div.tools',
      h('div', usable && page.tools?.(view)),
      h('button.button', { onclick, title: paused ? 'Resume the updates' : 'Pause the updates' },
        h(paused ? 'i.dot' : 'i.dot.fine'), paused ? 'Paused' : 'Live')));
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  try {
    session ??= await get('session');
    const view = currentView(await get('pools'));
    const page = view.name === 'statements' && view.argument ? statement : PAGES.get(view.name);
    const body = await content(page, view);
    if (mine !== latest) return;
    document.title = `${page.title} · Pool console`;
    const key = [view.name, view.argument, view.pool?.id].join('/');
    const main = h('main', heading(page, view), h('div.page', { 'data-key': key }, body));
    patch(app, [h('div.frame', { 'data-key': 'frame' }, navigation(view), main)]);
  } catch (error) {
    if (mine !== latest) return;
    if (error.status === 401) return showLogin(error);
    showOffline(error);
  }
  if (!paused && !document.hidden) timer = setTimeout(refresh, POLL_MS);
}

/** The last figures stay, marked as old, until a successful refresh removes the banner. */
function showOffline(error) {
  if (!(error instanceof Refusal)) console.error(error);
  app.querySelector('.offline')?.remove();
  app.append(h('div.offline', { role: 'alert' }, `These figures are not live: ${error.message}`));
}

function showLogin(refusal, wasTried = false) {
  session = undefined;
  const onsubmit = (event) => {
    event.preventDefault();
    logIn(event.target.elements.token.value);
  };
  const form = refusal.wantsToken && [
    h('label', { for: 'token' }, 'Token'),
    h('input', { id: 'token', name: 'token', type: 'password', required: '', autocomplete: 'current-password' }),
    h('button.button.primary', 'Log in'),
    h('p.muted', 'The application sets the token, or prints it in a link when it starts.'),
  ];
  const problem = (wasTried || !form) && h('p.problem', { role: 'alert' }, `Refused: ${refusal.message}.`);
  patch(app, [h('form.card.login', { onsubmit }, logo(), form, problem)]);
  document.getElementById('token')?.focus();
}

function logIn(token) {
  const refused = (error) => showLogin({ message: error.message, wantsToken: true }, true);
  return post('login', { token }).then(refresh, refused);
}

function open() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token == null) return refresh();
  history.replaceState(null, '', '#/');
  return logIn(token);
}

addEventListener('hashchange', () => open().then(() => scrollTo(0, 0)));
document.addEventListener('visibilitychange', () => document.hidden || paused || refresh());
addEventListener('keydown', (event) => {
  const search = document.getElementById('search');
  if (event.key !== '/' || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
open();
