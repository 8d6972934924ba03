//! The shoppers, and the lines that show how they fare.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep};

use crate::shop::Shop;

pub(crate) const SHOPPERS: usize = 16;
const PAUSE: Duration = Duration::from_millis(4);
const LINE_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Tally {
    served: AtomicU64,
    failed: AtomicU64,
    closing_time: AtomicBool,
}

pub(crate) struct Traffic {
    shop: Shop,
    tally: Arc<Tally>,
    shoppers: JoinSet<()>,
}

impl Traffic {
    pub(crate) fn start(shop: &Shop) -> Self {
        let tally = Arc::new(Tally::default());
        let shopper = |_| {
            let (shop, tally) = (shop.clone(), tally.clone());
            async move {
                while !tally.closing_time.load(Relaxed) {
                    let count =
                        if shop.serve().await.is_ok() { &tally.served } else { &tally.failed };
                    count.fetch_add(1, Relaxed);
                    sleep(PAUSE).await;
                }
            }
        };
        Self { shoppers: (0..SHOPPERS).map(shopper).collect(), shop: shop.clone(), tally }
    }

    /// Prints the shoppers' progress until `scene` is over.
    pub(crate) async fn show_during<T>(&self, scene: impl Future<Output = T>) -> T {
        let mut scene = pin!(scene);
        let mut lines = interval_at(Instant::now() + LINE_EVERY, LINE_EVERY);
        loop {
            let before = self.tally.served.load(Relaxed);
            tokio::select! {
                outcome = &mut scene => return outcome,
                _ = lines.tick() => {}
            }
            let rate = (self.tally.served.load(Relaxed) - before) as f64 / LINE_EVERY.as_secs_f64();
            let (status, failed) = (self.shop.pool.status(), self.tally.failed.load(Relaxed));
            let gauge = "#".repeat(status.active)
                + &".".repeat(status.max_active.saturating_sub(status.active));
            println!(
                "   [{gauge}] {:>2} waiting {rate:>6.0} requests/s {failed:>3} failed",
                status.waiting
            );
        }
    }

    /// Lets the shoppers finish, and tells how often they were served and how often not.
    pub(crate) async fn stop(mut self) -> Result<(u64, u64)> {
        self.tally.closing_time.store(true, Relaxed);
        while self.shoppers.join_next().await.transpose()?.is_some() {}
        Ok((self.tally.served.load(Relaxed), self.tally.failed.load(Relaxed)))
    }
}
