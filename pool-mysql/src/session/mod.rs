//! MySQL as the pool's core sees it.

mod baseline;
mod batch;
mod bookkeeping;
mod bulk;
mod catalog;
mod exchange;
mod failure;
mod init_connect;
mod kill;
mod leftovers;
mod login;
mod machine;
mod prepared;
mod stand_ins;
#[cfg_attr(not(unix), path = "tunnel_absent.rs")]
mod tunnel;
mod variables;
mod wire;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mysql_async::Conn;
use pool_core::catalog::{Definition, Name};
use pool_core::driver::{
    ConnectError, Connector, Driver, Endpoint, Lease, Profile, Session, SessionState,
};
use pool_core::filter::Sql;
use pool_core::sql::Effects;
use pool_core::target::Target;
use pool_core::{Config, Error, Result, async_trait};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use self::baseline::Baseline;
use self::exchange::Events;
pub(crate) use self::exchange::{Circumstances, Event, Exchange, Request};
use self::kill::KillTarget;
use self::login::Dialer;
use self::variables::Habits;
use self::wire::{Flags, Wire};
use crate::error::lost;

pub(crate) struct MySql;

impl Driver for MySql {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(crate::url::PROTOCOL);
        // The driver cannot tell that its socket has closed without using it.
        profile.validate_after_idle = Duration::from_millis(100);
        // The server's `max_prepared_stmt_count`, 16,382 by default, is for all its sessions.
        profile.statement_cache_size = 64;
        profile.requires_sorter = true;
        profile
    }

    fn connector(&self, target: &Target, config: &Config) -> Result<Box<dyn Connector>> {
        Ok(Box::new(MyConnector {
            dialer: Dialer::new(target, crate::url::parse(&config.url)?.1)?,
            cache_size: config.statement_cache_size.unwrap_or_default(),
            habits: Arc::new(Habits::new(config)),
        }))
    }
}

struct MyConnector {
    dialer: Dialer,
    cache_size: usize,
    habits: Arc<Habits>,
}

#[async_trait]
impl Connector for MyConnector {
    async fn connect(&self, endpoint: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        let (mut socket, route) = self.dialer.log_in(&endpoint).await?;
        let kill_target = KillTarget::identify(&mut socket, route).await.map_err(login::failure)?;
        let mut wire = Wire::new(socket, self.cache_size, self.habits.clone());
        wire.is_proxied = kill_target.is_behind_proxy();
        let baseline =
            Baseline::establish(&mut wire, endpoint.target(), &self.dialer.settings).await;
        wire.baseline = baseline.map_err(login::sort_failure)?;
        let is_mariadb = wire.is_mariadb;
        let link = Link {
            flags: wire.flags.clone(),
            wire: Arc::new(Mutex::new(wire)),
            unfinished: Default::default(),
        };
        Ok(Box::new(MySession {
            link: Arc::new(link),
            kill_target,
            is_mariadb,
            borrow: AtomicU64::new(0),
        }))
    }
}

/// The wire, and the exchange that still has it although its caller has gone.
struct Link {
    /// Nobody waits for this lock: a caller that finds it taken gets an error.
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
    kill_target: KillTarget,
    is_mariadb: bool,
    /// The number of the latest borrow that has had a statement to send.
    borrow: AtomicU64,
}

fn busy<E>(_: E) -> Error {
    Error::refused(
        "an earlier statement's rows are unread on this connection: read its stream to the end, or drop it",
    )
}

impl MySession {
    /// The session of `lease`, whose borrower is about to use it.
    #[inline]
    pub(crate) fn of(lease: &Lease) -> &Self {
        let session = lease.session::<Self>();
        session.borrow.store(lease.borrow_number(), Relaxed);
        session
    }

    /// Also tells whether the statement was found prepared, if it needs to be.
    #[inline]
    pub(crate) fn exchange(
        &self,
        request: Request,
        circumstances: Circumstances,
    ) -> Result<(Exchange, Option<bool>)> {
        let mut wire = self.link.wire.clone().try_lock_owned().map_err(busy)?;
        wire.enter(self.borrow.load(Relaxed));
        Ok(Exchange::new(self.link.clone(), wire, request, circumstances))
    }

    /// Runs a request whose rows are of no use.
    async fn perform(&self, request: Request, effects: Effects) -> Result<()> {
        let (mut exchange, _) = self.exchange(request, Circumstances::by_text(effects))?;
        loop {
            if let Event::Done(result) = poll_fn(|cx| exchange.poll_event(cx)).await {
                return result.map(drop);
            }
        }
    }

    /// Runs a request of the pool's own in the middle of a borrow, within the borrower's limits.
    pub(crate) async fn perform_for(lease: &Lease, request: Request) -> Result<()> {
        let mut run = lease.start_own().await?;
        let effects = *run.sql().effects();
        let result = run.wait(Self::of(lease).perform(request, effects)).await?;
        run.finish(result.map(|()| 0)).map(drop)
    }

    /// Whether the server must be asked how it would read `text`. That is put off until a text
    /// depends on it, since the question replaces the warnings of the statement before.
    #[inline]
    pub(crate) fn must_relearn_for(&self, text: &str) -> bool {
        self.link.flags.is_syntax_unsure.load(Relaxed) && text.contains(['"', '\\'])
    }

    fn wire(&self) -> Result<MutexGuard<'_, Wire>> {
        self.link.wire.try_lock().map_err(busy)
    }

    pub(crate) fn raw(&self) -> Result<MappedMutexGuard<'_, Conn>> {
        let mut wire = self.wire()?;
        wire.was_raw = true;
        wire.leftovers.note_raw_use();
        wire.has_own_names = true;
        wire.flags.bars_look_ups.store(true, Relaxed);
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
        SessionState::new(flags.syntax(), flags.in_transaction.load(Relaxed))
    }

    async fn query(&self, sql: &str) -> Result<Option<String>> {
        let effects = Effects::of(sql, self.state().syntax);
        let circumstances = Circumstances::by_text(effects);
        let (mut exchange, _) = self.exchange(Request::Own(sql.to_owned()), circumstances)?;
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
        self.perform(Request::Text(sql.clone()), *sql.effects()).await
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
            wire.recover_from_raw_use().await?;
        }
        self.closed().map_or(Ok(failure), Err)
    }

    async fn cancel(&self) -> Result<()> {
        self.kill_target.kill("QUERY").await
    }

    fn is_reusable(&self) -> bool {
        !self.link.flags.must_be_closed.load(Relaxed)
    }

    fn can_look_up(&self) -> bool {
        let flags = &self.link.flags;
        // MySQL's catalog is in InnoDB, so reading it would start the transaction's snapshot early.
        (self.is_mariadb || !flags.in_transaction.load(Relaxed))
            && !flags.bars_look_ups.load(Relaxed)
    }

    async fn look_up(&self, names: &[Name]) -> Result<Vec<Vec<Definition>>> {
        let circumstances = Circumstances::by_text(Effects::of("", self.state().syntax));
        let (mut exchange, _) = self.exchange(Request::LookUp(names.to_vec()), circumstances)?;
        let mut found = Vec::new();
        loop {
            match exchange.event().await {
                Event::Definitions(definitions) => found = definitions,
                Event::Done(result) => return result.map(|_| found),
                _ => {}
            }
        }
    }

    async fn reset(&self) -> Result<()> {
        self.wire()?.reset().await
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
        self.kill_target.kill("CONNECTION").await
    }
}
