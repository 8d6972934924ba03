//! What each URL parameter does: one table shared by both protocols, and one for each.

mod common;
mod mysql;
mod postgres;
mod value;

pub(super) use mysql::settle_java_time_zone;
pub(super) use value::boolean;

use super::Protocol;
use super::draft::Draft;
use super::error::{UrlError, is_name, nearest, refuse};
use super::syntax::Parameter;

/// An error completes the sentence "URL parameter `name` ...", without repeating the value.
type Outcome<T = ()> = Result<T, String>;
type Setter = fn(&mut Draft, &str) -> Outcome;

enum Effect {
    Apply(Setter),
    /// Applied, with a note of what it became.
    Translate(&'static str, Setter),
    /// Accepted, with a note of why it does nothing. The function refuses values that would matter.
    Tolerate(&'static str, fn(&str) -> Outcome),
    /// Accepted whatever its value, with a note of why it does nothing.
    Ignore(&'static str),
    Refuse(&'static str),
}

/// Space-separated names, and their effect. In a row that sets something they are synonyms.
type Row = (&'static str, Effect);

fn known(protocol: Protocol) -> impl Iterator<Item = (&'static str, &'static Row)> {
    let own = match protocol {
        Protocol::Postgres => postgres::TABLE,
        Protocol::MySql => mysql::TABLE,
    };
    own.iter()
        .chain(common::TABLE)
        .flat_map(|row| row.0.split_whitespace().map(move |name| (name, row)))
}

/// Matches ignoring case, `-` and `_`. A name with the same separators wins, because MySQL's
/// `connect_timeout` is in seconds and its `connectTimeout` in milliseconds.
fn find(protocol: Protocol, typed: &str) -> Option<(&'static str, &'static Row)> {
    fn folded(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().map(|b| if b == b'-' { b'_' } else { b.to_ascii_lowercase() })
    }
    let letters = |name| folded(name).filter(|&b| b != b'_');
    known(protocol)
        .find(|(name, _)| folded(name).eq(folded(typed)))
        .or_else(|| known(protocol).find(|(name, _)| letters(name).eq(letters(typed))))
}

/// The first of a parameter's synonyms.
pub(super) fn main_name(protocol: Protocol, typed: &str) -> Option<&'static str> {
    find(protocol, typed)?.1.0.split_whitespace().next()
}

pub(super) fn apply(draft: &mut Draft, parameters: &[Parameter]) -> Result<(), UrlError> {
    let mut applied: Vec<(&str, &str)> = Vec::new();
    for (index, parameter) in parameters.iter().enumerate() {
        let Some((name, (synonyms, effect))) = find(draft.protocol, &parameter.name) else {
            return Err(unknown(draft.protocol, parameter, index + 1));
        };
        let value = parameter.value.as_str();
        if matches!(effect, Effect::Apply(_) | Effect::Translate(..)) && !value.is_empty() {
            match applied.iter().find(|(earlier, _)| earlier == synonyms) {
                Some((_, earlier)) if *earlier == value => continue,
                Some(_) => refuse!("URL parameter `{name}` is given twice, with different values"),
                None => applied.push((synonyms, value)),
            }
        }
        let note = run(effect, draft, value)
            .map_err(|problem| UrlError::new(format!("URL parameter `{name}` {problem}")))?;
        let note = note.map(|note| format!("`{name}` {note}"));
        let new_note = note.filter(|note| !draft.target.notes.contains(note));
        draft.target.notes.extend(new_note);
    }
    Ok(())
}

/// Tries one known parameter on a draft that is then thrown away.
pub(super) fn check(mut draft: Draft, name: &str, value: &str) -> Outcome {
    let effect = find(draft.protocol, name).map(|(_, (_, effect))| effect);
    effect.map_or(Ok(()), |effect| run(effect, &mut draft, value).map(drop))
}

/// Returns the note to make, if any.
fn run(effect: &Effect, draft: &mut Draft, value: &str) -> Outcome<Option<String>> {
    let no_effect = |why: &str| Some(format!("has no effect: {why}"));
    match effect {
        _ if value.is_empty() => Ok(no_effect("it is empty")),
        Effect::Apply(set) => set(draft, value).map(|()| None),
        Effect::Translate(into, set) => {
            set(draft, value).map(|()| Some(format!("is translated to {into}")))
        }
        Effect::Tolerate(why, check) => match check(value) {
            Ok(()) => Ok(no_effect(why)),
            Err(problem) => Err(format!("{problem}: {why}")),
        },
        Effect::Ignore(why) => Ok(no_effect(why)),
        Effect::Refuse(why) => Err(format!("is not supported: {why}")),
    }
}

fn unknown(protocol: Protocol, parameter: &Parameter, number: usize) -> UrlError {
    let nearest = nearest(&parameter.name, known(protocol).map(|(name, _)| name));
    UrlError::new(if parameter.may_be_secret {
        format!(
            "URL parameter {number} is unknown (the nearest known one is `{nearest}`); it is not shown, as it may be part of a password: percent-encode a password in a URL, and quote it in the key=value form"
        )
    } else if is_name(&parameter.name) {
        format!(
            "unknown {protocol} URL parameter `{}`; the nearest known one is `{nearest}`",
            parameter.name
        )
    } else {
        format!("URL parameter {number} has a malformed name; the nearest known one is `{nearest}`")
    })
}
