//! One task's count of its operations during a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) struct Meter {
    stop: Arc<AtomicBool>,
    keys: fastrand::Rng,
    /// When the operation under way began, if each is timed.
    began: Option<Instant>,
    pub(super) operations: u64,
    pub(super) latencies: Vec<Duration>,
    pub(super) ended: Instant,
}

impl Meter {
    pub(super) fn new(stop: Arc<AtomicBool>, time_each: bool) -> Self {
        let now = Instant::now();
        Self {
            stop,
            keys: fastrand::Rng::new(),
            began: time_each.then_some(now),
            operations: 0,
            latencies: Vec::new(),
            ended: now,
        }
    }

    /// Ends the last operation. Gives a random key for the next, unless the turn is over.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<u32> {
        let mut key = 0;
        if let Some(began) = &mut self.began {
            let now = Instant::now();
            self.latencies.extend((self.operations > 0).then(|| now - *began));
            *began = now;
            key = self.keys.u32(..);
        }
        if self.stop.load(Relaxed) {
            self.ended = Instant::now();
            return None;
        }
        self.operations += 1;
        Some(key)
    }
}
