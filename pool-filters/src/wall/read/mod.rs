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

use pool_core::sql::{Analysis, Dialect, Lexer, MySqlVersion, Statements, Syntax, TokenKind};

use super::Rule;
use super::outline::{Excess, LONGEST_TEXT, Limits, Outline};
use super::policy::Judge;

/// All readings of a text and of the SQL in its strings come to at most this many times its length.
const MOST_READINGS: usize = 40;

/// A statement may have one token for each 16 bytes of `max_length`, which is the room that a token
/// takes, and never fewer than this.
const MOST_TOKENS: u64 = 1 << 20;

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
    let longest = judge.policy.settings.max_length.unwrap_or(u64::MAX).min(LONGEST_TEXT);
    if text.len() as u64 > longest {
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
                readings.check_quoting(text, other);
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
            self.check_quoting(&text, syntax);
            requoted |= self.read_as_each_server(&text, syntax, is_code);
        }
        requoted
    }

    fn check_quoting(&mut self, text: &str, syntax: Syntax) {
        self.judge.hides_names |=
            text.len() <= self.bytes_left && Analysis::of(text, syntax).may_have_broken_quoting();
    }

    fn read_as_each_server(&mut self, text: &str, syntax: Syntax, is_code: bool) -> bool {
        let lexer = Lexer::new(text, syntax);
        let mut requoted = self.read_once(lexer.clone(), text, syntax, is_code);
        let servers = servers_that_differ(text, syntax);
        if servers.len() > MOST_READINGS {
            self.judge.found(Rule::UncheckedSql, "too many conditional comments");
        }
        for server in servers {
            // The shape shows only the first reading.
            let known = self.judge.violations.len();
            requoted |= self.read_once(lexer.clone().as_server(server), text, syntax, is_code);
            self.judge.has_hidden_violation |= self.judge.violations.len() > known;
        }
        requoted
    }

    fn read_once(&mut self, lexer: Lexer<'_>, text: &str, syntax: Syntax, is_code: bool) -> bool {
        let Some(bytes_left) = self.bytes_left.checked_sub(text.len()) else {
            self.judge.found(Rule::UncheckedSql, "too many conditional comments or nested strings");
            return false;
        };
        self.bytes_left = bytes_left;
        let settings = &self.judge.policy.settings;
        let limits = Limits {
            depth: settings.max_nesting.unwrap_or(u64::MAX),
            tokens: (settings.max_length.unwrap_or(u64::MAX) / 16).max(MOST_TOKENS),
        };
        let (mut statements, mut sql) = (Statements::new(lexer), Outline::new(text, syntax));
        let (mut count, mut is_declaring, mut may_change_quoting) = (0_usize, false, false);
        loop {
            match sql.read_next(&mut statements, limits) {
                Ok(true) => count += 1,
                Ok(false) => break,
                Err(excess) => {
                    match excess {
                        Excess::Depth => {
                            self.judge.found(Rule::TooDeep, format_args!("{} levels", limits.depth))
                        }
                        Excess::Tokens => self.judge.found(
                            Rule::TooLong,
                            format_args!("{} tokens in one statement", limits.tokens),
                        ),
                    }
                    self.judge.has_hidden_violation = true;
                    return false;
                }
            }
            let mut reader = Reader {
                sql: &sql,
                judge: self.judge,
                carried: &mut self.carried,
                may_change_quoting,
            };
            if is_code {
                is_declaring = reader.code(0..sql.len(), is_declaring);
                continue;
            }
            if count == 2 {
                reader.judge.found(Rule::MultiStatement, "");
            }
            reader.whole_statement();
            may_change_quoting = reader.may_change_quoting;
        }
        // PostgreSQL parses a whole text before it runs any of it.
        may_change_quoting && !sql.is_postgres && (count > 1 || !self.carried.is_empty())
    }
}

/// One server for each way of choosing among the text's conditional comments.
fn servers_that_differ(text: &str, syntax: Syntax) -> Vec<MySqlVersion> {
    const OLDEST: [MySqlVersion; 2] = [MySqlVersion::MySql(50700), MySqlVersion::MariaDb(100_000)];
    let is_conditional = |kind, marker: &str| kind == TokenKind::ExecutableStart && marker != "/*!";
    if syntax.dialect != Dialect::MySql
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
