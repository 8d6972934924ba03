//! Judging one statement by its verb. A verb that is not listed may do anything.

use super::references::{Access, ObjectKind};
use super::scan::Until;
use super::{Control, Facts, Kind, Reader};
use crate::sql::Command::*;
use crate::sql::Dialect::{MySql, Postgres, Standard};
use crate::sql::calls::{Place, last_part};
use crate::sql::split::is_mysql_compound;
use crate::sql::token::Tokens;
use crate::sql::window::Walk;
use crate::sql::{Command, Token, TokenKind};

impl Reader<'_, '_> {
    /// Reads the statement that starts here, as far as anything in it can run.
    pub(super) fn statement(&mut self) -> Facts {
        self.known_statement().unwrap_or_else(|| self.anything(Kind::Other))
    }

    /// The same, but reads nothing if the verb is not known.
    pub(super) fn known_statement(&mut self) -> Option<Facts> {
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        Some(match (self.syntax.dialect, Command::of(&first)) {
            (Standard, _) => return self.standard(),
            (_, Explain) | (MySql, Describe) => self.explain(),
            (MySql, Analyze) if second.is_word("format") || is_explainable(&second) => {
                self.explain()
            }
            // MariaDB's settings for one statement.
            (MySql, Set) if second.is_word("statement") && self.window.peek(2).is_identifier() => {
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

    /// Nothing is known of the database, so only queries, writes and transaction control are clean.
    fn standard(&mut self) -> Option<Facts> {
        /// After any other word, `BEGIN` may open a block of code.
        const MODES: &[&str] =
            &["transaction", "work", "deferred", "immediate", "exclusive", "isolation", "read"];
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        Some(match Command::of(&first) {
            Insert | Update | Delete | Merge | Replace => {
                self.scan(Place::Query, Until::End);
                Facts::write(Kind::Write)
            }
            Begin if second.is_identifier() && !second.is_any_word(MODES) => return None,
            End => self.end(Control::Commit),
            Begin | Start | Commit | Rollback | Savepoint | Release => return self.plain(),
            Create | Alter | Drop | Truncate | Grant | Revoke => self.anything(Kind::Ddl),
            Call => self.anything(Kind::Call),
            Set => self.anything(Kind::Set),
            command
                if matches!(command, Select | With | Values)
                    || first.kind == TokenKind::OpenParen =>
            {
                let facts = self.query(Place::Query, Until::End);
                // `SELECT .. INTO` makes a table, or sets variables.
                self.effects.dirties_session |= facts.kind == Kind::Ddl;
                facts
            }
            _ => return None,
        })
    }

    /// A statement that wraps no other.
    fn plain(&mut self) -> Option<Facts> {
        let (first, second) = (self.window.peek(0), self.window.peek(1));
        let mysql = !self.is_postgres();
        Some(match (self.syntax.dialect, Command::of(&first)) {
            (_, Select | With | Values | Table) => self.query(Place::Query, Until::End),
            _ if first.kind == TokenKind::OpenParen => self.query(Place::Query, Until::End),
            (_, Insert | Update | Delete) | (Postgres, Merge) | (MySql, Replace) => {
                self.scan(Place::Query, Until::End);
                Facts::write(Kind::Write)
            }
            (_, Show) => {
                let only_session = mysql && second.is_any_word(&["warnings", "errors", "count"]);
                self.effects.reads_leftovers |= only_session;
                self.effects.reads_variables |= mysql && second.is_word("user_variables");
                self.pass_until(|rest| rest[0].is_word("where"));
                Facts { only_session, ..self.query(Place::Query, Until::End) }
            }
            (MySql, Get) => {
                self.effects.reads_leftovers = true;
                self.assigning_variables();
                Facts::state(Kind::Other)
            }

            (_, Begin) => self.begin(),
            (_, Start) if second.is_word("transaction") => self.begin(),
            (Postgres, Commit | Rollback) if second.is_word("prepared") => {
                Facts::write(Kind::Control)
            }
            (_, Commit) | (Postgres, End) => self.end(Control::Commit),
            (_, Rollback) if self.has_phrase(&["to"]) => self.control(Control::RollbackTo, None),
            (_, Rollback) | (Postgres, Abort) => self.end(Control::Rollback),
            (_, Savepoint) => self.control(Control::Savepoint, None),
            (_, Release) => self.control(Control::Release, None),
            (Postgres, Prepare) if self.window.head().at(2).kind == TokenKind::String => {
                self.control(Control::Commit, Some(false))
            }
            (MySql, Xa) => self.xa(&second),

            (Postgres, Set | Reset) => self.postgres_set(),
            (MySql, Set) => self.mysql_set(),
            (Postgres, Discard) | (MySql, Use) => {
                self.effects.drops_prepared |= !mysql && second.is_word("all");
                self.effects.changes_parsing = true;
                self.session_state(Kind::Set)
            }
            (_, Deallocate) => {
                self.effects.drops_prepared |= !mysql && self.has_phrase(&["all"]);
                self.session_state(Kind::Other)
            }
            (MySql, Drop) if second.is_word("prepare") => self.session_state(Kind::Other),
            (_, Prepare) => {
                self.effects.is_opaque |= self.routine.is_some();
                self.effects.reads_variables |= self.window.peek(3).kind == TokenKind::UserVariable;
                self.session_state(Kind::Other)
            }
            (Postgres, Listen | Unlisten) => self.session_state(Kind::Other),
            (Postgres, Load) => {
                self.effects.outlasts_reset = true;
                self.session_state(Kind::Other)
            }
            (Postgres, Lock | Close) => Facts::state(Kind::Other),
            (MySql, Lock | Unlock) => {
                self.effects.may_commit = true;
                self.session_state(Kind::Other)
            }
            (Postgres, Declare) => {
                self.effects.dirties_session |= self.has_phrase(&["with", "hold"]);
                Facts {
                    kind: Kind::Other,
                    only_session: true,
                    ..self.query(Place::Query, Until::End)
                }
            }
            // The cursor's query runs now, and may call anything.
            (Postgres, Fetch | Move) => Facts { writes: true, ..Facts::state(Kind::Query) },
            (MySql, Handler) => {
                self.effects.dirties_session = true;
                Facts { only_session: true, ..self.query(Place::Query, Until::End) }
            }

            (_, Call) => self.call(),
            (MySql, Do) => {
                self.effects.dirties_session |= self.routine.is_none();
                Facts { kind: Kind::Call, ..self.query(Place::Query, Until::End) }
            }
            (Postgres, Do) | (MySql, Execute) => {
                // The server does not report a DEALLOCATE that runs inside a block.
                let deallocates = |token: &Token<'_>| {
                    token
                        .text
                        .as_bytes()
                        .windows(10)
                        .any(|it| it.eq_ignore_ascii_case(b"deallocate"))
                };
                self.effects.drops_prepared |= !mysql && self.window.head().iter().any(deallocates);
                self.scan(Place::Query, Until::End);
                self.anything(Kind::Call)
            }
            (Postgres, Execute) => {
                // It cannot end the transaction, even in a routine.
                self.effects.add_unseen_code();
                self.effects.changes_parsing = true;
                self.effects.changes_schema = true;
                Facts::write(Kind::Call)
            }

            (Postgres, Copy) => {
                let seen = self.scan(Place::Copy, Until::End);
                let changes_rows = seen.changes_rows || seen.from_outside;
                let kind = if changes_rows { Kind::Write } else { Kind::Query };
                Facts {
                    writes: changes_rows || seen.writes || !seen.to_stdout,
                    ..Facts::read(kind)
                }
            }
            (MySql, Load) if second.is_any_word(&["data", "xml"]) => {
                self.assigning_variables();
                Facts::write(Kind::Write)
            }
            (_, Create | Alter | Drop) => self.definition(),
            (_, Truncate) => self.maintenance(Kind::Ddl, Some(Access::DELETE)),
            (_, Grant | Revoke) | (Postgres, Reassign | Security | Import) | (MySql, Rename) => {
                self.effects.changes_schema = true;
                self.maintenance(
                    Kind::Ddl,
                    second.is_any_word(&["table", "tables"]).then_some(Access::DEFINE),
                )
            }
            (Postgres, Comment) => self.maintenance(Kind::Ddl, None),
            (Postgres, Checkpoint | Notify) => self.maintenance(Kind::Other, None),
            (Postgres, Reindex) => {
                self.note_concurrently();
                self.maintenance(Kind::Other, Some(Access::DEFINE))
            }
            (_, Analyze)
            | (Postgres, Vacuum | Cluster | Refresh)
            | (MySql, Optimize | Repair | Check) => {
                self.maintenance(Kind::Other, Some(Access::DEFINE))
            }
            (MySql, Checksum | Help) => Facts::read(Kind::Query),
            (MySql, Kill) => {
                self.window.advance(1 + usize::from(second.is_any_word(&["query", "connection"])));
                self.scan(Place::Expression, Until::End);
                Facts::write(Kind::Other)
            }
            (MySql, Flush) => {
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
    fn maintenance(&mut self, kind: Kind, access: Option<Access>) -> Facts {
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
        let procedure = self.references.add_named(ObjectKind::Function, tokens, name, false);
        if self.effects.statements == 0 {
            self.target = procedure;
        }
        if procedure.is_none()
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
    matches!(
        Command::of(token),
        Select
            | With
            | Values
            | Table
            | Insert
            | Update
            | Delete
            | Replace
            | Merge
            | Create
            | Execute
            | Declare
            | Refresh
    )
}
