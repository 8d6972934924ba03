//! The texts that filters keep and emit: bounded, and free of users' values.

/// Enough of a statement or an error to recognise it in a list or a log line.
pub(crate) const BRIEF: usize = 400;

const GAP: &str = " … ";

/// Shortens `text` to at most `limit` bytes. It removes the middle, because long statements tend to
/// differ in their last clauses.
pub(crate) fn abridge(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    [head, GAP, tail].concat()
}

/// MySQL's error number, or else the SQLSTATE, or else the error's kind.
pub(crate) fn error_code(error: &pool_core::Error) -> String {
    match error.vendor_code() {
        Some(number) => number.to_string(),
        None => error.sqlstate().unwrap_or(error.kind().as_str()).to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        assert_eq!(abridge("abcdefghijkl", 12), "abcdefghijkl");
        assert_eq!(abridge("abcdefghijkl", 11), "abc … jkl");
        assert_eq!(abridge("éééééééé", 11), "é … é");
    }
}
