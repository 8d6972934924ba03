//! Where idle connections rest and borrowers queue: the mechanism, without any policy.
//!
//! Each item has a slot of its own, and taking or returning it is one atomic swap. While anyone
//! waits, a *gate* is up that sends every borrow and return through a lock. A return then goes
//! straight to the mailbox of the first in line, so nobody overtakes.
//!
//! The race that matters is a return that lands while the first waiter raises the gate. The waiter
//! raises it and then swaps each slot; the returner swaps its slot and then reads the gate. The two
//! swaps are ordered and acquire-release, so the waiter finds the item or the returner the gate.

#[cfg(all(test, pool_loom))]
mod loom_models;
mod mailboxes;
mod slots;
mod sync;

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use self::mailboxes::Mailboxes;
use self::slots::Slots;
use self::sync::{AtomicBool, Mutex, MutexGuard};

/// The types that a shelf deals in.
pub(crate) trait Stock {
    /// What rests in a slot. Pointer-sized.
    type Item;
    /// What a waiter leaves in the queue about itself.
    type Claim;
    /// What a waiter gets in place of an item.
    type Refusal;
    /// The owner's own state, kept under the queue's lock.
    type Ledger;
}

/// What a waiter gets in the end.
pub(crate) type Answer<S> = Result<<S as Stock>::Item, <S as Stock>::Refusal>;

/// A waiter's number. Tickets rise, so the queues stay sorted by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Shelf<S: Stock> {
    slots: Slots<S::Item>,
    /// Written only under the lock.
    gate: AtomicBool,
    queue: CachePadded<Mutex<Queue<S>>>,
    mailboxes: Mailboxes<S::Item>,
}

/// With its lock it fills one cache line, the only one here that a busy queue's threads all write.
struct Queue<S: Stock> {
    waiting: VecDeque<(Ticket, Waker, S::Claim)>,
    next_ticket: u64,
    /// While the gate is up, the slots below this one are known to be empty.
    scanned: usize,
    rest: Box<Rest<S>>,
}

struct Rest<S: Stock> {
    /// Refusals, and items whose mailbox was taken, until their waiters collect them.
    answered: VecDeque<(Ticket, Answer<S>)>,
    /// Keeps the gate up although nobody waits.
    held: bool,
    ledger: S::Ledger,
}

thread_local! {
    /// The slot that this thread took last, whose cache line it probably still owns, and a count of
    /// its borrows. Only a hint, so all pools share it.
    static HINT: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
}

impl<S: Stock> Shelf<S> {
    pub(crate) fn new(slots: usize, ledger: S::Ledger) -> Self {
        let rest = Box::new(Rest { answered: VecDeque::new(), held: false, ledger });
        let queue = Queue { waiting: VecDeque::new(), next_ticket: 0, scanned: 0, rest };
        Self {
            slots: Slots::new(slots),
            gate: AtomicBool::new(false),
            queue: CachePadded::new(Mutex::new(queue)),
            mailboxes: Mailboxes::new(),
        }
    }

    /// Takes an idle item without a lock, unless someone is waiting. It may miss one.
    #[inline]
    pub(crate) fn try_take(&self) -> Option<S::Item> {
        if self.gate.load(Relaxed) {
            return None;
        }
        let (hint, count) = if cfg!(pool_loom) { (0, 0) } else { HINT.get() };
        // Now and then the hint is dropped, so that use sinks to the low slots and the rest go idle.
        let hint = if count == u8::MAX { 0 } else { hint };
        let (index, item) = match self.slots.get(hint).and_then(|slot| slot.take_if_it_looks_full())
        {
            Some(item) => (hint, item),
            None => self.take_lowest()?,
        };
        HINT.set((index, count.wrapping_add(1)));
        Some(item)
    }

    fn take_lowest(&self) -> Option<(usize, S::Item)> {
        let slots = (0..).map_while(|index| self.slots.get(index));
        slots.enumerate().find_map(|(index, slot)| Some((index, slot.take_if_it_looks_full()?)))
    }

    /// Returns an item without a lock, unless the gate is up: then the item comes back, and the
    /// caller must [`lock`](Self::lock) and pass it on or park it.
    #[inline]
    #[must_use]
    pub(crate) fn try_put(&self, index: usize, item: S::Item) -> Option<S::Item> {
        if self.gate.load(Relaxed) {
            return Some(item);
        }
        let slot = self.slots.get_or_grow(index);
        slot.put(item);
        // The gate may have gone up, and its scan passed this slot, just before the put.
        if self.gate.load(Relaxed) { slot.take() } else { None }
    }

    /// Takes the item that a waiter has been granted, without a lock. It may miss it.
    #[inline]
    pub(crate) fn try_collect(&self, ticket: Ticket) -> Option<S::Item> {
        self.mailboxes.take(ticket)
    }

    #[inline]
    pub(crate) fn lock(&self) -> Line<'_, S> {
        Line { shelf: self, queue: self.queue.lock(), wakeups: Wakeups(SmallVec::new()) }
    }
}

/// The locked queue. It derefs to the owner's ledger.
pub(crate) struct Line<'a, S: Stock> {
    shelf: &'a Shelf<S>,
    queue: MutexGuard<'a, Queue<S>>,
    /// After `queue`, so that tasks are woken once the lock is free.
    wakeups: Wakeups,
}

impl<S: Stock> Line<'_, S> {
    pub(crate) fn waiting(&self) -> usize {
        self.queue.waiting.len()
    }

    /// How many have ever joined.
    pub(crate) fn joined(&self) -> u64 {
        self.queue.next_ticket
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &S::Claim> {
        self.queue.waiting.iter().map(|(_, _, claim)| claim)
    }

    /// Joins the queue. The caller must then look for idle items with [`take_idle`](Self::take_idle).
    #[inline]
    pub(crate) fn join(&mut self, waker: Waker, claim: S::Claim) -> Ticket {
        self.raise_gate();
        let ticket = Ticket(self.queue.next_ticket);
        self.queue.next_ticket += 1;
        self.queue.waiting.push_back((ticket, waker, claim));
        ticket
    }

    /// Keeps every borrow and return on the locked path, or stops doing so.
    pub(crate) fn hold_gate(&mut self, held: bool) {
        self.queue.rest.held = held;
        if held {
            self.raise_gate();
        }
    }

    #[inline]
    fn raise_gate(&mut self) {
        if !self.shelf.gate.load(Relaxed) {
            self.shelf.gate.store(true, Relaxed);
            self.queue.scanned = 0;
            HINT.set((0, 0));
        }
    }

    /// Takes the idle item in the lowest slot. The gate must be up; then it misses none.
    pub(crate) fn take_idle(&mut self) -> Option<S::Item> {
        loop {
            let slot = self.shelf.slots.get(self.queue.scanned)?;
            self.queue.scanned += 1;
            if let Some(item) = slot.take() {
                return Some(item);
            }
        }
    }

    /// Takes one particular item, if it is idle.
    pub(crate) fn take(&mut self, index: usize) -> Option<S::Item> {
        self.shelf.slots.get(index)?.take()
    }

    pub(crate) fn park(&mut self, index: usize, item: S::Item) {
        self.shelf.slots.get_or_grow(index).put(item);
        self.queue.scanned = self.queue.scanned.min(index);
    }

    /// Gives the first waiter an item. There must be a waiter.
    #[inline]
    pub(crate) fn grant(&mut self, item: impl FnOnce(S::Claim) -> S::Item) {
        let (ticket, claim) = self.call_out(0);
        if let Some(item) = self.shelf.mailboxes.deliver(ticket, item(claim)) {
            self.keep_answer(ticket, Ok(item));
        }
    }

    /// Turns away the waiter at `place` in the queue, 0 being the first. There must be one.
    pub(crate) fn refuse(&mut self, place: usize, refusal: S::Refusal) {
        let (ticket, _) = self.call_out(place);
        self.keep_answer(ticket, Err(refusal));
    }

    #[inline]
    fn call_out(&mut self, place: usize) -> (Ticket, S::Claim) {
        let waiting = &mut self.queue.waiting;
        let waiter = if place == 0 { waiting.pop_front() } else { waiting.remove(place) };
        let (ticket, waker, claim) = waiter.expect("the caller saw a waiter there");
        self.wakeups.0.push(waker);
        (ticket, claim)
    }

    fn keep_answer(&mut self, ticket: Ticket, answer: Answer<S>) {
        let answered = &mut self.queue.rest.answered;
        answered.insert(answered.partition_point(|&(other, _)| other < ticket), (ticket, answer));
    }

    /// Has the first waiter polled again, with no answer.
    pub(crate) fn nudge(&mut self) {
        self.wakeups.0.extend(self.queue.waiting.front().map(|(_, waker, _)| waker.clone()));
    }

    /// Takes a waiter's answer, if it has one; if not, `waker` is woken when it has.
    #[inline]
    pub(crate) fn collect(&mut self, ticket: Ticket, waker: &Waker) -> Option<Answer<S>> {
        match self.place_of(ticket) {
            Some(place) => self.queue.waiting[place].1.clone_from(waker),
            None => return self.take_answer(ticket),
        }
        None
    }

    /// Leaves the queue. If an answer had come already, the caller must pass it on.
    #[must_use]
    pub(crate) fn leave(&mut self, ticket: Ticket) -> Option<Answer<S>> {
        match self.place_of(ticket) {
            Some(place) => self.queue.waiting.remove(place).and(None),
            None => self.take_answer(ticket),
        }
    }

    #[inline]
    fn place_of(&self, ticket: Ticket) -> Option<usize> {
        let waiting = &self.queue.waiting;
        match waiting.back() {
            // The usual case, and it spares a long queue's search its cache misses.
            Some(&(last, ..)) if last == ticket => Some(waiting.len() - 1),
            _ => waiting.binary_search_by_key(&ticket, |&(ticket, ..)| ticket).ok(),
        }
    }

    fn take_answer(&mut self, ticket: Ticket) -> Option<Answer<S>> {
        if let Some(item) = self.shelf.try_collect(ticket) {
            return Some(Ok(item));
        }
        let answered = &mut self.queue.rest.answered;
        let place = answered.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok()?;
        answered.remove(place).map(|(_, answer)| answer)
    }
}

impl<S: Stock> Drop for Line<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if self.queue.waiting.is_empty() && !self.queue.rest.held && self.shelf.gate.load(Relaxed) {
            self.shelf.gate.store(false, Relaxed);
        }
    }
}

impl<S: Stock> Deref for Line<'_, S> {
    type Target = S::Ledger;

    fn deref(&self) -> &S::Ledger {
        &self.queue.rest.ledger
    }
}

impl<S: Stock> DerefMut for Line<'_, S> {
    fn deref_mut(&mut self) -> &mut S::Ledger {
        &mut self.queue.rest.ledger
    }
}

struct Wakeups(SmallVec<[Waker; 1]>);

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        match self.0.len() {
            0 | 1 => self.0.pop().into_iter().for_each(Waker::wake),
            _ => self.0.drain(..).for_each(Waker::wake),
        }
    }
}
