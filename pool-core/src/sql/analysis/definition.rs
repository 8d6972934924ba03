//! Judging `CREATE`, `ALTER`, `DROP` and the commands that look after tables.

use super::references::Access;
use super::scan::{Clauses, Until};
use super::{Facts, Kind, Reader};
use crate::sql::calls::{Place, last_part};
use crate::sql::split::{object_kind, pass_statement};
use crate::sql::token::Tokens;
use crate::sql::window::Walk;
use crate::sql::words::Class;
use crate::sql::{Token, TokenKind};

pub(super) fn names_temporary_schema(token: &Token<'_>) -> bool {
    token.name().is_some_and(|name| {
        name.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("pg_temp"))
    })
}

impl Reader<'_, '_> {
    /// `CREATE`, `ALTER` and `DROP`.
    pub(super) fn definition(&mut self) -> Facts {
        self.note_concurrently();
        let head = self.window.head();
        let (modifiers, rest) = head.split_at(object_kind(head).min(head.len()));
        let (verb, kind) = (*head.at(0), *rest.at(0));
        let mysql = !self.is_postgres();
        let said_temporary =
            modifiers.iter().any(|token| token.is_any_word(&["temp", "temporary"]));
        let drops = verb.is_word("drop");
        // Dropping the current database leaves the session without one.
        if mysql
            && kind.is_any_word(&["database", "schema"])
            && (drops || modifiers.has_phrase(&["replace"]))
        {
            self.effects.dirties_session = true;
            self.effects.changes_parsing = true;
        }
        // An extension's script can load code and change settings.
        self.effects.dirties_session |= kind.is_word("extension");

        let mut seen = Clauses::default();
        seen.temporary_schema = !mysql && head.iter().any(names_temporary_schema);
        // The object itself is temporary, and not just something that its definition names.
        let name = rest.iter().skip(1).find(|token| !token.is_any_word(&["if", "not", "exists"]));
        let only_temporary = said_temporary
            || seen.temporary_schema
                && name.is_some_and(names_temporary_schema)
                && !(drops && rest.iter().any(|token| token.kind == TokenKind::Comma));
        let to_kind = modifiers.len();
        if drops && kind.is_any_word(&["table", "tables", "view"]) {
            self.window.advance(to_kind);
            seen.temporary_schema |= self.list_of_tables(Access::DEFINE);
        } else if !drops && kind.is_any_word(&["table", "view", "index", "domain"]) {
            let place = match () {
                () if verb.is_word("alter") => Place::Alteration,
                () if kind.is_word("index") => Place::Index,
                () => Place::Definition,
            };
            self.window.advance(to_kind);
            seen = self.scan(place, Until::End);
        } else {
            // A trigger, a policy or a rule is on a table.
            let leader = if kind.is_word("rule") && !drops { "to" } else { "on" };
            let table = rest.iter().position(|token| token.is_word(leader));
            if let Some(on) =
                table.filter(|_| kind.is_any_word(&["trigger", "policy", "rule", "index"]))
            {
                self.references.add_table(rest, last_part(rest, on + 1), Access::DEFINE);
            }
            self.pass_whole_statement();
        }

        let temporary = said_temporary || seen.temporary_schema;
        self.effects.dirties_session |= temporary && !seen.on_commit_drop;
        self.effects.changes_parsing |= temporary;
        self.effects.creates_temporary |= temporary && !drops;
        self.effects.changes_schema |= !only_temporary;
        self.effects.may_commit |= mysql && !(temporary && kind.is_word("table"));
        Facts {
            only_session: temporary && (verb.is_word("create") || mysql),
            ..Facts::write(Kind::Ddl)
        }
    }

    /// With this word, PostgreSQL builds or drops an index, or detaches a partition, in several
    /// transactions.
    pub(super) fn note_concurrently(&mut self) {
        self.effects.commits_in_steps |=
            self.is_postgres() && self.window.head().has_phrase(&["concurrently"]);
    }

    /// Passes a statement that may have a body with semicolons in it, none of which is looked at.
    pub(super) fn pass_whole_statement(&mut self) {
        pass_statement(&mut self.window, self.syntax.dialect);
    }

    /// Takes each name after the current word and outside parentheses for a table's, though some are
    /// options. Says whether one is in PostgreSQL's temporary schema.
    pub(super) fn list_of_tables(&mut self, access: Access) -> bool {
        let (mut depth, mut temporary) = (0_usize, false);
        self.window.advance(1);
        while !self.window.is_at_stop() {
            let (tokens, index) = self.window.view();
            let (token, name) = (&tokens[index], last_part(tokens, index));
            self.effects.truncates_unnamed |= access == Access::DELETE && token.is_word("cascade");
            match token.kind {
                TokenKind::OpenParen if !tokens.before(index, 1).is_word("only") => depth += 1,
                TokenKind::CloseParen => depth = depth.saturating_sub(1),
                _ if depth > 0
                    || name == index
                        && Class::of_token(token, self.syntax.dialect).is(Class::RESERVED) => {}
                _ => {
                    temporary |= self.is_postgres() && names_temporary_schema(token);
                    self.references.add_table(tokens, name, access);
                }
            }
            self.window.advance(1 + name - index);
        }
        temporary
    }
}
