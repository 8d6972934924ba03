//! Finding the strings that PostgreSQL could read as the present moment or a day near it.

use crate::sql::token::Tokens;
use crate::sql::{Syntax, Token};

const MOMENTS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];

/// Whether the string that `tokens` begin with could hold one of the words, alone or inside an
/// array, a range or a row.
pub(super) fn may_name_a_moment(tokens: &[Token<'_>], syntax: Syntax) -> bool {
    let text = tokens.at(0).text.as_bytes();
    let (prefix, quoted) =
        text.split_at(text.iter().position(|&b| matches!(b, b'\'' | b'$')).unwrap_or(0));
    let dollars = quoted.starts_with(b"$");
    let unicode = prefix.ends_with(b"&");
    let escapes = !dollars && (syntax.backslash_escapes || prefix.eq_ignore_ascii_case(b"e"));
    // An escape can spell any letter.
    if unicode && (quoted.contains(&b'\\') || tokens.at(1).is_word("uescape")) {
        return true;
    }
    let unescaped;
    let quoted = match escapes && quoted.contains(&b'\\') {
        true => {
            let Some(text) = unescape(quoted) else { return true };
            unescaped = text;
            &unescaped[..]
        }
        false => quoted,
    };
    // A comment can stand between the parts of a continued string.
    let continued = !dollars && quoted.contains(&b'\n') || quoted.contains(&b'\r');
    if continued && quoted.windows(2).any(|pair| pair == b"--") {
        return true;
    }
    // Quotes and backslashes can split a word within an array or a range, and the break in a
    // continued string anywhere. They can also stand between words.
    let splits = |byte: u8| matches!(byte, b'"' | b'\\' | b'\'') || continued && byte <= b' ';
    let is_letter = |index: usize| quoted.get(index).is_some_and(u8::is_ascii_alphabetic);
    let spells = |start: usize, word: &[u8]| {
        let mut letters = (start..quoted.len()).filter(|&index| !splits(quoted[index]));
        let mut last = start;
        word.iter().all(|letter| {
            letters
                .next()
                .inspect(|&index| last = index)
                .is_some_and(|index| quoted[index].eq_ignore_ascii_case(letter))
        }) && !is_letter(last + 1)
    };
    (1..quoted.len()).any(|start| {
        matches!(quoted[start] | 0x20, b'n' | b't' | b'y')
            && !is_letter(start - 1)
            && MOMENTS.iter().any(|word| spells(start, word))
    }) && (continued || !is_prose(quoted))
}

/// `None` if an escape gives a character by its number.
fn unescape(quoted: &[u8]) -> Option<Vec<u8>> {
    let (mut text, mut bytes) = (Vec::new(), quoted.iter().copied());
    while let Some(byte) = bytes.next() {
        text.push(match byte {
            b'\\' => match bytes.next()? {
                b'0'..=b'7' | b'x' | b'u' | b'U' => return None,
                b'b' | b'f' | b'n' | b'r' | b't' | b'v' => b' ',
                escaped => escaped,
            },
            _ => byte,
        });
    }
    Some(text)
}

/// Whether the string is no array, range or row, and has a word that no date or time can hold.
fn is_prose(quoted: &[u8]) -> bool {
    let Some(inner) = quoted.strip_prefix(b"'").and_then(|rest| rest.strip_suffix(b"'")) else {
        return false;
    };
    !matches!(inner.trim_ascii_start().first(), Some(b'{' | b'[' | b'(' | ..b' '))
        && inner.split(|&byte| byte == b' ').any(|word| {
            word.iter().all(u8::is_ascii_alphabetic)
                && !may_be_in_a_date(&word.to_ascii_lowercase())
        })
}

fn may_be_in_a_date(word: &[u8]) -> bool {
    /// How the words of dates begin, and the time zones that have no slash or digit in their names.
    const BEGINNINGS: &str = "now today tomorrow yesterday jan feb mar apr may jun jul aug sep oct \
        nov dec mon tue wed thu fri sat sun allballs epoch infinity dow doy iso \
        bra cuba eire factory greenwich hongkong iceland idl iran israel jamaica japan kwajalein \
        libya localtime mesz mez msd msk navajo poland portugal posixrules prc roc rok singapore \
        turkey universal utc zulu";
    // Nearly every time zone's abbreviation ends in a T.
    word.len() <= 2
        || word.len() <= 6 && word.ends_with(b"t")
        || BEGINNINGS.split(' ').any(|beginning| word.starts_with(beginning.as_bytes()))
}
