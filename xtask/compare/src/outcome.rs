//! What a call answered, in a form that both sides share.

use std::fmt::{self, Display, Formatter};

use pool_core::ErrorKind;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Done(Vec<ResultSet>),
    Failed(ErrorSummary),
    /// PostgreSQL rolled back at `COMMIT`, which the bare driver reports as success.
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ResultSet {
    /// Each column's name and type.
    pub(crate) columns: Vec<String>,
    pub(crate) rows: Vec<Vec<Option<String>>>,
    /// What else the server said, such as the rows affected.
    pub(crate) summary: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ErrorSummary {
    /// PostgreSQL's SQLSTATE or MySQL's error number. `None` if the error is not the server's.
    pub(crate) code: Option<String>,
    /// `None` for a bare driver's error.
    pub(crate) kind: Option<ErrorKind>,
    /// From the pool, `may_have_committed`. From a fresh connection, that rows were seen to stay.
    pub(crate) committed: bool,
    /// Shown, and not compared.
    pub(crate) message: String,
}

impl Outcome {
    pub(crate) const OK: Self = Self::Done(Vec::new());

    pub(crate) fn summary(summary: String) -> Self {
        ResultSet { summary, ..ResultSet::default() }.into()
    }

    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    /// Whether the pool's outcome says what this one, of a fresh connection, says.
    pub(crate) fn is_matched_by(&self, pooled: &Self) -> bool {
        let (Self::Failed(fresh), Self::Failed(pooled)) = (self, pooled) else {
            return self == pooled;
        };
        let is_the_drivers =
            matches!(pooled.kind, None | Some(ErrorKind::Database | ErrorKind::Mismatch));
        // The pool may be unsure of a write that left nothing, but may not deny one that did.
        fresh.code == pooled.code && is_the_drivers && (pooled.committed || !fresh.committed)
    }

    /// Every text that is compared.
    pub(crate) fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let sets = if let Self::Done(sets) = self { sets.as_mut_slice() } else { &mut [] };
        sets.iter_mut().flat_map(|ResultSet { columns, rows, summary }| {
            columns.iter_mut().chain(rows.iter_mut().flatten().flatten()).chain([summary])
        })
    }
}

impl From<ResultSet> for Outcome {
    fn from(set: ResultSet) -> Self {
        Self::Done(vec![set])
    }
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::OK
    }
}

impl<T: Into<Self>, E: Into<ErrorSummary>> From<Result<T, E>> for Outcome {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Failed(error.into()), Into::into)
    }
}

impl From<pool_core::Error> for ErrorSummary {
    fn from(error: pool_core::Error) -> Self {
        let number = error.vendor_code().map(|number| number.to_string());
        Self {
            code: number.or_else(|| error.sqlstate().map(str::to_owned)),
            kind: Some(error.kind()),
            committed: error.may_have_committed(),
            message: error.to_string(),
        }
    }
}

/// Bytes as text, with those that are not UTF-8 escaped so that no two values look alike.
pub(crate) fn readable(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => bytes.escape_ascii().to_string(),
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done(sets) if sets.is_empty() => f.write_str("ok"),
            Self::Done(sets) => {
                let sets: Vec<_> = sets.iter().map(ResultSet::to_string).collect();
                f.write_str(&sets.join("; then "))
            }
            Self::Failed(ErrorSummary { kind: Some(kind), message, .. }) => {
                write!(f, "error ({}): {message}", kind.as_str())
            }
            Self::Failed(ErrorSummary { code, committed, message, .. }) => {
                write!(f, "error {}: {message}", code.as_deref().unwrap_or("of the driver"))?;
                f.write_str(if *committed { " (and rows stayed)" } else { "" })
            }
            Self::RolledBack => f.write_str("rolled back"),
        }
    }
}

impl Display for ResultSet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.columns.is_empty() {
            write!(f, "({}) ", self.columns.join(", "))?;
        }
        for row in &self.rows {
            let values: Vec<_> = row
                .iter()
                .map(|value| value.as_ref().map_or("NULL".into(), |text| format!("'{text:.120}'")))
                .collect();
            write!(f, "[{}] ", values.join(", "))?;
        }
        let is_blank = self.rows.is_empty() && self.summary.is_empty();
        f.write_str(if is_blank { "no rows" } else { &self.summary })
    }
}
