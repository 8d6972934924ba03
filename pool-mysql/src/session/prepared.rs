//! A session's prepared statements.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Params, Statement, Value};
use mysql_common::named_params::ParsedNamedParams;
use parking_lot::Mutex;
use pool_core::Result;
use pool_core::filter::Sql;

use super::bulk::Grouping;
use super::variables::shape_of;
use super::wire::Wire;
use crate::error::mismatch;

const TOO_MANY_PREPARED_STATEMENTS: i32 = 1461;

pub(crate) struct Prepared {
    pub(crate) statement: Statement,
    /// The name of each `?`, if the text had named parameters.
    names: Vec<Vec<u8>>,
    /// The catalog's version when it was prepared.
    schema_version: u64,
    /// The count of [`UnknownWrites`] then.
    unknown_writes: u64,
    /// The type of the values, other than NULL, that each parameter has had.
    types: Mutex<Vec<Option<Discriminant<Value>>>>,
    /// The result's types when it was prepared.
    column_types: Vec<ColumnType>,
    /// Some values have given the result other types, so those depend on the parameters.
    has_other_columns: AtomicBool,
    /// What [`grouping`](super::bulk::grouping) has said.
    pub(super) grouping: OnceLock<Option<Grouping>>,
}

impl Prepared {
    /// Checks and orders the parameters here, since the driver closes the connection over a misfit.
    #[inline]
    pub(super) fn bind(&self, params: Params) -> Result<Params> {
        let values = params
            .into_values((!self.names.is_empty()).then_some(&self.names))
            .map_err(mismatch)?;
        match usize::from(self.statement.num_params()) {
            expected if expected != values.len() => {
                Err(mismatch(format!("expected {expected} parameters but got {}", values.len())))
            }
            _ => Ok(Params::Positional(values)),
        }
    }

    /// Notes the types of `params`, and tells whether they are those of the earlier executions. MySQL
    /// keeps a parameter's type: after `SELECT ?` with 1, it gives 0 for `'abc'`.
    #[inline]
    pub(super) fn keeps_types(&self, params: &Params) -> bool {
        let Params::Positional(values) = params else { return true };
        // A NULL, or a string that is read as a number or a date, then takes the type that earlier
        // values have given its parameter.
        let inherits_type = |(value, parameter): (&Value, &Column)| match value {
            Value::Bytes(_) => !parameter.column_type().is_character_type(),
            value => *value == Value::NULL,
        };
        if self.has_other_columns.load(Relaxed)
            && values.iter().zip(self.statement.params()).any(inherits_type)
        {
            return false;
        }
        let mut types = self.types.lock();
        let mut known = values.iter().zip(&mut *types).filter(|(value, _)| **value != Value::NULL);
        known.all(|(value, kind)| *kind.get_or_insert(discriminant(value)) == discriminant(value))
    }

    /// Whether the driver still describes the result as at first. A `CALL` has no columns until it runs.
    pub(super) fn has_first_columns(&self) -> bool {
        !self.has_other_columns.load(Relaxed)
            && self.statement.columns().len() == self.column_types.len()
    }

    /// Notes the columns of an execution's result.
    #[inline]
    pub(super) fn note_columns(&self, columns: &[Column]) {
        if columns.iter().zip(&self.column_types).any(|(now, &first)| now.column_type() != first) {
            self.has_other_columns.store(true, Relaxed);
        }
    }
}

/// Writes whose triggers the catalog could not be asked about, as in a MySQL transaction. One may have
/// changed a setting that statements are prepared under, which is found out only after the borrow.
#[derive(Default)]
pub(super) struct UnknownWrites {
    /// Those of this borrow. Each counts once, so that a loop keeps its statements.
    shapes: HashSet<u64>,
    count: u64,
}

impl UnknownWrites {
    #[inline]
    pub(super) fn begin_borrow(&mut self) {
        self.shapes.clear();
    }

    pub(super) fn note(&mut self, sql: &Sql) {
        self.count += u64::from(self.shapes.insert(shape_of(sql)));
    }

    #[inline]
    fn have_followed(&self, prepared: &Prepared) -> bool {
        !self.shapes.is_empty() && prepared.unknown_writes != self.count
    }
}

impl Wire {
    #[inline]
    pub(super) fn cached(&mut self, sql: &Arc<Sql>, schema_version: u64) -> Option<Arc<Prepared>> {
        let cached = self.cache.get(sql, &[]).filter(|it| it.schema_version == schema_version);
        cached.filter(|it| !self.unknown_writes.have_followed(it)).cloned()
    }

    /// Prepares a statement in place of any that is cached for the text.
    pub(super) async fn prepare(
        &mut self,
        sql: &Arc<Sql>,
        schema_version: u64,
    ) -> Result<Arc<Prepared>> {
        let prepared = self.prepare_text(sql.text(), schema_version).await?;
        self.evicted.extend(self.cache.insert(sql, &[], prepared.clone()));
        Ok(prepared)
    }

    /// Prepares a statement that is closed at the end of the exchange.
    pub(super) async fn prepare_once(&mut self, text: &str) -> Result<Arc<Prepared>> {
        let prepared = self.prepare_text(text, 0).await?;
        self.evicted.push(prepared.clone());
        Ok(prepared)
    }

    async fn prepare_text(&mut self, text: &str, schema_version: u64) -> Result<Arc<Prepared>> {
        let parsed = ParsedNamedParams::parse(text.as_bytes())
            .map_err(|_| mismatch("the statement has both ? and :named parameters"))?;
        let mut result =
            self.conn()?.prep(parsed.query()).await.map_err(|error| self.convert(error));
        // The limit is for the whole server, so this session makes what room it can.
        if result
            .as_ref()
            .is_err_and(|error| error.vendor_code() == Some(TOO_MANY_PREPARED_STATEMENTS))
        {
            self.evict_all();
            self.close_evicted().await?;
            result = self.conn()?.prep(parsed.query()).await.map_err(|error| self.convert(error));
        }
        let statement = result?;
        Ok(Arc::new(Prepared {
            types: Mutex::new(vec![None; statement.num_params().into()]),
            column_types: statement.columns().iter().map(Column::column_type).collect(),
            has_other_columns: AtomicBool::new(false),
            statement,
            schema_version,
            unknown_writes: self.unknown_writes.count,
            names: parsed.params().iter().map(|name| name.to_vec()).collect(),
            grouping: OnceLock::new(),
        }))
    }

    pub(super) fn evict(&mut self, sql: &Sql) {
        self.evicted.extend(self.cache.remove(sql, &[]));
    }

    pub(super) fn evict_all(&mut self) {
        self.evicted.extend(self.cache.clear());
    }

    /// After a reset, which has closed all statements on the server.
    pub(super) fn forget_session(&mut self) {
        self.evict_all();
        self.evicted.clear();
        self.variables.note_reset();
        self.has_own_names = false;
        self.flags.bars_look_ups.store(false, Relaxed);
    }

    #[inline]
    pub(super) fn has_evicted(&self) -> bool {
        !self.evicted.is_empty()
    }

    /// Costs no round trip: the server does not answer.
    pub(super) async fn close_evicted(&mut self) -> Result<()> {
        while let Some(prepared) = self.evicted.pop() {
            self.conn()?
                .close(prepared.statement.clone())
                .await
                .map_err(|error| self.convert(error))?;
        }
        Ok(())
    }
}
