//! The questions and answers of the [catalog](crate::catalog), where they are public.

use crate::sql::{Access, Effects, ObjectKind, Syntax};

/// A name as a statement or a definition writes it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name {
    /// What it names.
    pub kind: ObjectKind,
    /// Without one, the answer must cover every object that the name could mean.
    pub schema: Option<Box<str>>,
    /// Without quotes.
    pub name: Box<str>,
}

impl Name {
    /// Stands for what any statement can reach without naming it, such as an implicit cast. All reach
    /// it with [`Access::READ`], a schema change also with [`Access::DEFINE`], and `TRUNCATE ..
    /// CASCADE` with [`Access::DELETE`].
    pub fn database() -> Self {
        Self { kind: ObjectKind::Type, schema: None, name: "".into() }
    }

    /// Whether this is [`database`](Self::database).
    pub fn is_database(&self) -> bool {
        self.kind == ObjectKind::Type && self.name.is_empty()
    }
}

/// One fact about what a name means. A function without any is taken not to exist, and so not to be
/// known; a table without any has nothing attached.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Definition {
    /// The kinds of use for which it holds, such as a trigger's events.
    pub when: Access,
    /// What happens then.
    pub body: Body,
}

/// What using an object sets off.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Body {
    /// Nothing. The text changes whenever a statement that was prepared before could be out of date,
    /// as when a column gets another type.
    Version(String),
    /// Nothing. The text changes whenever a new session would start with other settings; the pool
    /// then replaces its connections.
    LoginSettings(String),
    /// Another object is used, in this way.
    Uses(Name, Access),
    /// Another object is used in the same way as this one, as a view's table is.
    Forwards(Name),
    /// The body of a routine or a trigger, or a view's query.
    Code(Code),
    /// It is a routine whose plans the server may keep for the session.
    Routine {
        /// The session also keeps the types of its variables and fields, which no reset clears.
        /// Otherwise it is plain SQL, which the server may copy into the calling statement.
        is_procedural: bool,
    },
    /// The routine runs under settings of its own, which can change how a statement is parsed.
    OwnSettings,
    /// In the [database](Name::database): a function that takes any row, so that `x.f` can call it.
    RowFunction(Name),
    /// A function of the server's own. This counts only for one that the word lists do not have.
    BuiltIn {
        /// It neither writes nor changes the session.
        is_harmless: bool,
    },
    /// SQL that the account may not read. It may do anything that a reset undoes.
    Hidden,
    /// Compiled or foreign code that may keep state of its own, which no reset reaches.
    Foreign,
    /// Data is changed, by code whose text cannot be given.
    Write,
    /// A sequence is advanced, as by an identity column.
    Sequence,
    /// A write that fails midway is not undone, as in a MyISAM table.
    NotAtomic,
}

/// The source of a routine, a trigger or a view.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Code {
    /// See [`Analysis::of_routine`](crate::sql::Analysis::of_routine).
    pub text: String,
    /// The names of its parameters.
    pub parameters: Vec<String>,
    /// The quoting rules under which the server reads it.
    pub syntax: Syntax,
    /// The schema of the names that it writes without one, if that is fixed.
    pub schema: Option<Box<str>>,
    /// The server may work out a call once and keep the value in a prepared statement.
    pub is_immutable: bool,
}

/// What a statement does, by its text and the catalog together.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Assessment {
    /// The effects of the text and of all that it reaches. A function that could not be looked up
    /// is presumed to do the worst.
    pub effects: Effects,
    /// False if a name could not be looked up, or not lately. Whether the session is dirty is then
    /// settled after the return.
    pub is_certain: bool,
    /// A statement that was prepared under another version may be out of date.
    pub schema_version: u64,
    /// If it fails, some of its changes can stay, as in a MyISAM table.
    pub is_not_atomic: bool,
    /// It runs a routine, whose plans the server may keep for the session.
    pub runs_routine: bool,
    /// Those plans may hold what is true only now, such as the present time or a setting's value.
    pub needs_own_plans: bool,
}

impl Assessment {
    /// All that is known of a statement before, or without, the catalog.
    pub(crate) fn of_text(effects: Effects) -> Self {
        Self {
            effects,
            is_certain: true,
            schema_version: 0,
            is_not_atomic: effects.commits_in_steps,
            runs_routine: false,
            needs_own_plans: false,
        }
    }
}
