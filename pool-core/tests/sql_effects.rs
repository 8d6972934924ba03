//! What texts do to sessions. The cases are in `sql_effects.tsv`.

use std::collections::BTreeSet;

use pool_core::sql::{Control, Dialect, Effects, Syntax};

fn describe(effects: Effects) -> BTreeSet<String> {
    let control = |control: Option<Control>| control.map(|c| format!("{c:?}")).unwrap_or_default();
    let controls = format!("{}>{}", control(effects.first_control), control(effects.last_control));
    [
        (effects.dirties_session, "dirty"),
        (effects.only_session, "only"),
        (!effects.read_only, "write"),
        (effects.may_commit, "commit"),
        (effects.leaves_transaction_open, "open"),
        (effects.drops_prepared, "drops"),
        (effects.changes_parsing, "parsing"),
        (effects.changes_schema, "schema"),
        (effects.is_opaque, "opaque"),
        (effects.reads_leftovers, "leftovers"),
        (effects.reads_variables, "variables"),
        (effects.uses_sequence, "sequence"),
        (effects.depends_on_clock, "clock"),
        (effects.commits_in_steps, "steps"),
        (effects.outlasts_reset, "outlasts"),
        (effects.statements != 1, &effects.statements.to_string()),
        (controls != ">", &controls),
    ]
    .into_iter()
    .filter(|(holds, _)| *holds)
    .map(|(_, name)| name.to_owned())
    .collect()
}

#[test]
fn every_case_has_its_effects() {
    let mut wrong = Vec::new();
    let lines = include_str!("sql_effects.tsv").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [dialects, expected, text] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("malformed case: {line}");
        };
        let dialects: &[Dialect] = match dialects {
            "postgres" => &[Dialect::Postgres],
            "mysql" => &[Dialect::MySql],
            _ => &[Dialect::Postgres, Dialect::MySql],
        };
        for &dialect in dialects {
            let found = describe(Effects::of(text, Syntax::new(dialect)));
            if found != expected.split_whitespace().map(String::from).collect() {
                wrong.push(format!("{dialect:?} {found:?}: {line}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_quoting_mode_decides_what_is_a_statement() {
    let text = r"SELECT 'a\'; SET x = 1 -- '";
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        for backslash_escapes in [false, true] {
            let effects = Effects::of(text, Syntax { backslash_escapes, ..Syntax::new(dialect) });
            assert_eq!(effects.dirties_session, !backslash_escapes);
        }
    }
}

#[test]
fn a_moment_is_found_in_a_continued_string() {
    for text in ["SELECT 'to'\n  'day'", "SELECT 'n' -- note\n'ow'"] {
        assert!(Effects::of(text, Syntax::new(Dialect::Postgres)).depends_on_clock, "{text}");
    }
}
