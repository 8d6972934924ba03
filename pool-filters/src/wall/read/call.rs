//! Calls and variables within expressions.

use std::ops::Range;

use pool_core::sql::{TokenKind, is_syntax_word};

use super::Reader;
use crate::wall::Rule;
use crate::wall::names::{Name, is_dangerous_function, lower};

impl Reader<'_, '_, '_> {
    /// A name that the parenthesis at `open` follows. `may_be_type` holds among column definitions.
    pub(super) fn call(&mut self, function: &Name<'_>, open: usize, may_be_type: bool) {
        /// Grammar that the word lists leave out or count among functions.
        const GRAMMAR: &[&str] =
            &["cast", "row", "interval", "operator", "varying", "stdin", "stdout", "against", "of"];
        let sql = self.sql;
        self.judge.function(function, || {
            let is_bare = function.schema.is_none() && sql.before(open).kind == TokenKind::Word;
            may_be_type
                || is_bare
                    && (sql.before(open).is_any_word(GRAMMAR)
                        || is_syntax_word(&function.object, sql.syntax.dialect))
        });
        let argument = |place| sql.items(open + 1..sql.partner(open)).nth(place).unwrap_or(0..0);
        match (sql.is_postgres, &*function.object) {
            (
                true,
                "query_to_xml" | "query_to_xmlschema" | "query_to_xml_and_xmlschema" | "ts_stat",
            )
            | (true, "crosstab2" | "crosstab3" | "crosstab4")
            | (false, "execute_prepared_stmt") => self.carry(argument(0), false),
            (true, "crosstab") => {
                self.carry(argument(0), false);
                let categories = argument(1);
                if !categories.is_empty() && sql.kind(categories.start) != TokenKind::Number {
                    self.carry(categories, false);
                }
            }
            (true, "ts_rewrite") if argument(2).is_empty() => self.carry(argument(1), false),
            // These read tables that are named in strings.
            (true, "table_to_xml" | "table_to_xml_and_xmlschema" | "connectby")
            | (true, "schema_to_xml" | "schema_to_xml_and_xmlschema")
            | (true, "database_to_xml" | "database_to_xml_and_xmlschema") => {
                self.judge.found(Rule::UncheckedSql, function);
            }
            (true, "pg_show_all_settings") => self.judge.variable(None),
            (true, "current_setting" | "set_config") => {
                let variable = sql.sole_string(argument(0)).map(lower);
                self.judge.variable(variable.as_deref());
                if function.object == "set_config" && variable.as_deref() == Some("search_path") {
                    let Some(path) = sql.sole_string(argument(1)).map(lower) else {
                        return self.judge.schema(None);
                    };
                    for schema in path.split(',').filter(|schema| !schema.is_empty()) {
                        self.judge.schema(Some(schema.trim().trim_matches('"')));
                    }
                }
            }
            _ => {}
        }
    }

    /// PostgreSQL lets `f(x)` be written `(x).f`, and even `x.f`. That looks like any column, so
    /// there only the server's own names, such as `pg_sleep`, are taken for functions.
    pub(super) fn field(&mut self, name: Range<usize>) {
        let sql = self.sql;
        let of_expression = sql.before(name.start).kind == TokenKind::Dot;
        let last = sql.before(name.end);
        let may_be_built_in =
            last.kind == TokenKind::QuotedName || last.text.get(2..3) == Some("_");
        if !(of_expression || name.len() > 1 && may_be_built_in) {
            return;
        }
        let object = sql.name_part(name.end - 1).unwrap_or_default();
        match &*object {
            "ts_stat" => self.judge.found(Rule::UncheckedSql, &object),
            "current_setting" => self.judge.variable(None),
            _ if of_expression
                || object.contains('_') && is_dangerous_function(&object, sql.syntax.dialect) =>
            {
                self.judge.function(&Name { schema: None, object }, || true);
            }
            _ => {}
        }
    }

    /// MySQL's `@@name` or `@@scope.name`.
    pub(super) fn system_variable(&mut self, index: usize) {
        let sql = self.sql;
        let text = sql.at(index).text;
        // There may be spaces around the dot.
        let name = match sql.kind(index + 1) {
            TokenKind::Dot => sql.at(index + 2).text,
            _ if text.ends_with('.') => sql.at(index + 1).text,
            _ => text.rsplit(['.', '@']).next().unwrap_or(text),
        };
        self.variable(&lower(name.trim_matches(['`', '"', '\'']).into()));
    }
}
