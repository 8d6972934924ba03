//! A filter in a crate of its own. It puts the service's name before each statement, where a
//! database administrator sees it, and refuses `TRUNCATE`.
//!
//! An application links it with `use example_filter as _;`, and then every pool has it.

use pool_core::filter::{Filter, FilterRegistration, FilterSettings, Sql, Statement};
use pool_core::sql::Lexer;
use pool_core::{Error, Result};
use serde::Deserialize;

pool_core::submit! {
    FilterRegistration::new("house-rules", HouseRules::create).aliases(&["house"]).auto_load()
}

/// The settings under `filter.house-rules`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HouseRules {
    service: Option<String>,
    allow_truncate: bool,
}

impl HouseRules {
    fn create(settings: &FilterSettings<'_>) -> Result<Box<dyn Filter>> {
        let rules: Self = settings.parse()?;
        // The name goes into a comment, which it must not be able to end.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        if !rules.service.iter().all(|name| name.chars().all(is_plain)) {
            return Err(Error::config(
                "filter.house-rules.service: expected only letters, digits and `-`",
            ));
        }
        Ok(Box::new(rules))
    }
}

/// Whether any statement in the text begins with `TRUNCATE`. The lexer knows strings and comments.
fn truncates(sql: &Sql) -> bool {
    let mut tokens = Lexer::new(sql.text(), sql.syntax()).filter(|token| !token.is_trivia());
    let mut at_start = true;
    tokens.any(|token| {
        std::mem::replace(&mut at_start, token.text == ";") && token.is_word("TRUNCATE")
    })
}

impl Filter for HouseRules {
    fn rewrite(&self, sql: &str) -> Option<String> {
        self.service.as_ref().map(|service| format!("/* service={service} */ {sql}"))
    }

    fn before_statement(&self, statement: &mut Statement<'_>) -> Result<()> {
        if !self.allow_truncate && *statement.memo(truncates) {
            return Err(Error::refused("TRUNCATE needs filter.house-rules.allow_truncate"));
        }
        Ok(())
    }
}

/// Compiles the guide's code.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-a-filter.md")]
struct Guide;
