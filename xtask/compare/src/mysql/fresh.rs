//! The reference: a new mysql_async connection that caches nothing.

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ChangeUserOpts, Conn, Result};

use super::table_rows;
use super::values::{self, all_sets};
use crate::client::{Client, Context};
use crate::outcome::Outcome;
use crate::script::{Call, Method};

pub(super) struct Fresh<'a> {
    pub(super) conn: Conn,
    /// Another session, which sees what a failed statement has left for good.
    pub(super) observer: &'a mut Conn,
    pub(super) other_account: ChangeUserOpts,
}

impl Fresh<'_> {
    async fn run(&mut self, call: &Call, sql: &str) -> Result<Outcome> {
        let (conn, params) = (&mut self.conn, values::params(call.params()));
        Ok(match call.method {
            Method::Query => values::rows(conn.exec(sql, params).await?).into(),
            Method::FirstRow => {
                values::rows(Vec::from_iter(conn.exec_first(sql, params).await?)).into()
            }
            Method::Execute => {
                conn.exec_drop(sql, params).await?;
                values::summary(conn.affected_rows(), conn.last_insert_id(), conn.get_warnings())
            }
            Method::Prepare => {
                let statement = conn.prep(sql).await?;
                values::prepared(statement.num_params().into(), &statement.columns()).into()
            }
            // Not `exec_batch`, which may use MariaDB's bulk command.
            Method::Batch => {
                for set in &call.sets {
                    conn.exec_drop(sql, values::params(set)).await?;
                }
                Outcome::OK
            }
            Method::AllSets => all_sets!(conn.query_iter(sql)).await?,
            Method::ChangeUser => conn.change_user(self.other_account.clone()).await.into(),
            Method::Reset => conn.reset().await.map(drop).into(),
            _ => values::text(conn, sql).await,
        })
    }

    async fn observe(&mut self, call: &Call) -> Option<Vec<String>> {
        table_rows(self.observer, call.partial_in.as_ref()?).await.ok()
    }
}

#[async_trait(?Send)]
impl Client for Fresh<'_> {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome {
        let before = self.observe(call).await;
        let mut outcome = self.run(call, &context.names.fill(&call.sql)).await.into();
        if let Outcome::Failed(failure) = &mut outcome {
            failure.committed = self.observe(call).await != before;
        }
        outcome
    }
}
