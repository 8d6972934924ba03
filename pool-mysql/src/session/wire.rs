//! The driver's connection, with its prepared statements and what is known of its state.

use std::mem::{Discriminant, discriminant};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params, Statement, Value};
use mysql_common::named_params::ParsedNamedParams;
use parking_lot::Mutex;
use pool_core::driver::StatementCache;
use pool_core::filter::Sql;
use pool_core::sql::{Dialect, Syntax};
use pool_core::{Error, ErrorKind, Result};

use super::baseline::Baseline;
use super::bulk::Grouping;
use super::leftovers::Leftovers;
use super::login::Socket;
use crate::error::{convert, lost, mismatch};

const TOO_MANY_PREPARED_STATEMENTS: i32 = 1461;

/// What can be read while a statement has the wire.
#[derive(Default)]
pub(super) struct Flags {
    pub(super) in_transaction: AtomicBool,
    pub(super) autocommit: AtomicBool,
    pub(super) backslash_escapes: AtomicBool,
    pub(super) ansi_quotes: AtomicBool,
    /// A statement may have changed the two above.
    pub(super) is_syntax_unsure: AtomicBool,
    /// A borrower has logged in anew over `raw()`, as someone else or with other options.
    pub(super) is_another_login: AtomicBool,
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

pub(crate) struct Prepared {
    pub(crate) statement: Statement,
    /// The name of each `?`, if the text had named parameters.
    names: Vec<Vec<u8>>,
    /// The type of the values, other than NULL, that each parameter has had.
    types: Mutex<Vec<Option<Discriminant<Value>>>>,
    /// What [`grouping`](super::bulk::grouping) has said.
    pub(super) grouping: OnceLock<Option<Grouping>>,
}

impl Prepared {
    /// Checks and orders the parameters here, since the driver closes the connection over a misfit.
    #[inline]
    pub(super) fn bind(&self, params: Params) -> Result<Params> {
        let values = params
            .into_values((!self.names.is_empty()).then_some(&self.names))
            .map_err(mismatch)?;
        match usize::from(self.statement.num_params()) {
            expected if expected != values.len() => {
                Err(mismatch(format!("expected {expected} parameters but got {}", values.len())))
            }
            _ => Ok(Params::Positional(values)),
        }
    }

    /// Notes the types of `params`, and tells whether they are those of the earlier executions. MySQL
    /// keeps a parameter's type: after `SELECT ?` with 1, it gives 0 for `'abc'`.
    #[inline]
    pub(super) fn keeps_types(&self, params: &Params) -> bool {
        let Params::Positional(values) = params else { return true };
        let mut types = self.types.lock();
        let mut known = values.iter().zip(&mut *types).filter(|(value, _)| **value != Value::NULL);
        known.all(|(value, kind)| *kind.get_or_insert(discriminant(value)) == discriminant(value))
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
    /// The number of the borrow that has used it last.
    borrow: u64,
    cache: StatementCache<Arc<Prepared>>,
    /// Out of the cache, and to be closed when no result is pending.
    evicted: Vec<Arc<Prepared>>,
}

impl Wire {
    pub(super) fn new(socket: Socket, cache_size: usize) -> Self {
        let cache = StatementCache::new(cache_size);
        Self {
            socket: Some(socket),
            flags: Arc::default(),
            is_mariadb: false,
            is_proxied: false,
            was_raw: false,
            baseline: Baseline::default(),
            leftovers: Leftovers::default(),
            borrow: 0,
            cache,
            evicted: Vec::new(),
        }
    }

    /// Notes which borrow is about to use the session.
    #[inline]
    pub(super) fn enter(&mut self, borrow: u64) {
        if std::mem::replace(&mut self.borrow, borrow) != borrow {
            self.leftovers.begin_borrow();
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

    /// Asks whether the transaction has survived `error`, whose packet has no status.
    pub(super) async fn learn_status_after(&mut self, error: &Error) -> Result<()> {
        // Proxies answer a ping themselves, with the status from before the error. This reaches the
        // server, and leaves the warnings and the row counts as they are.
        const QUESTION: &str = "SHOW ERRORS LIMIT 0";
        let mut answer = self.ask(QUESTION).await;
        // A KILL that was meant for the failed statement may have hit it.
        if answer.is_err() {
            answer = self.ask(QUESTION).await;
        }
        // Whatever a proxy says, the server has rolled back after a deadlock.
        let is_doubtful = self.is_proxied && error.sqlstate() == Some("40001");
        if answer.is_err() || is_doubtful && self.in_transaction() {
            self.ask("ROLLBACK").await?;
        }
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

    fn note_syntax(&mut self, nonce: u32, mut rows: Vec<Vec<Value>>) -> Result<Vec<Value>> {
        let Some(row) = rows.pop().filter(|row| text(row, 0) == nonce.to_string()) else {
            let closed = &self.flags.closed;
            return Err(closed
                .get_or_init(|| lost("the server's replies are out of step"))
                .clone());
        };
        let modes = text(&row, 1);
        let has = |mode| modes.split(',').any(|own| own == mode);
        self.flags.backslash_escapes.store(!has("NO_BACKSLASH_ESCAPES"), Relaxed);
        self.flags.ansi_quotes.store(has("ANSI_QUOTES"), Relaxed);
        self.flags.is_syntax_unsure.store(false, Relaxed);
        Ok(row.into_iter().skip(2).collect())
    }

    #[inline]
    pub(super) fn cached(&mut self, sql: &Arc<Sql>) -> Option<Arc<Prepared>> {
        self.cache.get(sql, &[]).cloned()
    }

    /// Prepares a statement in place of any that is cached for the text.
    pub(super) async fn prepare(&mut self, sql: &Arc<Sql>) -> Result<Arc<Prepared>> {
        let prepared = self.prepare_text(sql.text()).await?;
        self.evicted.extend(self.cache.insert(sql, &[], prepared.clone()));
        Ok(prepared)
    }

    /// Prepares a statement that is closed at the end of the exchange.
    pub(super) async fn prepare_once(&mut self, text: &str) -> Result<Arc<Prepared>> {
        let prepared = self.prepare_text(text).await?;
        self.evicted.push(prepared.clone());
        Ok(prepared)
    }

    async fn prepare_text(&mut self, text: &str) -> Result<Arc<Prepared>> {
        let parsed = ParsedNamedParams::parse(text.as_bytes())
            .map_err(|_| mismatch("the statement has both ? and :named parameters"))?;
        let mut result =
            self.conn()?.prep(parsed.query()).await.map_err(|error| self.convert(error));
        // The limit is for the whole server, so this session makes what room it can.
        if result
            .as_ref()
            .is_err_and(|error| error.vendor_code() == Some(TOO_MANY_PREPARED_STATEMENTS))
        {
            self.evict_all();
            self.close_evicted().await?;
            result = self.conn()?.prep(parsed.query()).await.map_err(|error| self.convert(error));
        }
        let statement = result?;
        Ok(Arc::new(Prepared {
            types: Mutex::new(vec![None; statement.num_params().into()]),
            statement,
            names: parsed.params().iter().map(|name| name.to_vec()).collect(),
            grouping: OnceLock::new(),
        }))
    }

    pub(super) fn evict(&mut self, sql: &Sql) {
        self.evicted.extend(self.cache.remove(sql, &[]));
    }

    pub(super) fn evict_all(&mut self) {
        self.evicted.extend(self.cache.clear());
    }

    /// After a reset, which has closed all statements on the server.
    pub(super) fn forget_session(&mut self) {
        self.evict_all();
        self.evicted.clear();
    }

    #[inline]
    pub(super) fn has_evicted(&self) -> bool {
        !self.evicted.is_empty()
    }

    /// Costs no round trip: the server does not answer.
    pub(super) async fn close_evicted(&mut self) -> Result<()> {
        while let Some(prepared) = self.evicted.pop() {
            self.conn()?
                .close(prepared.statement.clone())
                .await
                .map_err(|error| self.convert(error))?;
        }
        Ok(())
    }
}

/// The number in it proves that replies are in step with commands. The `LIMIT` overrides a
/// borrower's `sql_select_limit`.
fn syntax_question(columns: &str) -> (u32, String) {
    let nonce = fastrand::u32(..);
    (nonce, format!("SELECT {nonce}, @@session.sql_mode{columns} LIMIT 1"))
}

/// A value of the text protocol. It is empty for NULL.
pub(super) fn text(row: &[Value], column: usize) -> String {
    match row.get(column) {
        Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        _ => String::new(),
    }
}
