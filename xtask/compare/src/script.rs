//! What a script is made of.
//!
//! In any SQL here, `$DB` and `$USER` stand for the names of the twin that it runs on.

/// A schema, and the borrows to run on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Script {
    /// Global variables of a MySQL or MariaDB server, each with its value as SQL.
    pub(crate) globals: Globals,
    /// Whether the borrowers log in with only SELECT, INSERT, UPDATE and DELETE rights.
    pub(crate) dml_only: bool,
    /// `name=value` parameters of the URL.
    pub(crate) url: Vec<String>,
    pub(crate) setup: Vec<Setup>,
    pub(crate) events: Vec<Event>,
}

pub(crate) type Globals = &'static [(&'static str, &'static str)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setup {
    pub(crate) sql: String,
    pub(crate) as_superuser: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    Borrow(Borrow),
    /// Another program changes the schema.
    Outside(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Borrow {
    /// One of the pool's own query methods.
    OneCall(Call),
    /// `pool.get()`, and these steps on the connection.
    Get(Vec<Step>),
}

impl Borrow {
    /// All its calls, in order.
    pub(crate) fn calls(&self) -> Vec<&Call> {
        match self {
            Self::OneCall(call) => vec![call],
            Self::Get(steps) => steps.iter().flat_map(Step::calls).collect(),
        }
    }
}

impl Step {
    fn calls(&self) -> Vec<&Call> {
        match self {
            Self::Call(call) => vec![call],
            Self::Together(calls) => calls.iter().collect(),
            Self::Transaction(inner) => inner.steps.iter().flat_map(Self::calls).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Call(Call),
    /// Calls that are awaited together. PostgreSQL only.
    Together(Vec<Call>),
    /// A transaction, or a savepoint if it is inside one.
    Transaction(Transaction),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transaction {
    /// Whether it is begun and ended by SQL text, and not by the `Transaction` type.
    pub(crate) by_sql: bool,
    pub(crate) steps: Vec<Step>,
    pub(crate) end: End,
}

impl Transaction {
    pub(crate) fn is_left_open(&self) -> bool {
        self.by_sql && self.end == End::Drop
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Commit,
    Rollback,
    /// The `Transaction` is dropped. One that was begun by SQL stays open.
    Drop,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) sql: String,
    /// One set of parameters, or for a batch several.
    pub(crate) sets: Vec<Vec<Value>>,
    /// Whether the statement's whole effect is session state, or it only reads that.
    pub(crate) only_session: bool,
    /// A table in which the statement may leave rows although it fails. MySQL and MariaDB only.
    pub(crate) partial_in: Option<String>,
}

impl Call {
    /// SQL without parameters.
    pub(crate) fn new(method: Method, sql: impl Into<String>) -> Self {
        Self { method, sql: sql.into(), sets: vec![vec![]], only_session: false, partial_in: None }
    }

    pub(crate) fn params(&self) -> &[Value] {
        self.sets.first().map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    /// Prepared, for its rows.
    Query,
    /// Prepared, for the rows affected.
    Execute,
    /// Prepared and not run, for its parameters and columns.
    Prepare,
    /// Prepared, and run for each set of parameters.
    Batch,
    /// A stream that is dropped after one row.
    FirstRow,
    /// Sent as text.
    Text,
    /// Sent as text through `raw()`.
    Raw,
    /// PostgreSQL's `query_typed`.
    Typed,
    /// PostgreSQL's `copy_in`, with a row for each set of parameters.
    CopyIn,
    /// MySQL's `query_iter`, with every result set read.
    AllSets,
    /// MySQL's `raw().change_user()`, to the twin's other account.
    ChangeUser,
    /// MySQL's `raw().reset()`.
    Reset,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Null,
    Int(i64),
    Text(String),
    /// A text of this many bytes.
    Long(usize),
    /// When the borrow's current outermost step began, in microseconds since 1970.
    Began,
}
