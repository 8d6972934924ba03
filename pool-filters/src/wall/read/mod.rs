//! Finding what a text holds, in every way that a server could read it.
//!
//! `statement` goes by a statement's first words, `definition` takes DDL, `code` takes routines'
//! bodies and SQL in strings, and `query` walks all the rest for tables, calls and conditions.

mod call;
mod code;
mod definition;
mod level;
mod query;
mod statement;
mod write;

use pool_core::sql::{Dialect, Lexer, MySqlVersion, Syntax, TokenKind, split_statements};

use super::Rule;
use super::outline::Outline;
use super::policy::Judge;

/// All readings of a text and of the SQL in its strings come to at most this many times its length.
const MOST_READINGS: usize = 40;

/// SQL that a statement carries in a string.
struct Carried {
    text: String,
    /// It is PL/pgSQL, or a function's list of statements.
    is_code: bool,
}

/// Reads one outline.
struct Reader<'r, 'p, 'a> {
    sql: &'r Outline<'a>,
    judge: &'r mut Judge<'p>,
    carried: &'r mut Vec<Carried>,
    /// A statement names `sql_mode`, and so may change how later text is quoted.
    may_change_quoting: bool,
}

/// Reads one text and all that it carries.
struct Readings<'r, 'p> {
    judge: &'r mut Judge<'p>,
    carried: Vec<Carried>,
    bytes_left: usize,
}

pub(super) fn text(text: &str, syntax: Syntax, judge: &mut Judge<'_>) {
    if let Some(longest) = judge.policy.settings.max_length.filter(|&most| text.len() as u64 > most)
    {
        judge.is_hidden = true;
        return judge.found(Rule::TooLong, format_args!("{longest} bytes"));
    }
    let bytes_left = text.len().max(1 << 12).saturating_mul(MOST_READINGS);
    let mut readings = Readings { judge, carried: Vec::new(), bytes_left };
    if readings.read(text, syntax) && text.contains(['\\', '"']) {
        for (backslash_escapes, ansi_quotes) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let other = Syntax { backslash_escapes, ansi_quotes, ..syntax };
            if other != syntax {
                readings.read(text, other);
            }
        }
    }
}

impl Readings<'_, '_> {
    /// Tells whether a part of the text may be read under other quoting rules than the session's.
    fn read(&mut self, text: &str, syntax: Syntax) -> bool {
        let mut requoted = self.read_as_each_server(text, syntax, false);
        while let Some(Carried { text, is_code }) = self.carried.pop() {
            self.judge.is_hidden = true;
            requoted |= self.read_as_each_server(&text, syntax, is_code);
        }
        requoted
    }

    fn read_as_each_server(&mut self, text: &str, syntax: Syntax, is_code: bool) -> bool {
        let lexer = Lexer::new(text, syntax);
        let mut requoted = self.read_once(lexer.clone(), text.len(), syntax, is_code);
        let servers = servers_that_differ(text, syntax);
        if servers.len() > MOST_READINGS {
            self.judge.found(Rule::UncheckedSql, "too many conditional comments");
        }
        for server in servers {
            // The shape shows only the first reading.
            let known = self.judge.violations.len();
            requoted |=
                self.read_once(lexer.clone().as_server(server), text.len(), syntax, is_code);
            self.judge.has_hidden_violation |= self.judge.violations.len() > known;
        }
        requoted
    }

    fn read_once(
        &mut self,
        lexer: Lexer<'_>,
        length: usize,
        syntax: Syntax,
        is_code: bool,
    ) -> bool {
        let Some(bytes_left) = self.bytes_left.checked_sub(length) else {
            self.judge.found(Rule::UncheckedSql, "too many conditional comments or nested strings");
            return false;
        };
        self.bytes_left = bytes_left;
        let deepest = self.judge.policy.settings.max_nesting.unwrap_or(u64::MAX);
        let Some(sql) = &Outline::new(lexer.significant(), syntax, deepest) else {
            self.judge.found(Rule::TooDeep, format_args!("{deepest} levels"));
            self.judge.has_hidden_violation = true;
            return false;
        };
        let mut reader = Reader {
            sql,
            judge: self.judge,
            carried: &mut self.carried,
            may_change_quoting: false,
        };
        if is_code {
            reader.code(0..sql.tokens.len());
            return false;
        }
        let (mut start, mut count) = (0, 0);
        for statement in split_statements(&sql.tokens, syntax.dialect) {
            count += 1;
            if count == 2 {
                reader.judge.found(Rule::MultiStatement, "");
            }
            while sql.kind(start) == TokenKind::Semicolon {
                start += 1;
            }
            reader.whole_statement(start..start + statement.len());
            start += statement.len();
        }
        // PostgreSQL parses a whole text before it runs any of it.
        reader.may_change_quoting && !sql.is_postgres && (count > 1 || !reader.carried.is_empty())
    }
}

/// One server for each way of choosing among the text's conditional comments.
fn servers_that_differ(text: &str, syntax: Syntax) -> Vec<MySqlVersion> {
    const OLDEST: [MySqlVersion; 2] = [MySqlVersion::MySql(50700), MySqlVersion::MariaDb(100_000)];
    let is_conditional = |kind, marker: &str| kind == TokenKind::ExecutableStart && marker != "/*!";
    if syntax.dialect == Dialect::Postgres
        || !text.contains('!')
        || !Lexer::new(text, syntax).any(|token| is_conditional(token.kind, token.text))
    {
        return Vec::new();
    }
    let mut servers = OLDEST.to_vec();
    // Markers are sought in strings too, since what is a string depends on the reading.
    for (at, marker) in text.match_indices("/*!").chain(text.match_indices("/*M!")) {
        let version = |digits| text[at + marker.len()..].get(..digits)?.parse::<u32>().ok();
        let newer = [
            version(5).filter(|&version| version > 50700).map(MySqlVersion::MySql),
            version(6).filter(|&version| version > 100_000).map(MySqlVersion::MariaDb),
        ];
        for server in newer.into_iter().flatten() {
            if servers.len() <= MOST_READINGS && !servers.contains(&server) {
                servers.push(server);
            }
        }
    }
    servers
}
