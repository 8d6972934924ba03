//! Judging one statement by its verb. A verb that is not listed may do anything.

use super::calls::last_part;
use super::references::{Access, ObjectKind};
use super::scan::{Place, Until};
use super::{Control, Facts, Kind, Reader};
use crate::sql::Dialect::{MySql, Postgres};
use crate::sql::split::is_mysql_compound;
use crate::sql::token::Tokens;
use crate::sql::window::Walk;
use crate::sql::{Token, TokenKind};

impl Reader<'_, '_> {
    /// Reads the statement that starts here, as far as anything in it can run.
    pub(super) fn statement(&mut self) -> Facts {
        self.known_statement().unwrap_or_else(|| self.anything(Kind::Other))
    }

    /// The same, but reads nothing if the verb is not known.
    pub(super) fn known_statement(&mut self) -> Option<Facts> {
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        Some(match (self.syntax.dialect, first.keyword(&mut [0; 16])) {
            (_, b"explain") | (MySql, b"describe" | b"desc") => self.explain(),
            (MySql, b"analyze") if second.is_word("format") || is_explainable(&second) => {
                self.explain()
            }
            // MariaDB's settings for one statement.
            (MySql, b"set")
                if second.is_word("statement") && self.window.peek(2).is_identifier() =>
            {
                let settings = self.scan(Place::Query, Until::Word("for"));
                self.window.advance(usize::from(!self.window.is_at_stop()));
                let facts = self.plain().unwrap_or_else(|| self.anything(Kind::Other));
                Facts { writes: facts.writes || settings.writes, ..facts }
            }
            (MySql, _) if is_mysql_compound(self.window.rest()) => {
                let starts = self.window.rest().has_phrase(&["start", "transaction"]);
                self.pass_whole_statement();
                Facts { open_after: starts.then_some(true), ..self.anything(Kind::Call) }
            }
            _ => return self.plain(),
        })
    }

    /// A statement that wraps no other.
    fn plain(&mut self) -> Option<Facts> {
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        let mysql = !self.is_postgres();
        Some(match (self.syntax.dialect, first.keyword(&mut [0; 16])) {
            (_, b"select" | b"with" | b"values" | b"table") => self.query(Place::Query, Until::End),
            _ if first.kind == TokenKind::OpenParen => self.query(Place::Query, Until::End),
            (_, b"insert" | b"update" | b"delete") | (Postgres, b"merge") | (MySql, b"replace") => {
                self.scan(Place::Query, Until::End);
                Facts::write(Kind::Write)
            }
            (_, b"show") => {
                let only_session = mysql && second.is_any_word(&["warnings", "errors", "count"]);
                self.effects.reads_leftovers |= only_session;
                self.effects.reads_variables |= mysql && second.is_word("user_variables");
                self.pass_until(|rest| rest[0].is_word("where"));
                Facts { only_session, ..self.query(Place::Query, Until::End) }
            }
            (MySql, b"get") => {
                self.effects.reads_leftovers = true;
                self.assigning_variables();
                Facts::state(Kind::Other)
            }

            (_, b"begin") => self.begin(),
            (_, b"start") if second.is_word("transaction") => self.begin(),
            (Postgres, b"commit" | b"rollback") if second.is_word("prepared") => {
                Facts::write(Kind::Control)
            }
            (_, b"commit") | (Postgres, b"end") => self.end(Control::Commit),
            (_, b"rollback") if self.has_phrase(&["to"]) => self.control(Control::RollbackTo, None),
            (_, b"rollback") | (Postgres, b"abort") => self.end(Control::Rollback),
            (_, b"savepoint") => self.control(Control::Savepoint, None),
            (_, b"release") => self.control(Control::Release, None),
            (Postgres, b"prepare") if self.window.head().at(2).kind == TokenKind::String => {
                self.control(Control::Commit, Some(false))
            }
            (MySql, b"xa") => self.xa(&second),

            (Postgres, b"set" | b"reset") => self.postgres_set(),
            (MySql, b"set") => self.mysql_set(),
            (Postgres, b"discard") | (MySql, b"use") => {
                self.effects.drops_prepared |= !mysql && second.is_word("all");
                self.effects.changes_parsing = true;
                self.session_state(Kind::Set)
            }
            (_, b"deallocate") => {
                self.effects.drops_prepared |= !mysql && self.has_phrase(&["all"]);
                self.session_state(Kind::Other)
            }
            (MySql, b"drop") if second.is_word("prepare") => self.session_state(Kind::Other),
            (_, b"prepare") => {
                self.effects.is_opaque |= self.routine.is_some();
                self.effects.reads_variables |= self.window.peek(3).kind == TokenKind::UserVariable;
                self.session_state(Kind::Other)
            }
            (Postgres, b"listen" | b"unlisten") => self.session_state(Kind::Other),
            (Postgres, b"load") => {
                self.effects.outlasts_reset = true;
                self.session_state(Kind::Other)
            }
            (Postgres, b"lock" | b"close") => Facts::state(Kind::Other),
            (MySql, b"lock" | b"unlock") => {
                self.effects.may_commit = true;
                self.session_state(Kind::Other)
            }
            (Postgres, b"declare") => {
                self.effects.dirties_session |= self.has_phrase(&["with", "hold"]);
                Facts {
                    kind: Kind::Other,
                    only_session: true,
                    ..self.query(Place::Query, Until::End)
                }
            }
            // The cursor's query runs now, and may call anything.
            (Postgres, b"fetch" | b"move") => Facts { writes: true, ..Facts::state(Kind::Query) },
            (MySql, b"handler") => {
                self.effects.dirties_session = true;
                Facts { only_session: true, ..self.query(Place::Query, Until::End) }
            }

            (_, b"call") => self.call(),
            (MySql, b"do") => {
                self.effects.dirties_session |= self.routine.is_none();
                Facts { kind: Kind::Call, ..self.query(Place::Query, Until::End) }
            }
            (Postgres, b"do") | (MySql, b"execute") => {
                self.scan(Place::Query, Until::End);
                self.anything(Kind::Call)
            }
            (Postgres, b"execute") => {
                // It cannot end the transaction, even in a routine.
                self.effects.add_unseen_code();
                self.effects.changes_parsing = true;
                self.effects.changes_schema = true;
                Facts::write(Kind::Call)
            }

            (Postgres, b"copy") => {
                let seen = self.scan(Place::Copy, Until::End);
                let changes_rows = seen.changes_rows || seen.from_outside;
                let kind = if changes_rows { Kind::Write } else { Kind::Query };
                Facts {
                    writes: changes_rows || seen.writes || !seen.to_stdout,
                    ..Facts::read(kind)
                }
            }
            (MySql, b"load") if second.is_any_word(&["data", "xml"]) => {
                self.assigning_variables();
                Facts::write(Kind::Write)
            }
            (_, b"create" | b"alter" | b"drop") => self.definition(),
            (_, b"truncate") => self.upkeep(Kind::Ddl, Some(Access::DELETE)),
            (_, b"grant" | b"revoke")
            | (Postgres, b"reassign" | b"security" | b"import")
            | (MySql, b"rename") => {
                self.effects.changes_schema = true;
                self.upkeep(
                    Kind::Ddl,
                    second.is_any_word(&["table", "tables"]).then_some(Access::DEFINE),
                )
            }
            (Postgres, b"comment") => self.upkeep(Kind::Ddl, None),
            (Postgres, b"checkpoint" | b"notify") => self.upkeep(Kind::Other, None),
            (_, b"analyze")
            | (Postgres, b"analyse" | b"vacuum" | b"reindex" | b"cluster" | b"refresh")
            | (MySql, b"optimize" | b"repair" | b"check") => {
                self.upkeep(Kind::Other, Some(Access::DEFINE))
            }
            (MySql, b"checksum" | b"help") => Facts::read(Kind::Query),
            (MySql, b"kill") => {
                self.window.advance(1 + usize::from(second.is_any_word(&["query", "connection"])));
                self.scan(Place::Expression, Until::End);
                Facts::write(Kind::Other)
            }
            (MySql, b"flush") => {
                self.effects.dirties_session = true;
                self.effects.may_commit = true;
                let only_session =
                    self.has_phrase(&["read", "lock"]) || self.has_phrase(&["for", "export"]);
                Facts { only_session, ..Facts::write(Kind::Other) }
            }
            _ => return None,
        })
    }

    fn has_phrase(&self, words: &[&str]) -> bool {
        self.window.head().has_phrase(words)
    }

    pub(super) fn anything(&mut self, kind: Kind) -> Facts {
        self.effects.add_anything();
        Facts::write(kind)
    }

    /// A statement whose whole effect is state that outlasts the transaction.
    fn session_state(&mut self, kind: Kind) -> Facts {
        self.effects.dirties_session = true;
        Facts::state(kind)
    }

    /// Reads a statement that may assign to any user variable that it names.
    fn assigning_variables(&mut self) -> bool {
        let seen = self.scan(Place::Query, Until::End);
        self.effects.dirties_session |= seen.variable;
        seen.writes
    }

    /// A command that holds no expression. With `access`, it is followed by tables.
    fn upkeep(&mut self, kind: Kind, access: Option<Access>) -> Facts {
        self.effects.may_commit |= !self.is_postgres();
        if let Some(access) = access {
            self.list_of_tables(access);
        }
        Facts::write(kind)
    }

    fn call(&mut self) -> Facts {
        self.calls_procedure = true;
        let tokens = self.window.rest();
        let name = last_part(tokens, 1);
        if self.references.add_named(ObjectKind::Function, tokens, name, false).is_none()
            || tokens.at(2).is_word("uescape")
            || tokens.at(name + 1).is_word("uescape")
        {
            return self.anything(Kind::Call);
        }
        self.window.advance(name + 1);
        // A variable may be passed for an OUT parameter.
        Facts { writes: self.assigning_variables(), ..Facts::read(Kind::Call) }
    }

    /// Planning alone may call the statement's functions; only `ANALYZE` carries out its writes.
    fn explain(&mut self) -> Facts {
        let (mut runs, mut assigns) = (false, false);
        self.pass_until(|rest| {
            runs |= rest[0].is_name("analyze") || rest[0].is_name("analyse");
            assigns |= rest[0].is_word("into");
            is_explainable(&rest[0])
        });
        self.effects.dirties_session |= assigns;
        let verb = self.window.peek(0);
        let facts = if runs && !self.window.is_at_stop() {
            self.plain().unwrap_or_else(|| self.anything(Kind::Other))
        } else {
            if verb.is_word("execute") {
                self.effects.is_opaque = true;
                self.effects.dirties_session = true;
            }
            let place = if verb.is_word("create") { Place::Definition } else { Place::Query };
            Facts { writes: self.scan(place, Until::End).writes, ..Facts::read(Kind::Query) }
        };
        Facts { kind: Kind::Query, only_session: false, ..facts }
    }

    fn control(&mut self, control: Control, open_after: Option<bool>) -> Facts {
        let commits = control == Control::Commit;
        self.effects.may_commit |= commits;
        Facts { control: Some(control), open_after, writes: commits, ..Facts::state(Kind::Control) }
    }

    /// MySQL commits an open transaction first.
    fn begin(&mut self) -> Facts {
        self.effects.may_commit |= !self.is_postgres();
        self.control(Control::Begin, Some(true))
    }

    /// `COMMIT` or `ROLLBACK`. MySQL's `RELEASE` option closes the connection.
    fn end(&mut self, control: Control) -> Facts {
        self.effects.dirties_session |=
            self.has_phrase(&["release"]) && !self.has_phrase(&["no", "release"]);
        // What a routine does after a ROLLBACK is outside the caller's transaction.
        self.effects.may_commit |= self.routine.is_some();
        self.control(control, Some(self.has_phrase(&["and", "chain"])))
    }

    /// A plain `ROLLBACK` cannot end an XA transaction, so starting one makes the session dirty. Any
    /// session may finish a prepared one.
    fn xa(&mut self, action: &Token<'_>) -> Facts {
        if action.is_any_word(&["start", "begin"]) {
            self.effects.dirties_session = true;
            self.control(Control::Begin, Some(true))
        } else if action.is_any_word(&["commit", "rollback"]) {
            let control =
                if action.is_word("commit") { Control::Commit } else { Control::Rollback };
            Facts { only_session: false, writes: true, ..self.control(control, Some(false)) }
        } else if action.is_word("recover") {
            Facts::read(Kind::Query)
        } else {
            Facts { writes: action.is_word("prepare"), ..self.session_state(Kind::Control) }
        }
    }
}

fn is_explainable(token: &Token<'_>) -> bool {
    token.is_any_word(&[
        "select", "with", "values", "table", "insert", "update", "delete", "replace", "merge",
        "create", "execute", "declare", "refresh",
    ])
}
