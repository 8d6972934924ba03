//! Readers for parameters' values, and steps that a table's rows share.

use std::time::Duration;

use super::{Draft, Outcome};
use crate::target::TlsMode;

/// Stores a value, so that a table row is one expression. It never fails.
pub fn set<T>(field: &mut T, value: impl Into<T>) -> Outcome {
    *field = value.into();
    Ok(())
}

/// Looks `value` up among groups of space-separated synonyms, ignoring case, `-` and `_`.
///
/// # Errors
/// If it is in no group.
pub fn one_of<T: Copy>(value: &str, choices: &[(&str, T)]) -> Outcome<T> {
    let fold = |word: &str| word.to_ascii_lowercase().replace(['-', '_'], "");
    let value = fold(value.trim());
    let found = choices.iter().find(|(words, _)| words.split(' ').any(|word| fold(word) == value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let words: Vec<_> =
            choices.iter().filter_map(|(words, _)| words.split(' ').next()).collect();
        format!("must be {}{}", if words.len() > 1 { "one of " } else { "" }, words.join(", "))
    })
}

/// The synonyms of `true`.
pub const TRUE: &str = "true 1 yes on";
/// The synonyms of `false`.
pub const FALSE: &str = "false 0 no off";

/// Reads one of [`TRUE`] or [`FALSE`].
///
/// # Errors
/// If it is anything else.
pub fn boolean(value: &str) -> Outcome<bool> {
    one_of(value, &[(TRUE, true), (FALSE, false)])
}

/// Accepts only the given synonyms.
///
/// # Errors
/// If it is anything else.
pub fn only(value: &str, words: &str) -> Outcome {
    one_of(value, &[(words, ())])
}

/// Reads a whole number.
///
/// # Errors
/// If it is anything else.
pub fn number(value: &str) -> Outcome<u32> {
    value.trim().parse().map_err(|_| format!("must be a whole number from 0 to {}", u32::MAX))
}

/// Reads a number of seconds, or a duration such as `5s`. Zero gives `None`.
///
/// # Errors
/// If it is anything else.
pub fn seconds(value: &str) -> Outcome<Option<Duration>> {
    duration(value, Duration::from_secs(1), "seconds")
}

/// Reads a number of milliseconds, or a duration such as `5s`. Zero gives `None`.
///
/// # Errors
/// If it is anything else.
pub fn millis(value: &str) -> Outcome<Option<Duration>> {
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

/// Splits at commas.
pub fn list(value: &str) -> Vec<String> {
    value.split(',').map(|item| item.trim().to_owned()).collect()
}

/// Adds a limit on connecting. Of several, the shortest holds. It never fails.
pub fn connect_timeout<F>(draft: &mut Draft<F>, limit: Option<Duration>) -> Outcome {
    let target = &mut draft.target;
    if limit.is_none() {
        let note = "a connect timeout of 0 has no effect: the pool's connect_timeout applies";
        target.notes.push(note.to_owned());
    }
    target.connect_timeout = target.connect_timeout.into_iter().chain(limit).min();
    Ok(())
}

/// Records an on/off switch such as `useSSL`, by the TLS mode that it stands for. It never fails.
pub fn switch<F>(draft: &mut Draft<F>, mode: TlsMode) -> Outcome {
    draft.tls.switches.push(mode);
    Ok(())
}

/// Records a switch that turns the check of `level` (`VerifyCa` or `VerifyFull`) on or off. It never
/// fails.
pub fn check<F>(draft: &mut Draft<F>, level: TlsMode, on: bool) -> Outcome {
    draft.tls.check(level, on);
    Ok(())
}
