//! What `trace` and `metrics` say alike, in OpenTelemetry's terms.

use pool_core::filter::{Ending, PoolInfo, Sql};
use pool_core::sql::{Lexer, TokenKind};
use pool_core::target::Host;

use crate::text::error_code;

/// What stands for any value beyond a bounded set.
pub(crate) const OTHER: &str = "_OTHER";

/// The operations that are told apart.
#[rustfmt::skip]
pub(crate) const VERBS: [&str; 22] = [
    "SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "REPLACE", "MERGE", "CALL", "COPY", "BEGIN",
    "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "SET", "SHOW", "CREATE", "ALTER", "DROP",
    "TRUNCATE", OTHER,
];

/// The place in [`VERBS`] of the statement's first word.
pub(crate) fn verb(sql: &Sql) -> usize {
    let mut tokens = Lexer::new(sql.text(), sql.syntax());
    let first = tokens.find(|token| !token.is_trivia() && token.kind != TokenKind::OpenParen);
    first
        .and_then(|word| VERBS.iter().position(|verb| word.is_word(verb)))
        .unwrap_or(VERBS.len() - 1)
}

/// `server.address` and `server.port`. With several hosts a statement's own is not known.
pub(crate) fn server(pool: &PoolInfo) -> (Option<&str>, Option<u16>) {
    match &pool.target.hosts[..] {
        [Host::Tcp { name, port, .. }] => (Some(name), Some(*port)),
        [Host::Unix(path)] => (path.to_str(), None),
        _ => (None, None),
    }
}

/// Why a run did not complete.
pub(crate) struct Failure {
    /// `error.type`.
    pub(crate) code: String,
    /// Whether the code is the server's, and so is `db.response.status_code` too.
    pub(crate) from_server: bool,
}

impl Failure {
    pub(crate) fn of(ending: Ending<'_>) -> Option<Self> {
        match ending {
            Ending::Completed => None,
            Ending::Dropped => Some(Self { code: "dropped".to_owned(), from_server: false }),
            Ending::Failed(error) | Ending::Refused(error) => {
                Some(Self { code: error_code(error), from_server: error.server_error().is_some() })
            }
        }
    }
}
