//! Measures the CPU time that an open console costs a process whose pool has 1,000 statements.
//!
//! `cargo run --release -p pool-console --example poll_cost`

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use pool_console::Console;
use pool_testkit::fake;
use rustix::time::{ClockId, clock_gettime};
use tower_service::Service;

const POLLS: u32 = 30;
const STATEMENTS_PAGE: &[&str] = &["/api/pools", "/api/statements?limit=101"];

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

async fn poll(router: &mut Router, paths: &[&str]) {
    for path in paths {
        let request = Request::get(*path).header("authorization", "Bearer measuring");
        let response = router.call(request.body(Body::empty()).unwrap()).await.unwrap();
        assert!(response.status().is_success());
        to_bytes(response.into_body(), usize::MAX).await.unwrap();
    }
}

#[tokio::main]
async fn main() {
    let server = fake::Server::new();
    let pool = fake::Pool::connect(server.config().filters("stat")).await.unwrap();
    for run in 0..100_000 {
        pool.execute(&format!("SELECT id, name, price FROM table_{} WHERE id = 1", run % 1000))
            .await
            .unwrap();
    }

    let began = cpu_time();
    (0..POLLS).for_each(|_| drop(pool.report()));
    println!("{:<20}{:>8.2?} each", "Pool::report", (cpu_time() - began) / POLLS);

    let mut router = Console::new().token("measuring").router();
    for (name, paths) in [
        ("nobody watching", &[][..]),
        ("overview", &["/api/pools", "/api/history?after_ms=0", "/api/connections"]),
        ("statements page", STATEMENTS_PAGE),
        ("all statements", &["/api/pools", "/api/statements"]),
        ("ten visitors", &STATEMENTS_PAGE.repeat(10)),
    ] {
        let (began, cpu_before) = (Instant::now(), cpu_time());
        for _ in 0..POLLS {
            tokio::join!(poll(&mut router, paths), tokio::time::sleep(Duration::from_secs(1)));
        }
        let cpu = cpu_time() - cpu_before;
        let percent = 100.0 * cpu.div_duration_f64(began.elapsed());
        println!("{name:<20}{:>8.2?} each second, {percent:.2}% of one core", cpu / POLLS);
    }
}
