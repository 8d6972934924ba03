//! Serde adapters for the forms that settings take, for use with `#[serde(with = "...")]`.

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// Reads `"off"` as `None`, and anything else through `parse`.
fn limit<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        // YAML 1.1 reads a bare `off` as false.
        Value::Bool(false) => return Ok(None),
        Value::String(text) if text.trim().eq_ignore_ascii_case("off") => return Ok(None),
        Value::String(text) => text,
        other => other.to_string(),
    };
    match parse(text.trim()) {
        Some(value) => Ok(Some(value)),
        // Anything else may be a URL or a password under the wrong key.
        None if text.len() <= 12 && text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {
            Err(D::Error::custom(format!("expected {expected}, or \"off\"; found {text:?}")))
        }
        None => Err(D::Error::custom(format!("expected {expected}, or \"off\""))),
    }
}

fn write_limit<S: Serializer>(
    limit: Option<impl Serialize>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match limit {
        Some(limit) => limit.serialize(serializer),
        None => serializer.serialize_str("off"),
    }
}

/// An `Option<Duration>` written `"30s"`, `"1m 30s"` or `"off"`.
pub mod time_limit {
    use super::*;

    /// Reads the limit.
    ///
    /// # Errors
    /// If the value has none of these forms.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        limit(deserializer, "a duration with its unit, such as \"30s\" or \"500ms\"", |text| {
            // To humantime `M` is a month, which nobody means here.
            humantime::parse_duration(&text.to_lowercase()).ok()
        })
    }

    /// Writes the limit.
    ///
    /// # Errors
    /// If the serializer fails.
    pub fn serialize<S: Serializer>(
        limit: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        write_limit(limit.map(|limit| humantime::format_duration(limit).to_string()), serializer)
    }
}

/// A time limit whose default depends on something else.
pub(super) mod unset_or_time_limit {
    use super::*;

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Option<Duration>>, D::Error> {
        time_limit::deserialize(deserializer).map(Some)
    }

    pub(crate) fn serialize<S: Serializer>(
        limit: &Option<Option<Duration>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match limit {
            Some(limit) => time_limit::serialize(limit, serializer),
            None => serializer.serialize_none(),
        }
    }
}

/// An `Option<u64>` written as a number or `"off"`.
pub mod count_limit {
    use super::*;

    /// Reads the limit.
    ///
    /// # Errors
    /// If the value has none of these forms.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<u64>, D::Error> {
        limit(deserializer, "a whole number", |text| text.parse().ok())
    }

    /// Writes the limit.
    ///
    /// # Errors
    /// If the serializer fails.
    pub fn serialize<S: Serializer>(limit: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
        write_limit(*limit, serializer)
    }
}

/// An `Option<u64>` of bytes, written as a number, `"256 MiB"` or `"off"`.
pub mod size_limit {
    use super::*;

    pub use super::count_limit::serialize;

    /// Reads the limit.
    ///
    /// # Errors
    /// If the value has none of these forms.
    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<u64>, D::Error> {
        limit(deserializer, "a size such as \"256 MiB\"", |text| {
            text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64())
        })
    }
}

/// A list of texts, or one text alone.
///
/// # Errors
/// If the value is anything else.
pub fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a text or a list of texts")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }

    let mut texts = match Texts::deserialize(deserializer)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    };
    texts.retain(|text| !text.trim().is_empty());
    Ok(texts)
}

/// A list of names, or one text with commas between them, as the environment gives it.
///
/// # Errors
/// If the value is anything else.
pub fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(one_or_many(deserializer)?
        .iter()
        .flat_map(|text| split_names(text))
        .map(str::to_owned)
        .collect())
}

pub(crate) fn split_names(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty())
}
