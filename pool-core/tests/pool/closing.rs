//! Closing a pool, or dropping it.

use pool_core::ErrorKind;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn closing_fails_waiters_at_once_and_lets_borrowers_finish() {
    let (server, pool) = start(|config| config.max_active(1)).await;
    let held = pool.get().await.unwrap();
    let waiter = spawn_borrower(&pool).await;
    let ((closed, took), ()) = tokio::join!(biased; timed(pool.close()), async {
        assert_fails(waiter.await.unwrap(), ErrorKind::Closed, &[]);
        assert_fails(pool.get().await, ErrorKind::Closed, &[]);
        sleep(secs(2)).await;
        held.execute("SELECT 1").await.unwrap();
        drop(held);
    });
    assert_eq!((closed.left.len(), took), (0, secs(2)));
    assert_eq!((server.count(Step::Close), server.sessions(), tasks()), (1, 0, 0));
    assert_eq!(timed(pool.close()).await.1, ms(0));
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_closing_ends_the_sessions_and_names_their_holders() {
    let (server, pool) = start(|config| config.close_timeout(secs(3))).await;
    let held = borrow_many(&pool, 2).await;
    server.once(Step::Statement, Act::HANG);
    let (result, (closed, took)) = tokio::join!(held[0].execute("SELECT 1"), timed(pool.close()));
    assert!(closed.left.iter().map(|holder| holder.connection).eq(held.iter().map(Connection::id)));
    assert_eq!((took, server.sessions(), server.count(Step::Terminate)), (secs(3), 0, 1));
    assert_fails(result, ErrorKind::Closed, &[]);
    assert_fails(held[1].execute("SELECT 1").await, ErrorKind::Closed, &[]);
}

#[tokio::test(start_paused = true)]
async fn no_hung_chore_keeps_closing_past_its_deadline_and_a_goodbye() {
    for step in [Step::Connect, Step::Ping, Step::Statement, Step::Reset, Step::Close] {
        let (server, pool) = start(|config| {
            let config = config.init_sql(["SET b = 2"]).test_on_return(true).min_idle(1);
            config.validation_timeout(None).connect_timeout(None)
        })
        .await;
        let held = pool.get().await.unwrap();
        held.execute("SET a = 1").await.unwrap();
        server.always(step, Act::HANG);
        spawn_borrower(&pool).await.abort();
        drop(held);
        settle().await;
        let closing = timeout(ms(1200), pool.close_within(ms(100))).await;
        assert!(closing.is_ok(), "with a hung {step:?}");
        settle().await;
        assert_eq!((server.sessions(), tasks()), (0, 0), "with a hung {step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_goes_on_when_its_caller_gives_up() {
    let (server, pool) = start(|config| config).await;
    let _held = pool.get().await.unwrap();
    timeout(secs(1), pool.close()).await.unwrap_err();
    sleep(secs(5)).await;
    assert_eq!((server.sessions(), tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn closing_during_the_start_leaves_nothing_open() {
    let server = Server::new();
    server.once(Step::Connect, Act::take(secs(1)));
    let pool = Pool::lazy(server.config().initial_size(1)).unwrap();
    let borrower = spawn_borrower(&pool).await;
    pool.close().await;
    assert_fails(borrower.await.unwrap(), ErrorKind::Closed, &[]);
    assert_eq!((server.sessions(), tasks()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_closes_the_pool_once_its_connections_are_back() {
    let (server, pool) = start(|config| config.initial_size(3)).await;
    let held = pool.get().await.unwrap();
    drop(pool);
    sleep(secs(20)).await;
    held.execute("SELECT 1").await.unwrap();
    assert_eq!(server.sessions(), 1);
    drop(held);
    settle().await;
    assert_eq!((server.count(Step::Close), tasks()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn closing_does_not_stop_a_commit_whose_caller_has_given_up() {
    let (server, pool) = start(|config| config).await;
    let held = pool.get().await.unwrap();
    let transaction = held.transaction().await.unwrap();
    server.once(Step::Statement, Act::HANG);
    timeout(ms(10), transaction.commit()).await.unwrap_err();
    pool.close_within(ms(10)).await;
    assert_eq!((server.count(Step::Cancel), server.count(Step::Terminate)), (0, 0));
}
