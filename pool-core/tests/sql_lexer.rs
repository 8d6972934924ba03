//! Tokens end where the servers' do.

use pool_core::sql::TokenKind::{self, *};
use pool_core::sql::{Dialect, Lexer, Syntax, quote_identifier, quote_literal};

const POSTGRES: Syntax = Syntax::new(Dialect::Postgres);
const MYSQL: Syntax = Syntax::new(Dialect::MySql);

/// Each case is a text with `¦` between its tokens.
#[track_caller]
fn check_splits(syntax: Syntax, cases: &[&str]) {
    for case in cases {
        let text = case.replace('¦', "");
        let tokens: Vec<_> = Lexer::new(&text, syntax).map(|token| token.text).collect();
        assert_eq!(tokens.join("¦"), *case);
    }
}

#[track_caller]
fn check_kinds(syntax: Syntax, cases: &[(TokenKind, &[&str])]) {
    for (kind, texts) in cases {
        for text in *texts {
            let kinds: Vec<_> = Lexer::new(text, syntax).map(|token| token.kind).collect();
            assert_eq!(kinds, [*kind], "{text}");
        }
    }
}

#[test]
fn postgres_tokens_have_their_kinds() {
    check_kinds(
        POSTGRES,
        &[
            (Word, &["a$1", "_x", "茶", "e", "a$b$"]),
            (QuotedName, &[r#""a""b""#, r#"U&"d\0061t""#, "\"open"]),
            (String, &["'a''b'", r"E'a\'b'", "n'a'", "B'01'", "x'1F'", r"U&'\0061'"]),
            (String, &["$$a$b$$", "$t$ $$ $t$", "'open", r"E'\", "$t$ open"]),
            (Number, &["1", "1.", ".5", "1.5e-3", "1_000", "0xFF", "0o17", "0b1"]),
            (Placeholder, &["$12"]),
            (Comment, &["--x", "/* a /* b */ c */", "/*! a */", "/*/", "/* /* */"]),
            (Operator, &["?", "?|", "#>>", "@>", "::", "<->", "@-", "`"]),
        ],
    );
}

#[test]
fn postgres_tokens_end_where_the_server_ends_them() {
    check_splits(
        POSTGRES,
        &[
            r"'a\'¦;",
            r"U&'a\'¦;",
            "a¦=¦-¦1",
            "a¦<=¦+¦-¦1",
            "a¦*¦/* c */¦b",
            "a¦+¦--c¦\r¦b",
            "1¦.¦.2",
            "$1¦::¦int",
            "a¦[¦1¦:¦2¦]",
            "$¦a¦ ¦b",
            "'a'¦ ¦'b'",
            "'a' -- c\n 'b'¦;",
            "E'a'\n'\\''¦;",
            "'a'¦\n¦/**/¦'b'",
            "B'1'¦'0'",
            "date¦'x'",
            "$A$ $a$ $A$¦;",
        ],
    );
    check_splits(Syntax { backslash_escapes: true, ..POSTGRES }, &[r"'a\';'¦;", r#""a\"¦;"#]);
}

#[test]
fn mysql_tokens_have_their_kinds() {
    check_kinds(
        MYSQL,
        &[
            (Word, &["1st", "0x1g", "0X1", "0b2", "0x", "1e", "$a", "_utf8mb4"]),
            (QuotedName, &["`a``b`", r"`a\`"]),
            (String, &[r"'a\'b'", r#""a\"b""c""#, "N'a'", "x'1F'", "b'1'"]),
            (Number, &["1e5", "1.e+5", ".5", "0x1F", "0b01", r"\N"]),
            (Placeholder, &["?", ":first_name2"]),
            (UserVariable, &["@a.b$", "@'a b'", "@`a`", "@\"a\""]),
            (SystemVariable, &["@@x", "@@session.x", "@@global.`x`"]),
            (Comment, &["#x\rx", "-- x", "--", "--\tx", "/*+ hint */", "/*m! x */"]),
            (ExecutableStart, &["/*!", "/*!50700", "/*M!", "/*M!100500"]),
            (Operator, &["<=>", "->>", ":=", "||", "<>"]),
        ],
    );
}

#[test]
fn mysql_tokens_end_where_the_server_ends_them() {
    check_splits(
        MYSQL,
        &[
            "1¦-¦-¦1",
            "/* /* */¦a",
            "1e5¦x",
            "1.¦union",
            "t¦.¦1e5",
            "t¦.¦x¦'a'",
            "a¦ ¦.5",
            "_binary¦'a'",
            "/*!¦12¦*/",
            "/*!50700¦ ¦'*/'¦/* c */¦*/¦*¦/",
            "'u'¦@'h'",
            "@a.¦'b'",
            "l¦:¦loop",
            "limit¦:n",
        ],
    );
    check_splits(Syntax { backslash_escapes: false, ..MYSQL }, &[r"'a\'¦;"]);
    check_splits(Syntax { ansi_quotes: true, ..MYSQL }, &[r#""a\"¦;"#]);
}

#[test]
fn a_skipped_conditional_comment_ignores_quotes() {
    let lexer = Lexer::new("/*!99999 ' /**/ */ a /*! b */", MYSQL).skipping_conditional_comments();
    let texts: Vec<_> = lexer.significant().iter().map(|token| token.text).collect();
    assert_eq!(texts, ["a", "b"]);
}

#[test]
fn names_are_unquoted_and_unescaped() {
    let name = |text| Lexer::new(text, POSTGRES).next().unwrap().name();
    assert_eq!(name(r#""A""b""#).unwrap(), "A\"b");
    assert_eq!(name(r#"u&"d\0061t\+000061\\\D83D\DE00""#).unwrap(), "data\\😀");
    for malformed in ["\"a", "\"", "\"a\"\"", r#"U&"\00""#, "'a'"] {
        assert_eq!(name(malformed), None, "{malformed}");
    }
}

#[test]
fn debug_output_holds_no_text() {
    let lexer = Lexer::new("'hunter2'", MYSQL);
    assert!(!format!("{lexer:?} {:?}", lexer.clone().significant()).contains("hunter2"));
}

#[test]
fn quoting_doubles_quotes_and_avoids_bare_backslashes() {
    assert_eq!(quote_identifier("a\"b", Dialect::Postgres), r#""a""b""#);
    assert_eq!(quote_identifier("a`b", Dialect::MySql), "`a``b`");
    assert_eq!(quote_literal("it's", Dialect::MySql), "'it''s'");
    assert_eq!(quote_literal(r"\'", Dialect::Postgres), r"E'\\'''");
    assert_eq!(quote_literal(r"\'", Dialect::MySql), "_utf8mb4 X'5C27'");
}
