//! One simulated session, and the rules that it holds the pool to.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::driver::{Session, SessionState};
use pool_core::sql::{Dialect, Syntax};
use pool_core::{Config, Error, Result, SessionReset, async_trait};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::script::{Act, Ending, Step, disconnected, pass};
use super::server::World;

const QUERY_CANCELED: &str = "57014";

/// A request whose answer the client has not read. It goes on when its future is dropped.
struct Work {
    step: Step,
    sql: String,
    ends_at: Option<Instant>,
    ending: Ending,
}

/// The server's end of a session.
pub(super) struct Backend {
    /// Its pool's settings. The pointer tells the pools apart.
    config: Arc<Config>,
    changed: Arc<Notify>,
    work: Option<Work>,
    /// Counts the requests, so that a cancel knows the one that it was meant for.
    serial: u64,
    unread_rows: u64,
    unconfirmed_cancels: usize,
    in_transaction: bool,
    dirty: bool,
    /// How many statements of `init_sql` have run since the login or the last reset.
    initialized: usize,
    lent: bool,
    dead: bool,
    known_dead: bool,
}

impl Backend {
    pub(super) fn kill(&mut self, told: bool) {
        self.dead = true;
        self.known_dead |= told;
        self.changed.notify_waiters();
    }

    /// What keeps the session from taking a new request.
    fn obstacle(&self) -> Option<&'static str> {
        first_of([
            (self.work.is_some(), "a request under way"),
            (self.unread_rows > 0, "unread rows"),
            (self.unconfirmed_cancels > 0, "an unconfirmed cancel"),
        ])
    }

    /// What the next borrower would inherit.
    fn leftover(&self) -> Option<&'static str> {
        self.obstacle().or(first_of([
            (self.lent, "another borrower"),
            (self.in_transaction, "a transaction"),
            (self.dirty && self.config.session_reset != SessionReset::Never, "session state"),
            (self.initialized < self.config.init_sql.len(), "init_sql not run"),
        ]))
    }

    /// Hands over the answer to the work, if it is due; if not, tells how long that will take.
    fn conclude(&mut self) -> Result<Result<()>, Option<Duration>> {
        let now = Instant::now();
        let is_due = |work: &mut Work| self.dead || work.ends_at.is_some_and(|end| end <= now);
        let work = self.work.take_if(is_due);
        if let Some(pending) = &self.work {
            return Err(pending.ends_at.map(|end| end - now));
        }
        let ending = match &work {
            _ if self.dead => Ending::Disconnect,
            Some(work) => work.ending,
            None => Ending::Success,
        };
        match (ending, work) {
            (Ending::Success, Some(work)) => self.apply(&work),
            (Ending::Success, None) => {}
            (Ending::Error(_), work) => {
                self.unread_rows = 0;
                self.in_transaction &= work.is_none_or(|work| work.sql != "COMMIT");
            }
            (Ending::Disconnect, _) => {
                self.unread_rows = 0;
                self.kill(true);
            }
        }
        Ok(ending.result())
    }

    fn apply(&mut self, work: &Work) {
        match (work.step, work.sql.as_str()) {
            (Step::Reset, _) => {
                (self.in_transaction, self.dirty, self.initialized) = (false, false, 0);
            }
            (Step::Row, _) => self.unread_rows -= 1,
            (_, "BEGIN") => self.in_transaction = true,
            (_, "COMMIT" | "ROLLBACK") => self.in_transaction = false,
            (_, sql) if self.config.init_sql.get(self.initialized).is_some_and(|it| it == sql) => {
                self.initialized += 1;
            }
            (_, sql) => self.dirty |= sql.starts_with("SET "),
        }
    }
}

fn first_of<const N: usize>(problems: [(bool, &'static str); N]) -> Option<&'static str> {
    problems.into_iter().find_map(|(applies, problem)| applies.then_some(problem))
}

/// The client's end of a session. Dropping the last clone closes it.
#[derive(Clone)]
pub(super) struct FakeSession(Arc<Socket>);

impl Deref for FakeSession {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.0
    }
}

pub(super) struct Socket {
    pub(super) number: usize,
    world: Arc<Mutex<World>>,
    changed: Arc<Notify>,
}

impl FakeSession {
    pub(super) async fn connect(world: Arc<Mutex<World>>, config: Arc<Config>) -> Result<Self> {
        let changed = Arc::new(Notify::new());
        let number = {
            let world = &mut *world.lock();
            let number = world.connects;
            world.connects += 1;
            let most = world.max_active.unwrap_or(config.max_active);
            let own = world.backends.values().filter(|other| Arc::ptr_eq(&other.config, &config));
            if own.count() >= most {
                world.broken_rules.push(format!("session {number}: past max_active = {most}"));
            }
            let backend = Backend {
                config,
                changed: changed.clone(),
                work: None,
                serial: 0,
                unread_rows: 0,
                unconfirmed_cancels: 0,
                in_transaction: false,
                dirty: false,
                initialized: 0,
                lent: false,
                dead: false,
                known_dead: false,
            };
            world.backends.insert(number, backend);
            number
        };
        let session = Self(Arc::new(Socket { number, world, changed }));
        session.exchange(Step::Connect, "", 0).await?;
        Ok(session)
    }

    /// `None` once the socket is closed.
    fn backend<T>(&self, visit: impl FnOnce(&mut Backend) -> T) -> Option<T> {
        self.world.lock().backends.get_mut(&self.number).map(visit)
    }

    fn act(&self, step: Step, sql: &str) -> Act {
        self.world.lock().request(step, self.number, sql)
    }

    fn complain(&self, what: impl std::fmt::Display, problem: Option<&str>) {
        let rule = problem.map(|problem| format!("session {}: {what} with {problem}", self.number));
        self.world.lock().broken_rules.extend(rule);
    }

    pub(super) fn note_borrow(&self) {
        let leftover = self.backend(|backend| {
            let leftover = backend.leftover();
            backend.lent = true;
            leftover
        });
        self.complain("lent", leftover.flatten());
    }

    pub(super) fn note_return(&self) {
        self.backend(|backend| backend.lent = false);
    }

    pub(super) fn has_rows(&self) -> bool {
        self.backend(|backend| backend.unread_rows > 0).unwrap_or(true)
    }

    /// Sends SQL whose result has `rows` rows.
    pub(super) async fn run(&self, sql: &str, rows: u64) -> Result<()> {
        let step = if sql.starts_with("ROLLBACK") { Step::Rollback } else { Step::Statement };
        self.exchange(step, sql, rows).await
    }

    pub(super) async fn read_row(&self) -> Result<()> {
        self.send(Step::Row, "");
        self.answer().await
    }

    async fn exchange(&self, step: Step, sql: &str, rows: u64) -> Result<()> {
        let obstacle = self.backend(|backend| {
            let obstacle = backend.obstacle();
            backend.serial += 1;
            backend.unread_rows = rows;
            obstacle
        });
        self.complain(format_args!("{step:?} {sql:?}"), obstacle.ok_or_else(disconnected)?);
        self.send(step, sql);
        self.answer().await
    }

    fn send(&self, step: Step, sql: &str) {
        let Act { delay, ending } = self.act(step, sql);
        let ends_at = delay.map(|delay| Instant::now() + delay);
        let work = Work { step, sql: sql.to_owned(), ends_at, ending };
        self.backend(|backend| backend.work = Some(work));
    }

    async fn answer(&self) -> Result<()> {
        loop {
            let changed = self.changed.notified();
            match self.backend(Backend::conclude).ok_or_else(disconnected)? {
                Ok(answer) => return answer,
                Err(left) => tokio::select! {
                    biased;
                    () = changed => {}
                    () = pass(left) => {}
                },
            }
        }
    }
}

#[async_trait]
impl Session for FakeSession {
    fn closed(&self) -> Option<Error> {
        self.backend(|backend| backend.known_dead).unwrap_or(true).then(disconnected)
    }

    fn state(&self) -> SessionState {
        SessionState::new(
            Syntax::new(Dialect::Standard),
            self.backend(|backend| backend.in_transaction).unwrap_or(false),
        )
    }

    async fn query(&self, sql: &str) -> Result<Option<String>> {
        self.run(sql, 0).await.map(|()| Some("1".to_owned()))
    }

    async fn ping(&self) -> Result<()> {
        self.exchange(Step::Ping, "", 0).await
    }

    async fn is_read_only(&self) -> Result<bool> {
        self.exchange(Step::AskReadOnly, "", 0).await?;
        Ok(self.world.lock().read_only)
    }

    async fn drain(&self) -> Result<Option<Error>> {
        self.act(Step::Drain, "").play().await?;
        let failure = self.answer().await.err();
        self.backend(|backend| backend.unread_rows = 0);
        self.closed().map_or(Ok(failure), Err)
    }

    async fn cancel(&self) -> Result<()> {
        let meant_for = self.backend(|backend| {
            backend.unconfirmed_cancels += 1;
            backend.serial
        });
        // One that fails or is dropped stays unconfirmed for good.
        self.act(Step::Cancel, "").play().await?;
        let victim = self.backend(|backend| {
            backend.unconfirmed_cancels -= 1;
            let work = backend.work.as_mut()?;
            (work.ends_at, work.ending) = (Some(Instant::now()), Ending::Error(QUERY_CANCELED));
            first_of([
                (Some(backend.serial) != meant_for, "a later request running"),
                (work.sql == "COMMIT", "a COMMIT running"),
            ])
        });
        self.complain("cancelled", victim.flatten());
        self.changed.notify_waiters();
        Ok(())
    }

    async fn reset(&self) -> Result<()> {
        self.exchange(Step::Reset, "", 0).await
    }

    async fn close(&self) {
        let _closed_either_way = self.exchange(Step::Close, "", 0).await;
    }

    fn abort(&self) {
        self.shut();
    }

    async fn terminate(&self, _unresponsive: bool) -> Result<()> {
        self.complain("terminated", self.backend(|_| "its socket open"));
        self.act(Step::Terminate, "").play().await
    }
}

impl Socket {
    fn shut(&self) {
        self.world.lock().backends.remove(&self.number);
        self.changed.notify_waiters();
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.shut();
    }
}
