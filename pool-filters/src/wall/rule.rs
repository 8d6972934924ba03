//! The rules by name, and what a caller is told about each.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! rules {
    ($($variant:ident $name:literal $setting:literal $what:literal,)*) => {
        /// A rule of the wall.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Rule {
            $(#[doc = concat!("Refuses ", $what, ".")] #[serde(rename = $name)] $variant,)*
        }

        impl Rule {
            /// Its name in errors and reports.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The key under `filter.wall` that lifts it.
            pub fn setting(self) -> &'static str {
                match self { $(Self::$variant => $setting,)* }
            }

            /// What it refuses.
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $what,)* }
            }
        }
    };
}

rules! {
    TooLong "too_long" "max_length" "a text that is longer than the limit",
    TooDeep "too_deep" "max_nesting" "nesting that is deeper than the limit",
    MultiStatement "multi_statement" "allow_multi_statement" "more than one statement in a call",
    AlwaysTrueOr "always_true_or" "allow_always_true_or" "an OR with a branch that is always true",
    UnconditionalWrite "unconditional_write" "allow_unconditional_write"
        "an UPDATE or DELETE with no condition, or one that is always true",
    DangerousFunction "dangerous_function" "allow_dangerous_functions"
        "a function that sleeps, uses the server's files or reaches outside the server",
    ServerFile "server_file" "allow_server_files" "a file or program on the server",
    CredentialTable "credential_table" "allow_credential_tables" "a table that holds credentials",
    UncheckedSql "unchecked_sql" "allow_unchecked_sql" "SQL that cannot be checked before it runs",
    ReadOnly "read_only" "read_only" "a statement that may write",
    DeniedStatement "denied_statement" "deny_statements" "a denied kind of statement",
    DeniedTable "denied_table" "deny_tables" "a denied table",
    UnlistedTable "unlisted_table" "permit_tables" "a table that is not permitted",
    DeniedSchema "denied_schema" "deny_schemas" "a denied schema",
    UnlistedSchema "unlisted_schema" "permit_schemas" "a schema that is not permitted",
    DeniedFunction "denied_function" "deny_functions" "a denied function",
    UnlistedFunction "unlisted_function" "permit_functions" "a function that is not permitted",
    DeniedVariable "denied_variable" "deny_variables" "a denied variable",
    UnlistedVariable "unlisted_variable" "permit_variables" "a variable that is not permitted",
    ReadOnlyTable "read_only_table" "read_only_tables" "a change to a read-only table",
    UnboundedSelect "unbounded_select" "large_tables"
        "a SELECT from a large table with neither a condition nor a LIMIT",
    LiteralInCondition "literal_in_condition" "deny_literals_in_conditions"
        "a literal in a condition",
    SelectStar "select_star" "deny_select_star" "SELECT *",
}

/// A rule that a text breaks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The first name, keyword or limit concerned, or nothing. Never a literal.
    pub subject: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, subject } = self;
        write!(f, "the wall's rule `{}` refuses {}", rule.as_str(), rule.description())?;
        if !subject.is_empty() {
            write!(f, " ({})", subject.escape_debug())?;
        }
        match rule.setting() {
            flag if flag.starts_with("allow_") => {
                write!(f, "; `filter.wall.{flag} = true` lifts the rule")
            }
            setting => write!(f, "; change `filter.wall.{setting}` to allow it"),
        }
    }
}
