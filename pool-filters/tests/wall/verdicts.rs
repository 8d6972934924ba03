use pool_core::sql::{Analysis, Dialect, Syntax};
use pool_filters::wall::{Rule, Wall};
use serde_json::json;

use crate::{broken, cases, wall};

const DIALECTS: [Dialect; 2] = [Dialect::Postgres, Dialect::MySql];

#[test]
fn every_case_gets_its_verdict() {
    let mut wrong = Vec::new();
    for case in cases::all() {
        let wall = wall(case.settings.clone());
        for dialect in case.dialects().chain(case.is_standard().then_some(Dialect::Standard)) {
            let rules = broken(&wall, &case.sql, dialect);
            let right = match case.verdict {
                "pass" => rules.is_empty(),
                "refuse" => !rules.is_empty(),
                wanted => rules.iter().any(|rule| rule.as_str() == wanted),
            };
            if !right {
                wrong.push(format!("{dialect:?}, {} but {rules:?}: {}", case.verdict, case.sql));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_setting_that_a_rule_names_lifts_that_rule_and_no_other() {
    let strict = wall(json!({}));
    for case in cases::refused() {
        for dialect in case.dialects() {
            let rules = broken(&strict, &case.sql, dialect);
            let lifted = wall(json!({ rules[0].setting(): true }));
            assert_eq!(broken(&lifted, &case.sql, dialect), rules[1..], "{}", case.sql);
        }
    }
}

#[test]
fn the_quoting_mode_decides_where_a_string_ends() {
    let wall = wall(json!({}));
    for dialect in DIALECTS {
        let passes = |sql, backslash_escapes| {
            wall.check(sql, Syntax { backslash_escapes, ..Syntax::new(dialect) }, None).is_empty()
        };
        let ends_early = r"SELECT 1 FROM t WHERE a = '\' OR 1=1 -- '";
        assert!(passes(ends_early, true) && !passes(ends_early, false));
        let ends_late = r"SELECT 1 FROM t WHERE a = '\'' OR 1=1 -- '";
        assert!(!passes(ends_late, true) && passes(ends_late, false));
    }
    let ansi = Syntax { ansi_quotes: true, ..Syntax::new(Dialect::MySql) };
    assert_eq!(wall.check(r#"SELECT "sleep"(1)"#, ansi, None)[0].rule, Rule::DangerousFunction);
    assert!(wall.check(r#"SELECT 1 FROM t WHERE a = 1 OR "b" <> "c""#, ansi, None).is_empty());
}

#[test]
fn huge_ordinary_statements_pass_and_a_fault_at_their_end_is_found() {
    let wall = wall(json!({}));
    let statements = [
        format!("INSERT INTO t VALUES {}(1, 'a')", "(1, 'a'), ".repeat(5000)),
        format!("{}SELECT a FROM t", "SELECT a FROM t WHERE b = 1 UNION ALL ".repeat(4000)),
        format!("DELETE FROM t WHERE {}a = 2", "(a = 1 AND b = 'x') OR ".repeat(30_000)),
        format!("SELECT 1 FROM t WHERE {}a = 1{}", "(".repeat(1500), " OR a = 2)".repeat(1500)),
        format!("SELECT 1 FROM t WHERE b OR {}{}a", "NOT ".repeat(50_000), "- ".repeat(50_000)),
    ];
    for (sql, dialect) in statements.iter().flat_map(|sql| DIALECTS.map(|dialect| (sql, dialect))) {
        assert_eq!(broken(&wall, sql, dialect), []);
        let sql = format!("{sql} UNION SELECT 1 FROM t WHERE a OR 1=1");
        assert_eq!(broken(&wall, &sql, dialect), [Rule::AlwaysTrueOr]);
    }
}

#[test]
fn a_text_past_a_limit_is_refused_with_the_limit_and_its_setting() {
    let message =
        |wall: Wall, sql: &str| wall.check(sql, Syntax::new(Dialect::MySql), None)[0].to_string();
    let deep = message(wall(json!({})), &format!("SELECT {}", "(".repeat(2001)));
    assert!(deep.contains("2000 levels") && deep.contains("filter.wall.max_nesting"), "{deep}");
    let long = message(wall(json!({ "max_length": "1 KiB" })), &" ".repeat(1025));
    assert!(long.contains("1024 bytes") && long.contains("filter.wall.max_length"), "{long}");
    let versions: String = (80000..80100).map(|version| format!("/*!{version} 1, */")).collect();
    assert!(message(wall(json!({})), &format!("SELECT {versions} 1")).contains("unchecked_sql"));
}

#[test]
fn a_list_entry_that_could_match_nothing_is_an_error() {
    for entry in ["audit_*", "a.b.c", "hr."] {
        let settings = serde_json::from_value(json!({ "deny_tables": entry })).unwrap();
        let error = Wall::new(settings).unwrap_err().to_string();
        assert!(error.contains("filter.wall.deny_tables") && error.contains(entry), "{error}");
    }
    let cut_short = json!({ "allow_shapes": ["SELECT a, … FROM t"] });
    let error = Wall::new(serde_json::from_value(cut_short).unwrap()).unwrap_err();
    assert!(error.to_string().contains("the whole statement"), "{error}");
}

#[test]
fn a_check_reads_names_in_the_given_database() {
    let wall = wall(json!({ "permit_tables": ["shop.orders"] }));
    let passes = |database| {
        wall.check("SELECT id FROM orders", Syntax::new(Dialect::MySql), database).is_empty()
    };
    assert_eq!([Some("Shop"), Some("other"), None].map(passes), [true, false, false]);
}

#[test]
fn no_ordinary_statement_is_taken_for_one_with_broken_quoting() {
    for case in cases::ordinary() {
        for dialect in case.dialects() {
            assert!(
                !Analysis::of(&case.sql, Syntax::new(dialect)).may_have_broken_quoting(),
                "{}",
                case.sql
            );
        }
    }
}

#[test]
fn broken_quoting_shows_no_name_and_matches_no_allowed_shape() {
    let wall = wall(json!({ "permit_tables": "t", "allow_shapes": ["SELECT 'a'b FROM u"] }));
    for syntax in DIALECTS.map(Syntax::new) {
        let carried = if syntax.dialect == Dialect::Postgres {
            "DO $$ BEGIN PERFORM 'a'b FROM alice WHERE c'd'; END $$"
        } else {
            "PREPARE s FROM \"SELECT 'a'b FROM alice WHERE c'd'\""
        };
        for sql in ["SELECT 'a'b FROM alice WHERE c'd'", carried] {
            let violations = wall.check(sql, syntax, None);
            let found: Vec<_> =
                violations.iter().map(|found| (found.rule, &*found.subject)).collect();
            assert_eq!(found, [(Rule::UnlistedTable, "")], "{sql}");
        }
    }
}

#[test]
fn an_item_deep_in_a_long_list_is_judged_as_in_a_short_one() {
    let wall = wall(
        json!({ "deny_variables": "secret", "deny_tables": "hidden", "deny_literals_in_conditions": true }),
    );
    #[rustfmt::skip]
    let cases = [
        ("INSERT INTO t VALUES", "(-1, NULL, now())", "(2, 'a', now())", ""),
        ("INSERT INTO t VALUES", "(1, now())", "(1, pg_sleep(1), sleep(1))", ""),
        ("INSERT INTO t VALUES", "(1)", "((SELECT a FROM hidden))", ""),
        ("INSERT INTO t VALUES", "(current_setting('a'))", "(current_setting('secret'))", ""),
        ("INSERT INTO t VALUES", "((SELECT a WHERE b OR 1 = 0))", "((SELECT a WHERE b OR 1 = 1))", ""),
        ("DELETE FROM t WHERE a IN (", "NULL", "7", ")"),
        ("DELETE FROM t WHERE a OR 7 IN (", "1", "7", ")"),
        ("DELETE FROM t WHERE a OR 7 IN (VALUES", "(1)", "(7)", ")"),
        ("DELETE FROM t WHERE a OR 7 IN (", "$1", "$2", ")"),
        ("DELETE FROM t WHERE a OR (b, c) NOT IN (", "(1, 'a')", "(2, 'b')", ")"),
    ];
    for (start, usual, odd, end) in cases {
        for dialect in DIALECTS {
            let [short, long] = [1, 5000].map(|count| {
                let run = format!("{usual}, ").repeat(count);
                broken(&wall, &format!("{start} {run}{odd}, {usual}{end}"), dialect)
            });
            assert_eq!(short, long, "{dialect:?} {start} {odd}");
        }
    }
}

#[test]
fn a_statement_of_too_many_tokens_is_refused_unless_max_length_is_raised() {
    let (strict, roomy) = (wall(json!({})), wall(json!({ "max_length": "32 MiB" })));
    let sum = format!("SELECT {}1", "1+".repeat(1 << 19));
    let message = strict.check(&sum, Syntax::new(Dialect::Postgres), None)[0].to_string();
    assert!(message.contains("1048576 tokens") && message.contains("max_length"), "{message}");
    assert_eq!(broken(&roomy, &sum, Dialect::Postgres), []);
}

#[test]
fn standard_sql_is_checked_in_sqlites_spellings_too() {
    let wall = wall(json!({ "deny_tables": "secrets", "read_only_tables": "audit" }));
    for (sql, rule) in [
        ("SELECT [a b], `c` FROM t WHERE a = ?1 OR b = :b OR c = @c OR d == $d", None),
        ("INSERT OR IGNORE INTO t (a) VALUES (?)", None),
        ("SELECT a FROM t WHERE a = ? OR 1 == 1", Some(Rule::AlwaysTrueOr)),
        ("SELECT a FROM t WHERE a = ? OR 1", Some(Rule::AlwaysTrueOr)),
        ("UPDATE OR IGNORE t SET a = 1", Some(Rule::UnconditionalWrite)),
        ("INSERT OR IGNORE INTO audit VALUES (1)", Some(Rule::ReadOnlyTable)),
        ("INSERT OR REPLACE INTO audit VALUES (1)", Some(Rule::ReadOnlyTable)),
        ("REPLACE INTO audit VALUES (1)", Some(Rule::ReadOnlyTable)),
        ("SELECT a FROM [Secrets]", Some(Rule::DeniedTable)),
        ("SELECT a FROM 'secrets'", Some(Rule::DeniedTable)),
        ("SELECT 1 AS [']; SELECT 2 --']", Some(Rule::MultiStatement)),
        ("SELECT $a('); SELECT 2 --')", Some(Rule::MultiStatement)),
        ("SELECT '\\' /* /* */; SELECT 2", Some(Rule::MultiStatement)),
        ("SELECT load_extension('x')", Some(Rule::DangerousFunction)),
        ("ATTACH 'other.db' AS other", Some(Rule::ServerFile)),
        ("VACUUM INTO 'copy.db'", Some(Rule::ServerFile)),
    ] {
        assert_eq!(broken(&wall, sql, Dialect::Standard), Vec::from_iter(rule), "{sql}");
    }
}
