//! Where a waiter picks up its item without taking the queue's lock again.

use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use super::Ticket;
use crate::sync::{AtomicCell, AtomicU64};

/// Marks an empty mailbox. No ticket gets this high.
const NOBODY: u64 = u64::MAX;
/// An item seldom lies here for longer than its waiter takes to wake, so a few are enough.
const COUNT: usize = if cfg!(pool_loom) { 1 } else { 32 };

struct Mailbox<T> {
    /// The ticket that the item is for. Written last by both sides, so it guards `item`.
    addressee: AtomicU64,
    item: AtomicCell<Option<T>>,
}

pub(super) struct Mailboxes<T>([CachePadded<Mailbox<T>>; COUNT]);

impl<T> Mailboxes<T> {
    pub(super) fn new() -> Self {
        let empty = |_| Mailbox { addressee: AtomicU64::new(NOBODY), item: AtomicCell::new(None) };
        Self(std::array::from_fn(empty).map(CachePadded::new))
    }

    #[inline]
    fn of(&self, ticket: Ticket) -> &Mailbox<T> {
        &self.0[ticket.0 as usize % self.0.len()]
    }

    /// Gives the item back if an earlier waiter has not emptied the box. Only under the queue's lock.
    #[inline]
    pub(super) fn deliver(&self, ticket: Ticket, item: T) -> Option<T> {
        let mailbox = self.of(ticket);
        if mailbox.addressee.load(Acquire) != NOBODY {
            return Some(item);
        }
        mailbox.item.swap(Some(item));
        mailbox.addressee.store(ticket.0, Release);
        None
    }

    #[inline]
    pub(super) fn take(&self, ticket: Ticket) -> Option<T> {
        let mailbox = self.of(ticket);
        if mailbox.addressee.load(Acquire) != ticket.0 {
            return None;
        }
        let item = mailbox.item.swap(None);
        mailbox.addressee.store(NOBODY, Release);
        item
    }
}
