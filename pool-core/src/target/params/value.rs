//! Readers for parameters' values.

use std::time::Duration;

use super::Outcome;

/// Stores a value, so that a table row is one expression.
pub(super) fn set<T>(field: &mut T, value: impl Into<T>) -> Outcome {
    *field = value.into();
    Ok(())
}

/// Looks `value` up among groups of space-separated synonyms, ignoring case, `-` and `_`.
pub(super) fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Outcome<T> {
    let fold = |word: &str| word.to_ascii_lowercase().replace(['-', '_'], "");
    let value = fold(value.trim());
    let found = choices.iter().find(|(words, _)| words.split(' ').any(|word| fold(word) == value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> =
            choices.iter().filter_map(|(words, _)| words.split(' ').next()).collect();
        format!("must be {}{}", if words.len() > 1 { "one of " } else { "" }, words.join(", "))
    })
}

pub(super) const TRUE: &str = "true 1 yes on";
pub(super) const FALSE: &str = "false 0 no off";

pub(in crate::target) fn boolean(value: &str) -> Outcome<bool> {
    one_of(value, &[(TRUE, true), (FALSE, false)])
}

/// Accepts only the given synonyms.
pub(super) fn only(value: &str, words: &str) -> Outcome {
    one_of(value, &[(words, ())])
}

pub(super) fn number(value: &str) -> Outcome<u32> {
    value.trim().parse().map_err(|_| format!("must be a whole number from 0 to {}", u32::MAX))
}

pub(super) fn seconds(value: &str) -> Outcome<Option<Duration>> {
    duration(value, Duration::from_secs(1), "seconds")
}

pub(super) fn millis(value: &str) -> Outcome<Option<Duration>> {
    duration(value, Duration::from_millis(1), "milliseconds")
}

/// A bare number is in `unit`s. Zero is every driver's way to set no limit.
fn duration(value: &str, unit: Duration, units: &str) -> Outcome<Option<Duration>> {
    let duration =
        number(value).map(|count| unit * count).or_else(|_| humantime::parse_duration(value));
    match duration {
        // The bound keeps a deadline from overflowing.
        Ok(duration) if duration <= unit * u32::MAX => {
            Ok((!duration.is_zero()).then_some(duration))
        }
        _ => Err(format!("must be a number of {units}, or a duration such as 5s")),
    }
}

pub(super) fn list(value: &str) -> Vec<String> {
    value.split(',').map(|item| item.trim().to_owned()).collect()
}
