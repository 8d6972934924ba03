//! Makes a script from a seed.
//!
//! Each script draws on only a few topics, so that its texts repeat, the statement cache is hit,
//! and a statement often meets the state that it depends on.

use fastrand::Rng;
use pool_testkit::Flavor;

use crate::known;
use crate::mysql::CONFIGURATIONS;
use crate::script::{Borrow, Call, End, Event, Method, Script, Setup, Step, Transaction, Value};
use crate::topics::{Kind, Line, Topics};

pub(crate) fn generate(
    topics: &Topics,
    seed: u64,
    number: usize,
    length: usize,
    outside_change: bool,
) -> Script {
    let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..).wrapping_add(number as u64));
    // Each topic takes its turn, so that even a short run has them all.
    let mut chosen = vec![number % topics.others.len()];
    chosen.extend((0..rng.usize(0..=2)).map(|_| rng.usize(..topics.others.len())));
    if outside_change {
        let has_ddl =
            |&topic: &usize| topics.others[topic].lines.iter().any(|it| it.kind == Kind::Ddl);
        chosen.truncate(1);
        chosen.extend(rng.choice((0..topics.others.len()).filter(has_ddl).collect::<Vec<_>>()));
    }
    chosen.sort_unstable();
    chosen.dedup();

    let is_postgres = topics.flavor == Flavor::Postgres;
    let mut generator = Generator {
        common: topics.common.lines.iter().collect(),
        lines: chosen.iter().flat_map(|&topic| &topics.others[topic].lines).collect(),
        flavor: topics.flavor,
        is_postgres,
        dml_only: !is_postgres && rng.u8(..4) == 0,
        // A reset hides the faults of a session that is taken for clean, so some scripts need few.
        set_percent: rng.choice([3, 15, 30]).unwrap_or_default(),
        ddl_percent: rng.choice([0, 2, 8]).unwrap_or_default(),
        // A script ends at its first difference, so a fault in one of these would hide all others.
        batch_percent: rng.choice([0, 10]).unwrap_or_default(),
        stream_percent: rng.choice([0, 0, 20]).unwrap_or_default(),
        together_percent: if is_postgres && rng.bool() { 15 } else { 0 },
        prepare_percent: rng.choice([0, 0, 6]).unwrap_or_default(),
        last_percent: rng.choice([0, 5]).unwrap_or_default(),
        has_set_mode: false,
        rng,
    };
    if outside_change {
        // The borrowers' own schema changes would have the pool renew what it knows anyway.
        generator.ddl_percent = 0;
    }
    generator.script(length, outside_change)
}

struct Generator<'a> {
    rng: Rng,
    common: Vec<&'a Line>,
    lines: Vec<&'a Line>,
    flavor: Flavor,
    is_postgres: bool,
    dml_only: bool,
    set_percent: u8,
    ddl_percent: u8,
    batch_percent: u8,
    stream_percent: u8,
    together_percent: u8,
    prepare_percent: u8,
    last_percent: u8,
    /// Whether the present borrow has run a `Kind::Mode` line.
    has_set_mode: bool,
}

/// Where a call is made, which decides the methods that it can use.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Pool,
    Connection,
    Transaction,
    Together,
}

impl<'a> Generator<'a> {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn script(&mut self, length: usize, outside_change: bool) -> Script {
        let mut script = Script { dml_only: self.dml_only, ..Script::default() };
        if !self.is_postgres && self.chance(50) {
            script.globals = self.rng.choice(CONFIGURATIONS).copied().unwrap_or_default();
        }
        for line in [self.common.clone(), self.lines.clone()].concat() {
            let (sql, as_superuser) = (self.sql(line), line.kind != Kind::Setup);
            match line.kind {
                Kind::Setup | Kind::Admin => script.setup.push(Setup { sql, as_superuser }),
                Kind::Maybe if self.chance(40) => script.setup.push(Setup { sql, as_superuser }),
                Kind::Url if self.chance(40) => script.url.push(sql),
                _ => {}
            }
        }
        let ddl: Vec<_> = (0..self.rng.usize(1..=4)).filter_map(|_| self.line(Kind::Ddl)).collect();
        // Leaving some statements out makes the others meet more often.
        let kept_percent = self.rng.choice([50, 75, 100]).unwrap_or(100);
        self.lines.retain(|_| self.rng.u8(..100) < kept_percent);
        self.common.retain(|line| line.kind == Kind::Run || self.rng.u8(..100) < kept_percent);
        script.events = (0..length).map(|_| Event::Borrow(self.borrow())).collect();
        if outside_change {
            let changes = ddl.into_iter().map(|line| self.sql(line)).collect();
            script.events.insert(length / 2, Event::Outside(changes));
        }
        script
    }

    fn borrow(&mut self) -> Borrow {
        self.has_set_mode = false;
        if self.chance(35) {
            return match self.call(Place::Pool) {
                call if call.method == Method::CopyIn => Borrow::Get(vec![Step::Call(call)]),
                call => Borrow::OneCall(call),
            };
        }
        let mut steps = Vec::new();
        for _ in 0..self.rng.usize(1..=3) {
            let step = self.step(0, false);
            let is_left_open = matches!(&step, Step::Transaction(open) if open.is_left_open());
            steps.push(step);
            if is_left_open {
                return Borrow::Get(steps);
            }
        }
        if self.chance(self.last_percent) {
            steps.extend(self.last_call().map(Step::Call));
        }
        Borrow::Get(steps)
    }

    fn last_call(&mut self) -> Option<Call> {
        if !self.is_postgres && self.chance(10) {
            return Some(Call::new(Method::Reset, "(of the session)"));
        }
        if !self.is_postgres && self.chance(15) {
            return Some(Call::new(Method::ChangeUser, "(to the other account)"));
        }
        let method = if self.chance(50) { Method::Raw } else { Method::Text };
        let line = self.line(Kind::Last)?;
        Some(self.call_of(line, method))
    }

    fn step(&mut self, depth: usize, inside_sql_transaction: bool) -> Step {
        if depth < 3 && self.chance(if depth == 0 { 22 } else { 15 }) {
            let by_sql = inside_sql_transaction || self.has_set_mode || self.chance(30);
            let steps = (0..self.rng.usize(1..=3)).map(|_| self.step(depth + 1, by_sql)).collect();
            let ends = [End::Commit, End::Commit, End::Commit, End::Rollback, End::Drop];
            let end = self.rng.choice(ends).unwrap_or(End::Commit);
            return Step::Transaction(Transaction { by_sql, steps, end });
        }
        if self.chance(self.together_percent) {
            let count = self.rng.usize(2..=4);
            return Step::Together((0..count).map(|_| self.call(Place::Together)).collect());
        }
        Step::Call(self.call(if depth == 0 { Place::Connection } else { Place::Transaction }))
    }

    fn call(&mut self, place: Place) -> Call {
        loop {
            let kind = self.kind(place);
            if let Some(line) = self.line(kind) {
                self.has_set_mode |= kind == Kind::Mode;
                let method = self.method(line, place);
                return self.call_of(line, method);
            }
        }
    }

    fn kind(&mut self, place: Place) -> Kind {
        // MySQL's DDL ends a transaction, after which the pool refuses to go on in it.
        let may_commit = place != Place::Transaction && !self.has_set_mode;
        if (self.is_postgres || may_commit) && !self.dml_only && self.chance(self.ddl_percent) {
            Kind::Ddl
        } else if self.chance(if place == Place::Pool { 2 } else { self.set_percent }) {
            if place == Place::Connection && self.chance(20) { Kind::Mode } else { Kind::Set }
        } else if place != Place::Together && self.chance(self.batch_percent) {
            Kind::Batch
        } else {
            Kind::Run
        }
    }

    fn line(&mut self, kind: Kind) -> Option<&'a Line> {
        let is_of_kind =
            |line: &Line| line.kind == kind || (line.kind, kind) == (Kind::State, Kind::Run);
        let of_kind = |lines: &[&'a Line]| -> Vec<_> {
            lines.iter().copied().filter(|line| is_of_kind(line)).collect()
        };
        let (common, own) = (of_kind(&self.common), of_kind(&self.lines));
        let lines = if own.is_empty() || self.chance(15) { common } else { own };
        self.rng.choice(lines)
    }

    fn method(&mut self, line: &Line, place: Place) -> Method {
        if line.kind == Kind::Batch {
            return if line.sql.starts_with("COPY") { Method::CopyIn } else { Method::Batch };
        }
        let text_percent = match line.kind {
            _ if !line.params.is_empty() => 0,
            _ if line.sql.contains(';') => 100,
            // MySQL cannot prepare some of these.
            Kind::Ddl | Kind::Mode if !self.is_postgres => 100,
            Kind::Run | Kind::State => 15,
            _ => 50,
        };
        if self.chance(text_percent) {
            return match place {
                Place::Connection if self.chance(8) => Method::Raw,
                Place::Connection | Place::Transaction if !self.is_postgres && self.chance(40) => {
                    Method::AllSets
                }
                _ => Method::Text,
            };
        }
        let gives_rows = line.sql.starts_with("SELECT") || line.sql.contains("RETURNING");
        if gives_rows && place == Place::Transaction && self.chance(self.stream_percent) {
            Method::FirstRow
        } else if line.kind == Kind::Run && self.chance(self.prepare_percent) {
            Method::Prepare
        } else if self.is_postgres && line.params.is_empty() && self.chance(5) {
            Method::Typed
        } else if self.chance(if gives_rows { 97 } else { 25 }) {
            Method::Query
        } else {
            Method::Execute
        }
    }

    fn call_of(&mut self, line: &Line, method: Method) -> Call {
        let is_long = line.params.iter().flatten().any(|value| matches!(value, Value::Long(_)));
        let count = match method {
            Method::Batch if self.chance(if is_long { 60 } else { 10 }) => self.rng.usize(30..=70),
            Method::Batch | Method::CopyIn => self.rng.usize(1..=5),
            _ => 1,
        };
        let count = count.min(known::most_sets(self.flavor, &line.sql));
        // A batch may take its types from its first sets, so those are often NULL where they can be.
        let leading_nulls = if self.chance(30) { self.rng.usize(..count) } else { 0 };
        let mut value = |set, choices: &Vec<Value>| match self.rng.choice(choices) {
            Some(value) if set >= leading_nulls || !choices.contains(&Value::Null) => value.clone(),
            _ => Value::Null,
        };
        let sets = (0..count)
            .map(|set| line.params.iter().map(|choices| value(set, choices)).collect())
            .collect();
        Call {
            method,
            sql: self.sql(line),
            sets,
            only_session: matches!(line.kind, Kind::Set | Kind::State),
            partial_in: line.partial_in.clone(),
        }
    }

    /// The line's SQL, with one choice made for each `{a|b}`.
    fn sql(&mut self, line: &Line) -> String {
        let mut sql = String::new();
        let mut rest = line.sql.as_str();
        while let Some((before, after)) = rest.split_once('{')
            && let Some((choices, after)) = after.split_once('}')
        {
            let choices: Vec<_> = choices.split('|').collect();
            sql.extend([before, self.rng.choice(choices).unwrap_or_default()]);
            rest = after;
        }
        sql + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_and_a_number_decide_the_script() {
        for flavor in Flavor::ALL {
            let topics = Topics::of(flavor).unwrap();
            let script = |seed, number| generate(&topics, seed, number, 50, true);
            assert_eq!(script(1, 2), script(1, 2));
            assert_ne!(script(1, 2), script(2, 2));
            assert_ne!(script(1, 2), script(1, 3));
        }
    }
}
