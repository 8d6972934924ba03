//! One small model for each race on the shelf. A lost wake-up shows as loom's deadlock.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use loom::sync::Arc;
use loom::thread;

use super::{Line, Shelf, Stock, Ticket};

/// Each item is the number of its own slot.
struct Numbers;

impl Stock for Numbers {
    type Item = usize;
    type Claim = ();
    type Refusal = ();
    type Ledger = ();
}

type Model = Shelf<Numbers>;

fn model(scenario: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(scenario);
}

/// A shelf all of whose items are out.
fn empty_shelf(slots: usize) -> Arc<Model> {
    Arc::new(Shelf::new(slots, ()))
}

fn spawn<T: 'static>(
    shelf: &Arc<Model>,
    work: impl FnOnce(&Model) -> T + 'static,
) -> thread::JoinHandle<T> {
    let shelf = shelf.clone();
    thread::spawn(move || work(&shelf))
}

fn serve(line: &mut Line<'_, Numbers>) {
    while line.waiting() > 0
        && let Some(item) = line.take_idle()
    {
        line.grant(|()| item);
    }
}

fn join(shelf: &Model) -> Ticket {
    let mut line = shelf.lock();
    let ticket = line.join(Waker::noop().clone(), ());
    serve(&mut line);
    ticket
}

fn wait(shelf: &Model, ticket: Ticket) -> usize {
    loom::future::block_on(poll_fn(|cx| {
        let item =
            shelf.try_collect(ticket).or_else(|| shelf.lock().collect(ticket, cx.waker())?.ok());
        item.map_or(Poll::Pending, Poll::Ready)
    }))
}

fn borrow(shelf: &Model) -> usize {
    shelf.try_take().unwrap_or_else(|| wait(shelf, join(shelf)))
}

fn give_back(shelf: &Model, item: usize) {
    if let Some(item) = shelf.try_put(item, item) {
        let mut line = shelf.lock();
        match line.waiting() {
            0 => line.park(item, item),
            _ => line.grant(|()| item),
        }
    }
}

fn idle_items(shelf: &Model) -> Vec<usize> {
    std::iter::from_fn(|| shelf.try_take()).collect()
}

#[test]
fn loom_a_return_reaches_a_waiter_that_joins_at_the_same_time() {
    model(|| {
        let shelf = empty_shelf(1);
        let returner = spawn(&shelf, |shelf| give_back(shelf, 0));
        assert_eq!(borrow(&shelf), 0);
        returner.join().unwrap();
        assert_eq!(idle_items(&shelf), [0; 0]);
    });
}

#[test]
fn loom_two_borrowers_never_hold_one_item() {
    model(|| {
        let shelf = empty_shelf(1);
        give_back(&shelf, 0);
        let uses = Arc::new(loom::cell::Cell::new(0));
        let use_once = |uses: Arc<loom::cell::Cell<u32>>| {
            move |shelf: &Model| {
                let item = borrow(shelf);
                // Loom fails the model if the two accesses are not ordered.
                uses.set(uses.get() + 1);
                give_back(shelf, item);
            }
        };
        let other = spawn(&shelf, use_once(uses.clone()));
        use_once(uses.clone())(&shelf);
        other.join().unwrap();
        assert_eq!((uses.get(), idle_items(&shelf)), (2, vec![0]));
    });
}

#[test]
fn loom_two_returns_reach_two_waiters() {
    model(|| {
        let shelf = empty_shelf(2);
        let returners = [0, 1].map(|item| spawn(&shelf, move |shelf| give_back(shelf, item)));
        let tickets = [join(&shelf), join(&shelf)];
        let mut items = tickets.map(|ticket| wait(&shelf, ticket));
        items.sort_unstable();
        assert_eq!(items, [0, 1]);
        returners.into_iter().for_each(|returner| returner.join().unwrap());
    });
}

#[test]
fn loom_a_waiter_that_leaves_passes_on_what_it_was_given() {
    model(|| {
        let shelf = empty_shelf(1);
        let (first, second) = (join(&shelf), join(&shelf));
        let returner = spawn(&shelf, |shelf| give_back(shelf, 0));
        let leaver = spawn(&shelf, move |shelf| {
            let answer = shelf.lock().leave(first);
            answer.into_iter().flatten().for_each(|item| give_back(shelf, item));
        });
        assert_eq!(wait(&shelf, second), 0);
        returner.join().unwrap();
        leaver.join().unwrap();
    });
}

#[test]
fn loom_a_newcomer_never_overtakes_a_waiter() {
    model(|| {
        let shelf = empty_shelf(1);
        let ticket = join(&shelf);
        let returner = spawn(&shelf, |shelf| give_back(shelf, 0));
        let newcomer = spawn(&shelf, |shelf| shelf.try_take());
        assert_eq!(newcomer.join().unwrap(), None);
        assert_eq!(wait(&shelf, ticket), 0);
        returner.join().unwrap();
    });
}

#[test]
fn loom_closing_sees_every_item_that_is_returned_meanwhile() {
    model(|| {
        let shelf = empty_shelf(1);
        let returner = spawn(&shelf, |shelf| shelf.try_put(0, 0));
        let found = {
            let mut line = shelf.lock();
            line.hold_gate(true);
            line.take_idle()
        };
        let bounced = returner.join().unwrap();
        assert_eq!(found.xor(bounced), Some(0));
    });
}
