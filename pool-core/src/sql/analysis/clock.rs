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
    if (unicode || escapes) && quoted.contains(&b'\\') || unicode && tokens.at(1).is_word("uescape")
    {
        return true;
    }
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
    })
}
