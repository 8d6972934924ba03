//! Names of tables and functions, and lists of them.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use pool_core::sql::Dialect;
use pool_core::{Error, Result};

/// A name in lower case and without quotes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Name<'a> {
    pub(super) schema: Option<Cow<'a, str>>,
    pub(super) object: Cow<'a, str>,
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.object),
            None => f.write_str(&self.object),
        }
    }
}

pub(super) fn lower(text: Cow<'_, str>) -> Cow<'_, str> {
    let is_lower = text.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase());
    if is_lower { text } else { text.to_lowercase().into() }
}

/// A setting's names, each with the schemas it was given with. `None` stands for any.
#[derive(Debug)]
pub(super) struct NameList(HashMap<String, Vec<Option<String>>>);

impl NameList {
    /// Entries of the form `name` or `schema.name`.
    pub(super) fn qualified(setting: &str, entries: &[String]) -> Result<Self> {
        Self::new(setting, entries, |entry| match entry.split_once('.') {
            Some((schema, object)) => (Some(schema), object),
            None => (None, entry),
        })
    }

    /// Entries in which a dot is part of the name.
    pub(super) fn plain(setting: &str, entries: &[String]) -> Result<Self> {
        Self::new(setting, entries, |entry| (None, entry.trim_start_matches("@@")))
    }

    fn new(
        setting: &str,
        entries: &[String],
        split: fn(&str) -> (Option<&str>, &str),
    ) -> Result<Self> {
        let clean = |part: &str| part.trim().trim_matches(['"', '`']).to_lowercase();
        let mut names = HashMap::<_, Vec<_>>::default();
        for entry in entries {
            let (schema, object) = split(entry);
            // Reject an entry that can match nothing, because it would silently leave the rule off.
            if entry.contains(['*', '%'])
                || object.is_empty()
                || schema.is_some_and(|schema| schema.is_empty() || object.contains('.'))
            {
                return Err(Error::config(format!(
                    "filter.wall.{setting}: {entry:?} is not a name. There are no wildcards, and \
                     at most a schema goes before a name"
                )));
            }
            names.entry(clean(object)).or_default().push(schema.map(clean));
        }
        Ok(Self(names))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, object: &str) -> bool {
        self.0.contains_key(object)
    }

    /// Matching for deny lists. A name without a schema could be in any schema, so it matches them
    /// all.
    pub(super) fn may_match(&self, name: &Name<'_>) -> bool {
        self.schemas(name)
            .any(|own| own.is_none() || name.schema.is_none() || own == name.schema.as_deref())
    }

    /// Matching for permit lists. A name without a schema is assumed to be in `default_schema`.
    pub(super) fn matches_in(&self, name: &Name<'_>, default_schema: &str) -> bool {
        let schema = name.schema.as_deref().unwrap_or(default_schema);
        self.schemas(name).any(|own| own.is_none_or(|own| own == schema))
    }

    fn schemas(&self, name: &Name<'_>) -> impl Iterator<Item = Option<&str>> {
        self.0.get(&*name.object).into_iter().flatten().map(Option::as_deref)
    }
}

/// Whether the function sleeps, uses the server's files, or reaches the operating system or the network.
#[rustfmt::skip]
pub(super) fn is_dangerous_function(function: &str, dialect: Dialect) -> bool {
    match dialect {
        Dialect::Postgres => function.starts_with("pg_ls_") || matches!(function,
            "pg_sleep" | "pg_sleep_for" | "pg_sleep_until"
            | "pg_read_file" | "pg_read_file_old" | "pg_read_binary_file" | "pg_stat_file"
            | "lo_import" | "lo_export" | "pg_hba_file_rules" | "pg_show_all_file_settings"
            // The adminpack and dblink extensions.
            | "pg_file_read" | "pg_file_write" | "pg_file_rename" | "pg_file_unlink" | "pg_file_sync"
            | "pg_file_length" | "pg_logdir_ls"
            | "dblink" | "dblink_exec" | "dblink_connect" | "dblink_connect_u" | "dblink_open"
            | "dblink_send_query"
        ),
        Dialect::MySql => matches!(function,
            "sleep" | "benchmark" | "load_file"
            // These wait for as long as they are told to.
            | "master_pos_wait" | "source_pos_wait" | "master_gtid_wait"
            | "wait_for_executed_gtid_set" | "wait_until_sql_thread_after_gtids"
            // The lib_mysqludf_sys plug-in.
            | "sys_exec" | "sys_eval" | "sys_get" | "sys_set" | "sys_bineval"
        ),
        // SQLite's functions. Standard SQL may be sent to any database, so check the other
        // dialects' functions too.
        _ => matches!(function, "load_extension" | "readfile" | "writefile" | "edit" | "fts3_tokenizer")
            || is_dangerous_function(function, Dialect::Postgres)
            || is_dangerous_function(function, Dialect::MySql),
    }
}

/// What a function takes in its string arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StringArguments {
    /// The first argument is a query.
    Query,
    /// `crosstab`: a query, and then another or a number.
    Queries,
    /// `ts_rewrite`: a query, as the second of two.
    SecondQuery,
    /// The first argument is a setting's name.
    Setting,
}

/// What the function's string arguments mean, if a rule must inspect them.
#[rustfmt::skip]
pub(super) fn string_arguments(function: &str, dialect: Dialect) -> Option<StringArguments> {
    Some(match (dialect, function) {
        (Dialect::Postgres,
            "query_to_xml" | "query_to_xmlschema" | "query_to_xml_and_xmlschema" | "ts_stat"
            | "crosstab2" | "crosstab3" | "crosstab4")
        | (Dialect::MySql, "execute_prepared_stmt") => StringArguments::Query,
        (Dialect::Postgres, "crosstab") => StringArguments::Queries,
        (Dialect::Postgres, "ts_rewrite") => StringArguments::SecondQuery,
        (Dialect::Postgres, "current_setting" | "set_config") => StringArguments::Setting,
        _ => return None,
    })
}

/// Whether the table holds passwords or their hashes.
#[rustfmt::skip]
pub(super) fn is_credential_table(schema: &str, table: &str, dialect: Dialect) -> bool {
    match (dialect, schema) {
        (Dialect::Postgres, "pg_catalog") => matches!(table,
            "pg_authid" | "pg_shadow" | "pg_user_mapping" | "pg_user_mappings" | "pg_subscription"
            | "pg_hba_file_rules"
        ),
        (Dialect::MySql, "mysql") => matches!(table,
            "user" | "global_priv" | "password_history" | "servers" | "slave_master_info"
        ),
        // PostgreSQL's `information_schema`, which can be put on the search path.
        (Dialect::Postgres, _) => matches!(table, "user_mapping_options" | "_pg_user_mappings"),
        _ => false,
    }
}

/// Whether the table lists all the server's variables.
#[rustfmt::skip]
pub(super) fn is_variable_table(schema: &str, table: &str) -> bool {
    matches!((schema, table),
        ("pg_catalog", "pg_settings" | "pg_file_settings")
        | ("performance_schema" | "information_schema",
            "global_variables" | "session_variables" | "system_variables" | "variables_by_thread"
            | "persisted_variables")
    )
}
