//! Calls and variables within expressions.

use std::ops::Range;

use pool_core::sql::TokenKind;

use super::Reader;
use crate::wall::Rule;
use crate::wall::names::{Name, StringArguments, is_dangerous_function, lower, string_arguments};

impl Reader<'_, '_, '_> {
    /// Checks a name that is followed by the parenthesis at `open`. `may_be_type` is true in column
    /// definitions, where `name(..)` can be a type.
    pub(super) fn call(&mut self, function: &Name<'_>, open: usize, may_be_type: bool) {
        /// Keywords that the SQL analysis counts as functions, but that `permit_functions` need not
        /// list.
        const GRAMMAR: &[&str] = &["cast", "row", "interval"];
        let sql = self.sql;
        self.checker.function(function, || {
            may_be_type
                || !sql.opens_call(open)
                || function.schema.is_none() && sql.before(open).is_any_word(GRAMMAR)
        });
        let argument = |place| sql.items(open + 1..sql.partner(open)).nth(place).unwrap_or(0..0);
        match (
            string_arguments(&function.object, sql.syntax.dialect),
            sql.is_postgres,
            &*function.object,
        ) {
            (Some(StringArguments::Query), ..) => self.queue_embedded(argument(0), false),
            (Some(StringArguments::Queries), ..) => {
                self.queue_embedded(argument(0), false);
                let categories = argument(1);
                if !categories.is_empty() && sql.kind(categories.start) != TokenKind::Number {
                    self.queue_embedded(categories, false);
                }
            }
            (Some(StringArguments::SecondQuery), ..) if argument(2).is_empty() => {
                self.queue_embedded(argument(1), false)
            }
            // These read tables that are named in strings.
            (_, true, "table_to_xml" | "table_to_xml_and_xmlschema" | "connectby")
            | (_, true, "schema_to_xml" | "schema_to_xml_and_xmlschema")
            | (_, true, "database_to_xml" | "database_to_xml_and_xmlschema") => {
                self.checker.found(Rule::UncheckedSql, function);
            }
            (_, true, "pg_show_all_settings") => self.checker.variable(None),
            (Some(StringArguments::Setting), ..) => {
                let variable = sql.sole_string(argument(0)).map(lower);
                self.checker.variable(variable.as_deref());
                if function.object == "set_config" && variable.as_deref() == Some("search_path") {
                    let Some(path) = sql.sole_string(argument(1)).map(lower) else {
                        return self.checker.schema(None);
                    };
                    for schema in path.split(',').filter(|schema| !schema.is_empty()) {
                        self.checker.schema(Some(schema.trim().trim_matches('"')));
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
            "ts_stat" => self.checker.found(Rule::UncheckedSql, &object),
            "current_setting" => self.checker.variable(None),
            _ if of_expression
                || object.contains('_') && is_dangerous_function(&object, sql.syntax.dialect) =>
            {
                self.checker.function(&Name { schema: None, object }, || true);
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
