//! Tables of URL parameters, and how they are applied.

use super::syntax::Parameter;
use super::{Draft, UrlFormat, common};
use crate::target::error::{UrlError, is_name, nearest, refuse};

/// An error completes the sentence "URL parameter `name` ...", and must not repeat the value.
pub type Outcome<T = ()> = Result<T, String>;

/// What a parameter does.
#[derive(Debug)]
#[non_exhaustive]
pub enum Effect<F> {
    /// Applied by this function.
    Apply(fn(&mut Draft<F>, &str) -> Outcome),
    /// Applied, with a note of what it became.
    Translate(&'static str, fn(&mut Draft<F>, &str) -> Outcome),
    /// Accepted, with a note of why it does nothing. The function refuses values that would matter.
    Tolerate(&'static str, fn(&str) -> Outcome),
    /// Accepted whatever its value, with a note of why it does nothing.
    Ignore(&'static str),
    /// Refused, with this advice.
    Refuse(&'static str),
}

/// Space-separated names, and their effect. In a row that sets something they are synonyms.
pub type Row<F> = (&'static str, Effect<F>);

fn known<F: UrlFormat>() -> impl Iterator<Item = (&'static str, &'static Row<F>)> {
    let rows = F::PARAMETERS.iter().chain(common::table());
    rows.flat_map(|row| row.0.split_whitespace().map(move |name| (name, row)))
}

/// Matches ignoring case, `-` and `_`. A name with the same separators wins, because MySQL's
/// `connect_timeout` is in seconds and its `connectTimeout` in milliseconds.
fn find<F: UrlFormat>(typed: &str) -> Option<(&'static str, &'static Row<F>)> {
    fn folded(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().map(|b| if b == b'-' { b'_' } else { b.to_ascii_lowercase() })
    }
    let letters = |name| folded(name).filter(|&b| b != b'_');
    known::<F>()
        .find(|(name, _)| folded(name).eq(folded(typed)))
        .or_else(|| known::<F>().find(|(name, _)| letters(name).eq(letters(typed))))
}

/// The first of a parameter's synonyms.
pub(super) fn main_name<F: UrlFormat>(typed: &str) -> Option<&'static str> {
    find::<F>(typed)?.1.0.split_whitespace().next()
}

pub(super) fn apply<F: UrlFormat>(
    draft: &mut Draft<F>,
    parameters: &[Parameter],
) -> Result<(), UrlError> {
    let mut applied: Vec<(&str, &str)> = Vec::new();
    for (index, parameter) in parameters.iter().enumerate() {
        let Some((name, (synonyms, effect))) = find::<F>(&parameter.name) else {
            return Err(unknown::<F>(parameter, index + 1));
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

impl<F: UrlFormat> Draft<F> {
    /// Tries whether a known parameter could take `value`.
    ///
    /// # Errors
    /// Why it could not.
    pub fn try_parameter(mut self, name: &str, value: &str) -> Outcome {
        find::<F>(name).map_or(Ok(()), |(_, (_, effect))| run(effect, &mut self, value).map(drop))
    }
}

/// Returns the note to make, if any.
fn run<F>(effect: &Effect<F>, draft: &mut Draft<F>, value: &str) -> Outcome<Option<String>> {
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

fn unknown<F: UrlFormat>(parameter: &Parameter, number: usize) -> UrlError {
    let nearest = nearest(&parameter.name, known::<F>().map(|(name, _)| name));
    UrlError::new(if parameter.may_be_secret {
        format!(
            "URL parameter {number} is unknown (the nearest known one is `{nearest}`); it is not shown, as it may be part of a password: percent-encode a password in a URL, and quote it in the key=value form"
        )
    } else if is_name(&parameter.name) {
        format!(
            "unknown {} URL parameter `{}`; the nearest known one is `{nearest}`",
            F::NAME,
            parameter.name
        )
    } else {
        format!("URL parameter {number} has a malformed name; the nearest known one is `{nearest}`")
    })
}
