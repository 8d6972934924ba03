//! Exception sorters decide what an error says about the connection that it came from.
//!
//! ```
//! use pool_core::sorter::{Failure, Sorter, SorterRegistration, Verdict};
//!
//! /// Our proxy reports a lost backend with an error number of its own.
//! struct ProxySorter;
//!
//! impl Sorter for ProxySorter {
//!     fn sort(&self, failure: &Failure<'_>) -> Option<Verdict> {
//!         (failure.vendor_code == Some(9001)).then_some(Verdict::Broken)
//!     }
//! }
//!
//! pool_core::submit! { SorterRegistration::new("proxy", |_| Some(Box::new(ProxySorter))) }
//! ```

use std::error::Error as StdError;
use std::fmt;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::target::DbType;
use crate::{Error, ErrorKind, Result};

/// What becomes of a connection after an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// An ordinary error.
    Keep,
    /// The connection is never pooled again, but this borrower may finish.
    Retire,
    /// A read-only error. The pool asks the server, and if it has stopped being writable, retires
    /// every connection opened before this moment.
    Suspect,
    /// The connection is dead. The others are validated before their next use.
    Broken,
}

/// An error, the same for every driver.
#[derive(Clone, Copy, Default)]
pub struct Failure<'a> {
    /// The five-character SQLSTATE.
    pub sqlstate: Option<&'a str>,
    /// MySQL's error number.
    pub vendor_code: Option<i32>,
    /// PostgreSQL's severity, never translated.
    pub severity: Option<&'a str>,
    /// The error's text. It may echo users' data, so let it decide only where no code can.
    pub message: &'a str,
    /// The driver's own error.
    pub cause: Option<&'a (dyn StdError + 'static)>,
    /// Whether the driver found the connection closed, or the protocol out of step.
    pub connection_lost: bool,
}

impl<'a> Failure<'a> {
    /// The I/O error among the first five causes, if there is one.
    pub fn io_cause(&self) -> Option<&'a io::Error> {
        let causes = std::iter::successors(self.cause, |&cause| cause.source());
        causes.take(5).find_map(|cause| cause.downcast_ref())
    }
}

impl<'a> From<&'a Error> for Failure<'a> {
    fn from(error: &'a Error) -> Self {
        let server = error.server_error();
        Self {
            sqlstate: error.sqlstate(),
            vendor_code: error.vendor_code(),
            severity: server.and_then(|server| server.severity.as_deref()),
            message: server.map_or(error.redacted(), |server| &server.message),
            cause: error.source(),
            connection_lost: error.kind() == ErrorKind::ConnectionLost,
        }
    }
}

impl fmt::Debug for Failure<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("sqlstate", &self.sqlstate)
            .field("vendor_code", &self.vendor_code)
            .field("severity", &self.severity)
            .field("connection_lost", &self.connection_lost)
            .finish_non_exhaustive()
    }
}

/// Judges errors. Those given to [`Config::sorter`](crate::Config::sorter) are asked first, then
/// the registered ones by name, then the built-in one; the first answer stands. If none
/// answers, a lost connection is [`Broken`](Verdict::Broken) and any other is kept.
pub trait Sorter: Send + Sync + 'static {
    /// The verdict, or `None` to leave it to the next sorter.
    fn sort(&self, failure: &Failure<'_>) -> Option<Verdict>;
}

/// Makes a sorter known at link time, through [`submit!`](crate::submit).
#[derive(Debug)]
pub struct SorterRegistration {
    name: &'static str,
    create: fn(DbType) -> Option<Box<dyn Sorter>>,
    last_word: bool,
}

inventory::collect!(SorterRegistration);

impl SorterRegistration {
    /// `create` gives a pool of that database type its sorter, or `None` if it does not apply.
    pub const fn new(name: &'static str, create: fn(DbType) -> Option<Box<dyn Sorter>>) -> Self {
        Self { name, create, last_word: false }
    }

    /// Has this sorter asked after all others, as the built-in ones are, so that they can overrule it.
    #[must_use]
    pub const fn asked_last(mut self) -> Self {
        self.last_word = true;
        self
    }
}

/// One pool's sorters, in the order in which they are asked.
#[cfg_attr(pool_loom, derive(Default))]
pub(crate) struct Sorters(Vec<Arc<dyn Sorter>>);

impl Sorters {
    pub(crate) fn choose(
        own: &[Arc<dyn Sorter>],
        db_type: DbType,
        is_required: bool,
    ) -> Result<Self> {
        let mut registered: Vec<_> = inventory::iter::<SorterRegistration>().collect();
        registered.sort_by_key(|registration| (registration.last_word, registration.name));
        let mut sorters = own.to_vec();
        for SorterRegistration { name, create, .. } in registered {
            let created = catch_unwind(|| create(db_type))
                .map_err(|_| Error::config(format!("the sorter `{name}` panicked")))?;
            sorters.extend(created.map(Arc::from));
        }
        if is_required && sorters.is_empty() {
            return Err(Error::config(format!(
                "no exception sorter matches db_type = {db_type}: link one with `use pool_sorters as _;` \
                 or give one to Config::sorter"
            )));
        }
        Ok(Self(sorters))
    }

    pub(crate) fn sort(&self, error: &Error) -> Verdict {
        // The other kinds arise on our side, and say nothing about the connection.
        if !matches!(error.kind(), ErrorKind::Database | ErrorKind::ConnectionLost) {
            return Verdict::Keep;
        }
        let failure = Failure::from(error);
        let unsorted = if failure.connection_lost { Verdict::Broken } else { Verdict::Keep };
        let ask = || self.0.iter().find_map(|sorter| sorter.sort(&failure)).unwrap_or(unsorted);
        catch_unwind(AssertUnwindSafe(ask)).unwrap_or(Verdict::Retire)
    }
}

#[cfg(all(test, not(pool_loom)))]
mod tests {
    use super::*;

    #[test]
    fn without_a_sorter_only_a_lost_connection_is_broken() {
        let sort = |kind| Sorters(Vec::new()).sort(&Error::new(kind, "failed"));
        assert_eq!(sort(ErrorKind::ConnectionLost), Verdict::Broken);
        assert_eq!(sort(ErrorKind::Database), Verdict::Keep);
    }
}
