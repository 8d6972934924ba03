//! The kinds of texts and the objects that they name. The cases are in `sql_references.tsv`.

use std::collections::BTreeSet;

use pool_core::sql::{Analysis, Dialect, ObjectKind, Reference, Syntax};

fn describe(object: &Reference) -> String {
    let schema = object.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default();
    let name = format!("{schema}{}", object.name);
    match object.kind {
        ObjectKind::Function if object.built_in => format!("{name}[]"),
        ObjectKind::Function => format!("{name}()"),
        ObjectKind::Type => format!("::{name}"),
        ObjectKind::Operator => name,
        ObjectKind::Table => {
            let ways =
                "riudD".char_indices().filter(|(bit, _)| object.access.bits() >> bit & 1 == 1);
            format!("{name}:{}", ways.map(|(_, letter)| letter).collect::<String>())
        }
    }
}

fn names(analysis: &Analysis) -> BTreeSet<String> {
    analysis.references().iter().map(describe).collect()
}

fn set(words: &str) -> BTreeSet<String> {
    words.split_whitespace().map(String::from).collect()
}

#[test]
fn every_case_has_its_kind_and_references() {
    let mut wrong = Vec::new();
    let lines = include_str!("sql_references.tsv").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [dialects, kind, expected, text] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("malformed case: {line}");
        };
        for (other, dialect) in [("mysql", Dialect::Postgres), ("postgres", Dialect::MySql)] {
            let analysis = Analysis::of(text, Syntax::new(dialect));
            let found = (format!("{:?}", analysis.kind()), names(&analysis));
            if dialects != other && found != (kind.to_owned(), set(expected)) {
                wrong.push(format!("{dialect:?} {found:?}: {line}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn own_effects_leave_out_only_the_users_routines() {
    for syntax in [Dialect::Postgres, Dialect::MySql].map(Syntax::new) {
        for text in ["SELECT mine(1)", "CALL p(1)"] {
            let analysis = Analysis::of(text, syntax);
            let (own, presumed) = (analysis.own_effects(), analysis.effects());
            assert!(own.read_only && !own.dirties_session && !own.is_opaque && !own.may_commit);
            assert!(presumed.dirties_session && !presumed.read_only);
        }
    }
    assert!(
        Analysis::of("CALL p(@out)", Syntax::new(Dialect::MySql)).own_effects().dirties_session
    );
}

#[test]
fn a_text_past_the_limits_is_opaque() {
    let syntax = Syntax::new(Dialect::Postgres);
    let tables = |count| {
        format!("SELECT FROM t{}", (1..count).map(|n| format!(", t{n}, t")).collect::<String>())
    };
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    for (text, is_past) in [
        (tables(4096), false),
        (tables(4097), true),
        (nested(10_000), false),
        (nested(10_001), true),
    ] {
        let analysis = Analysis::of(&text, syntax);
        let own = analysis.own_effects();
        assert_eq!((own.is_opaque, own.dirties_session), (is_past, is_past));
        assert!(analysis.references().len() <= 4096);
    }
}

#[test]
fn what_comes_late_in_a_long_text_is_found() {
    for syntax in [Dialect::Postgres, Dialect::MySql].map(Syntax::new) {
        for columns in 0..1100 {
            let text = format!("SELECT {}s.f(1) FROM s.t; DELETE FROM u", "a, ".repeat(columns));
            assert_eq!(names(&Analysis::of(&text, syntax)), set("s.f() s.t:r u:d"), "{columns}");
        }
    }
}

#[test]
fn ordinary_routines_are_clean_and_name_what_they_run() {
    #[rustfmt::skip]
    let cases = [
        (Dialect::Postgres, "now[]", "BEGIN NEW.updated_at := now(); RETURN NEW; END"),
        (Dialect::Postgres, "::mood a() b() c() d() e() g() h() i() j() k() l() log:i t:r u:r v:r w:r", "
            #variable_conflict use_column
            <<outer>> DECLARE n CONSTANT numeric(9, 2) := a(); m mood; temp text;
              cur CURSOR (k int) FOR SELECT 1 FROM t;
            BEGIN
              IF CASE WHEN b() THEN true END THEN PERFORM c(); ELSIF NOT FOUND THEN NULL; ELSE comment := 1; END IF;
              SELECT x INTO temp FROM u;
              INSERT INTO log VALUES (1) RETURNING id INTO STRICT n;
              FOR r IN SELECT * FROM v LOOP CONTINUE WHEN d(); END LOOP;
              FOR i IN REVERSE e()..g() LOOP RAISE NOTICE 'a %', h(); END LOOP;
              FOR r IN cur(1) LOOP EXIT; END LOOP;
              FOREACH x IN ARRAY i() LOOP GET DIAGNOSTICS n := ROW_COUNT; END LOOP;
              WHILE j() LOOP OPEN cur(1); FETCH cur INTO n; CLOSE cur; END LOOP;
              CASE n WHEN 1, 2 THEN RETURN NEXT k(); ELSE RETURN QUERY SELECT * FROM w; END CASE;
            EXCEPTION WHEN unique_violation OR others THEN RAISE EXCEPTION USING MESSAGE := l();
            END outer"),
        (Dialect::Postgres, "f() t:r", " SELECT f(a) FROM t;"),
        (Dialect::Postgres, "f()", "RETURN f(1)"),
        (Dialect::Postgres, "t:i f()", "BEGIN ATOMIC INSERT INTO t VALUES (1); RETURN f(1); END"),
        (Dialect::Postgres, "f()", "f('a;b')"),
        (Dialect::Postgres, "f() g()", "CASE WHEN a THEN f() ELSE g() END"),
        (Dialect::Postgres, "= current_setting[]", "(tenant = current_setting('app.t'::text))"),
        (Dialect::Postgres, "", "CURRENT_TIMESTAMP"),
        (Dialect::MySql, "", "SET NEW.a = lower(NEW.a), NEW.b = now()"),
        (Dialect::MySql, "f()", "RETURN IF(f(), 1, 2)"),
        (Dialect::MySql, "f()", "if(f(), 1, 2)"),
        (Dialect::MySql, "a() b() c() d() e() p() t:r u:r log:i", "
            main: BEGIN
              DECLARE n, `m` DECIMAL(9, 2) DEFAULT a(); DECLARE k ENUM('x');
              DECLARE cur CURSOR FOR SELECT 1 FROM t;
              DECLARE CONTINUE HANDLER FOR NOT FOUND SET n = 1;
              OPEN cur;
              l: LOOP FETCH cur INTO n, m; IF (b()) THEN LEAVE l; ELSEIF n THEN ITERATE l; END IF; END LOOP l;
              REPEAT SET M = c(), given := 2; UNTIL d() END REPEAT;
              WHILE n DO SELECT x, y INTO n, m FROM u; CALL p(n); END WHILE;
              CASE n WHEN 1 THEN INSERT INTO log VALUES (1); ELSE SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = e(); END CASE;
              CLOSE cur;
            END main"),
    ];
    for (dialect, expected, body) in cases {
        let analysis = Analysis::of_routine(body, &["given"], Syntax::new(dialect));
        let own = analysis.own_effects();
        assert!(
            !(own.dirties_session
                || own.is_opaque
                || own.may_commit
                || own.changes_schema
                || own.changes_parsing),
            "{own:?} {body}"
        );
        assert_eq!(names(&analysis), set(expected), "{body}");
    }
}

#[test]
fn a_routine_that_changes_the_session_is_dirty() {
    #[rustfmt::skip]
    let cases = [
        (Dialect::Postgres, "", "BEGIN IF a THEN SET app.x = 1; END IF; END"),
        (Dialect::Postgres, "", "DECLARE a text := set_config('a.b', 'c', false); BEGIN END"),
        (Dialect::Postgres, "", "BEGIN a := 1; EXCEPTION WHEN others THEN LISTEN a; END"),
        (Dialect::Postgres, "", "BEGIN CREATE TEMP TABLE t (a int); END"),
        (Dialect::Postgres, "", "BEGIN FOR i IN 1..pg_try_advisory_lock(1)::int LOOP END LOOP; END"),
        (Dialect::Postgres, "", "SELECT 1 INTO TEMP t"),
        (Dialect::Postgres, "", "set_config('a.b', 'c', false)"),
        (Dialect::Postgres, "opaque", "DECLARE c CURSOR FOR SELECT 1; SET a.b = 1"),
        (Dialect::Postgres, "opaque", "BEGIN EXECUTE 'a'; END"),
        (Dialect::Postgres, "opaque", "BEGIN RETURN QUERY EXECUTE a; END"),
        (Dialect::Postgres, "opaque", "BEGIN OPEN c NO SCROLL FOR EXECUTE a; END"),
        (Dialect::Postgres, "opaque", "BEGIN FOR r IN EXECUTE a LOOP END LOOP; END"),
        (Dialect::Postgres, "opaque", "BEGIN FROBNICATE; END"),
        (Dialect::MySql, "", "SET NEW.a = 1, @b = 2"),
        (Dialect::MySql, "", "SET NEW.a = (@b := 2)"),
        (Dialect::MySql, "", "BEGIN DECLARE a INT; SELECT 1, 2 INTO a, @b; END"),
        (Dialect::MySql, "", "BEGIN BEGIN DECLARE sql_mode INT; END; SET sql_mode = ''; END"),
        (Dialect::MySql, "", "BEGIN DECLARE sql_mode INT; SET SESSION sql_mode = ''; END"),
        (Dialect::MySql, "", "BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION GET DIAGNOSTICS @n = NUMBER; END"),
        (Dialect::MySql, "", "RETURN GET_LOCK('a', 1)"),
        (Dialect::MySql, "opaque", "BEGIN PREPARE s FROM 'a'; END"),
        (Dialect::MySql, "opaque", "FROBNICATE t"),
    ];
    for (dialect, opaque, body) in cases {
        let own = *Analysis::of_routine(body, &[], Syntax::new(dialect)).own_effects();
        assert_eq!((own.dirties_session, own.is_opaque), (true, !opaque.is_empty()), "{body}");
    }
    for syntax in [Dialect::Postgres, Dialect::MySql].map(Syntax::new) {
        for body in ["BEGIN COMMIT; END", "BEGIN ROLLBACK; END"] {
            assert!(Analysis::of_routine(body, &[], syntax).own_effects().may_commit, "{body}");
        }
    }
}
