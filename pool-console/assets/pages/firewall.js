import { h } from '../dom.js';
import { count, counted, short } from '../format.js';
import { badge, card, empty, meter, resetAction, sql, table, tiles } from '../widgets.js';

const MOST_TABLES = 100;

function violations({ violations, mode }) {
  const rows = Object.entries(violations)
    .flatMap(([rule, { samples }]) => samples.map((sample) => ({ rule, ...sample })))
    .sort((a, b) => b.count - a.count);
  return card('Statements that broke a rule', !rows.length ? empty('No statement has broken a rule') : table([
    { name: 'Rule', cell: ({ rule }) => badge(mode === 'enforce' ? 'red' : 'amber', rule) },
    { name: 'Statement', kind: 'main', cell: (row) => sql(row.sql) },
    { name: 'Times', kind: 'number', cell: (row) => count(row.count) },
  ], rows));
}

function tables(wall) {
  const uses = ({ reads, writes }) => reads + writes;
  const rows = [...Object.entries(wall.tables), ['(other)', wall.other_tables]]
    .map(([name, table]) => ({ name, ...table }))
    .filter(uses)
    .sort((a, b) => uses(b) - uses(a));
  const column = (name, key) => ({ name, kind: 'number', cell: (row) => meter(row[key] / uses(rows[0]), count(row[key])) });
  const title = rows.length > MOST_TABLES ? `The ${MOST_TABLES} most used tables` : 'Tables';
  return rows.length > 0 && card(title, table([
    { name: 'Table', kind: 'main', cell: ({ name }) => h('code', name) },
    column('Reads', 'reads'), column('Writes', 'writes'),
  ], rows.slice(0, MOST_TABLES)));
}

export default {
  title: 'Firewall',
  needs: 'wall',
  load: (view) => view.get('wall'),
  tools: resetAction,
  render: (walls) => walls.map((wall) => {
    const rules = Object.values(wall.violations);
    return [
      tiles([
        wall.mode === 'enforce' ? ['Mode', 'Enforce', 'violations are refused'] : ['Mode', 'Audit', 'violations are recorded and sent', 'amber'],
        ['Checked', short(wall.checks), 'statements'],
        ['Refused', short(wall.refused), 'never reached the server', wall.refused && 'red'],
        ['Violations', short(rules.reduce((sum, rule) => sum + rule.count, 0)), `of ${counted(rules.length, 'rule')}`],
      ]),
      violations(wall),
      tables(wall),
    ];
  }),
};
