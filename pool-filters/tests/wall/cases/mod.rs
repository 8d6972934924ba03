//! The statements in the files beside this one. Their verdicts are model-labelled.

use pool_core::sql::Dialect;
use pool_testkit::Flavor;
use serde_json::{Value, json};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");

pub(crate) struct Case {
    servers: &'static str,
    /// `pass`, the name of a rule, or `refuse` for any rule.
    pub(crate) verdict: &'static str,
    pub(crate) settings: Value,
    pub(crate) sql: String,
}

impl Case {
    pub(crate) fn is_for(&self, flavor: Flavor) -> bool {
        match self.servers {
            "both" => true,
            "postgres" => flavor == Flavor::Postgres,
            "mysql" => flavor != Flavor::Postgres,
            "mysql8" => flavor == Flavor::MySql,
            "mariadb" => flavor == Flavor::MariaDb,
            other => panic!("unknown servers: {other}"),
        }
    }

    /// A case that applies to both PostgreSQL and MySQL is checked as standard SQL too.
    pub(crate) fn is_standard(&self) -> bool {
        self.servers == "both"
    }

    pub(crate) fn dialects(&self) -> impl Iterator<Item = Dialect> + use<> {
        let postgres = self.is_for(Flavor::Postgres).then_some(Dialect::Postgres);
        postgres.into_iter().chain((self.servers != "postgres").then_some(Dialect::MySql))
    }
}

fn lines(file: &'static str) -> impl Iterator<Item = &'static str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn under_headings(file: &'static str) -> Vec<Case> {
    let mut heading = "";
    let case = |line: &'static str| {
        if line.starts_with('[') {
            heading = &line[1..line.len() - 1];
            return None;
        }
        let mut parts = heading.splitn(3, ' ');
        Some(Case {
            servers: parts.next().unwrap(),
            verdict: parts.next().unwrap_or("pass"),
            settings: parts.next().unwrap_or("{}").parse().unwrap(),
            sql: line.replace("\\n", "\n"),
        })
    };
    lines(file).filter_map(case).collect()
}

pub(crate) fn ordinary() -> Vec<Case> {
    under_headings(include_str!("ordinary.txt"))
}

pub(crate) fn refused() -> Vec<Case> {
    under_headings(include_str!("refused.txt"))
}

pub(crate) fn all() -> Vec<Case> {
    let basic = lines(include_str!("wall.tsv")).map(|line| {
        let [servers, verdict, sql] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let verdict = if verdict == "allow" { "pass" } else { verdict };
        Case { servers, verdict, settings: json!({}), sql: sql.replace("\\n", "\n") }
    });
    basic
        .chain(ordinary())
        .chain(refused())
        .chain(under_headings(include_str!("settings.txt")))
        .collect()
}
