//! The services that every part of a running pool uses. None of them knows of slots or connections.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::atomic::AtomicCell;

use crate::catalog::{Catalog, Policy};
use crate::clock::Clock;
use crate::filter::{Chain, PoolInfo};
use crate::scheduler::Scheduler;
use crate::sorter::Sorters;
use crate::text_cache::TextCache;
use crate::{Limits, Validator, validator};

pub(crate) struct PoolContext {
    pub(crate) info: PoolInfo,
    pub(crate) clock: Clock,
    pub(crate) scheduler: Scheduler,
    /// The statement limits in force. They can be changed while the pool runs.
    pub(crate) limits: AtomicCell<Limits>,
    pub(crate) filters: Chain,
    pub(crate) sorters: Sorters,
    pub(crate) validator: Arc<dyn Validator>,
    pub(crate) texts: TextCache,
    pub(crate) catalog: Arc<Catalog>,
    // The report's counters that lent connections add to.
    pub(crate) statement_timeouts: AtomicU64,
    pub(crate) cancels: AtomicU64,
    pub(crate) leaks: AtomicU64,
}

impl PoolContext {
    pub(crate) fn new(info: PoolInfo, clock: Clock, filters: Chain, sorters: Sorters) -> Self {
        let config = &info.config;
        let standard = || Arc::new(validator::Standard(config.validation_query.clone())) as _;
        Self {
            scheduler: Scheduler::default(),
            limits: AtomicCell::new(Limits::of(config)),
            validator: config.validator.clone().unwrap_or_else(standard),
            texts: TextCache::new(),
            catalog: Arc::new(Catalog::new(Policy::new(config, info.dialect))),
            statement_timeouts: AtomicU64::new(0),
            cancels: AtomicU64::new(0),
            leaks: AtomicU64::new(0),
            info,
            clock,
            filters,
            sorters,
        }
    }
}
