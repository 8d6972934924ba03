//! What holds for any text.

use fastrand::Rng;
use pool_core::sql::{
    Analysis, Dialect, Effects, Lexer, Syntax, TokenKind, quote_identifier, quote_literal, shape,
};

fn every_syntax() -> impl Iterator<Item = Syntax> {
    (0..12)
        .map(|bits: usize| Syntax {
            dialect: [Dialect::Postgres, Dialect::MySql, Dialect::Standard][bits / 4],
            backslash_escapes: bits & 2 == 0,
            ansi_quotes: bits & 1 == 0,
        })
        // Standard SQL has no backslash escapes.
        .filter(|syntax| syntax.dialect != Dialect::Standard || !syntax.backslash_escapes)
}

/// The texts of the effects cases, with the syntax that each is written for.
fn corpus() -> impl Iterator<Item = (&'static str, Syntax)> {
    include_str!("sql_effects.tsv").lines().flat_map(|line| {
        [("mysql", Dialect::Postgres), ("postgres", Dialect::MySql)].into_iter().filter_map(
            move |(other, dialect)| {
                let (_, text) = line.rsplit_once('\t').filter(|_| !line.starts_with(other))?;
                Some((text, Syntax::new(dialect)))
            },
        )
    })
}

fn noise(rng: &mut Rng) -> String {
    const PIECES: &str = "' \" ` \\ $ $$ $a$ /* */ /*! /*M! /*!50700 -- # \n \0 ; ( ) [ ] , . : @ @@ \
        ? + - = e E x U& 0 1 0x 茶 é 😀 { _";
    let pieces: Vec<_> = PIECES.split(' ').chain([" "]).collect();
    (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn tokens_tile_any_text_and_nothing_panics() {
    let mut rng = Rng::with_seed(1);
    let statements: Vec<Vec<_>> =
        corpus().map(|(text, syntax)| Lexer::new(text, syntax).map(|t| t.text).collect()).collect();
    for _ in 0..5_000 {
        let mut text = String::new();
        for _ in 0..rng.usize(1..4) {
            let tokens = &statements[rng.usize(..statements.len())];
            let start = if rng.bool() { 0 } else { rng.usize(..tokens.len()) };
            text.extend(tokens[start..rng.usize(start..=tokens.len())].iter().copied());
            text += &if rng.bool() { noise(&mut rng) } else { " ".into() };
        }
        for syntax in every_syntax() {
            let mut end = 0;
            for token in Lexer::new(&text, syntax) {
                assert!(token.offset == end && !token.text.is_empty(), "{text:?}");
                end += token.text.len();
            }
            assert_eq!(end, text.len(), "{text:?}");
            Effects::of(&text, syntax);
            Analysis::of_routine(&text, &["a"], syntax);
            shape(&text, syntax);
        }
    }
}

#[test]
fn respelling_changes_neither_shape_nor_effects() {
    let mut rng = Rng::with_seed(2);
    for (text, syntax) in
        corpus().filter(|(text, _)| !text.contains("/*!") && !text.contains("/*M!"))
    {
        let (expected_shape, effects) = (shape(text, syntax), Effects::of(text, syntax));
        let postgres = syntax.dialect == Dialect::Postgres;
        for _ in 0..20 {
            let (mut spaced, mut recased) = (String::new(), String::new());
            for token in Lexer::new(text, syntax) {
                let gaps = [" ", "\t\r\n", " /* f(); ' */", " -- ; \"\n"];
                let piece = match token.kind {
                    TokenKind::Space => gaps[rng.usize(..gaps.len())],
                    TokenKind::Comma => " , ",
                    TokenKind::OpenParen if postgres => " /**/( ",
                    _ => token.text,
                };
                spaced += piece;
                let flips = token.kind == TokenKind::Word && rng.bool();
                recased += &if flips { piece.to_ascii_lowercase() } else { piece.into() };
            }
            assert_eq!(Effects::of(&recased, syntax), effects, "{recased}");
            assert_eq!(shape(&spaced, syntax), expected_shape, "{spaced}");
            // MySQL's tables keep their case, and with them the keywords that could be tables.
            if postgres {
                assert_eq!(shape(&recased, syntax), expected_shape, "{recased}");
            }
        }
    }
}

#[test]
fn planted_literals_and_comments_never_survive() {
    let mut rng = Rng::with_seed(3);
    for (text, syntax) in corpus().filter(|(text, _)| !text.contains("--")) {
        let own: &[&str] = match syntax.dialect {
            Dialect::Postgres => {
                &["$q$'7391$q$", r"E'\'7391'", "U&'7391'", "/*/**/7391*/", "$$7391", "1_7391"]
            }
            _ => &["\"7391\"", r"'\'7391'", "#7391\n", "/*+7391*/", "`a '7391'", "@'7391"],
        };
        let common =
            ["'''7391'", "7391", "-.7391e2", "0x7391", "x'7391'", "-- 7391\n", "'7391", "/*7391"];
        let tokens: Vec<_> = Lexer::new(text, syntax).collect();
        for plant in common.iter().chain(own) {
            let (head, tail) = text.split_at(tokens[rng.usize(..tokens.len())].offset);
            // A later backtick would close the planted one and make a name of it.
            let tail = if plant.starts_with('`') { "" } else { tail };
            let planted = format!("{head} {plant} {tail}");
            assert!(!shape(&planted, syntax).contains("7391"), "{planted}");
        }
    }
}

#[test]
fn quoted_text_is_one_token_under_every_mode() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..2_000 {
        let text = noise(&mut rng);
        for syntax in every_syntax() {
            let literal = quote_literal(&text, syntax.dialect);
            assert_eq!(shape(&format!("{literal} a"), syntax), "? a", "{literal}");
            let quoted = quote_identifier(&text, syntax.dialect);
            assert_eq!(Lexer::new(&quoted, syntax).next().unwrap().name().unwrap(), text);
        }
    }
}

/// Quadratic work on any of these would take many minutes, and recursion would overflow the stack.
#[test]
fn huge_texts_are_read_to_the_end() {
    #[rustfmt::skip]
    let units = [
        "+-", "(", "/*", "$a", "'a' ", "a IN (", "f(", "a.", "set_config(", "ON conflict(", "insert(",
        "(1, a), ", "CREATE PROCEDURE p() BEGIN ", "SET STATEMENT a = 1 FOR ", "EXPLAIN ",
        "/*!50700 a */", "update ",
    ];
    for syntax in [Dialect::Postgres, Dialect::MySql, Dialect::Standard].map(Syntax::new) {
        for unit in units {
            let text = unit.repeat(200_000 / unit.len());
            for text in [format!("VALUES {text}"), text] {
                assert!(Effects::of(&text, syntax).statements <= 1);
                assert!(shape(&text, syntax).len() <= 2 * text.len());
            }
        }
        let rows = format!("INSERT INTO t VALUES {}(0, '')", "(1, 'a'), ".repeat(100_000));
        assert_eq!(shape(&rows, syntax), "INSERT INTO t VALUES (?, ?)");
    }
}
