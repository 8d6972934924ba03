//! Get and return, on connections that do nothing.

use std::convert::Infallible;

use anyhow::Result;
use deadpool::managed::{Metrics, RecycleResult};
use pool_bench::null;

use crate::harness::{Bench, Contender, Role, Unit, contender, target};

const CONNECTIONS: usize = 16;

pub(crate) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let cases = [
        ("borrow: 1 task", 1, 2.0, 4.0),
        ("borrow: 2 threads, no waiting", 2, 4.0, 8.0),
        ("borrow: 256 tasks queueing", 256, 1.25, 2.0),
        ("borrow: 4096 tasks queueing", 4096, 1.25, 2.0),
    ];
    for (name, tasks, must, goal) in cases {
        bench.case(
            name,
            Unit::Nanos,
            &[target(Role::Peer, must, goal)],
            contenders(tasks, CONNECTIONS),
        )?;
    }
    for (tasks, connections) in [(64, 1), (1000, 1000), (10_000, 1000), (10_000, 16), (100_000, 16)]
    {
        let name = format!("wide: get and return, {tasks} tasks on {connections} connections");
        bench.case(
            &name,
            Unit::Nanos,
            &[target(Role::Peer, None, None)],
            contenders(tasks, connections),
        )?;
    }
    Ok(())
}

async fn contenders(tasks: usize, size: usize) -> Result<Vec<Contender>> {
    // With more tasks than threads, each yields while it holds, or none would ever wait.
    macro_rules! cycle {
        ($name:expr, $role:expr, $pool:expr) => {
            match tasks > 2 {
                false => contender!($name, $role, vec![$pool; tasks], |pool, _| pool.get().await?),
                true => contender!($name, $role, vec![$pool; tasks], |pool, _| {
                    let connection = pool.get().await?;
                    tokio::task::yield_now().await;
                    connection
                }),
            }
        };
    }
    let ours = null::Pool::connect(null::config("").max_active(size).initial_size(size)).await?;
    let deadpool = deadpool::managed::Pool::<Nothing>::builder(Nothing).max_size(size).build()?;
    let bb8 =
        bb8::Pool::builder().max_size(size as u32).test_on_check_out(false).build(Nothing).await?;
    let asyncband = asyncband::pool::bounded::Pool::new(
        asyncband::pool::bounded::PoolConfig::new(size),
        Nothing,
    );
    Ok(vec![
        cycle!("ours", Role::Ours, ours),
        cycle!("deadpool", Role::Peer, deadpool),
        cycle!("bb8, no test on checkout", Role::Peer, bb8),
        cycle!("asyncband", Role::Peer, asyncband),
    ])
}

struct Nothing;

impl deadpool::managed::Manager for Nothing {
    type Type = ();
    type Error = Infallible;

    async fn create(&self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn recycle(&self, _: &mut (), _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

impl bb8::ManageConnection for Nothing {
    type Connection = ();
    type Error = Infallible;

    async fn connect(&self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn is_valid(&self, _: &mut ()) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut ()) -> bool {
        false
    }
}

impl asyncband::pool::ManageObject for Nothing {
    type Object = ();
    type Error = Infallible;

    async fn create(&self) -> Result<(), Infallible> {
        Ok(())
    }

    async fn is_recyclable(
        &self,
        _: &mut (),
        _: &asyncband::pool::ObjectStatus,
    ) -> Result<(), Infallible> {
        Ok(())
    }
}
