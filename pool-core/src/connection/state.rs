//! A connection's life, as a state machine. docs/architecture.md has the diagram.
//!
//! Nothing here does I/O. A transition gives an [`Action`], which its caller carries out.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::sync::{AtomicBool, AtomicU8};

/// Who has a connection, and what is going on in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    /// In its slot, or on the way from one borrower to the next.
    Idle,
    /// A borrower has it, and has not used it.
    Lent,
    /// A borrower has it, and has started a statement.
    InUse,
    /// A borrower has the driver's own client.
    Raw,
    /// A borrower has it, and a background task is stopping a statement or rolling back.
    Recovering,
    /// The same, but the borrower has returned it. Cleaning waits for the recovery.
    RecoveringReturned,
    /// A background task is opening, validating or cleaning it.
    Maintenance,
    /// It is closed or being closed. Nothing follows this state.
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transition {
    Lend,
    StartStatement,
    StartRawUse,
    /// A statement, a transaction or a raw use was left unfinished.
    Interrupt,
    FinishRecovery,
    /// The lease and all of its statements are gone. `is_clean` says that nothing is left to undo.
    Return {
        is_clean: bool,
    },
    /// Validation begins.
    Maintain,
    /// It goes into its slot.
    Park,
    End,
}

/// What the caller of a transition must do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Nothing,
    /// Do not send yet: wait for the recovery, and try again.
    AwaitRecovery,
    SpawnRecovery,
    /// Give it to the next waiter, or put it in its slot.
    Reuse,
    /// Have a background task roll it back and reset it.
    Clean,
    /// Close its session, and free its slot.
    Close,
}

impl State {
    const ALL: [Self; 8] = {
        use State::*;
        [Idle, Lent, InUse, Raw, Recovering, RecoveringReturned, Maintenance, Ended]
    };

    /// The next state and what to do, or `None` if the transition cannot happen in this state.
    #[inline]
    fn after(self, transition: Transition) -> Option<(Self, Action)> {
        use {Action::*, State::*, Transition::*};
        Some(match (self, transition) {
            // Whoever has a connection can find at any moment that another thread has ended it.
            (Ended, _) => (Ended, Nothing),
            (_, End) => (Ended, Close),
            (Idle | Maintenance, Lend) => (Lent, Nothing),
            (Idle | Maintenance, Park) => (Idle, Nothing),
            // A health check validates a connection that it has borrowed, and then returns it.
            (Idle | Maintenance | Lent, Maintain) => (Maintenance, Nothing),
            // `Raw` gets here only if its guard was leaked.
            (Lent | InUse | Raw, StartStatement) => (InUse, Nothing),
            (Lent | InUse | Raw, StartRawUse) => (Raw, Nothing),
            (Recovering, StartStatement | StartRawUse) => (Recovering, AwaitRecovery),
            (Lent | InUse | Raw, Interrupt) => (Recovering, SpawnRecovery),
            (Recovering, Interrupt) => (Recovering, Nothing),
            (Recovering, FinishRecovery) => (InUse, Nothing),
            (RecoveringReturned, FinishRecovery) => (Maintenance, Nothing),
            (Lent | InUse | Maintenance, Return { is_clean: true }) => (Idle, Reuse),
            (Lent | InUse | Maintenance | Raw, Return { .. }) => (Maintenance, Clean),
            (Recovering, Return { .. }) => (RecoveringReturned, Clean),
            _ => return None,
        })
    }

    pub(crate) fn has_borrower(self) -> bool {
        matches!(self, Self::Lent | Self::InUse | Self::Raw | Self::Recovering)
    }

    #[inline]
    pub(crate) fn is_recovering(self) -> bool {
        matches!(self, Self::Recovering | Self::RecoveringReturned)
    }
}

/// A [`State`] that threads share.
///
/// Only one thread at a time makes a transition other than `End`: the one that has the connection,
/// and once a statement has started, the one that holds its lock. So a plain store is enough, which
/// keeps a borrow cheap. Any thread can end a connection, so that has a flag which no store overwrites.
pub(crate) struct SharedState {
    unless_ended: AtomicU8,
    is_ended: AtomicBool,
}

impl SharedState {
    /// A new connection belongs to the task that opened it.
    pub(crate) fn new() -> Self {
        Self {
            unless_ended: AtomicU8::new(State::Maintenance as u8),
            is_ended: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> State {
        match self.is_ended() {
            true => State::Ended,
            false => State::ALL[usize::from(self.unless_ended.load(Acquire)) % State::ALL.len()],
        }
    }

    #[inline]
    pub(crate) fn is_ended(&self) -> bool {
        self.is_ended.load(Acquire)
    }

    /// # Panics
    /// If the transition cannot happen in the present state, which is a bug in the pool.
    #[inline]
    pub(crate) fn apply(&self, transition: Transition) -> Action {
        let state = self.get();
        let Some((next, action)) = state.after(transition) else { impossible(state, transition) };
        if next != State::Ended {
            self.unless_ended.store(next as u8, Release);
        } else if self.is_ended.swap(true, AcqRel) {
            // Of two threads that end it together, only the first closes it.
            return Action::Nothing;
        }
        action
    }
}

#[cold]
fn impossible(state: State, transition: Transition) -> ! {
    panic!("bug: {transition:?} on a connection that is {state:?}")
}

#[cfg(all(test, not(pool_loom)))]
mod tests {
    use super::{Action::*, State::*, Transition::*, *};

    const TRANSITIONS: [Transition; 10] = [
        Lend,
        StartStatement,
        StartRawUse,
        Interrupt,
        FinishRecovery,
        Return { is_clean: true },
        Return { is_clean: false },
        Maintain,
        Park,
        End,
    ];

    /// What the actions so far have set going, kept apart from the state to check it against.
    #[derive(Clone, Copy, Default, PartialEq)]
    struct World {
        borrowers: u8,
        recoveries: u8,
        closes: u8,
        /// Something was left unfinished, and no cleaning has been ordered since.
        is_dirty: bool,
    }

    #[test]
    fn no_sequence_of_transitions_breaks_a_rule() {
        let mut reached = vec![(Maintenance, World::default())];
        let mut visited = 0;
        while let Some(&(state, before)) = reached.get(visited) {
            visited += 1;
            for transition in TRANSITIONS {
                let Some((next, action)) = state.after(transition) else { continue };
                let (mut world, step) = (before, format!("{state:?}, {transition:?}"));
                world.closes += u8::from(action == Close);
                if next != Ended {
                    world.borrowers += u8::from(transition == Lend);
                    if matches!(transition, Return { .. } | Maintain) {
                        world.borrowers = 0;
                    }
                    world.recoveries += u8::from(action == SpawnRecovery);
                    world.recoveries -= u8::from(transition == FinishRecovery);
                    world.is_dirty = next == Raw || next.is_recovering();
                    assert_eq!(world.borrowers, u8::from(next.has_borrower()), "{step}");
                    assert_eq!(world.recoveries, u8::from(next.is_recovering()), "{step}");
                }
                assert_eq!(world.closes, u8::from(next == Ended), "{step}");
                let is_offered =
                    action == Reuse || matches!(transition, Lend | Park) && next != Ended;
                assert!(!(is_offered && before.is_dirty), "{step}");
                let sends = matches!(transition, StartStatement | StartRawUse) && action == Nothing;
                assert!(
                    !sends || next == Ended || world.borrowers == 1 && world.recoveries == 0,
                    "{step}"
                );
                if !reached.contains(&(next, world)) {
                    reached.push((next, world));
                }
            }
        }
        assert!(State::ALL.iter().all(|state| reached.iter().any(|(own, _)| own == state)));
    }

    #[test]
    fn the_shared_state_follows_the_table() {
        for (state, transition) in
            State::ALL.into_iter().flat_map(|it| TRANSITIONS.map(|t| (it, t)))
        {
            let shared = SharedState::new();
            shared.unless_ended.store(state as u8, Release);
            shared.is_ended.store(state == Ended, Release);
            let applied = std::panic::catch_unwind(|| shared.apply(transition));
            assert_eq!(applied.ok().map(|action| (shared.get(), action)), state.after(transition));
        }
    }
}
