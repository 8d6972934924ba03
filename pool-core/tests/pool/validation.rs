//! When and how connections are validated.

use pool_core::{CloseReason, Error, ErrorKind, Probe, Result, Validator, async_trait};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_connection_is_validated_after_idleness_unless_that_is_off() {
    for test_while_idle in [true, false] {
        let (server, pool) =
            start(|config| config.test_while_idle(test_while_idle).validate_after_idle(secs(5)))
                .await;
        sleep(secs(4)).await;
        pool.execute("SELECT 1").await.unwrap();
        sleep(secs(4)).await;
        pool.execute("SELECT 1").await.unwrap();
        assert_eq!(server.count(Step::Ping), 0);
        sleep(secs(6)).await;
        pool.execute("SELECT 1").await.unwrap();
        assert_eq!(server.count(Step::Ping), usize::from(test_while_idle));
    }
}

#[tokio::test(start_paused = true)]
async fn test_on_borrow_validates_once_for_each_borrow_and_replaces_the_dead() {
    let (server, pool) = start(|config| config.test_on_borrow(true)).await;
    for _ in 0..3 {
        pool.execute("SELECT 1").await.unwrap();
    }
    assert_eq!(server.count(Step::Ping), 3);
    server.kill_sessions(false);
    pool.execute("SELECT 1").await.unwrap();
    assert_eq!(closed_for(&pool, CloseReason::Invalid), 1);
}

#[tokio::test(start_paused = true)]
async fn test_on_return_validates_off_the_borrowers_path() {
    let (server, pool) = start(|config| config.test_on_return(true)).await;
    server.once(Step::Ping, Act::DISCONNECT.after(ms(100)));
    assert_eq!(timed(pool.execute("SELECT 1")).await.1, ms(0));
    sleep(ms(200)).await;
    assert_eq!((closed_for(&pool, CloseReason::Invalid), pool.status().total), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn validation_query_replaces_the_ping_and_is_tried_at_the_start() {
    let (server, pool) = start(|it| it.validation_query("SELECT 7").test_on_borrow(true)).await;
    pool.get().await.unwrap();
    assert_eq!((server.statements(), server.count(Step::Ping)), (vec!["SELECT 7".into(); 2], 0));

    server.once(Step::Statement, Act::fail(sqlstate::ORDINARY));
    let result = Pool::connect(server.config().validation_query("SELEKT")).await;
    assert_fails(result, ErrorKind::Config, &["validation_query"]);
}

#[derive(Debug, Clone, Copy)]
enum Own {
    Accepts,
    Refuses,
    Panics,
    Hangs,
    LeavesItsQueryRunning,
}

#[async_trait]
impl Validator for Own {
    async fn validate(&self, probe: Probe<'_>) -> Result<()> {
        match self {
            Self::Accepts => probe.query("SELECT 7").await.map(drop),
            Self::Refuses => Err(Error::refused("no")),
            Self::Panics => panic!("a scripted panic"),
            Self::Hangs => std::future::pending().await,
            Self::LeavesItsQueryRunning => {
                timeout(ms(1), probe.query("SELECT 7")).await.unwrap_err();
                Ok(())
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_clean_yes_from_the_users_validator_keeps_a_connection() {
    for own in [Own::Accepts, Own::Refuses, Own::Panics, Own::Hangs, Own::LeavesItsQueryRunning] {
        let (server, pool) = start(|config| config.validator(own).test_on_borrow(true)).await;
        server.always(Step::Statement, Act::take(ms(10)));
        let replaced = pool.get().await.unwrap().session() != 0;
        assert_eq!(replaced, !matches!(own, Own::Accepts), "{own:?}");
        assert_eq!(server.count(Step::Ping), 0);
    }
}

#[test]
fn a_validator_and_a_validation_query_exclude_each_other() {
    let config = Server::new().config().validator(Own::Accepts).validation_query("SELECT 1");
    assert_fails(Pool::lazy(config), ErrorKind::Config, &["validation_query", "validator"]);
}

#[tokio::test(start_paused = true)]
async fn silent_connections_cost_a_borrower_one_validation_timeout_not_one_each() {
    for size in [4, 8] {
        let (server, pool) = start(|config| config.initial_size(size)).await;
        sleep(secs(5)).await;
        server.always(Step::Ping, Act::HANG);
        let (connection, took) = timed(pool.get()).await;
        assert_eq!(connection.unwrap().session(), size);
        assert!(took <= secs(1), "{took:?}");
        sleep(ms(1001)).await;
        assert_eq!(closed_for(&pool, CloseReason::Invalid), size as u64);
    }
}
