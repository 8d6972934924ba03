//! Answers the pool's look-ups from `information_schema`.
//!
//! One round trip finds the objects. A second fetches the source of routines and triggers, if there
//! are any, since `information_schema` drops the escapes from their strings.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use mysql_async::Value;
use pool_core::Result;
use pool_core::catalog::{Body, Definition, Name};
use pool_core::sql::{Access, Dialect, ObjectKind, quote_identifier, quote_literal};

use super::wire::{Wire, text};

const WRITES: Access = Access::INSERT.union(Access::UPDATE).union(Access::DELETE);
/// A query for one name finds it directly. One for several reads the names of all the schema's
/// tables, which among 10,000 takes as long as about this many of the former.
const MAX_SINGLE_QUERIES: usize = 32;
/// It overrides a borrower's `sql_select_limit`.
const NO_LIMIT: &str = "LIMIT 18446744073709551615";

/// Where one sort of fact about a named object is found.
struct Source {
    kind: ObjectKind,
    table: &'static str,
    schema: &'static str,
    name: &'static str,
    details: &'static str,
}

#[rustfmt::skip]
const SOURCES: [Source; 5] = [
    Source { kind: ObjectKind::Table, table: "tables", schema: "table_schema", name: "table_name", details: "engine" },
    Source { kind: ObjectKind::Table, table: "columns", schema: "table_schema", name: "table_name", details: "column_default, ordinal_position, column_name, column_type, collation_name, is_nullable" },
    Source { kind: ObjectKind::Table, table: "views", schema: "table_schema", name: "table_name", details: "view_definition" },
    Source { kind: ObjectKind::Table, table: "triggers", schema: "event_object_schema", name: "event_object_table", details: "trigger_name, event_manipulation, action_statement IS NOT NULL" },
    Source { kind: ObjectKind::Function, table: "routines", schema: "routine_schema", name: "routine_name", details: "routine_name, routine_type, routine_definition IS NOT NULL" },
];

/// The rows begin with the name of the table that they come from.
fn question(names: &[(ObjectKind, &str, &str)]) -> String {
    let literal = |text: &str| quote_literal(text, Dialect::MySql);
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for &(kind, schema, name) in names {
        groups.entry((kind, schema)).or_default().insert(literal(name));
    }
    let mut sql = format!(
        "SELECT 'server', @@lower_case_table_names LIMIT 1; \
         SELECT 'engines', engine FROM information_schema.engines WHERE transactions = 'YES' {NO_LIMIT}"
    );
    for ((kind, in_schema), names) in groups {
        let names = Vec::from_iter(names);
        let tests = match names.len() > MAX_SINGLE_QUERIES {
            true => vec![format!("IN ({})", names.join(", "))],
            false => names.iter().map(|name| format!("= {name}")).collect(),
        };
        for Source { table, schema, name, details, .. } in
            SOURCES.iter().filter(|it| it.kind == kind)
        {
            for test in &tests {
                let _ = write!(
                    sql,
                    "; SELECT '{table}', {schema}, {name}, {details} FROM information_schema.{table} \
                     WHERE {schema} = {} AND {name} {test} {NO_LIMIT}",
                    literal(in_schema)
                );
            }
        }
    }
    sql
}

/// Where the account itself has the right that shows triggers: everywhere, in the schemas that match a
/// pattern, or on a table. A right that it has through a role is not found.
fn trigger_rights_question() -> String {
    let own = "privilege_type = 'TRIGGER' \
        AND CAST(REPLACE(grantee, CHAR(39), SPACE(0)) AS BINARY) = CAST(CURRENT_USER() AS BINARY)";
    let rights =
        [("user", "'%'"), ("schema", "table_schema"), ("table", "table_schema, table_name")];
    let query = |(level, scope)| {
        format!(
            "; SELECT 'rights', {scope} FROM information_schema.{level}_privileges WHERE {own} {NO_LIMIT}"
        )
    };
    rights.map(query).concat()
}

/// Whether a row of [`trigger_rights_question`] covers the table. A pattern counts only if it is a
/// name, or a name's start and `%`.
fn covers(right: &[Value], schema: &str, table: &str) -> bool {
    let (pattern, on_table) = (text(right, 1).replace('\\', ""), text(right, 2));
    let is_in_schema =
        pattern.strip_suffix('%').map_or(pattern == schema, |it| schema.starts_with(it));
    is_in_schema && (on_table.is_empty() || on_table == table)
}

/// A routine or trigger whose source has yet to be fetched.
struct Wanted {
    /// The place of the name that it belongs to.
    place: usize,
    when: Access,
    schema: String,
    question: String,
}

impl Wire {
    /// The definitions of each name. The borrower's row counts, and its transaction, stay as they are.
    pub(super) async fn look_up(&mut self, names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        let was_in_transaction = self.in_transaction();
        let found = self.find(names).await;
        // With autocommit off, MySQL has begun one to read its catalog.
        if !was_in_transaction && !self.autocommits() && !self.is_mariadb {
            self.ask_unnoticed("ROLLBACK AND NO CHAIN NO RELEASE").await?;
        }
        found
    }

    async fn find(&mut self, names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        let database = self.database.clone();
        let qualified: Vec<_> = names
            .iter()
            .map(|it| (it.kind, it.schema.as_deref().unwrap_or(&database), &*it.name))
            .collect();
        let mut answers = vec![Vec::new(); names.len()];
        // The catalog has no room for a character of four bytes, and refuses to compare with one.
        let can_exist = |&(kind, schema, name): &(_, &str, &str)| {
            matches!(kind, ObjectKind::Table | ObjectKind::Function)
                && !schema.is_empty()
                && !schema.eq_ignore_ascii_case("information_schema")
                && schema.chars().chain(name.chars()).all(|it| it.len_utf8() < 4)
        };
        let asked: Vec<_> = qualified.iter().copied().filter(can_exist).collect();
        if asked.is_empty() {
            return Ok(answers);
        }
        // MariaDB lists a trigger even for an account that may not read it.
        let lists_triggers = self.is_mariadb && self.conn()?.server_version() >= (10, 11, 0);
        let rows = self.ask_unnoticed(&(question(&asked) + &trigger_rights_question())).await?;
        let rights: Vec<_> = rows.iter().filter(|row| text(row, 0) == "rights").collect();

        let values =
            |table| rows.iter().filter(move |row| text(row, 0) == table).map(|row| text(row, 1));
        let (ignores_case, engines) =
            (values("server").any(|it| it != "0"), Vec::from_iter(values("engines")));
        let fold = |name: &str| if ignores_case { name.to_lowercase() } else { name.to_owned() };
        let key = |kind, schema: &str, name: &str| match kind {
            ObjectKind::Function => (kind, fold(schema), name.to_lowercase()),
            _ => (kind, fold(schema), fold(name)),
        };
        let mut facts = BTreeMap::<_, Vec<_>>::new();
        for row in &rows {
            if let Some(source) = SOURCES.iter().find(|source| source.table == text(row, 0)) {
                facts.entry(key(source.kind, &text(row, 1), &text(row, 2))).or_default().push(row);
            }
        }

        let mut wanted = Vec::new();
        for (place, &(kind, schema, name)) in qualified.iter().enumerate() {
            let facts = facts.get(&key(kind, schema, name)).map_or(&[][..], Vec::as_slice);
            for row in facts {
                self.read_fact(row, &engines, place, &mut answers[place], &mut wanted);
            }
            let has = |table| facts.iter().any(|row| text(row, 0) == table);
            let has_right = rights.iter().any(|right| covers(right, schema, name));
            let shows_triggers = lists_triggers || has("triggers") || has_right;
            // The server's own tables have none.
            let is_users = !matches!(schema, "mysql" | "performance_schema");
            if has("tables") && !has("views") && is_users && !shows_triggers {
                self.habits.hides_triggers.store(true, Relaxed);
            }
            // Code that runs as its definer can use a table or view that the account is not shown.
            let may_be_unseen = kind == ObjectKind::Table
                && names[place].schema.is_some()
                && can_exist(&(kind, schema, name));
            if may_be_unseen && facts.is_empty() && is_users && !has_right {
                self.habits.hides_triggers.store(true, Relaxed);
                self.habits.note_hidden_view(name);
            }
        }
        if !wanted.is_empty() {
            let questions: Vec<_> = wanted.iter().map(|it| &*it.question).collect();
            let rows = self.ask_unnoticed(&questions.join("; ")).await?;
            for (number, Wanted { place, when, schema, .. }) in wanted.into_iter().enumerate() {
                let code = rows
                    .get(number)
                    .and_then(|row| source::stored(&text(row, 2), &text(row, 1), &schema));
                answers[place]
                    .push(Definition { when, body: code.map_or(Body::Hidden, Body::Code) });
            }
        }
        Ok(answers)
    }

    fn read_fact(
        &self,
        row: &[Value],
        engines: &[String],
        place: usize,
        answer: &mut Vec<Definition>,
        wanted: &mut Vec<Wanted>,
    ) {
        let mut add = |when, body| answer.push(Definition { when, body });
        let (schema, first, is_visible) = (text(row, 1), text(row, 3), text(row, 5) == "1");
        let mut fetch = |when, kind: &str| {
            let [in_schema, name] =
                [&schema, &first].map(|it| quote_identifier(it, Dialect::MySql));
            let question = format!("SHOW CREATE {kind} {in_schema}.{name}");
            wanted.push(Wanted { place, when, schema: schema.clone(), question });
        };
        match &*text(row, 0) {
            "tables" if !first.is_empty() && !engines.contains(&first) => {
                add(WRITES, Body::NotAtomic)
            }
            "columns" => {
                let column: Vec<_> = (3..row.len()).map(|at| text(row, at)).collect();
                add(Access::ALL, Body::Version(column.join(" ")));
                // Only MariaDB lets a default use a sequence or a variable. It quotes a plain string.
                if self.is_mariadb && first.contains(['(', '@']) && !first.starts_with('\'') {
                    add(
                        Access::INSERT,
                        Body::Code(source::printed(&format!("SELECT {first}"), &schema)),
                    );
                }
            }
            // To count these two as dirty would cost a reset for each plain statement.
            "views" if first.is_empty() => {
                self.habits.note_hidden_view(&text(row, 2));
                add(WRITES, Body::NotAtomic);
            }
            "triggers" if !is_visible => self.habits.hides_triggers.store(true, Relaxed),
            "views" => {
                let query = source::printed(&first, &schema);
                source::tables(&query)
                    .into_iter()
                    .for_each(|table| add(WRITES, Body::Forwards(table)));
                add(Access::ALL, Body::Code(query));
            }
            "triggers" => {
                let when = match &*text(row, 4) {
                    "INSERT" => Access::INSERT,
                    "UPDATE" => Access::UPDATE,
                    "DELETE" => Access::DELETE,
                    _ => WRITES,
                };
                fetch(when, "TRIGGER");
            }
            "routines" => match &*text(row, 4) {
                kind @ ("FUNCTION" | "PROCEDURE") if is_visible => fetch(Access::ALL, kind),
                _ => add(Access::ALL, Body::Hidden),
            },
            _ => {}
        }
    }
}
