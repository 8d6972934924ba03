//! Which shape leaves a full table.
//!
//! A new shape is on probation, and goes when its turn comes unless it has run again. Those that
//! have are proven, and are looked at only while they fill over four fifths of the table, so a flood
//! of one-off statements never reaches them. A proven shape earns lives by running, and loses one
//! each time that it is passed over.

use std::collections::VecDeque;

const MOST_LIVES: u32 = 16;

/// What the table found in a slot that it was offered.
pub(super) enum Answer {
    /// It has evicted the shape.
    Evicted,
    /// The shape is running.
    Running,
    /// The shape has had this many calls, which is more than the offer allowed.
    Called(u64),
}

struct Candidate {
    slot: usize,
    /// Its calls when it was last looked at.
    calls: u64,
    lives: u32,
}

#[derive(Default)]
pub(super) struct Eviction {
    probation: VecDeque<Candidate>,
    proven: VecDeque<Candidate>,
}

impl Eviction {
    pub(super) fn admit(&mut self, slot: usize) {
        self.probation.push_back(Candidate { slot, calls: 1, lives: 0 });
    }

    /// Frees a slot. `offer` is to evict the shape in the given slot, unless that is running or has
    /// had more than the given number of calls. `None` if no shape can go.
    pub(super) fn evict(&mut self, mut offer: impl FnMut(usize, u64) -> Answer) -> Option<usize> {
        let size = self.probation.len() + self.proven.len();
        let mut running_on_probation = 0;
        let mut running_in_a_row = 0;
        // Other threads keep earning lives meanwhile, so after this many rounds nothing else counts.
        let mut patience = size * (MOST_LIVES as usize + 2);
        loop {
            let probation_is_spent = running_on_probation >= self.probation.len();
            let proven_are_spent = running_in_a_row >= self.proven.len();
            if probation_is_spent && proven_are_spent {
                return None;
            }
            let is_proven =
                !proven_are_spent && (probation_is_spent || self.proven.len() * 5 > size * 4);
            let queue = if is_proven { &mut self.proven } else { &mut self.probation };
            let mut candidate = queue.pop_front()?;
            patience = patience.saturating_sub(1);
            if candidate.lives > 0 && patience > 0 {
                candidate.lives -= 1;
                running_in_a_row = 0;
                queue.push_back(candidate);
                continue;
            }
            match offer(candidate.slot, if patience > 0 { candidate.calls } else { u64::MAX }) {
                Answer::Evicted => return Some(candidate.slot),
                Answer::Running => {
                    *(if is_proven { &mut running_in_a_row } else { &mut running_on_probation }) +=
                        1;
                    queue.push_back(candidate);
                }
                Answer::Called(calls) => {
                    let lives = (calls - candidate.calls).ilog2().min(MOST_LIVES);
                    running_in_a_row = 0;
                    self.proven.push_back(Candidate { calls, lives, ..candidate });
                }
            }
        }
    }

    /// The table's counts are back at zero.
    pub(super) fn reset(&mut self) {
        self.proven.iter_mut().for_each(|candidate| candidate.calls = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each slot's calls, with `None` for a shape that is running.
    struct Model(Vec<Option<u64>>, Eviction);

    impl Model {
        fn new(calls: impl IntoIterator<Item = Option<u64>>) -> Self {
            let mut model = Self(calls.into_iter().collect(), Eviction::default());
            (0..model.0.len()).for_each(|slot| model.1.admit(slot));
            model
        }

        fn insert(&mut self, calls: u64) -> Option<usize> {
            let slot = self.1.evict(|slot, allowed| match self.0[slot] {
                None => Answer::Running,
                Some(calls) if calls > allowed => Answer::Called(calls),
                Some(_) => Answer::Evicted,
            })?;
            self.0[slot] = Some(calls);
            self.1.admit(slot);
            Some(slot)
        }
    }

    #[test]
    fn a_flood_of_one_offs_spares_repeated_and_running_shapes() {
        let mut model = Model::new([Some(2); 7].into_iter().chain([None, Some(1), Some(1)]));
        assert!((0..1000).all(|_| model.insert(1).unwrap() >= 8));
    }

    #[test]
    fn shapes_that_were_once_hot_give_way_to_those_that_are_now() {
        let mut model = Model::new([Some(1_000_000); 10]);
        (0..500).for_each(|_| assert!(model.insert(5).is_some()));
        assert_eq!(model.0, [Some(5); 10]);
    }

    #[test]
    fn only_a_table_of_running_shapes_has_no_room() {
        let mut model = Model::new([None, None, Some(1_000_000), None]);
        assert_eq!(model.insert(1), Some(2));
        model.0[2] = None;
        assert_eq!(model.insert(1), None);
    }
}
