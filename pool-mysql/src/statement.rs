//! What can be run: SQL text, or a statement prepared from it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use mysql_async::Column;

/// A prepared statement. It works on any connection of any pool, and outlives resets, since each
/// connection prepares it anew when it must. It needs no closing.
#[derive(Clone)]
pub struct Statement {
    pub(crate) sql: Arc<str>,
    pub(crate) description: mysql_async::Statement,
}

impl Statement {
    /// The result's columns.
    pub fn columns(&self) -> Arc<[Column]> {
        self.description.columns()
    }

    /// The parameters.
    pub fn params(&self) -> &[Column] {
        self.description.params()
    }

    /// The number of parameters.
    pub fn num_params(&self) -> u16 {
        self.description.num_params()
    }

    /// The number of columns.
    pub fn num_columns(&self) -> u16 {
        self.description.num_columns()
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement")
            .field("params", &self.num_params())
            .field("columns", &self.num_columns())
            .finish_non_exhaustive()
    }
}

/// SQL text, or a [`Statement`].
pub trait StatementLike: Send + Sync {
    /// The text.
    fn sql(&self) -> &str;
}

impl StatementLike for Statement {
    fn sql(&self) -> &str {
        &self.sql
    }
}

impl<T: StatementLike + ?Sized> StatementLike for &T {
    fn sql(&self) -> &str {
        (**self).sql()
    }
}

macro_rules! text_types {
    ($($type:ty),*) => {$(
        impl StatementLike for $type {
            fn sql(&self) -> &str {
                self
            }
        }
    )*};
}

text_types!(str, String, Box<str>, Arc<str>, Cow<'_, str>);
