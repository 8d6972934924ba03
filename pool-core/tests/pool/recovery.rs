//! What the pool does after a statement or a borrow that did not end cleanly.

use pool_core::{CloseReason, ErrorKind, SessionReset};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_timeout_cancels_and_the_connection_waits_for_the_confirmation() {
    let (server, pool) = start(|config| config.max_active(1).query_timeout(secs(1))).await;
    server.once(Step::Statement, Act::take(ms(1100)));
    server.once(Step::Cancel, Act::take(ms(500)));
    assert_fails(pool.execute("SELECT 1").await, ErrorKind::QueryTimeout, &["query_timeout = 1s"]);
    let (next, took) = timed(pool.get()).await;
    assert_eq!((next.unwrap().session(), took), (0, ms(500)));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_fails_or_hangs_ends_the_session() {
    for act in [Act::HANG, Act::DISCONNECT] {
        let (server, pool) = start(|config| config.max_active(1)).await;
        server.once(Step::Statement, Act::HANG);
        server.once(Step::Cancel, act);
        assert_fails(pool.execute("SELECT 1").await, ErrorKind::QueryTimeout, &[]);
        assert_eq!(pool.get().await.unwrap().session(), 1);
        assert_eq!(server.count(Step::Terminate), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_commit_is_never_cancelled_and_its_outcome_is_unknown() {
    let (server, pool) = start(|config| config.max_active(1)).await;
    let connection = pool.get().await.unwrap();
    let transaction = connection.transaction().await.unwrap();
    server.once(Step::Statement, Act::HANG);
    let error = assert_fails(transaction.commit().await, ErrorKind::QueryTimeout, &[]);
    assert!(error.may_have_committed());
    drop(connection);
    assert_eq!(pool.get().await.unwrap().session(), 1);
    assert_eq!((server.count(Step::Cancel), server.count(Step::Terminate)), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn sessions_are_reset_as_session_reset_says() {
    let cases = [(SessionReset::WhenDirty, 1), (SessionReset::Always, 3), (SessionReset::Never, 0)];
    for (when, resets) in cases {
        let (server, pool) =
            start(|config| config.max_active(1).session_reset(when).init_sql(["SET b = 2"])).await;
        for sql in ["SELECT 1", "SET a = 1", "BEGIN"] {
            pool.get().await.unwrap().execute(sql).await.unwrap();
        }
        assert_eq!(pool.get().await.unwrap().session(), 0);
        assert_eq!((server.count(Step::Reset), server.count(Step::Rollback)), (resets, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_that_cannot_be_cleaned_is_replaced() {
    for (sql, step) in [("SET a = 1", Step::Reset), ("BEGIN", Step::Rollback)] {
        for act in [Act::HANG, Act::DISCONNECT] {
            let (server, pool) = start(|config| config.max_active(1)).await;
            server.once(step, act);
            pool.get().await.unwrap().execute(sql).await.unwrap();
            assert_eq!(pool.get().await.unwrap().session(), 1);
            assert_eq!(closed_for(&pool, CloseReason::Unrecoverable), 1);
        }
    }
}
