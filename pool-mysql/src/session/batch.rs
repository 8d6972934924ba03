//! Runs a statement once for each set of parameters, or to the same effect in bulk.

use std::sync::Arc;
use std::vec::IntoIter;

use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Params};
use pool_core::Result;
use pool_core::filter::Sql;

use super::bulk::{self, Grouping};
use super::exchange::Event;
use super::leftovers::Reads;
use super::machine::{Machine, Next};
use super::prepared::Prepared;

/// With fewer sets, finding out whether they can go in bulk costs more than it saves.
const FEWEST_FOR_BULK: usize = 4;

pub(super) struct Batch {
    sql: Arc<Sql>,
    prepared: Arc<Prepared>,
    /// Those that have yet to run.
    sets: IntoIter<Params>,
    /// `None` if they go one by one.
    grouping: Option<Grouping>,
}

impl Machine {
    pub(super) async fn begin_batch(
        &mut self,
        sql: Arc<Sql>,
        prepared: Arc<Prepared>,
        sets: Vec<Params>,
    ) -> Result<Option<Event>> {
        // All are checked before any runs.
        let sets: Vec<_> = sets.into_iter().map(|set| prepared.bind(set)).collect::<Result<_>>()?;
        let may_use_bulk = self.wire.is_mariadb && sets.len() >= FEWEST_FOR_BULK;
        if may_use_bulk && prepared.grouping.get().is_none() {
            let grouping = bulk::grouping(&mut self.wire, &sql).await?;
            prepared.grouping.get_or_init(|| grouping);
        }
        let grouping = prepared.grouping.get().copied().flatten();
        let grouping = grouping.filter(|it| may_use_bulk && it.is_worth_it_for(sets.len()));
        self.send_some(Box::new(Batch { sql, prepared, sets: sets.into_iter(), grouping })).await
    }

    /// Runs the next part of a batch.
    pub(super) async fn send_some(&mut self, mut batch: Box<Batch>) -> Result<Option<Event>> {
        let Some(others) = batch.sets.len().checked_sub(1) else { return Ok(None) };
        if !self.circumstances.is_one_call && self.wire.leftovers.has_many_ids() {
            self.wire.put_right(Reads::ID).await?;
        }
        // The last set goes alone if the borrower can read its id, row count and warnings.
        let sets = &batch.sets.as_slice()[..others + usize::from(self.circumstances.is_one_call)];
        let count = batch.grouping.map_or(0, |grouping| bulk::fitting_sets(sets, grouping));
        let was_sent = count > 1 && self.send_in_bulk(&mut batch, count).await?;
        if !was_sent && let Some(params) = batch.sets.next() {
            self.execute(&batch.sql, &mut batch.prepared, params).await?;
            self.end_reply::<BinaryProtocol>().await?;
        }
        self.note_summary();
        self.next = Next::Batch(batch);
        Ok(Some(Event::Progress))
    }

    /// False if one of the sets has failed, and the server has undone those before it too. They must
    /// then run one by one.
    async fn send_in_bulk(&mut self, batch: &mut Batch, count: usize) -> Result<bool> {
        self.may_run()?;
        let sets = batch.sets.as_slice().iter().take(count).cloned();
        let sent = self.wire.conn()?.exec_batch(&batch.prepared.statement, sets).await;
        let Err(error) = sent.map_err(|error| self.wire.convert(error)) else {
            batch.sets.nth(count - 1);
            return Ok(true);
        };
        if !bulk::is_about_a_row(&error) {
            return Err(error);
        }
        // Nothing is sent again unless it is sure to have been undone, and the transaction is not.
        let was_in_transaction = self.wire.in_transaction();
        let is_undone = bulk::grouping(&mut self.wire, &batch.sql).await?.is_some();
        if !is_undone || was_in_transaction && !self.wire.in_transaction() {
            return Err(error);
        }
        self.wire.leftovers.note_unreported_id();
        batch.grouping = None;
        Ok(false)
    }
}
