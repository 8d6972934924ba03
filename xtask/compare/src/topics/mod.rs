//! The statements that scripts are made of, read from `postgres.txt` and `mysql.txt`.
//!
//! `[name]` begins a topic: a small schema, and statements that bear on each other. Each line is a
//! [`Kind`] and SQL, and goes on over the indented lines after it. The first topic is in every
//! script.
//!
//! | In a line | Meaning |
//! |---|---|
//! | `{a\|b}` | One of these, chosen at each use |
//! | A semicolon | The statement is sent as text, never prepared |
//! | `<- 1..9, 'a'\|null` | The parameters. Also `long` (3,000 bytes) and `began` (the present time) |
//! | `-> table` | If the statement fails but changes this table, the pool's error must say so |

use anyhow::{Context, Result, bail, ensure};
use pool_testkit::{Flavor, Server};

use crate::script::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A query that gives a row if the server can run this topic.
    Needs,
    /// Run by the schema's owner before the borrows.
    Setup,
    /// Setup that a PostgreSQL superuser runs.
    Admin,
    /// Like `Admin`, in some scripts only.
    Maybe,
    /// A parameter of the URL, in some scripts only.
    Url,
    /// A query or a write.
    Run,
    /// Like `Run`, but only about the session's state, so the pool's own methods may refuse it.
    State,
    /// A statement for batches, or PostgreSQL's `COPY ... FROM STDIN`.
    Batch,
    /// A statement whose whole effect is session state.
    Set,
    /// Like `Set`, but it begins or ends transactions, so it is kept apart from `Transaction`s.
    Mode,
    /// Like `Set`, and the last of its borrow, since it upsets the bare driver.
    Last,
    /// A schema change, by a borrower or by another program.
    Ddl,
}

#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) kind: Kind,
    pub(crate) sql: String,
    /// For each parameter, the values that it can take.
    pub(crate) params: Vec<Vec<Value>>,
    pub(crate) partial_in: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Topic {
    name: String,
    pub(crate) lines: Vec<Line>,
}

#[derive(Debug)]
pub(crate) struct Topics {
    pub(crate) flavor: Flavor,
    pub(crate) common: Topic,
    pub(crate) others: Vec<Topic>,
}

impl Topics {
    pub(crate) fn of(flavor: Flavor) -> Result<Self> {
        let mut others = parse(match flavor {
            Flavor::Postgres => include_str!("postgres.txt"),
            Flavor::MySql | Flavor::MariaDb => include_str!("mysql.txt"),
        })?;
        Ok(Self { flavor, common: others.remove(0), others })
    }

    /// Keeps the topics that the server can run, and of those the `wanted` ones if any are named.
    pub(crate) async fn usable_on(self, server: &Server, wanted: &[String]) -> Result<Self> {
        let names: Vec<_> = self.others.iter().map(|topic| topic.name.clone()).collect();
        let mut others = Vec::new();
        for topic in self.others {
            let mut is_usable = wanted.is_empty() || wanted.contains(&topic.name);
            for line in topic.lines.iter().filter(|line| line.kind == Kind::Needs) {
                is_usable &= !server.rows(&line.sql).await.is_empty();
            }
            others.extend(is_usable.then_some(topic));
        }
        ensure!(!others.is_empty(), "no such topic runs here; there are {}", names.join(", "));
        Ok(Self { others, ..self })
    }
}

fn parse(text: &str) -> Result<Vec<Topic>> {
    let mut topics = Vec::new();
    for line in text.replace("\n    ", " ").lines() {
        if let Some(name) = line.strip_prefix('[') {
            topics.push(Topic { name: name.trim_end_matches(']').to_owned(), lines: Vec::new() });
        } else if !line.is_empty() && !line.starts_with('#') {
            let topic = topics.last_mut().context("a line comes before any topic")?;
            topic.lines.push(parse_line(line).with_context(|| format!("in `{line}`"))?);
        }
    }
    Ok(topics)
}

fn parse_line(line: &str) -> Result<Line> {
    let (kind, rest) = line.split_once(' ').context("no SQL")?;
    let kind = match kind {
        "needs" => Kind::Needs,
        "setup" => Kind::Setup,
        "admin" => Kind::Admin,
        "maybe" => Kind::Maybe,
        "url" => Kind::Url,
        "run" => Kind::Run,
        "state" => Kind::State,
        "batch" => Kind::Batch,
        "set" => Kind::Set,
        "mode" => Kind::Mode,
        "last" => Kind::Last,
        "ddl" => Kind::Ddl,
        _ => bail!("unknown kind of line"),
    };
    let (rest, partial_in) = split_off(rest, " -> ");
    let (sql, params) = split_off(rest, " <- ");
    let params = params.into_iter().flat_map(|params| params.split(", "));
    Ok(Line {
        kind,
        sql: sql.trim().to_owned(),
        params: params.map(parse_values).collect::<Result<_>>()?,
        partial_in: partial_in.map(str::to_owned),
    })
}

fn split_off<'a>(text: &'a str, mark: &str) -> (&'a str, Option<&'a str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn parse_values(choices: &str) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    for choice in choices.split('|') {
        match choice {
            "null" => values.push(Value::Null),
            "long" => values.push(Value::Long(3000)),
            "began" => values.push(Value::Began),
            _ if choice.starts_with('\'') => {
                values.push(Value::Text(choice.trim_matches('\'').to_owned()));
            }
            _ => {
                let (low, high) = choice.split_once("..").unwrap_or((choice, choice));
                values.extend((low.parse()?..=high.parse()?).map(Value::Int));
            }
        }
    }
    Ok(values)
}
