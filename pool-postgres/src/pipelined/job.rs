//! A request that needs nothing more from its caller.

use std::error::Error as StdError;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pool_core::Result;
use pool_core::driver::Run;
use pool_core::filter::Sql;
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_postgres::types::{Format, IsNull, ToSql, Type};
use tokio_postgres::{Row, Statement};

use super::lane::Lane;
use crate::exchange::{Params, collect};
use crate::reader::Reader;
use crate::session::PgSession;

pub(super) enum Done {
    Prepared(Statement),
    Rows(Vec<Row>),
    /// The cached statement no longer fits the schema, and has been forgotten.
    Stale,
}

/// A dropped sender means: send it again.
pub(super) type Reply = oneshot::Receiver<Result<Done>>;

pub(super) struct Job {
    /// Its first poll sends the request.
    pub(super) work: BoxFuture<'static, Result<Done>>,
    pub(super) reply: oneshot::Sender<Result<Done>>,
    pub(super) sql: Arc<Sql>,
    pub(super) submitted: Instant,
}

impl Lane {
    pub(super) fn prepare(&self, mut run: Run, types: &[Type]) -> Reply {
        let (lease, sql, types) = (self.lease.clone(), run.sql().clone(), types.to_vec());
        self.submit(sql.clone(), async move {
            let prepared = run.wait(lease.session::<PgSession>().prepare(&sql, &types)).await?;
            let statement = prepared.map_err(|error| run.fail(error))?;
            run.finish(Ok(0)).map(|_| Done::Prepared(statement))
        })
    }

    pub(super) fn query(
        &self,
        mut run: Run,
        statement: Statement,
        types: &[Type],
        params: Encoded,
        was_cached: bool,
    ) -> Reply {
        let (wire, types) = (self.session().wire.clone(), types.to_vec());
        self.submit(run.sql().clone(), async move {
            let bound = run.wait(wire.bind(&statement, params.values())).await?;
            let error = match bound {
                Ok(rows) => return collect(&mut Reader::new(rows, run), Ok).await.map(Done::Rows),
                Err(error) => error,
            };
            let is_stale =
                was_cached && run.session::<PgSession>().forget_if_stale(run.sql(), &types, &error);
            let error = run.fail(error);
            if is_stale { Ok(Done::Stale) } else { Err(error) }
        })
    }

    fn submit(
        &self,
        sql: Arc<Sql>,
        work: impl Future<Output = Result<Done>> + Send + 'static,
    ) -> Reply {
        let (reply, receiver) = oneshot::channel();
        self.push(Job { work: work.boxed(), reply, sql, submitted: Instant::now() });
        receiver
    }
}

/// Parameters in the form in which they are sent.
pub(super) struct Encoded {
    bytes: BytesMut,
    values: SmallVec<[(Option<Range<usize>>, Format); 2]>,
}

impl Encoded {
    /// `None` if they do not fit the types.
    pub(super) fn new(params: Params<'_>, types: &[Type]) -> Option<Self> {
        if params.len() != types.len() {
            return None;
        }
        let mut bytes = BytesMut::new();
        let encode = |(param, ty): (&&(dyn ToSql + Sync), &Type)| {
            let start = bytes.len();
            let is_value = matches!(param.to_sql_checked(ty, &mut bytes).ok()?, IsNull::No);
            Some((is_value.then_some(start..bytes.len()), param.encode_format(ty)))
        };
        let values = params.iter().zip(types).map(encode).collect::<Option<_>>()?;
        Some(Self { bytes, values })
    }

    fn values(&self) -> impl ExactSizeIterator<Item = Value<'_>> {
        (0..self.values.len()).map(|place| {
            let (range, format) = &self.values[place];
            Value(range.clone().map(|range| &self.bytes[range]), *format)
        })
    }
}

struct Value<'a>(Option<&'a [u8]>, Format);

/// For tokio-postgres, which writes every parameter to its debug log.
impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        out.extend_from_slice(self.0.unwrap_or_default());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    tokio_postgres::types::to_sql_checked!();
}
