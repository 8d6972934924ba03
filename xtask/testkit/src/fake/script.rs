//! What a test tells the server to do.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use pool_core::{Error, ErrorKind, ServerError};

/// The SQLSTATEs that the fake driver and its sorter tell apart. Any other is an ordinary error.
pub mod sqlstate {
    /// An ordinary error.
    pub const ORDINARY: &str = "23505";
    /// Sorted as *retire*.
    pub const RETIRE: &str = "53200";
    /// Sorted as *suspect*.
    pub const READ_ONLY: &str = "25006";
    /// Sorted as *broken*.
    pub const BROKEN: &str = "57P01";
    /// Makes a connect a refused login, where any other means that the server is unavailable.
    pub const BAD_PASSWORD: &str = "28P01";
}

/// Something that the pool or a borrower asks of the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// Connecting and logging in.
    Connect,
    /// The question whether the server refuses writes.
    AskReadOnly,
    /// A protocol ping.
    Ping,
    /// Any SQL but a rollback, up to its first row. A cancel ends it, even if it hangs.
    Statement,
    /// One row of a result.
    Row,
    /// A cancel request, up to its confirmation.
    Cancel,
    /// Starting to read what an abandoned statement still sends.
    Drain,
    /// `ROLLBACK`, also to a savepoint.
    Rollback,
    /// Resetting the session.
    Reset,
    /// A graceful close.
    Close,
    /// Ending a session over another connection.
    Terminate,
}

/// How a step goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Act {
    /// `None` is for ever.
    pub(super) delay: Option<Duration>,
    pub(super) ending: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Success,
    Error(&'static str),
    Disconnect,
}

impl Act {
    /// It succeeds at once, as every step does unless it is scripted.
    pub const SUCCEED: Self = Self { delay: Some(Duration::ZERO), ending: Ending::Success };
    /// It never ends.
    pub const HANG: Self = Self { delay: None, ..Self::SUCCEED };
    /// The connection breaks.
    pub const DISCONNECT: Self = Self { ending: Ending::Disconnect, ..Self::SUCCEED };

    /// The server answers with this error.
    pub const fn fail(sqlstate: &'static str) -> Self {
        Self { ending: Ending::Error(sqlstate), ..Self::SUCCEED }
    }

    /// It succeeds after `delay`.
    pub const fn take(delay: Duration) -> Self {
        Self::SUCCEED.after(delay)
    }

    /// The same ending, after `delay`.
    #[must_use]
    pub const fn after(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }

    pub(super) async fn play(self) -> pool_core::Result<()> {
        pass(self.delay).await;
        self.ending.result()
    }
}

pub(super) async fn pass(delay: Option<Duration>) {
    match delay {
        Some(Duration::ZERO) => {}
        Some(delay) => tokio::time::sleep(delay).await,
        None => std::future::pending().await,
    }
}

impl Ending {
    pub(super) fn result(self) -> pool_core::Result<()> {
        match self {
            Self::Success => Ok(()),
            Self::Error(sqlstate) => Err(Error::database(ServerError::new(
                Some(sqlstate.to_owned()),
                "a scripted failure",
            ))),
            Self::Disconnect => Err(disconnected()),
        }
    }
}

pub(super) fn disconnected() -> Error {
    Error::new(ErrorKind::ConnectionLost, "the fake server hung up")
}

#[derive(Default)]
pub(super) struct Script {
    pub(super) once: HashMap<Step, VecDeque<Act>>,
    pub(super) always: HashMap<Step, Act>,
    pub(super) otherwise: Option<Box<dyn FnMut(Step) -> Act + Send>>,
}

impl Script {
    pub(super) fn next(&mut self, step: Step) -> Act {
        (self.once.get_mut(&step).and_then(VecDeque::pop_front))
            .or_else(|| self.always.get(&step).copied())
            .or_else(|| self.otherwise.as_mut().map(|choose| choose(step)))
            .unwrap_or(Act::SUCCEED)
    }
}
