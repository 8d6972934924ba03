//! Where MariaDB's bulk command does just what one execution for each set of parameters does.
//!
//! The server runs it as one multi-row statement. So it works out other expressions than bare values
//! only once, turns the errors of later rows into warnings unless the table is transactional and the
//! mode strict, and undoes all of the rows when one fails.

use std::mem::discriminant;

use mysql_async::{Params, Value};
use pool_core::filter::Sql;
use pool_core::sql::{Dialect, Lexer, Token, TokenKind, quote_identifier, quote_literal};
use pool_core::{Error, ErrorKind, Result};

use super::wire::{Wire, text};

const MAX_SETS: usize = 10_000;
const FEWEST_SETS_WITH_IDS: usize = 32;
/// More than the command's header takes, with the parameters' types left aside.
const HEADER_BYTES: usize = 64;
/// A longer text is not worth examining for each connection.
const LONGEST_TEXT: usize = 1 << 16;

/// An `INSERT` or `REPLACE` of one row of bare values.
struct PlainInsert {
    schema: Option<String>,
    table: String,
    /// It may update or skip a row in place of adding one.
    may_add_nothing: bool,
}

impl PlainInsert {
    fn of(sql: &Sql) -> Option<Self> {
        if sql.text().len() > LONGEST_TEXT {
            return None;
        }
        let tokens = Lexer::new(sql.text(), sql.syntax());
        let mut tokens = tokens
            .filter(|token| !matches!(token.kind, TokenKind::Space | TokenKind::Comment))
            .peekable();
        tokens.next_if(|token| token.is_any_word(&["insert", "replace"]))?;
        let ignores = tokens.next_if(|token| token.is_word("ignore")).is_some();
        tokens.next_if(|token| token.is_word("into"));
        let (mut schema, mut table) = (None, tokens.next()?.name()?.into_owned());
        if tokens.next_if(|token| token.kind == TokenKind::Dot).is_some() {
            schema = Some(std::mem::replace(&mut table, tokens.next()?.name()?.into_owned()));
        }
        if tokens.next_if(|token| token.kind == TokenKind::OpenParen).is_some() {
            while tokens.next_if(|it| it.name().is_some() || it.kind == TokenKind::Comma).is_some()
            {
            }
            tokens.next_if(|token| token.kind == TokenKind::CloseParen)?;
        }
        tokens.next_if(|token| token.is_any_word(&["values", "value"]))?;
        tokens.next_if(|token| token.kind == TokenKind::OpenParen)?;

        let rest: Vec<_> = tokens.collect();
        let mut rest = &rest[..];
        let tail = loop {
            match after_value(rest)? {
                [comma, next @ ..] if comma.kind == TokenKind::Comma => rest = next,
                [close, tail @ .., end] if close.text == ")" && end.text == ";" => break tail,
                [close, tail @ ..] if close.text == ")" => break tail,
                _ => return None,
            }
        };
        let may_add_nothing = ignores || !tail.is_empty();
        (tail.is_empty() || is_plain_update(tail)).then_some(Self {
            schema,
            table,
            may_add_nothing,
        })
    }
}

/// What follows the bare value with which `tokens` begin.
fn after_value<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    use TokenKind::{Number, Placeholder, String};
    const WORDS: &[&str] = &["null", "default", "true", "false", "current_timestamp"];
    match tokens {
        [now, open, close, rest @ ..]
            if now.is_word("now") && [open.text, close.text] == ["(", ")"] =>
        {
            Some(rest)
        }
        [sign, number, rest @ ..] if sign.text == "-" && number.kind == Number => Some(rest),
        [value, rest @ ..] => (matches!(value.kind, Placeholder | String | Number)
            || value.is_any_word(WORDS))
        .then_some(rest),
        [] => None,
    }
}

/// Whether it is an `ON DUPLICATE KEY UPDATE` that uses only columns, numbers and `VALUES(column)`.
fn is_plain_update(tail: &[Token<'_>]) -> bool {
    use TokenKind::{CloseParen, Comma, Dot, Number, OpenParen, Operator, QuotedName, Word};
    tail.first().is_some_and(|token| token.is_word("on"))
        && tail.iter().zip(&tail[1..]).all(|(previous, token)| match token.kind {
            OpenParen => previous.is_any_word(&["values", "value"]),
            Word => !token.is_any_word(&["for", "returning"]),
            kind => matches!(kind, QuotedName | Number | Operator | Comma | Dot | CloseParen),
        })
}

/// How a statement's sets may be grouped into bulk commands.
#[derive(Clone, Copy)]
pub(super) struct Grouping {
    packet_size: usize,
    generates_ids: bool,
}

impl Grouping {
    /// A bulk command that fails has used up ids, so the rows that stay get other ones than they would
    /// one by one. That is accepted only where it saves many round trips.
    pub(super) fn is_worth_it_for(self, sets: usize) -> bool {
        !self.generates_ids || sets >= FEWEST_SETS_WITH_IDS
    }
}

/// `None` if `sql` must not run in bulk.
pub(super) async fn grouping(wire: &mut Wire, sql: &Sql) -> Result<Option<Grouping>> {
    let Some(PlainInsert { schema, table, may_add_nothing }) = PlainInsert::of(sql) else {
        return Ok(None);
    };
    let name = |name: &str| quote_identifier(name, Dialect::MySql);
    let literal = |name: &str| quote_literal(name, Dialect::MySql);
    // Only `SHOW` finds a temporary table.
    let question = format!(
        "SHOW CREATE TABLE {}{}; \
         SELECT @@max_allowed_packet, @@session.sql_mode, COUNT(*) FROM information_schema.triggers \
         WHERE event_object_schema = {} AND event_object_table = {} LIMIT 1",
        schema.as_deref().map_or_else(String::new, |schema| name(schema) + "."),
        name(&table),
        schema.as_deref().map_or_else(|| "DATABASE()".to_owned(), literal),
        literal(&table),
    );
    let rows = match wire.ask_unnoticed(&question).await {
        // A deadlock has ended the transaction, so the batch must not go on.
        Err(error) if error.kind() == ErrorKind::Database && error.sqlstate() != Some("40001") => {
            return Ok(None);
        }
        rows => rows?,
    };
    let [table, session] = &rows[..] else { return Ok(None) };
    let definition = text(table, 1);
    let generates_ids = definition.contains(" AUTO_INCREMENT");
    let is_equal = definition.contains("\n) ENGINE=InnoDB")
        // The ids that rows get, and the last one, would depend on how the sets are grouped.
        && !(may_add_nothing && generates_ids)
        // A command that fails would use up a sequence's values.
        && !definition.contains("nextval(")
        && text(session, 1).contains("STRICT_")
        && text(session, 2) == "0";
    let drivers_limit = wire.conn()?.opts().max_allowed_packet().unwrap_or(usize::MAX);
    let servers_limit = text(session, 0).parse::<usize>().ok();
    let grouping = |limit: usize| Grouping { packet_size: limit.min(drivers_limit), generates_ids };
    Ok(servers_limit.filter(|_| is_equal).map(grouping))
}

/// How many of the first sets can go in one command. That declares each
/// parameter's type once, and the driver would send a value of another type as if it were of that
/// one. If the driver had to split the sets, it would declare types only for the first part.
pub(super) fn fitting_sets(sets: &[Params], grouping: Grouping) -> usize {
    let (mut types, mut bytes) = (Vec::new(), HEADER_BYTES);
    let fits = |params: &&Params| {
        let Params::Positional(values) = params else { return false };
        types.resize(values.len(), None);
        bytes += values.iter().map(|value| 1 + value.bin_len() as usize).sum::<usize>();
        let mut known = values.iter().zip(&mut types).filter(|(value, _)| **value != Value::NULL);
        !values.is_empty()
            && bytes + 2 * values.len() <= grouping.packet_size
            && known.all(|(value, kind)| {
                *kind.get_or_insert(discriminant(value)) == discriminant(value)
            })
    };
    let count = sets.iter().take(MAX_SETS).take_while(fits).count();
    // The server reserves 1, 2, 4 and so on ids at a time, and those that are left become a gap.
    if grouping.generates_ids { (1 << (count + 1).ilog2()) - 1 } else { count }
}

/// Whether the error is about one row, so that the sets before it would have succeeded.
pub(super) fn is_about_a_row(error: &Error) -> bool {
    // A lock wait timeout, no default, a wrong value, a wrong geometry, no partition for the row.
    matches!(error.vendor_code(), Some(1205 | 1364 | 1366 | 1416 | 1526 | 1748))
        || error.sqlstate().is_some_and(|state| matches!(state.get(..2), Some("01" | "22" | "23")))
}
