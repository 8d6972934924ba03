//! The driver's connection, with its prepared statements and what is known of its state.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Params, Statement};
use mysql_common::named_params::ParsedNamedParams;
use pool_core::driver::StatementCache;
use pool_core::filter::Sql;
use pool_core::{Error, ErrorKind, Result};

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
    /// The running exchange's caller has gone, so it must send nothing more.
    pub(super) abandoned: AtomicBool,
    pub(super) closed: OnceLock<Error>,
}

pub(crate) struct Prepared {
    pub(crate) statement: Statement,
    /// The name of each `?`, if the text had named parameters.
    names: Vec<Vec<u8>>,
    pub(super) takes_bulk: AtomicBool,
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
}

pub(crate) struct Wire {
    pub(super) socket: Option<Socket>,
    pub(super) flags: Arc<Flags>,
    pub(super) is_mariadb: bool,
    /// The borrower has had the `Conn` itself, so nothing is known about it.
    pub(super) was_raw: bool,
    cache: StatementCache<Arc<Prepared>>,
    /// Out of the cache, and to be closed when no result is pending.
    evicted: Vec<Arc<Prepared>>,
}

impl Wire {
    pub(super) fn new(socket: Socket, is_mariadb: bool, cache_size: usize) -> Self {
        let cache = StatementCache::new(cache_size);
        Self {
            socket: Some(socket),
            flags: Arc::default(),
            is_mariadb,
            was_raw: false,
            cache,
            evicted: Vec::new(),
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

    pub(super) async fn ping(&mut self) -> Result<()> {
        self.conn()?.ping().await.map_err(|error| self.convert(error))?;
        self.note_status();
        Ok(())
    }

    /// Asks how the server now reads text. The cached statements were read the old way, or in the
    /// old database. The answer also proves that replies are in step with commands.
    pub(super) async fn relearn(&mut self) -> Result<()> {
        self.relearn_after("").await
    }

    /// Runs `statements`, each ended by a semicolon, in the same round trip.
    pub(super) async fn relearn_after(&mut self, statements: &str) -> Result<()> {
        self.evict_all();
        let nonce = fastrand::u32(..);
        let sql = format!("{statements}SELECT {nonce}, @@session.sql_mode");
        let reply = first_row_of_any_set(self.conn()?, &sql).await;
        let row = reply.map_err(|error| self.convert(error))?;
        let modes = match row.and_then(|row| mysql_async::from_row_opt::<(u32, String)>(row).ok()) {
            Some((echo, modes)) if echo == nonce => modes,
            _ => {
                return Err(self
                    .flags
                    .closed
                    .get_or_init(|| lost("the server's replies are out of step"))
                    .clone());
            }
        };
        let has = |mode| modes.split(',').any(|own| own == mode);
        self.flags.backslash_escapes.store(!has("NO_BACKSLASH_ESCAPES"), Relaxed);
        self.flags.ansi_quotes.store(has("ANSI_QUOTES"), Relaxed);
        self.note_status();
        Ok(())
    }

    #[inline]
    pub(super) fn cached(&mut self, sql: &Arc<Sql>) -> Option<Arc<Prepared>> {
        self.cache.get(sql, &[]).cloned()
    }

    pub(super) async fn prepare(&mut self, sql: &Arc<Sql>) -> Result<Arc<Prepared>> {
        let parsed = ParsedNamedParams::parse(sql.text().as_bytes())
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
        let prepared = Arc::new(Prepared {
            statement: result?,
            takes_bulk: AtomicBool::new(false),
            names: parsed.params().iter().map(|name| name.to_vec()).collect(),
        });
        self.evicted.extend(self.cache.insert(sql, &[], prepared.clone()));
        Ok(prepared)
    }

    pub(super) fn evict(&mut self, sql: &Sql) {
        self.evicted.extend(self.cache.remove(sql, &[]));
    }

    fn evict_all(&mut self) {
        self.evicted.extend(self.cache.clear());
    }

    /// After a reset, which has closed them all on the server.
    pub(super) fn forget_statements(&mut self) {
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

async fn first_row_of_any_set(
    conn: &mut Conn,
    sql: &str,
) -> mysql_async::Result<Option<mysql_async::Row>> {
    let (mut result, mut row) = (conn.query_iter(sql).await?, None);
    while row.is_none() && !result.is_empty() {
        row = result.next().await?;
    }
    result.drop_result().await.map(|()| row)
}
