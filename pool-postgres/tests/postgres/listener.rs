//! The dedicated connection for LISTEN.

use std::time::Duration;

use futures_util::FutureExt;
use pool_postgres::{Config, ErrorKind, Listener, ListenerEvent, Pool};
use pool_testkit::{Flavor, TestDb, eventually, on_postgres};

fn config(url: String) -> Config {
    Config::new(url).max_active(1).filters("")
}

async fn payload(listener: &mut Listener) -> String {
    match listener.recv().await.unwrap() {
        ListenerEvent::Notification(notification) => notification.payload().to_owned(),
        other => panic!("{other:?}"),
    }
}

async fn expect_loss(listener: &mut Listener, cause: &str) {
    let event = listener.recv().await.unwrap();
    let is_it = matches!(&event, ListenerEvent::Lost(error) if error.to_string().contains(cause));
    assert!(is_it, "{event:?}");
}

async fn expect_missed(listener: &mut Listener) {
    let event = listener.recv().await.unwrap();
    assert!(matches!(event, ListenerEvent::Missed), "{event:?}");
}

async fn it_has_the_pools_settings_and_takes_no_slot(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = Pool::lazy(config(db.url()).init_sql(["SET application_name = ours"])).unwrap();
    let mut listener = pool.listener().await.unwrap();
    let ours =
        format!("SELECT application_name FROM pg_stat_activity WHERE usename = '{}'", db.user());
    assert_eq!(db.scalar(&ours).await.unwrap(), "ours");

    let odd = "Jobs\"; NOTIFY x; --";
    for channel in [odd, "other"] {
        listener.listen(channel).await.unwrap();
    }
    listener.unlisten("other").await.unwrap();
    assert!(listener.recv().now_or_never().is_none());
    for (channel, text) in [("other", "unheard"), (odd, "heard")] {
        pool.execute("SELECT pg_notify($1, $2)", &[&channel, &text]).await.unwrap();
    }
    assert_eq!(payload(&mut listener).await, "heard");
    for name in ["", "a\0b", &"x".repeat(64)] {
        assert_eq!(listener.listen(name).await.unwrap_err().kind(), ErrorKind::Refused);
    }
    drop(listener);
    eventually("only the pool's is left", || async { db.sessions().await.len() == 1 }).await;
}

async fn an_outage_is_reported_and_listening_resumes(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let mut listener = Pool::lazy(config(db.url_via(&proxy))).unwrap().listener().await.unwrap();
    for channel in ["kept", "dropped"] {
        listener.listen(channel).await.unwrap();
    }
    proxy.refuse_new();
    db.kill_sessions().await;
    expect_loss(&mut listener, "57P01").await;
    listener.listen("late").await.unwrap_err();
    listener.unlisten("dropped").await.unwrap();
    proxy.restore();
    expect_missed(&mut listener).await;
    db.execute("NOTIFY dropped, 'no'; NOTIFY late, 'no'; NOTIFY kept, 'yes'").await;
    assert_eq!(payload(&mut listener).await, "yes");
}

async fn a_silent_connection_is_replaced_and_its_backend_ended(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let proxy = db.proxy();
    let config = config(db.url_via(&proxy))
        .keep_alive_interval(Duration::from_secs(1))
        .validation_timeout(Duration::from_secs(3));
    let mut listener = Pool::lazy(config).unwrap().listener().await.unwrap();
    listener.listen("jobs").await.unwrap();
    let old = db.sessions().await[0].id;
    proxy.silence_open();
    expect_loss(&mut listener, "validation_timeout").await;
    expect_missed(&mut listener).await;
    db.execute("NOTIFY jobs, 'again'").await;
    assert_eq!(payload(&mut listener).await, "again");
    eventually("the old backend is gone", || async {
        db.sessions().await.iter().all(|session| session.id != old)
    })
    .await;
}

async fn a_flood_that_nobody_reads_is_cut_short_and_reported(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let mut listener = Pool::lazy(config(db.url())).unwrap().listener().await.unwrap();
    listener.listen("jobs").await.unwrap();
    db.execute("SELECT pg_notify('jobs', rpad(n::text, 7000)) FROM generate_series(0, 1999) n")
        .await;
    // The server delivers what is pending before it answers the second.
    for _ in 0..2 {
        listener.listen("jobs").await.unwrap();
    }
    let mut received = 0;
    while let ListenerEvent::Notification(notification) = listener.recv().await.unwrap() {
        assert_eq!(notification.payload().trim(), received.to_string());
        received += 1;
    }
    assert!((1100..1200).contains(&received), "{received}");
    db.execute("NOTIFY jobs, 'after'").await;
    assert_eq!(payload(&mut listener).await, "after");
}

async fn closing_the_pool_ends_its_listener(flavor: Flavor) {
    let db = TestDb::new(flavor).await;
    let pool = Pool::connect(config(db.url())).await.unwrap();
    let mut listener = pool.listener().await.unwrap();
    pool.close().await;
    assert_eq!(listener.recv().await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(listener.listen("jobs").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(pool.listener().await.unwrap_err().kind(), ErrorKind::Closed);
    eventually("no session is left", || async { db.sessions().await.is_empty() }).await;
}

on_postgres!(
    it_has_the_pools_settings_and_takes_no_slot,
    an_outage_is_reported_and_listening_resumes,
    a_silent_connection_is_replaced_and_its_backend_ended,
    a_flood_that_nobody_reads_is_cut_short_and_reported,
    closing_the_pool_ends_its_listener,
);
