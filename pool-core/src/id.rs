//! Ids that are unique in the process, across pools.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub(crate) u64);

        impl $name {
            /// The id as a number.
            pub fn get(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// Names a pool. The first of a process is 1.
    PoolId;
    /// Names a physical connection, in any pool.
    ConnectionId;
    /// Names one run of a statement, in any pool.
    StatementId;
    /// Names a transaction, in any pool.
    TransactionId;
}

impl PoolId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl ConnectionId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A connection's supply of statement or transaction ids. It draws them in blocks, so that
/// threads do not fight over one counter.
#[derive(Debug, Default)]
pub(crate) struct IdBlock(Range<u64>);

impl IdBlock {
    const SIZE: u64 = 4096;

    #[inline]
    pub(crate) fn draw(&mut self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.0.next().unwrap_or_else(|| {
            let first = NEXT.fetch_add(Self::SIZE, Relaxed);
            self.0 = first + 1..first + Self::SIZE;
            first
        })
    }
}
