//! The driver's connection, with its prepared statements and what is known of its state.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};
use pool_core::driver::StatementCache;
use pool_core::sql::{Dialect, Syntax};
use pool_core::{Error, ErrorKind, Result};

use super::baseline::Baseline;
use super::leftovers::Leftovers;
use super::login::Socket;
use super::prepared::{Prepared, UnknownWrites};
use super::variables::{Habits, Variables};
use crate::error::{convert, lost};

/// What can be read while a statement has the wire.
#[derive(Default)]
pub(super) struct Flags {
    pub(super) in_transaction: AtomicBool,
    pub(super) autocommit: AtomicBool,
    pub(super) backslash_escapes: AtomicBool,
    pub(super) ansi_quotes: AtomicBool,
    /// A statement may have changed the two above.
    pub(super) is_syntax_unsure: AtomicBool,
    /// The borrower has set something that a look-up would use up, or that would change its answers.
    pub(super) bars_look_ups: AtomicBool,
    /// No reset could make the session fit for another borrower.
    pub(super) must_be_closed: AtomicBool,
    /// The running exchange's caller has gone, so it must send nothing more.
    pub(super) abandoned: AtomicBool,
    pub(super) closed: OnceLock<Error>,
}

impl Flags {
    #[inline]
    pub(super) fn syntax(&self) -> Syntax {
        Syntax {
            dialect: Dialect::MySql,
            backslash_escapes: self.backslash_escapes.load(Relaxed),
            ansi_quotes: self.ansi_quotes.load(Relaxed),
        }
    }
}

pub(crate) struct Wire {
    pub(super) socket: Option<Socket>,
    pub(super) flags: Arc<Flags>,
    pub(super) is_mariadb: bool,
    /// The other end numbers its clients itself, and so is no plain server.
    pub(super) is_proxied: bool,
    /// The borrower has had the `Conn` itself, so nothing is known about it.
    pub(super) was_raw: bool,
    pub(super) baseline: Baseline,
    pub(super) leftovers: Leftovers,
    pub(super) variables: Variables,
    pub(super) habits: Arc<Habits>,
    /// The default database after `init_sql`, to which the catalog's unqualified names refer.
    pub(super) database: String,
    /// The borrower has chosen another one, or may have a temporary table.
    pub(super) has_own_names: bool,
    /// The number of the borrow that has used it last.
    borrow: u64,
    pub(super) cache: StatementCache<Arc<Prepared>>,
    pub(super) unknown_writes: UnknownWrites,
    /// Out of the cache, and to be closed when no result is pending.
    pub(super) evicted: Vec<Arc<Prepared>>,
}

impl Wire {
    pub(super) fn new(socket: Socket, cache_size: usize, habits: Arc<Habits>) -> Self {
        let cache = StatementCache::new(cache_size);
        Self {
            socket: Some(socket),
            flags: Arc::default(),
            is_mariadb: false,
            is_proxied: false,
            was_raw: false,
            baseline: Baseline::default(),
            leftovers: Leftovers::default(),
            variables: Variables::default(),
            habits,
            database: String::new(),
            has_own_names: false,
            borrow: 0,
            cache,
            unknown_writes: UnknownWrites::default(),
            evicted: Vec::new(),
        }
    }

    /// Notes which borrow is about to use the session.
    #[inline]
    pub(super) fn enter(&mut self, borrow: u64) {
        if std::mem::replace(&mut self.borrow, borrow) != borrow {
            self.leftovers.begin_borrow();
            self.unknown_writes.begin_borrow();
            self.variables.begin_borrow(&self.habits);
        }
    }

    /// The connection, unless it is closed. After a dropped future the driver says so, but would
    /// still take the next command, and answer it with the previous one's rows.
    #[inline]
    pub(crate) fn conn(&mut self) -> Result<&mut Conn> {
        match &mut self.socket {
            Some(socket) if !socket.is_disconnected() => Ok(socket),
            _ => Err(self.flags.closed.get_or_init(|| lost("the connection is closed")).clone()),
        }
    }

    /// Converts an error, and notes if it has closed the connection.
    pub(super) fn convert(&self, error: mysql_async::Error) -> Error {
        let error = convert(error);
        if error.kind() == ErrorKind::ConnectionLost {
            self.flags.closed.get_or_init(|| error.clone());
        }
        error
    }

    /// Notes the status that came with the last OK packet. Not after a prepare, whose answer the
    /// driver mistakes for one.
    #[inline]
    pub(super) fn note_status(&self) {
        if let Some(ok) = self.socket.as_ref().and_then(|socket| socket.last_ok_packet()) {
            let has = |flag| ok.status_flags().contains(flag);
            self.flags.in_transaction.store(has(StatusFlags::SERVER_STATUS_IN_TRANS), Relaxed);
            self.flags.autocommit.store(has(StatusFlags::SERVER_STATUS_AUTOCOMMIT), Relaxed);
        }
    }

    pub(super) fn autocommits(&self) -> bool {
        self.flags.autocommit.load(Relaxed)
    }

    pub(super) fn in_transaction(&self) -> bool {
        self.flags.in_transaction.load(Relaxed)
    }

    pub(super) fn syntax(&self) -> Syntax {
        self.flags.syntax()
    }

    pub(super) async fn ping(&mut self) -> Result<()> {
        self.leftovers.note_use();
        self.conn()?.ping().await.map_err(|error| self.convert(error))
    }

    /// Runs the pool's own SQL, and gives the rows of all its results.
    pub(super) async fn ask(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        self.ask_into(sql, &mut rows).await.map(|()| rows)
    }

    /// The rows that came before an error stay in `rows`.
    pub(super) async fn ask_into(&mut self, sql: &str, rows: &mut Vec<Vec<Value>>) -> Result<()> {
        let conn = self.conn()?;
        let read = async {
            let mut result = conn.query_iter(sql).await?;
            while !result.is_empty() {
                rows.extend(result.next().await?.map(mysql_async::Row::unwrap));
            }
            result.drop_result().await
        };
        read.await.map_err(|error| self.convert(error))?;
        self.note_status();
        Ok(())
    }

    /// Runs `statements`, each ended by a semicolon, and asks how the server then reads text. Gives
    /// the values of `columns`, each of which follows a comma.
    pub(super) async fn relearn(&mut self, statements: &str, columns: &str) -> Result<Vec<Value>> {
        let (nonce, question) = syntax_question(columns);
        let rows = self.ask(&format!("{statements}{question}")).await?;
        self.note_syntax(nonce, rows)
    }

    /// [`relearn`](Self::relearn) in the middle of a borrow.
    pub(super) async fn relearn_unnoticed(&mut self, columns: &str) -> Result<Vec<Value>> {
        let (nonce, question) = syntax_question(columns);
        let rows = self.ask_unnoticed(&question).await?;
        self.note_syntax(nonce, rows)
    }

    /// Learns what `init_sql` has made of the session.
    pub(super) async fn note_init_sql(&mut self) -> Result<()> {
        self.database = text(&self.relearn("", ", DATABASE()").await?, 0);
        Ok(())
    }

    fn note_syntax(&mut self, nonce: u32, mut rows: Vec<Vec<Value>>) -> Result<Vec<Value>> {
        let Some(row) = rows.pop().filter(|row| text(row, 0) == nonce.to_string()) else {
            let closed = &self.flags.closed;
            return Err(closed
                .get_or_init(|| lost("the server's replies are out of step"))
                .clone());
        };
        let syntax = syntax_of(&text(&row, 1));
        self.flags.backslash_escapes.store(syntax.backslash_escapes, Relaxed);
        self.flags.ansi_quotes.store(syntax.ansi_quotes, Relaxed);
        self.flags.is_syntax_unsure.store(false, Relaxed);
        Ok(row.into_iter().skip(2).collect())
    }
}

/// The number in it proves that replies are in step with commands. The `LIMIT` overrides a
/// borrower's `sql_select_limit`.
fn syntax_question(columns: &str) -> (u32, String) {
    let nonce = fastrand::u32(..);
    (nonce, format!("SELECT {nonce}, @@session.sql_mode{columns} LIMIT 1"))
}

/// The quoting rules of a `sql_mode`.
pub(super) fn syntax_of(sql_mode: &str) -> Syntax {
    let has = |mode| sql_mode.split(',').any(|own| own == mode);
    Syntax {
        dialect: Dialect::MySql,
        backslash_escapes: !has("NO_BACKSLASH_ESCAPES"),
        ansi_quotes: has("ANSI_QUOTES"),
    }
}

/// A value of the text protocol. It is empty for NULL.
pub(super) fn text(row: &[Value], column: usize) -> String {
    match row.get(column) {
        Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}
