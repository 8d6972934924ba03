//! Asks PostgreSQL's catalog what names mean.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use pool_core::Result;
use pool_core::catalog::{Body, Code, Definition, Name};
use pool_core::sql::{Access, Dialect, Effects, ObjectKind, Syntax, quote_literal};
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::PgSession;

/// Whether the function `p` is taken at its author's word. Compiled code cannot be read, and only a
/// superuser can install it or an extension. `PARALLEL SAFE` promises that it neither writes nor
/// keeps state in the session. A user's own SQL is read instead, since nothing checks such labels.
const IS_HARMLESS: &str = "(provolatile = 'i' OR proparallel = 's') \
    AND (p.oid < 16384 OR lanname IN ('c', 'internal') OR extname IS NOT NULL AND provolatile <> 'v') \
    OR coalesce(extname IN ('moddatetime', 'insert_username', 'lo', 'tcn') \
        OR (extname, proname) IN (('tablefunc', 'normal_rand'), ('postgis', 'st_estimatedextent')), false)";

const FUNCTION_DETAILS: &str = "JOIN pg_language l ON l.oid = prolang \
    LEFT JOIN LATERAL (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid \
        WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e' LIMIT 1) e ON true";

/// The query, before and after its list of names.
static LOOK_UP: LazyLock<(String, String)> = LazyLock::new(|| {
    let lines = include_str!("look_up.sql").lines().map(str::trim);
    let sql = lines.filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join(" ");
    let sql =
        sql.replace("{is_harmless}", IS_HARMLESS).replace("{function_details}", FUNCTION_DETAILS);
    let (before, after) = sql.split_once("{names}").unwrap_or_default();
    (before.to_owned(), after.to_owned())
});

/// Keeps the borrower's and the role's settings from our query. Its plan is dear enough to be
/// compiled, which would take far longer than running it.
const SETTINGS: &str = "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off; \
    SET LOCAL statement_timeout = 0; SET LOCAL max_parallel_workers_per_gather = 0";

const UNDO: &str = "ROLLBACK TO SAVEPOINT pool_look_up; RELEASE SAVEPOINT pool_look_up";

/// The catalogs that the look-up reads, each with a condition that leaves out the server's own rows.
const WATCHED: [(&str, &str); 22] = [
    ("pg_attribute", "attrelid >= 16384 AND attnum > 0"),
    ("pg_class", "relkind NOT IN ('i', 't')"),
    ("pg_proc", "oid >= 16384"),
    ("pg_type", "typelem = 0"),
    ("pg_collation", "oid >= 16384"),
    ("pg_attrdef", "true"),
    ("pg_cast", "true"),
    ("pg_constraint", "true"),
    ("pg_db_role_setting", "true"),
    ("pg_enum", "true"),
    ("pg_event_trigger", "true"),
    ("pg_extension", "true"),
    ("pg_index", "true"),
    ("pg_inherits", "true"),
    ("pg_namespace", "true"),
    ("pg_operator", "true"),
    ("pg_policy", "true"),
    ("pg_rewrite", "true"),
    ("pg_sequence", "true"),
    ("pg_trigger", "true"),
    ("pg_ts_config", "true"),
    ("pg_ts_dict", "true"),
];

impl PgSession {
    pub(super) async fn definitions(&self, names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        let asked: Vec<_> = names.iter().enumerate().map(values_row).collect();
        let (before, after) = &*LOOK_UP;
        let mut definitions = vec![Vec::new(); names.len()];
        for row in self
            .read_catalog(&[before, &asked.join(","), after].map(String::as_str).concat())
            .await?
        {
            let column = |place: usize| row.try_get(place).ok().flatten().unwrap_or_default();
            if column(2) == "cached sequences" {
                self.sequences.are_cached.store(true, Relaxed);
            } else if let Some(list) =
                column(0).parse().ok().and_then(|at: usize| definitions.get_mut(at))
                && (column(2) != "setting" || changes_parsing(column(3)))
            {
                let body = body(column(2), [column(3), column(4), column(5)]);
                list.push(Definition { when: access(column(1)), body });
            }
        }
        Ok(definitions)
    }

    /// Every change to a catalog's row gives it the id of another transaction.
    pub(super) async fn fingerprint(&self) -> Result<Option<String>> {
        let sums = WATCHED.map(|(catalog, condition)| {
            format!(
                "(SELECT count(*) || ':' || sum(xmin::text::int8) FROM {catalog} WHERE {condition})"
            )
        });
        let rows =
            self.read_catalog(&format!("SELECT concat_ws(' ', {})", sums.join(", "))).await?;
        Ok(rows.first().and_then(|row| row.try_get(0).ok().flatten()).map(str::to_owned))
    }

    /// Inside a transaction a savepoint undoes the settings, and a failure.
    async fn read_catalog(&self, query: &str) -> Result<Vec<SimpleQueryRow>> {
        let in_transaction = self.wire.server.in_transaction.load(Relaxed);
        let sql = match in_transaction {
            true => format!("SAVEPOINT pool_look_up; {SETTINGS}; {query}; {UNDO}"),
            false => format!("{SETTINGS}; {query}"),
        };
        let reply = self.wire.simple_query(&sql).await;
        if reply.is_err() && in_transaction {
            self.wire.simple_query(UNDO).await?;
        }
        let rows = reply?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }
}

fn values_row((place, name): (usize, &Name)) -> String {
    let kind = match name.kind {
        _ if name.is_database() => "database",
        ObjectKind::Function => "function",
        ObjectKind::Table => "table",
        ObjectKind::Type => "type",
        ObjectKind::Operator => "operator",
    };
    // No name holds a NUL, and the server would refuse the whole query over one.
    let literal = |text: &str| quote_literal(&text.replace('\0', " "), Dialect::Postgres);
    let schema = name.schema.as_deref().map_or_else(|| "NULL".to_owned(), literal);
    format!("({place},'{kind}',{schema}::text,{})", literal(&name.name))
}

fn changes_parsing(setting: &str) -> bool {
    Effects::of(&format!("SET LOCAL {setting}"), Syntax::new(Dialect::Postgres)).changes_parsing
}

fn access(letters: &str) -> Access {
    let each = letters.chars().map(|letter| match letter {
        'I' => Access::INSERT,
        'U' => Access::UPDATE,
        'D' => Access::DELETE,
        'X' => Access::DEFINE,
        _ => Access::READ,
    });
    each.reduce(Access::union).unwrap_or(Access::READ)
}

fn body(what: &str, details: [&str; 3]) -> Body {
    let code = |text: &str, parameters: &str, is_immutable| {
        Body::Code(Code {
            text: text.to_owned(),
            parameters: parameters.split(',').map(str::to_owned).collect(),
            syntax: Syntax::new(Dialect::Postgres),
            schema: None,
            is_immutable,
        })
    };
    let name = |kind, schema: &str, name: &str| Name {
        kind,
        schema: Some(schema.into()),
        name: name.into(),
    };
    match (what, details) {
        ("version", [version, ..]) => Body::Version(version.to_owned()),
        ("login", [settings, ..]) => Body::LoginSettings(settings.to_owned()),
        ("built-in", [is_harmless, ..]) => Body::BuiltIn { is_harmless: is_harmless == "true" },
        // As text, so that the word lists judge it as they would in a statement.
        ("built-in call", [_, function, _]) => code(&format!("SELECT {function}()"), "", false),
        ("code", [text, parameters, volatility]) => code(text, parameters, volatility == "i"),
        ("routine", [language, ..]) => Body::Routine { is_procedural: language != "sql" },
        ("setting", _) => Body::OwnSettings,
        ("row function", [schema, function, _]) => {
            Body::RowFunction(name(ObjectKind::Function, schema, function))
        }
        ("function", [schema, function, _]) => {
            Body::Uses(name(ObjectKind::Function, schema, function), Access::READ)
        }
        ("type", [schema, used, _]) => {
            Body::Uses(name(ObjectKind::Type, schema, used), Access::READ)
        }
        ("table", [schema, table, "="]) => Body::Forwards(name(ObjectKind::Table, schema, table)),
        ("table", [schema, table, letters]) => {
            Body::Uses(name(ObjectKind::Table, schema, table), access(letters))
        }
        ("write", _) => Body::Write,
        ("sequence", _) => Body::Sequence,
        ("foreign", _) => Body::Foreign,
        _ => Body::Hidden,
    }
}
