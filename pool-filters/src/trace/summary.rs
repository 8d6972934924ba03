//! `db.query.summary`: a statement's operation and its first target.

use pool_core::sql::{Analysis, Command, Dialect, quote_identifier};

use crate::text::abridge;

const LONGEST: usize = 255;

pub(super) fn summary(verb: &str, analysis: &Analysis, dialect: Dialect) -> String {
    use Command::*;
    let has_target = matches!(
        analysis.command(),
        Select | Insert | Update | Delete | Replace | Merge | Call | Copy
    );
    let Some(target) = analysis.target().filter(|_| has_target) else { return verb.to_owned() };
    let is_plain = |letter: char| {
        letter == '_'
            || letter.is_alphanumeric()
                && (dialect == Dialect::MySql || !letter.is_ascii_uppercase())
    };
    let written = |name: &str| {
        if name.chars().all(is_plain) { name.to_owned() } else { quote_identifier(name, dialect) }
    };
    let schema = target.schema.as_deref().map(|schema| written(schema) + ".").unwrap_or_default();
    abridge(&format!("{verb} {schema}{}", written(&target.name)), LONGEST)
}

#[cfg(test)]
mod tests {
    use pool_core::sql::Syntax;

    use super::*;

    #[test]
    fn the_target_is_the_outer_statements_first_table() {
        let syntax = Syntax::new(Dialect::Postgres);
        for (text, expected) in [
            ("select extract(day from d), (select 1 from b) from shop.a, c", "SELECT shop.a"),
            ("select a is distinct from b from only \"T t\"", "SELECT \"T t\""),
            ("select * from (select 1) s", "SELECT"),
            ("select 1; delete from t", "SELECT"),
            ("insert into t(a) select a from u", "INSERT t"),
            ("update t set a = 'from x'", "UPDATE t"),
            ("call refresh(1)", "CALL refresh"),
            ("drop table t", "DROP"),
            ("select 'O'Brien from home', 1 from t", "SELECT"),
            ("insert into t values ('O'Brien')", "INSERT t"),
        ] {
            let verb = expected.split(' ').next().unwrap();
            assert_eq!(summary(verb, &Analysis::of(text, syntax), syntax.dialect), expected);
        }
    }
}
