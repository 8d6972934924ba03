//! Chooses which shape to evict from a full table.
//!
//! There are two queues, as in a segmented LRU cache. A new shape joins the *probation* queue. When
//! it reaches the front it is evicted, unless it has run again, in which case it moves to the
//! *protected* queue. That queue is searched only when it holds over four fifths of the table, or
//! when nothing on probation can be evicted. So a flood of one-off statements does not evict
//! repeated ones.
//!
//! A protected shape gets credits according to how often it has run. Each time that it reaches the
//! front it spends one to stay in the table.

use std::collections::VecDeque;

const MAX_CREDITS: u32 = 16;

/// The result of trying to evict the shape in one slot.
pub(super) enum Attempt {
    /// The shape was evicted.
    Evicted,
    /// The shape is running.
    Running,
    /// The shape was kept because it has had this many calls, which is more than the given limit.
    Called(u64),
}

struct Candidate {
    slot: usize,
    /// Its calls when it was last looked at.
    calls: u64,
    credits: u32,
}

#[derive(Default)]
pub(super) struct Eviction {
    probation: VecDeque<Candidate>,
    protected: VecDeque<Candidate>,
}

impl Eviction {
    pub(super) fn admit(&mut self, slot: usize) {
        self.probation.push_back(Candidate { slot, calls: 1, credits: 0 });
    }

    /// Frees a slot and returns its number, or `None` if every shape is running.
    ///
    /// `try_evict(slot, max_calls)` must evict the shape in `slot`, unless it is running or has had
    /// more than `max_calls` calls.
    pub(super) fn evict(
        &mut self,
        mut try_evict: impl FnMut(usize, u64) -> Attempt,
    ) -> Option<usize> {
        let size = self.probation.len() + self.protected.len();
        let mut running_on_probation = 0;
        let mut running_in_a_row = 0;
        // Other threads keep running statements, so shapes could gain credits for ever. To make
        // sure that the loop ends, ignore credits and call counts after this many steps.
        let mut steps_left = size * (MAX_CREDITS as usize + 2);
        loop {
            let probation_all_running = running_on_probation >= self.probation.len();
            let protected_all_running = running_in_a_row >= self.protected.len();
            if probation_all_running && protected_all_running {
                return None;
            }
            let is_protected = !protected_all_running
                && (probation_all_running || self.protected.len() * 5 > size * 4);
            let queue = if is_protected { &mut self.protected } else { &mut self.probation };
            let mut candidate = queue.pop_front()?;
            steps_left = steps_left.saturating_sub(1);
            if candidate.credits > 0 && steps_left > 0 {
                candidate.credits -= 1;
                running_in_a_row = 0;
                queue.push_back(candidate);
                continue;
            }
            match try_evict(candidate.slot, if steps_left > 0 { candidate.calls } else { u64::MAX })
            {
                Attempt::Evicted => return Some(candidate.slot),
                Attempt::Running => {
                    *(if is_protected {
                        &mut running_in_a_row
                    } else {
                        &mut running_on_probation
                    }) += 1;
                    queue.push_back(candidate);
                }
                Attempt::Called(calls) => {
                    let credits = (calls - candidate.calls).ilog2().min(MAX_CREDITS);
                    running_in_a_row = 0;
                    self.protected.push_back(Candidate { calls, credits, ..candidate });
                }
            }
        }
    }

    /// Forgets the recorded call counts. Call it when the table's own counts are reset.
    pub(super) fn reset(&mut self) {
        self.protected.iter_mut().for_each(|candidate| candidate.calls = 0);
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
                None => Attempt::Running,
                Some(calls) if calls > allowed => Attempt::Called(calls),
                Some(_) => Attempt::Evicted,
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
