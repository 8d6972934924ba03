//! Why a URL was refused.

use std::fmt;

/// A URL that cannot be used. The message names the cause and repeats no part of a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UrlError(String);

impl UrlError {
    /// `message` reaches logs, so it must not quote the URL.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for UrlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UrlError {}

impl From<UrlError> for crate::Error {
    fn from(error: UrlError) -> Self {
        Self::config(format!("url: {error}"))
    }
}

/// Returns early with a formatted [`UrlError`].
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::target::UrlError::new(format!($($message)+)))
    };
}
pub(super) use refuse;

/// Whether `text` is shaped like a name, and so is fit to be quoted in a message.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-.".contains(&b))
}

/// The known name with the fewest edits from `typed`.
pub(super) fn nearest(typed: &str, known: impl Iterator<Item = &'static str>) -> &'static str {
    let typed = typed.chars().take(64).collect::<String>().to_lowercase();
    known.min_by_key(|name| strsim::osa_distance(&typed, &name.to_lowercase())).unwrap_or_default()
}
