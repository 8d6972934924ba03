//! Finds the verbs, tables, calls and conditions in a text, in every way that a server could read
//! it.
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
use super::outline::{LONGEST_TEXT, LimitExceeded, Limits, Outline};
use super::policy::Checker;

/// Limits the work for one text. All passes over it, and over the SQL in its strings, may together
/// read this many times its length.
const MAX_PASSES: usize = 40;

/// A statement may always have this many tokens. A larger `max_length` allows one token for each 16
/// bytes, which is the memory that a token takes.
const MAX_TOKENS: u64 = 1 << 20;

/// SQL that a statement contains in a string literal.
struct EmbeddedSql {
    text: String,
    /// It is PL/pgSQL, or a function's list of statements.
    is_code: bool,
}

/// Reads one outline.
struct Reader<'r, 'p, 'a> {
    sql: &'r Outline<'a>,
    checker: &'r mut Checker<'p>,
    embedded: &'r mut Vec<EmbeddedSql>,
    /// A statement names `sql_mode`, and so may change how later text is quoted.
    may_change_quoting: bool,
}

/// Reads one text and all the SQL embedded in its strings.
struct Passes<'r, 'p> {
    checker: &'r mut Checker<'p>,
    embedded: Vec<EmbeddedSql>,
    bytes_left: usize,
}

pub(super) fn text(text: &str, syntax: Syntax, checker: &mut Checker<'_>) {
    let longest = checker.policy.settings.max_length.unwrap_or(u64::MAX).min(LONGEST_TEXT);
    if text.len() as u64 > longest {
        checker.is_hidden = true;
        return checker.found(Rule::TooLong, format_args!("{longest} bytes"));
    }
    let bytes_left = text.len().max(1 << 12).saturating_mul(MAX_PASSES);
    let mut passes = Passes { checker, embedded: Vec::new(), bytes_left };
    if passes.read(text, syntax) && text.contains(['\\', '"']) {
        for (backslash_escapes, ansi_quotes) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            let other = Syntax { backslash_escapes, ansi_quotes, ..syntax };
            if other != syntax {
                passes.check_quoting(text, other);
                passes.read(text, other);
            }
        }
    }
}

impl Passes<'_, '_> {
    /// Checks the text and its embedded SQL. Returns true if the text may change `sql_mode`, so
    /// that the server may read a part of it under other quoting rules than the session's.
    fn read(&mut self, text: &str, syntax: Syntax) -> bool {
        let mut requoted = self.read_as_each_server(text, syntax, false);
        while let Some(EmbeddedSql { text, is_code }) = self.embedded.pop() {
            self.checker.is_hidden = true;
            self.check_quoting(&text, syntax);
            requoted |= self.read_as_each_server(&text, syntax, is_code);
        }
        requoted
    }

    fn check_quoting(&mut self, text: &str, syntax: Syntax) {
        self.checker.hides_names |=
            text.len() <= self.bytes_left && Analysis::of(text, syntax).may_have_broken_quoting();
    }

    fn read_as_each_server(&mut self, text: &str, syntax: Syntax, is_code: bool) -> bool {
        let lexer = Lexer::new(text, syntax);
        let mut requoted = self.read_once(lexer.clone(), text, syntax, is_code);
        let servers = servers_that_differ(text, syntax);
        if servers.len() > MAX_PASSES {
            self.checker.found(Rule::UncheckedSql, "too many conditional comments");
        }
        for server in servers {
            // The shape reflects only the first pass, so a violation that only another server
            // version would see is not visible in it.
            let known = self.checker.violations.len();
            requoted |= self.read_once(lexer.clone().as_server(server), text, syntax, is_code);
            self.checker.has_hidden_violation |= self.checker.violations.len() > known;
        }
        requoted
    }

    fn read_once(&mut self, lexer: Lexer<'_>, text: &str, syntax: Syntax, is_code: bool) -> bool {
        let Some(bytes_left) = self.bytes_left.checked_sub(text.len()) else {
            self.checker
                .found(Rule::UncheckedSql, "too many conditional comments or nested strings");
            return false;
        };
        self.bytes_left = bytes_left;
        let settings = &self.checker.policy.settings;
        let limits = Limits {
            depth: settings.max_nesting.unwrap_or(u64::MAX),
            tokens: (settings.max_length.unwrap_or(u64::MAX) / 16).max(MAX_TOKENS),
        };
        let (mut statements, mut sql) = (Statements::new(lexer), Outline::new(text, syntax));
        let (mut count, mut is_declaring, mut may_change_quoting) = (0_usize, false, false);
        loop {
            match sql.read_next(&mut statements, limits) {
                Ok(true) => count += 1,
                Ok(false) => break,
                Err(exceeded) => {
                    match exceeded {
                        LimitExceeded::Depth => self
                            .checker
                            .found(Rule::TooDeep, format_args!("{} levels", limits.depth)),
                        LimitExceeded::Tokens => self.checker.found(
                            Rule::TooLong,
                            format_args!("{} tokens in one statement", limits.tokens),
                        ),
                    }
                    self.checker.has_hidden_violation = true;
                    return false;
                }
            }
            let mut reader = Reader {
                sql: &sql,
                checker: self.checker,
                embedded: &mut self.embedded,
                may_change_quoting,
            };
            if is_code {
                is_declaring = reader.code(0..sql.len(), is_declaring);
                continue;
            }
            if count == 2 {
                reader.checker.found(Rule::MultiStatement, "");
            }
            reader.whole_statement();
            may_change_quoting = reader.may_change_quoting;
        }
        // PostgreSQL parses a whole text before it runs any of it, so a setting cannot change how
        // the rest of the text is quoted.
        may_change_quoting && !sql.is_postgres && (count > 1 || !self.embedded.is_empty())
    }
}

/// A server version for each different set of the text's version comments (`/*!80000 .. */`) that a
/// server could execute.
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
    // Search inside strings too, because where a string starts can depend on which comments are
    // executed.
    for (at, marker) in text.match_indices("/*!").chain(text.match_indices("/*M!")) {
        let version = |digits| text[at + marker.len()..].get(..digits)?.parse::<u32>().ok();
        let newer = [
            version(5).filter(|&version| version > 50700).map(MySqlVersion::MySql),
            version(6).filter(|&version| version > 100_000).map(MySqlVersion::MariaDb),
        ];
        for server in newer.into_iter().flatten() {
            if servers.len() <= MAX_PASSES && !servers.contains(&server) {
                servers.push(server);
            }
        }
    }
    servers
}
