//! Judging one statement by its verb. A verb that is not listed may do anything.

use super::calls::Place;
use super::{Context, Control, Facts};
use crate::sql::Dialect::{MySql, Postgres};
use crate::sql::split::object_kind;
use crate::sql::token::Tokens;
use crate::sql::{Token, TokenKind};

/// Settings, and words of `SET` statements, that bear on how text is read or resolved. PostgreSQL
/// fixes the value of a date literal when it prepares a statement, hence the time settings.
#[rustfmt::skip]
const PARSING_SETTINGS: &[&str] = &[
    "role", "names",
    // PostgreSQL
    "search_path", "schema", "authorization", "session_authorization", "client_encoding",
    "standard_conforming_strings", "backslash_quote", "array_nulls", "transform_null_equals",
    "datestyle", "intervalstyle", "timezone", "zone",
    // MySQL
    "sql_mode", "old_mode", "charset", "character", "char", "character_set_client",
    "character_set_connection", "character_set_results", "collation_connection",
];

pub(super) fn is_parsing_setting(name: &str) -> bool {
    PARSING_SETTINGS.iter().any(|setting| setting.eq_ignore_ascii_case(name))
}

impl Facts {
    fn anything() -> Self {
        Self { may_commit: true, changes_parsing: true, ..Self::write() }.dirty()
    }

    fn write() -> Self {
        Self { writes: true, ..Self::default() }
    }

    /// Its whole effect is state that ends with the transaction, unless made [`dirty`](Self::dirty).
    fn state() -> Self {
        Self { only_session: true, ..Self::default() }
    }

    fn control(control: Control, open_after: Option<bool>) -> Self {
        let commits = control == Control::Commit;
        let control = Some(control);
        Self { control, open_after, writes: commits, may_commit: commits, ..Self::state() }
    }

    fn dirty(self) -> Self {
        Self { dirties: true, ..self }
    }
}

impl Context<'_> {
    pub(super) fn statement(self, tokens: &[Token<'_>]) -> Facts {
        let mut buffer = [0; 10];
        let verb = verb(tokens, &mut buffer);
        match (self.dialect, verb) {
            (_, b"explain") | (MySql, b"describe" | b"desc") => self.explain(tokens),
            (MySql, b"analyze")
                if tokens.at(1).is_word("format") || is_explainable(tokens.at(1)) =>
            {
                self.explain(tokens)
            }
            // MariaDB's settings for one statement.
            (MySql, b"set") if tokens.at(1).is_word("statement") => {
                let inner = tokens.iter().position(|token| token.is_word("for"));
                let (settings, inner) = tokens.split_at(inner.map_or(0, |at| at + 1));
                let (settings, facts) = (self.scan(settings, Place::Query), self.plain(inner));
                let writes = facts.writes || settings.writes;
                Facts { dirties: facts.dirties || settings.dirties, writes, ..facts }
            }
            (MySql, b"begin" | b"if" | b"case" | b"loop" | b"while" | b"repeat" | b"for")
                if tokens.len() > 2 =>
            {
                let starts = tokens.has_phrase(&["start", "transaction"]);
                Facts { open_after: starts.then_some(true), ..Facts::anything() }
            }
            _ => self.plain(tokens),
        }
    }

    /// A statement that wraps no other.
    fn plain(self, tokens: &[Token<'_>]) -> Facts {
        let mut buffer = [0; 10];
        let mysql = self.dialect == MySql;
        let second = tokens.at(1);
        let scanned = || self.scan(tokens, Place::Query);
        match (self.dialect, verb(tokens, &mut buffer)) {
            (_, b"select" | b"with" | b"values" | b"table" | b"(") => scanned(),
            (_, b"insert" | b"update" | b"delete") | (Postgres, b"merge") | (MySql, b"replace") => {
                Facts { writes: true, only_session: false, ..scanned() }
            }
            (_, b"show") => {
                let only_session = mysql && second.is_any_word(&["warnings", "errors", "count"]);
                let filter = tokens.iter().position(|token| token.is_word("where"));
                let filter = tokens.from(filter.unwrap_or(tokens.len()));
                Facts { only_session, ..self.scan(filter, Place::Query) }
            }

            (_, b"begin") => {
                Facts { may_commit: mysql, ..Facts::control(Control::Begin, Some(true)) }
            }
            (_, b"start") if second.is_word("transaction") => {
                Facts { may_commit: mysql, ..Facts::control(Control::Begin, Some(true)) }
            }
            (Postgres, b"commit" | b"rollback") if second.is_word("prepared") => Facts::write(),
            (_, b"commit") | (Postgres, b"end") => finish(Control::Commit, tokens),
            (_, b"rollback") if tokens.has_phrase(&["to"]) => {
                Facts::control(Control::RollbackTo, None)
            }
            (_, b"rollback") | (Postgres, b"abort") => finish(Control::Rollback, tokens),
            (_, b"savepoint") => Facts::control(Control::Savepoint, None),
            (_, b"release") => Facts::control(Control::Release, None),
            (Postgres, b"prepare") if tokens.at(2).kind == TokenKind::String => {
                Facts::control(Control::Commit, Some(false))
            }
            (MySql, b"xa") => xa(second),

            (Postgres, b"set") => postgres_set(tokens),
            (MySql, b"set") => self.mysql_set(tokens),
            (Postgres, b"reset") | (MySql, b"use") => {
                Facts { changes_parsing: true, ..Facts::state().dirty() }
            }
            (Postgres, b"discard") => Facts {
                drops_prepared: second.is_word("all"),
                changes_parsing: true,
                ..Facts::state().dirty()
            },
            (_, b"deallocate") => Facts {
                drops_prepared: !mysql && tokens.has_phrase(&["all"]),
                ..Facts::state().dirty()
            },
            (MySql, b"drop") if second.is_word("prepare") => Facts::state().dirty(),
            (_, b"prepare") | (Postgres, b"listen" | b"unlisten" | b"load") => {
                Facts::state().dirty()
            }
            (Postgres, b"lock" | b"close") => Facts::state(),
            (MySql, b"lock" | b"unlock") => Facts { may_commit: true, ..Facts::state().dirty() },
            (Postgres, b"declare") => {
                let query = scanned();
                let dirties = query.dirties || tokens.has_phrase(&["with", "hold"]);
                Facts { dirties, only_session: true, ..query }
            }
            // The cursor's query runs now, and may call anything.
            (Postgres, b"fetch" | b"move") => Facts { writes: true, ..Facts::state() },
            (MySql, b"handler") => Facts { only_session: true, ..scanned().dirty() },
            (MySql, b"do") => scanned().dirty(),
            (Postgres, b"execute") => Facts { may_commit: false, ..Facts::anything() },

            (Postgres, b"copy") => {
                let query = self.scan(tokens, Place::Copy);
                let writes = query.writes || !tokens.has_phrase(&["to", "stdout"]);
                Facts { writes, only_session: false, ..query }
            }
            (MySql, b"load") if second.is_any_word(&["data", "xml"]) => {
                let facts = scanned();
                let assigns = tokens.iter().any(|token| token.kind == TokenKind::UserVariable);
                Facts { dirties: facts.dirties || assigns, ..Facts::write() }
            }
            (_, b"create" | b"alter" | b"drop") => self.definition(tokens),
            (_, b"truncate" | b"grant" | b"revoke" | b"analyze")
            | (
                Postgres,
                b"analyse" | b"vacuum" | b"reindex" | b"cluster" | b"refresh" | b"comment",
            )
            | (Postgres, b"checkpoint" | b"notify" | b"reassign" | b"security" | b"import")
            | (MySql, b"rename" | b"optimize" | b"repair" | b"check") => {
                Facts { may_commit: mysql, ..Facts::write() }
            }
            (MySql, b"checksum" | b"help") => Facts::default(),
            (MySql, b"kill") => Facts { dirties: scanned().dirties, ..Facts::write() },
            (MySql, b"flush") => Facts {
                only_session: tokens.has_phrase(&["read", "lock"])
                    || tokens.has_phrase(&["for", "export"]),
                changes_parsing: false,
                ..Facts::anything()
            },
            _ => Facts::anything(),
        }
    }

    /// Planning alone may call the statement's functions; only `ANALYZE` carries out its writes.
    fn explain(self, tokens: &[Token<'_>]) -> Facts {
        let start = tokens.iter().position(is_explainable).unwrap_or(tokens.len());
        let (options, inner) = tokens.split_at(start);
        let mut facts = if options.iter().any(|t| t.is_name("analyze") || t.is_name("analyse")) {
            self.plain(inner)
        } else {
            let place =
                if inner.at(0).is_word("create") { Place::Definition } else { Place::Query };
            let calls = self.scan_calls(inner, place);
            let executes = inner.at(0).is_word("execute");
            Facts { dirties: calls.dirties || executes, writes: calls.writes, ..Facts::default() }
        };
        facts.dirties |= options.has_phrase(&["into"]);
        Facts { only_session: false, ..facts }
    }

    fn mysql_set(self, tokens: &[Token<'_>]) -> Facts {
        let mut facts = Facts { only_session: true, ..self.scan(tokens, Place::Query).dirty() };
        let mut depth = 0_usize;
        for (index, token) in tokens.iter().enumerate() {
            match token.kind {
                TokenKind::OpenParen => depth += 1,
                TokenKind::CloseParen => depth = depth.saturating_sub(1),
                _ if index == 0 || depth == 0 && token.kind == TokenKind::Comma => {
                    mysql_assignment(tokens.from(index + 1), &mut facts);
                }
                _ => {}
            }
        }
        if tokens.at(1).is_any_word(&["password", "default"]) {
            facts = Facts { may_commit: true, ..Facts::write() };
        }
        Facts { only_session: !facts.writes, ..facts }
    }

    /// `CREATE`, `ALTER` and `DROP`.
    fn definition(self, tokens: &[Token<'_>]) -> Facts {
        let (modifiers, rest) = tokens.split_at(object_kind(tokens).min(tokens.len()));
        let (verb, kind) = (tokens.at(0), rest.at(0));
        let mysql = self.dialect == MySql;
        let evaluated =
            !verb.is_word("drop") && kind.is_any_word(&["table", "view", "index", "domain"]);
        let calls = if !evaluated {
            Facts::default()
        } else if mysql {
            // MySQL allows a stored function only in the query, not in defaults, checks or keys.
            let query = (0..rest.len()).find(|&at| {
                rest[at].is_any_word(&["select", "values"]) && !rest.at(at + 1).is_word("less")
            });
            self.scan_calls(rest.from(query.unwrap_or(rest.len())), Place::Query)
        } else {
            let place = if verb.is_word("alter") {
                Place::Alteration
            } else if kind.is_word("index") {
                Place::Index
            } else {
                Place::Definition
            };
            self.scan_calls(rest, place)
        };
        let mut facts = Facts { writes: true, only_session: false, may_commit: mysql, ..calls };

        if modifiers.iter().any(|token| token.is_any_word(&["temp", "temporary"]))
            || !mysql && tokens.iter().any(names_temporary_schema)
        {
            facts.dirties |= !tokens.has_phrase(&["on", "commit", "drop"]);
            facts.only_session = verb.is_word("create") || mysql;
            facts.may_commit &= !kind.is_word("table");
        }
        // An extension's script can load code and change settings.
        facts.dirties |=
            kind.is_word("extension") || !mysql && tokens.has_phrase(&["as", "execute"]);
        // Dropping the current database leaves the session without one.
        if mysql
            && kind.is_any_word(&["database", "schema"])
            && (verb.is_word("drop") || modifiers.has_phrase(&["replace"]))
        {
            facts = Facts::anything();
        }
        facts
    }
}

/// The first token in lower case; empty if it is too long to be a verb.
fn verb<'b>(tokens: &[Token<'_>], buffer: &'b mut [u8; 10]) -> &'b [u8] {
    let text = tokens.at(0).text.as_bytes();
    let Some(verb) = buffer.get_mut(..text.len()) else {
        return &[];
    };
    verb.copy_from_slice(text);
    verb.make_ascii_lowercase();
    verb
}

fn is_explainable(token: &Token<'_>) -> bool {
    token.is_any_word(&[
        "select", "with", "values", "insert", "update", "delete", "replace", "merge", "create",
        "execute", "declare", "refresh",
    ])
}

pub(super) fn names_temporary_schema(token: &Token<'_>) -> bool {
    let name = token.name();
    name.is_some_and(|name| {
        name.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("pg_temp"))
    })
}

/// `COMMIT` or `ROLLBACK`. MySQL's `RELEASE` option closes the connection.
fn finish(control: Control, tokens: &[Token<'_>]) -> Facts {
    Facts {
        dirties: tokens.has_phrase(&["release"]) && !tokens.has_phrase(&["no", "release"]),
        ..Facts::control(control, Some(tokens.has_phrase(&["and", "chain"])))
    }
}

/// A plain `ROLLBACK` cannot end an XA transaction, so starting one makes the session dirty. Any
/// session may finish a prepared one.
fn xa(action: &Token<'_>) -> Facts {
    let finish = |control| Facts {
        only_session: false,
        writes: true,
        ..Facts::control(control, Some(false))
    };
    if action.is_any_word(&["start", "begin"]) {
        Facts::control(Control::Begin, Some(true)).dirty()
    } else if action.is_word("commit") {
        finish(Control::Commit)
    } else if action.is_word("rollback") {
        finish(Control::Rollback)
    } else if action.is_word("recover") {
        Facts::default()
    } else {
        Facts { writes: action.is_word("prepare"), ..Facts::state().dirty() }
    }
}

fn postgres_set(tokens: &[Token<'_>]) -> Facts {
    // `local.x` is the name of a custom setting.
    let until_commit = tokens.at(1).is_any_word(&["local", "transaction", "constraints"])
        && tokens.at(2).kind != TokenKind::Dot;
    let changes_parsing = (1..4).any(|at| {
        tokens.before(at, 1).kind != TokenKind::Dot
            && tokens.at(at).name().is_some_and(|name| is_parsing_setting(&name))
    });
    Facts { dirties: !until_commit, changes_parsing, ..Facts::state() }
}

/// Notes what the assignment at the start of `tokens` does.
fn mysql_assignment(tokens: &[Token<'_>], facts: &mut Facts) {
    const SERVER_WIDE: &[&str] = &["global", "persist", "persist_only"];
    // `GLOBAL x`, `@@global.x` and `@@global . x` alike yield the scope and then the name.
    let target = tokens.iter().take(4).take_while(|token| !matches!(token.text, "=" | ":=" | ","));
    let value = tokens.at(target.clone().count() + 1);
    let parts = target
        .filter(|token| token.kind != TokenKind::UserVariable)
        .flat_map(|token| token.text.split(['@', '.', '`', '"', '\'']));
    for part in parts {
        if SERVER_WIDE.iter().any(|scope| scope.eq_ignore_ascii_case(part)) {
            facts.writes = true;
            return;
        }
        facts.changes_parsing |= is_parsing_setting(part);
        if part.eq_ignore_ascii_case("autocommit") {
            let on = value.text == "1" || value.is_any_word(&["on", "true", "default"]);
            let off = value.text == "0" || value.is_any_word(&["off", "false"]);
            facts.autocommit = Some(on);
            facts.may_commit |= !off;
        }
    }
}
