//! The OpenTelemetry attributes that `trace` and `metrics` share.

use pool_core::filter::{Ending, PoolInfo, Sql};
use pool_core::sql::Command::{self, *};
use pool_core::target::Host;

use crate::text::error_code;

/// The label for any value outside a bounded set.
pub(crate) const OTHER: &str = "_OTHER";

/// The commands that get a label of their own. All others count as `Other`.
#[rustfmt::skip]
pub(crate) const VERBS: [Command; 22] = [
    Select, Insert, Update, Delete, With, Replace, Merge, Call, Copy, Begin, Start, Commit, Rollback,
    Savepoint, Release, Set, Show, Create, Alter, Drop, Truncate, Other,
];

/// The index in [`VERBS`] of the statement's command.
pub(crate) fn verb(sql: &Sql) -> usize {
    let command = sql.analysis().command();
    VERBS.iter().position(|&verb| verb == command).unwrap_or(VERBS.len() - 1)
}

/// `server.address` and `server.port`. Both are `None` if the pool has several hosts, because a
/// filter is not told which of them runs a statement.
pub(crate) fn server(pool: &PoolInfo) -> (Option<&str>, Option<u16>) {
    match &pool.target.hosts[..] {
        [Host::Tcp { name, port, .. }] => (Some(name), Some(*port)),
        [Host::Unix(path)] => (path.to_str(), None),
        [Host::Other(name)] => (Some(name), None),
        _ => (None, None),
    }
}

/// The attributes that say why a run did not complete.
pub(crate) struct ErrorAttributes {
    /// `error.type`.
    pub(crate) code: String,
    /// Whether the code is the server's, and so is `db.response.status_code` too.
    pub(crate) from_server: bool,
}

impl ErrorAttributes {
    pub(crate) fn of(ending: Ending<'_>) -> Option<Self> {
        match ending {
            Ending::Dropped => Some(Self { code: "dropped".to_owned(), from_server: false }),
            Ending::Failed(error) | Ending::Refused(error) => {
                Some(Self { code: error_code(error), from_server: error.server_error().is_some() })
            }
            _ => None,
        }
    }
}
