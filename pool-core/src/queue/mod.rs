//! The slots of idle connections and the queue of waiters. This is the mechanism, without any policy.
//!
//! Each item has a slot of its own. On the *fast path*, taking or returning it is one atomic swap.
//! While anyone waits, the *slow path* is on: every borrow and return takes the lock, and a returned
//! item goes straight to the first waiter, so that nobody overtakes.
//!
//! The race that matters is a return at the moment when the first waiter turns the slow path on. The
//! waiter sets the flag and then swaps each slot; the returner swaps its slot and then reads the flag.
//! The two swaps are ordered, so either the waiter finds the item or the returner finds the flag.

mod mailboxes;
mod slots;

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use self::mailboxes::Mailboxes;
use self::slots::Slots;
use crate::sync::{AtomicBool, Mutex, MutexGuard};

/// The owner's own state, which is kept under the queue's lock, and the types that it deals in.
pub(crate) trait QueueTypes {
    /// What is kept in a slot. It must be pointer-sized, or the swap would take a lock.
    type Item;
    /// What the queue knows of a waiter.
    type Request;
    /// What a waiter gets in place of an item.
    type Refusal;
}

/// What a waiter gets in the end.
pub(crate) type Answer<S> = Result<<S as QueueTypes>::Item, <S as QueueTypes>::Refusal>;

/// A waiter's number. Tickets rise, so the queues stay sorted by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Queue<S: QueueTypes> {
    slots: Slots<S::Item>,
    /// The slow path is on. This is written only under the lock.
    is_slow: AtomicBool,
    locked: CachePadded<Mutex<Locked<S>>>,
    mailboxes: Mailboxes<S::Item>,
}

/// What the lock guards. With the lock it fills one cache line, which all threads write while the
/// queue is busy. What is needed less often is boxed, to keep it out of that line.
struct Locked<S: QueueTypes> {
    waiting: VecDeque<(Ticket, Waker, S::Request)>,
    next_ticket: u64,
    /// While the slow path is on, the slots below this one are known to be empty.
    scanned: usize,
    cold: Box<Cold<S>>,
}

struct Cold<S: QueueTypes> {
    /// Refusals, and items whose mailbox was taken, until their waiters collect them.
    answered: VecDeque<(Ticket, Answer<S>)>,
    /// Keeps the slow path on although nobody waits.
    is_forced: bool,
    state: S,
}

thread_local! {
    /// The slot that this thread took last, whose cache line it probably still owns, and a count of
    /// its borrows. Only a hint, so all pools share it.
    static HINT: Cell<(usize, u8)> = const { Cell::new((0, 0)) };
}

impl<S: QueueTypes> Queue<S> {
    pub(crate) fn new(slots: usize, state: S) -> Self {
        let cold = Box::new(Cold { answered: VecDeque::new(), is_forced: false, state });
        let queue = Locked { waiting: VecDeque::new(), next_ticket: 0, scanned: 0, cold };
        Self {
            slots: Slots::new(slots),
            is_slow: AtomicBool::new(false),
            locked: CachePadded::new(Mutex::new(queue)),
            mailboxes: Mailboxes::new(),
        }
    }

    /// Takes an idle item without a lock, unless someone is waiting. It may miss one.
    #[inline]
    pub(crate) fn try_take(&self) -> Option<S::Item> {
        if self.is_slow.load(Relaxed) {
            return None;
        }
        let (hint, count) = if cfg!(pool_loom) { (0, 0) } else { HINT.get() };
        // Now and then the hint is dropped, so that borrowers go back to the low slots and the high
        // ones can reach `idle_timeout`.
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

    /// Returns an item without a lock, unless the slow path is on. Then the item comes back, and the
    /// caller must [`lock`](Self::lock) and pass it on or park it.
    #[inline]
    #[must_use]
    pub(crate) fn try_put(&self, index: usize, item: S::Item) -> Option<S::Item> {
        if self.is_slow.load(Relaxed) {
            return Some(item);
        }
        let slot = self.slots.get_or_grow(index);
        slot.put(item);
        // A waiter may have turned the slow path on, and looked at this slot, just before the put.
        if self.is_slow.load(Relaxed) { slot.take() } else { None }
    }

    /// Takes the item that a waiter has been granted, without a lock. It may miss it.
    #[inline]
    pub(crate) fn try_collect(&self, ticket: Ticket) -> Option<S::Item> {
        self.mailboxes.take(ticket)
    }

    #[inline]
    pub(crate) fn lock(&self) -> QueueGuard<'_, S> {
        QueueGuard { queue: self, locked: self.locked.lock(), wakeups: Wakeups(SmallVec::new()) }
    }
}

/// The locked queue. It derefs to the owner's state.
pub(crate) struct QueueGuard<'a, S: QueueTypes> {
    queue: &'a Queue<S>,
    locked: MutexGuard<'a, Locked<S>>,
    /// Declared after `locked`, so that tasks are woken once the lock is free.
    wakeups: Wakeups,
}

impl<S: QueueTypes> QueueGuard<'_, S> {
    pub(crate) fn waiting(&self) -> usize {
        self.locked.waiting.len()
    }

    /// How many have ever joined.
    pub(crate) fn joined(&self) -> u64 {
        self.locked.next_ticket
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = &S::Request> {
        self.locked.waiting.iter().map(|(_, _, request)| request)
    }

    /// Joins the queue. The caller must then look for idle items with [`take_idle`](Self::take_idle).
    #[inline]
    pub(crate) fn join(&mut self, waker: Waker, request: S::Request) -> Ticket {
        self.enter_slow_path();
        let ticket = Ticket(self.locked.next_ticket);
        self.locked.next_ticket += 1;
        self.locked.waiting.push_back((ticket, waker, request));
        ticket
    }

    /// Keeps every borrow and return on the slow path, or stops doing so.
    pub(crate) fn force_slow_path(&mut self, is_forced: bool) {
        self.locked.cold.is_forced = is_forced;
        if is_forced {
            self.enter_slow_path();
        }
    }

    #[inline]
    fn enter_slow_path(&mut self) {
        if !self.queue.is_slow.load(Relaxed) {
            self.queue.is_slow.store(true, Relaxed);
            self.locked.scanned = 0;
            HINT.set((0, 0));
        }
    }

    /// Takes the idle item in the lowest slot. On the slow path it misses none.
    pub(crate) fn take_idle(&mut self) -> Option<S::Item> {
        loop {
            let slot = self.queue.slots.get(self.locked.scanned)?;
            self.locked.scanned += 1;
            if let Some(item) = slot.take() {
                return Some(item);
            }
        }
    }

    /// Takes one particular item, if it is idle.
    pub(crate) fn take(&mut self, index: usize) -> Option<S::Item> {
        self.queue.slots.get(index)?.take()
    }

    pub(crate) fn park(&mut self, index: usize, item: S::Item) {
        self.queue.slots.get_or_grow(index).put(item);
        self.locked.scanned = self.locked.scanned.min(index);
    }

    /// Gives the first waiter an item. There must be a waiter.
    #[inline]
    pub(crate) fn grant(&mut self, item: impl FnOnce(S::Request) -> S::Item) {
        let (ticket, request) = self.remove_waiter(0);
        if let Some(item) = self.queue.mailboxes.deliver(ticket, item(request)) {
            self.keep_answer(ticket, Ok(item));
        }
    }

    /// Fails the waiter at `place` in the queue, 0 being the first. There must be one.
    pub(crate) fn refuse(&mut self, place: usize, refusal: S::Refusal) {
        let (ticket, _) = self.remove_waiter(place);
        self.keep_answer(ticket, Err(refusal));
    }

    #[inline]
    fn remove_waiter(&mut self, place: usize) -> (Ticket, S::Request) {
        let waiting = &mut self.locked.waiting;
        let waiter = if place == 0 { waiting.pop_front() } else { waiting.remove(place) };
        let (ticket, waker, request) = waiter.expect("the caller saw a waiter there");
        self.wakeups.0.push(waker);
        (ticket, request)
    }

    fn keep_answer(&mut self, ticket: Ticket, answer: Answer<S>) {
        let answered = &mut self.locked.cold.answered;
        answered.insert(answered.partition_point(|&(other, _)| other < ticket), (ticket, answer));
    }

    /// Wakes the first waiter without giving it an answer.
    pub(crate) fn wake_first(&mut self) {
        self.wakeups.0.extend(self.locked.waiting.front().map(|(_, waker, _)| waker.clone()));
    }

    /// Takes a waiter's answer, if it has one; if not, `waker` is woken when it has.
    #[inline]
    pub(crate) fn collect(&mut self, ticket: Ticket, waker: &Waker) -> Option<Answer<S>> {
        match self.place_of(ticket) {
            Some(place) => self.locked.waiting[place].1.clone_from(waker),
            None => return self.take_answer(ticket),
        }
        None
    }

    /// Leaves the queue. If an answer had come already, the caller must pass it on.
    #[must_use]
    pub(crate) fn leave(&mut self, ticket: Ticket) -> Option<Answer<S>> {
        match self.place_of(ticket) {
            Some(place) => self.locked.waiting.remove(place).and(None),
            None => self.take_answer(ticket),
        }
    }

    #[inline]
    fn place_of(&self, ticket: Ticket) -> Option<usize> {
        let waiting = &self.locked.waiting;
        match waiting.back() {
            // A waiter usually asks right after it has joined, and a search of a long queue is slow.
            Some(&(last, ..)) if last == ticket => Some(waiting.len() - 1),
            _ => waiting.binary_search_by_key(&ticket, |&(ticket, ..)| ticket).ok(),
        }
    }

    fn take_answer(&mut self, ticket: Ticket) -> Option<Answer<S>> {
        if let Some(item) = self.queue.try_collect(ticket) {
            return Some(Ok(item));
        }
        let answered = &mut self.locked.cold.answered;
        let place = answered.binary_search_by_key(&ticket, |&(ticket, _)| ticket).ok()?;
        answered.remove(place).map(|(_, answer)| answer)
    }
}

impl<S: QueueTypes> Drop for QueueGuard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if self.locked.waiting.is_empty()
            && !self.locked.cold.is_forced
            && self.queue.is_slow.load(Relaxed)
        {
            self.queue.is_slow.store(false, Relaxed);
        }
    }
}

impl<S: QueueTypes> Deref for QueueGuard<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.locked.cold.state
    }
}

impl<S: QueueTypes> DerefMut for QueueGuard<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.locked.cold.state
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
