//! MySQL as the pool's core sees it.

mod baseline;
mod exchange;
mod kill;
mod login;
#[cfg_attr(not(unix), path = "tunnel_absent.rs")]
mod tunnel;
mod wire;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use pool_core::driver::{
    ConnectError, Connector, Driver, Endpoint, Profile, Session, SessionState,
};
use pool_core::filter::Sql;
use pool_core::sql::{Dialect, Effects, Syntax};
use pool_core::target::{Protocol, Target};
use pool_core::{Config, Error, ErrorKind, Result, async_trait};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use self::baseline::Baseline;
use self::exchange::Events;
pub(crate) use self::exchange::{Event, Exchange, Request};
use self::kill::Victim;
use self::login::Entrance;
use self::wire::{Flags, Wire};
use crate::error::lost;

pub(crate) struct MySql;

impl Driver for MySql {
    fn profile(&self) -> Profile {
        Profile {
            protocol: Protocol::MySql,
            // The driver cannot tell that its socket has closed without using it.
            validate_after_idle: Duration::from_millis(100),
            // The server's `max_prepared_stmt_count`, 16,382 by default, is for all its sessions.
            statement_cache_size: 64,
            virtual_time: false,
        }
    }

    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>> {
        Ok(Box::new(MyConnector {
            entrance: Entrance::new(target)?,
            cache_size: config.statement_cache_size.unwrap_or_default(),
        }))
    }
}

struct MyConnector {
    entrance: Entrance,
    cache_size: usize,
}

#[async_trait]
impl Connector for MyConnector {
    async fn connect(&self, endpoint: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        let (mut socket, route) = self.entrance.log_in(&endpoint).await?;
        let baseline =
            Baseline::establish(&mut socket, endpoint.target()).await.map_err(login::failure)?;
        let victim = Victim::identify(&mut socket, route).await.map_err(login::failure)?;
        let mut wire = Wire::new(socket, baseline.is_mariadb, self.cache_size);
        wire.relearn().await.map_err(ConnectError::Unavailable)?;
        let link = Link {
            flags: wire.flags.clone(),
            wire: Arc::new(Mutex::new(wire)),
            unfinished: Default::default(),
        };
        Ok(Box::new(MySession { link: Arc::new(link), baseline, victim }))
    }
}

/// The wire, and the exchange that still has it although its caller has gone.
struct Link {
    /// Nobody ever waits for it: whoever finds it taken is refused.
    wire: Arc<Mutex<Wire>>,
    flags: Arc<Flags>,
    unfinished: parking_lot::Mutex<Option<Events>>,
}

impl Link {
    fn put_aside(&self, events: Events) {
        self.flags.abandoned.store(true, Relaxed);
        *self.unfinished.lock() = Some(events);
        if self.flags.closed.get().is_some() {
            self.close_socket();
        }
    }

    fn close_socket(&self) {
        let unfinished = self.unfinished.lock().take();
        drop(unfinished);
        if let Ok(mut wire) = self.wire.try_lock() {
            wire.socket = None;
        }
    }
}

pub(crate) struct MySession {
    link: Arc<Link>,
    baseline: Baseline,
    victim: Victim,
}

fn busy<E>(_: E) -> Error {
    Error::refused(
        "an earlier statement's rows are unread on this connection: read its stream to the end, or drop it",
    )
}

impl MySession {
    /// Also tells whether the statement was found prepared, if it needs to be.
    #[inline]
    pub(crate) fn exchange(
        &self,
        request: Request,
        effects: Effects,
    ) -> Result<(Exchange, Option<bool>)> {
        let wire = self.link.wire.clone().try_lock_owned().map_err(busy)?;
        Ok(Exchange::new(self.link.clone(), wire, request, effects))
    }

    fn wire(&self) -> Result<MutexGuard<'_, Wire>> {
        self.link.wire.try_lock().map_err(busy)
    }

    pub(crate) fn raw(&self) -> Result<MappedMutexGuard<'_, Conn>> {
        let mut wire = self.wire()?;
        wire.was_raw = true;
        MutexGuard::try_map(wire, |wire| wire.conn().ok())
            .map_err(|_| lost("the connection is closed"))
    }
}

#[async_trait]
impl Session for MySession {
    fn closed(&self) -> Option<Error> {
        self.link.flags.closed.get().cloned()
    }

    fn state(&self) -> SessionState {
        let flags = &self.link.flags;
        let (backslash_escapes, ansi_quotes) =
            (flags.backslash_escapes.load(Relaxed), flags.ansi_quotes.load(Relaxed));
        SessionState {
            in_transaction: flags.in_transaction.load(Relaxed),
            rolled_back: false,
            syntax: Syntax { dialect: Dialect::MySql, backslash_escapes, ansi_quotes },
        }
    }

    async fn query(&self, sql: &str) -> Result<Option<String>> {
        let effects = Effects::of(sql, self.state().syntax, &[]);
        let (mut exchange, _) = self.exchange(Request::Own(sql.to_owned()), effects)?;
        let mut first = None;
        loop {
            match exchange.event().await {
                Event::Rows(rows) => {
                    _ = first.get_or_insert_with(|| rows[0].get_opt(0).and_then(Result::ok))
                }
                Event::Done(result) => return result.map(|_| first.flatten()),
                _ => {}
            }
        }
    }

    async fn control(&self, sql: &Arc<Sql>) -> Result<()> {
        let (mut exchange, _) = self.exchange(Request::Text(sql.clone()), *sql.effects())?;
        loop {
            if let Event::Done(result) = poll_fn(|cx| exchange.poll_event(cx)).await {
                return result.map(drop);
            }
        }
    }

    async fn ping(&self) -> Result<()> {
        self.wire()?.ping().await
    }

    async fn is_read_only(&self) -> Result<bool> {
        // Aurora's readers set only the second.
        let sql = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('read_only', 'innodb_read_only') AND Value NOT IN ('OFF', '0')";
        Ok(self.query(sql).await?.is_some())
    }

    async fn drain(&self) -> Result<Option<Error>> {
        let unfinished = self.link.unfinished.lock().take();
        let mut failure = None;
        if let Some(events) = unfinished {
            let mut exchange = Exchange::resume(self.link.clone(), events);
            failure = loop {
                if let Event::Done(result) = exchange.event().await {
                    break result.err();
                }
            };
        }
        let mut wire = self.wire()?;
        if std::mem::take(&mut wire.was_raw) {
            // The first command after unread results drains them, and may get their error.
            match wire.conn()?.ping().await.map_err(|error| wire.convert(error)) {
                Err(error) if error.kind() != ErrorKind::Database => return Err(error),
                _ => wire.relearn().await?,
            }
        }
        self.closed().map_or(Ok(failure), Err)
    }

    async fn cancel(&self) -> Result<()> {
        self.victim.kill("QUERY").await
    }

    async fn reset(&self) -> Result<()> {
        let mut wire = self.wire()?;
        wire.forget_statements();
        self.baseline.restore(&mut wire).await
    }

    async fn close(&self) {
        if let Some(socket) = self.wire().ok().and_then(|mut wire| wire.socket.take()) {
            socket.close().await;
        }
    }

    fn abort(&self) {
        self.link.flags.closed.get_or_init(|| lost("the connection is closed"));
        self.link.close_socket();
    }

    async fn terminate(&self, _unresponsive: bool) -> Result<()> {
        self.victim.kill("CONNECTION").await
    }
}
