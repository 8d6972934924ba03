//! What can be run: SQL text, or a statement prepared from it.

use std::fmt;
use std::sync::Arc;

use tokio_postgres::Column;
use tokio_postgres::types::Type;

/// A prepared statement. It works on any connection of any pool, and outlives resets and schema
/// changes, since each connection prepares it anew when it must.
#[derive(Clone)]
pub struct Statement {
    pub(crate) sql: Arc<str>,
    pub(crate) declared_types: Arc<[Type]>,
    pub(crate) description: tokio_postgres::Statement,
}

impl Statement {
    /// The parameters' types when it was prepared.
    pub fn params(&self) -> &[Type] {
        self.description.params()
    }

    /// The result's columns when it was prepared.
    pub fn columns(&self) -> &[Column] {
        self.description.columns()
    }
}

impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement")
            .field("params", &self.params())
            .field("columns", &self.columns())
            .finish_non_exhaustive()
    }
}

/// SQL text, or a [`Statement`].
pub trait ToStatement: Sync {
    /// The text.
    fn sql(&self) -> &str;

    /// The types of the first parameters; the server infers the rest.
    fn declared_types(&self) -> &[Type] {
        &[]
    }
}

impl ToStatement for str {
    fn sql(&self) -> &str {
        self
    }
}

impl ToStatement for String {
    fn sql(&self) -> &str {
        self
    }
}

impl ToStatement for Statement {
    fn sql(&self) -> &str {
        &self.sql
    }

    fn declared_types(&self) -> &[Type] {
        &self.declared_types
    }
}

impl<T: ToStatement + ?Sized> ToStatement for &T {
    fn sql(&self) -> &str {
        (**self).sql()
    }

    fn declared_types(&self) -> &[Type] {
        (**self).declared_types()
    }
}

/// A [`ToStatement`] without its type, so that the code which runs it is compiled once.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub(crate) sql: &'a str,
    pub(crate) types: &'a [Type],
}

impl<'a> Text<'a> {
    #[inline]
    pub(crate) fn of(statement: &'a (impl ToStatement + ?Sized)) -> Self {
        Self { sql: statement.sql(), types: statement.declared_types() }
    }
}
