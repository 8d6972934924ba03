//! One statement that would take the whole pool.

use std::cell::Cell;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use pool_core::ErrorKind::{Cancelled, PoolTimeout, Refused};
use pool_filters::bulkhead::BulkheadReport;
use tokio::time::sleep;

use crate::bystanders::worst_delay;
use crate::expect::{ms, same, secs, until};
use crate::scenario::row;
use crate::stage::Stage;
use crate::{MAX_ACTIVE, Row};

pub(super) const ROWS: &[Row] =
    &[row!(29, "50 callers hammer one runaway scan": point_selects_go_on_beside_the_bulkhead)];

async fn point_selects_go_on_beside_the_bulkhead(stage: &Stage) -> Result<()> {
    let ids: Vec<_> = (0..2000).map(|id| format!("({id})")).collect();
    stage.db.execute(&format!("INSERT INTO items VALUES {}", ids.join(", "))).await;
    let config = stage.config().filters("bulkhead").query_timeout(secs(stage.by_pace(30, 240)));
    let pool = stage.full_pool(config).await?;

    let scan = "SELECT count(*) FROM items a, items b, items c WHERE a.id + b.id + c.id > ?";
    let refusals = Cell::new(0);
    let hammer = async |_| -> Result<()> {
        loop {
            match async { pool.get().await?.rows(scan, &[0]).await }.await {
                Err(error) if error.kind() == Refused => {
                    ensure!(error.to_string().contains("items a"), "no shape is named: {error}");
                    refusals.set(refusals.get() + 1);
                }
                Err(error) if matches!(error.kind(), Cancelled | PoolTimeout) => {}
                other => bail!("a scan ended with {other:?}"),
            }
            sleep(ms(20)).await;
        }
    };
    let select = async |number: i64| {
        let sql = "SELECT id + ? FROM items WHERE id = ?";
        let found = pool.get().await?.value(sql, &[number - number % 2000, number % 2000]).await?;
        Ok(found.and_then(|text| text.parse().ok()).unwrap_or(-1))
    };
    let selects = async {
        stage.until_running(MAX_ACTIVE).await?;
        let held =
            async { until("scans are refused", async || refusals.get() > 0).await.map(drop) };
        stage.time("first selects waited", worst_delay(&select, held).await?, ms(1500));
        let a_while = async {
            sleep(secs(1)).await;
            Ok(())
        };
        stage.time("later ones at most", worst_delay(&select, a_while).await?, ms(250));
        let slow = BulkheadReport::of(&pool.report()).unwrap_or_default().slow;
        let scans = slow.iter().find(|shape| shape.sql.contains("items a"));
        same("the scan's connections", scans.map(|it| it.connections), Some(MAX_ACTIVE / 2))
    };
    tokio::select! {
        hammered = try_join_all((0..50).map(hammer)) => drop(hammered?),
        selected = selects => selected?,
    }
    same("timeouts", pool.report().counters.statement_timeouts, 0)
}
