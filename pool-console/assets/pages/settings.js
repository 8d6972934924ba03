import { h } from '../dom.js';
import { card, facts, site } from '../widgets.js';

/** The settings come in the order of `Config`. Each of these begins a group. */
const GROUPS = new Map([
  ['user', 'Pool'],
  ['initial_size', 'Size and waiting'],
  ['query_timeout', 'Statement limits'],
  ['test_while_idle', 'Validation'],
  ['keep_alive_interval', 'Upkeep'],
  ['session_reset', 'Sessions and filters'],
]);

function plain(value) {
  if (Array.isArray(value)) return value.join(', ') || 'none';
  return value === null ? 'not set' : String(value);
}

const MIB = 2 ** 20;
const size = (bytes) => (bytes >= MIB && bytes % MIB === 0 ? `${bytes / MIB} MiB` : plain(bytes));

function render([{ settings, defaults }], view) {
  const groups = [];
  for (const [key, value] of Object.entries(settings)) {
    const text = key === 'max_result_size' ? size : plain;
    if (GROUPS.has(key) || !groups.length) groups.push({ title: GROUPS.get(key), pairs: [] });
    const isChanged = text(value) !== text(defaults[key]);
    const was = isChanged && defaults[key] !== null && h('small.muted', `default ${text(defaults[key])}`);
    groups.at(-1).pairs.push([h('code', key), isChanged ? [was, h('mark', text(value))] : text(value)]);
  }
  groups[0].pairs.push(['Server', view.pool.server ?? 'not started'], ['Created at', site(view.pool.site)]);
  return [
    h('p.muted', 'The values in force. ', h('mark', 'Marked'), ' ones differ from the default. The URL, the password, SQL and the filters’ own settings are never shown.'),
    h('div.columns.settings', groups.map(({ title, pairs }) => card(title, facts(pairs)))),
  ];
}

export default { title: 'Settings', load: (view) => view.get('settings'), render };
