//! The races of the hand-over between borrowers, checked by loom on the pool's real code: its fast
//! paths, its waiters, its policy and its connections' state machines. A lost wake-up shows as a deadlock.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use async_trait::async_trait;
use loom::thread::{self, JoinHandle};

use super::PoolInner;
use super::borrow::Waiter;
use crate::clock::{Clock, Moment};
use crate::connect::{Opened, Opener};
use crate::connection::{Connection, Lease, State, watchdog};
use crate::context::PoolContext;
use crate::filter::{Chain, PoolInfo};
use crate::session::credentials::Credentials;
use crate::session::{ConnectError, Connector, Endpoint, Session, SessionState};
use crate::sorter::Sorters;
use crate::sql::{Dialect, Syntax};
use crate::target::{DbType, Host, Target};
use crate::{Config, ConnectionId, Error, ErrorKind, PoolId, Result};

/// A driver that does nothing. No runtime runs, so the pool's background tasks are dropped at once.
struct Idle;

#[async_trait]
impl Connector for Idle {
    async fn connect(&self, _: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        Ok(Box::new(Idle))
    }
}

#[async_trait]
impl Session for Idle {
    fn closed(&self) -> Option<Error> {
        None
    }

    fn state(&self) -> SessionState {
        SessionState::new(Syntax::new(Dialect::Standard), false)
    }

    async fn query(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn is_read_only(&self) -> Result<bool> {
        Ok(false)
    }

    async fn drain(&self) -> Result<Option<Error>> {
        Ok(None)
    }

    async fn cancel(&self) -> Result<()> {
        Ok(())
    }

    async fn reset(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) {}

    fn abort(&self) {}

    async fn terminate(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

type Pool = Arc<PoolInner>;

/// Runs `scenario` in every order, on a pool with `size` idle connections.
fn model(size: usize, scenario: fn(&Pool)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || spawn(&(), move |()| scenario(&full_pool(size))).join().unwrap());
}

fn full_pool(size: usize) -> Pool {
    let config = Config::new("").max_active(size).test_while_idle(false);
    let (dialect, host) = (Dialect::Standard, Host::Other(String::new()));
    let db_type = const { DbType::new("idle", Dialect::Standard, &["idle"]) };
    let target = Target::new(db_type, host);
    let credentials = Credentials::new(&config, &target, Arc::default());
    let (id, name) = (PoolId::next(), String::new());
    let info = PoolInfo { id, name, db_type, dialect, target, config };
    let context =
        Arc::new(PoolContext::new(info, Clock::new(false), Chain::default(), Sorters::default()));
    let inner = PoolInner::new(context.clone(), Opener::new(context, Box::new(Idle), credentials));
    let mut pool = inner.lock();
    pool.set_has_maintenance(true);
    for _ in 0..size {
        let opened =
            Opened { id: ConnectionId::next(), session: Box::new(Idle), host: 0, writable: true };
        let slot = pool.reserve_slot();
        pool.install(slot, opened, Moment::default(), Moment::default());
    }
    drop(pool);
    inner
}

fn spawn<S: Clone + Send + 'static, T: Send + 'static>(
    shared: &S,
    work: impl FnOnce(&S) -> T + Send + 'static,
) -> JoinHandle<T> {
    let shared = shared.clone();
    thread::Builder::new().stack_size(1 << 16).spawn(move || work(&shared)).unwrap()
}

fn waiter(inner: &PoolInner) -> Waiter<'_> {
    let (site, began) = (Location::caller(), Moment::default());
    Waiter { inner, site, max_wait: None, began, starting: Duration::ZERO, ticket: None }
}

/// A waiter that has its place in the queue, which must have no connection for it yet.
fn queued(pool: &PoolInner) -> Waiter<'_> {
    let mut waiter = waiter(pool);
    assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    waiter
}

fn lease(connection: Arc<Connection>) -> Lease {
    Lease::new(connection, None)
}

fn borrow(pool: &PoolInner) -> Result<Lease> {
    pool.try_lend(Location::caller())
        .map_or_else(|| loom::future::block_on(waiter(pool)), Ok)
        .map(lease)
}

fn give_back(pool: &Pool, lease: Lease) -> JoinHandle<()> {
    spawn(pool, |_| drop(lease))
}

fn idle(pool: &PoolInner) -> usize {
    std::iter::from_fn(|| pool.queue.try_take())
        .inspect(|it| assert_eq!(it.state(), State::Idle))
        .count()
}

#[test]
fn loom_a_return_reaches_a_waiter_that_joins_at_the_same_time() {
    model(1, |pool| {
        let returner = give_back(pool, borrow(pool).unwrap());
        let _lease = borrow(pool).unwrap();
        returner.join().unwrap();
        assert_eq!((idle(pool), pool.connections()[0].state()), (0, State::Lent));
    });
}

#[test]
fn loom_two_borrowers_never_hold_one_connection() {
    model(1, |pool| {
        let uses = Arc::new(loom::sync::atomic::AtomicU32::new(0));
        let use_once = |(pool, uses): &(Pool, Arc<loom::sync::atomic::AtomicU32>)| {
            use std::sync::atomic::Ordering::Relaxed;
            let _lease = borrow(pool).unwrap();
            // An update is lost unless the hand-over orders the two borrowers.
            uses.store(uses.load(Relaxed) + 1, Relaxed);
        };
        let shared = (pool.clone(), uses);
        let other = spawn(&shared, use_once);
        use_once(&shared);
        other.join().unwrap();
        assert_eq!((shared.1.load(std::sync::atomic::Ordering::Relaxed), idle(pool)), (2, 1));
    });
}

#[test]
fn loom_two_returns_reach_two_waiters() {
    model(2, |pool| {
        let leases = [borrow(pool).unwrap(), borrow(pool).unwrap()];
        let first = queued(pool);
        let returners = leases.map(|lease| give_back(pool, lease));
        let second = borrow(pool).unwrap();
        assert_ne!(loom::future::block_on(first).unwrap().id, second.id());
        returners.into_iter().for_each(|returner| returner.join().unwrap());
    });
}

#[test]
fn loom_a_waiter_that_leaves_passes_on_what_it_was_given() {
    model(1, |pool| {
        let held = borrow(pool).unwrap();
        let (first, second) = (queued(pool), queued(pool));
        let returner = give_back(pool, held);
        drop(first);
        loom::future::block_on(second).unwrap();
        returner.join().unwrap();
    });
}

#[test]
fn loom_a_newcomer_never_overtakes_a_waiter() {
    model(1, |pool| {
        let held = borrow(pool).unwrap();
        let first = queued(pool);
        let returner = give_back(pool, held);
        let newcomer = spawn(pool, |pool| pool.try_lend(Location::caller()));
        assert!(newcomer.join().unwrap().is_none());
        loom::future::block_on(first).unwrap();
        returner.join().unwrap();
    });
}

#[test]
fn loom_closing_sees_every_connection_that_is_returned_meanwhile() {
    model(1, |pool| {
        let returner = give_back(pool, borrow(pool).unwrap());
        pool.begin_closing(None);
        returner.join().unwrap();
        assert_eq!(pool.lock().used(), 0);
    });
}

#[test]
fn loom_a_connection_that_is_ended_during_its_return_is_closed_once_and_never_lent() {
    model(1, |pool| {
        let (held, connection) = (borrow(pool).unwrap(), pool.connections().remove(0));
        pool.begin_closing(None);
        let returner = give_back(pool, held);
        watchdog::evict(&connection, Error::new(ErrorKind::Closed, "closed"));
        returner.join().unwrap();
        let closed = pool.lock().counters.closed.values().sum::<u64>();
        assert_eq!((connection.state(), closed, pool.lock().used()), (State::Ended, 1, 0));
        assert!(borrow(pool).is_err());
    });
}
