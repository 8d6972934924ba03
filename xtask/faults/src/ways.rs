//! Every way in which a driver runs a statement.

use std::future::ready;

use futures_util::future::LocalBoxFuture;
use futures_util::{Stream, TryStreamExt};
use pool_core::Result;
use pool_either::{Client, Connection};
use pool_mysql::Queryable;
use pool_postgres::GenericClient;

use crate::Sql;

/// What a method does with the rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rows {
    Collects,
    /// Reads them all, and keeps at most one.
    Passes,
    /// Is not meant for results of many rows.
    WantsOne,
}

/// A query method, for a statement without parameters whose rows are one text each.
pub(crate) struct Way {
    pub(crate) name: &'static str,
    pub(crate) rows: Rows,
    pub(crate) run: for<'a> fn(&'a mut Connection, &'a str) -> LocalBoxFuture<'a, Result<()>>,
}

pub(crate) fn ways(sql: Sql) -> &'static [Way] {
    sql.pick(POSTGRES, MYSQL)
}

async fn drain<T>(stream: impl Stream<Item = Result<T>>) -> Result<()> {
    stream.try_for_each(|_| ready(Ok(()))).await
}

macro_rules! ways {
    ($driver:ident, |$client:ident, $sql:ident| $($name:ident $rows:ident: $call:expr;)+) => {
        &[$(Way {
            name: stringify!($name),
            rows: Rows::$rows,
            run: |connection, $sql| Box::pin(async move {
                let Client::$driver($client) = connection else {
                    unreachable!("ways() gives each server its own driver's methods")
                };
                $call.await.map(drop)
            }),
        }),+]
    };
}

const NONE: [i32; 0] = [];

const POSTGRES: &[Way] = ways! { Postgres, |client, sql|
    query Collects: client.query(sql, &[]);
    query_prepared Collects: client.query(&client.prepare(sql).await?, &[]);
    query_typed Collects: client.query_typed(sql, &[]);
    query_scalar Collects: client.query_scalar::<String, _>(sql, &[]);
    simple_query Collects: client.simple_query(sql);
    query_one WantsOne: client.query_one(sql, &[]);
    query_opt WantsOne: client.query_opt(sql, &[]);
    query_one_scalar WantsOne: client.query_one_scalar::<String, _>(sql, &[]);
    query_opt_scalar WantsOne: client.query_opt_scalar::<String, _>(sql, &[]);
    query_typed_one WantsOne: client.query_typed_one(sql, &[]);
    query_typed_opt WantsOne: client.query_typed_opt(sql, &[]);
    query_raw Passes: drain(client.query_raw(sql, NONE).await?);
    query_typed_raw Passes: drain(client.query_typed_raw::<i32, _>(sql, []).await?);
    simple_query_raw Passes: drain(client.simple_query_raw(sql).await?);
    execute Passes: client.execute(sql, &[]);
    execute_raw Passes: client.execute_raw(sql, NONE);
    execute_typed Passes: client.execute_typed(sql, &[]);
    execute_batch WantsOne: client.execute_batch(sql, [NONE, NONE]);
    batch_execute Passes: client.batch_execute(sql);
};

const MYSQL: &[Way] = ways! { MySql, |client, sql|
    query Collects: client.query::<String, _>(sql);
    query_map Collects: client.query_map(sql, |text: String| text);
    query_iter Collects: client.query_iter(sql).await?.collect_and_drop::<String>();
    exec Collects: client.exec::<String, _, _>(sql, ());
    exec_prepared Collects: async {
        let statement = client.prep(sql).await?;
        client.exec::<String, _, _>(&statement, ()).await
    };
    exec_map Collects: client.exec_map(sql, (), |text: String| text);
    exec_iter Collects: client.exec_iter(sql, ()).await?.collect_and_drop::<String>();
    query_first Passes: client.query_first::<String, _>(sql);
    query_fold Passes: client.query_fold(sql, (), |(), _: String| ());
    query_drop Passes: client.query_drop(sql);
    query_stream Passes: drain(client.query_stream::<String, _>(sql).await?);
    exec_first Passes: client.exec_first::<String, _, _>(sql, ());
    exec_fold Passes: client.exec_fold(sql, (), (), |(), _: String| ());
    exec_drop Passes: client.exec_drop(sql, ());
    exec_stream Passes: drain(client.exec_stream::<String, _, _>(sql, ()).await?);
    execute Passes: client.execute(sql, ());
    exec_batch WantsOne: client.exec_batch(sql, [(), ()]);
};
