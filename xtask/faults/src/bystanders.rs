//! Callers who have no part in a fault, and so must not suffer from it.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::time::sleep;

use crate::expect::{ms, same, timed};

const BYSTANDERS: i64 = 8;

/// Plays `scene` while bystanders keep calling `echo`, which must give its number back. Tells how
/// long their slowest call took.
pub(crate) async fn worst_delay(
    echo: impl AsyncFn(i64) -> pool_core::Result<i64>,
    scene: impl Future<Output = Result<()>>,
) -> Result<Duration> {
    let (is_over, worst) = (Cell::new(false), Cell::new(Duration::ZERO));
    let bystander = async |first: i64| {
        for number in (first..).step_by(BYSTANDERS as usize) {
            let (answer, took) = timed(echo(number)).await;
            same("a bystander's answer", answer.context("a bystander failed")?, number)?;
            worst.set(worst.get().max(took));
            if is_over.get() {
                break;
            }
            sleep(ms(1)).await;
        }
        anyhow::Ok(())
    };
    let scene = async { scene.await.map(|()| is_over.set(true)) };
    tokio::try_join!(try_join_all((0..BYSTANDERS).map(bystander)), scene)?;
    Ok(worst.get())
}
