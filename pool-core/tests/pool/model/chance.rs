//! The model's random choices.

use std::time::Duration;

use fastrand::Rng;
use pool_core::{Config, SessionReset};

use crate::support::*;

pub(crate) struct Chance {
    pub(crate) rng: Rng,
    /// Multiplies every time.
    pub(crate) slowdown: f64,
}

impl Chance {
    pub(crate) fn fork(&mut self) -> Self {
        Self { rng: self.rng.fork(), slowdown: self.slowdown }
    }

    pub(crate) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(crate) fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).expect("there are choices")
    }

    /// Often one of the pool's own round figures, so that things happen at the same instant.
    pub(crate) fn time(&mut self) -> Duration {
        let any = self.rng.u64(..2500);
        ms(self.pick([0, 0, 1, 5, 50, 100, 150, 500, 1000, any])).mul_f64(self.slowdown)
    }

    pub(crate) fn limit(&mut self) -> Duration {
        ms(self.pick([50, 100, 500, 1000, 3000]))
    }

    fn limit_or_off(&mut self) -> Option<Duration> {
        self.rng.bool().then(|| self.limit())
    }

    pub(crate) fn settings(&mut self, config: Config) -> Config {
        let max_active = self.rng.usize(1..6);
        let resets = [SessionReset::WhenDirty, SessionReset::Always, SessionReset::Never];
        let mut config = config
            .max_active(max_active)
            .min_idle(self.rng.usize(..=max_active) * self.rng.usize(..2))
            .initial_size(self.rng.usize(..=max_active))
            .max_waiters(self.one_in(4).then(|| self.rng.u64(..3)))
            .fail_fast(self.one_in(4))
            .connect_timeout(self.limit())
            .query_timeout(self.limit())
            .read_timeout(self.limit())
            .max_rows(self.one_in(4).then_some(2))
            .test_on_borrow(self.one_in(4))
            .test_on_return(self.one_in(4))
            .validate_after_idle(self.limit_or_off())
            .validation_timeout(self.limit())
            .keep_alive_interval(self.limit_or_off().map(|limit| limit * 4))
            .idle_timeout(self.limit_or_off().map(|limit| limit * 4))
            .max_lifetime(self.limit_or_off().map(|limit| limit * 4))
            .max_uses(self.one_in(4).then(|| self.rng.u64(1..4)))
            .remove_abandoned(self.one_in(3).then(|| self.limit() * 2))
            .cleanup_timeout(self.limit())
            .session_reset(self.pick(resets))
            .init_sql(self.rng.bool().then_some("SET b = 2"));
        config.validation_query = self.one_in(4).then(|| "SELECT 7".to_owned());
        config
    }

    /// A script for the server, from calm to stormy.
    pub(crate) fn faults(mut self) -> impl FnMut(Step) -> Act {
        let calm = self.pick([4, 10, 40]);
        move |step| {
            let delay = if self.one_in(4) { self.time() } else { Duration::ZERO };
            if !self.one_in(calm) {
                return Act::take(delay);
            }
            let code = match step {
                Step::Connect if self.one_in(4) => sqlstate::BAD_PASSWORD,
                _ => self.pick([
                    sqlstate::ORDINARY,
                    sqlstate::RETIRE,
                    sqlstate::READ_ONLY,
                    sqlstate::BROKEN,
                ]),
            };
            self.pick([Act::HANG, Act::DISCONNECT.after(delay), Act::fail(code).after(delay)])
        }
    }
}
