//! Shrinks a failing script by removing parts of it for as long as it still fails.

use std::mem::take;
use std::ops::Range;

use crate::script::{Borrow, Call, Event, Method, Script, Step};

/// A kind of part that can be removed.
#[derive(Clone, Copy)]
enum Part {
    /// Each costs a wait, so they go first.
    OutsideChange,
    Event,
    Setup,
    Step,
    /// The beginning and end of a transaction, whose steps stay.
    Nesting,
    /// A batch's set of parameters, or one of the calls that are awaited together.
    Member,
}

/// Stops when no single part can go, or when `fails` gives `None`.
pub(crate) async fn shrink(
    mut script: Script,
    mut fails: impl AsyncFnMut(&Script) -> Option<bool>,
) -> Script {
    use Part::{Event, Member, Nesting, OutsideChange, Setup, Step};
    let mut passed = Vec::new();
    loop {
        let before = script.clone();
        for part in [OutsideChange, Event, Step, Nesting, Member, Setup] {
            let mut size = count(&script, part);
            while size > 0 {
                // From the end, since a later part may need an earlier one.
                let mut end = count(&script, part);
                while end > 0 {
                    let start = end.saturating_sub(size);
                    let (smaller, _) = without(&script, part, start..end);
                    if smaller != script && !passed.contains(&smaller) {
                        match fails(&smaller).await {
                            Some(true) => script = smaller,
                            Some(false) => passed.push(smaller),
                            None => return script,
                        }
                    }
                    end = start;
                }
                size = (size / 2).min(count(&script, part));
            }
        }
        if script == before {
            return script;
        }
    }
}

fn count(script: &Script, part: Part) -> usize {
    without(script, part, 0..0).1
}

/// The script without the parts of these numbers, and how many parts it had.
fn without(script: &Script, part: Part, numbers: Range<usize>) -> (Script, usize) {
    let mut script = script.clone();
    let mut remover = Remover { part, numbers, seen: 0 };
    match part {
        Part::Event => script.events.retain(|_| remover.keeps()),
        Part::Setup => {
            script.setup.retain(|_| remover.keeps());
            script.url.retain(|_| remover.keeps());
            script.dml_only = script.dml_only && remover.keeps();
        }
        _ => script.events.retain_mut(|event| remover.edit_event(event)),
    }
    (script, remover.seen)
}

struct Remover {
    part: Part,
    numbers: Range<usize>,
    seen: usize,
}

impl Remover {
    /// Counts one part, and says whether it stays.
    fn keeps(&mut self) -> bool {
        self.seen += 1;
        !self.numbers.contains(&(self.seen - 1))
    }

    /// False if nothing is left of the event.
    fn edit_event(&mut self, event: &mut Event) -> bool {
        match event {
            Event::Outside(changes) => {
                if let Part::OutsideChange = self.part {
                    changes.retain(|_| self.keeps());
                }
                !changes.is_empty()
            }
            Event::Borrow(Borrow::OneCall(call)) => self.edit_call(call),
            Event::Borrow(Borrow::Get(steps)) => {
                self.edit_steps(steps);
                !steps.is_empty()
            }
        }
    }

    fn edit_call(&mut self, call: &mut Call) -> bool {
        if let (Part::Member, Method::Batch | Method::CopyIn) = (self.part, call.method) {
            call.sets.retain(|_| self.keeps());
        }
        !call.sets.is_empty()
    }

    fn edit_steps(&mut self, steps: &mut Vec<Step>) {
        for mut step in take(steps) {
            let is_left = match &mut step {
                Step::Call(call) => self.edit_call(call),
                Step::Together(calls) => {
                    if let Part::Member = self.part {
                        calls.retain(|_| self.keeps());
                    }
                    !calls.is_empty()
                }
                Step::Transaction(transaction) => {
                    self.edit_steps(&mut transaction.steps);
                    true
                }
            };
            match (self.part, step) {
                _ if !is_left => {}
                (Part::Step, _) if !self.keeps() => {}
                (Part::Nesting, Step::Transaction(transaction))
                    if !transaction.steps.iter().any(needs_transaction) && !self.keeps() =>
                {
                    steps.extend(transaction.steps);
                }
                (_, Step::Together(calls)) if calls.len() == 1 => {
                    steps.extend(calls.into_iter().map(Step::Call));
                }
                (_, step) => steps.push(step),
            }
        }
    }
}

/// Outside a transaction, the pool cancels a dropped stream's statement, and a savepoint that is
/// left open would become a transaction that the later steps run in.
fn needs_transaction(step: &Step) -> bool {
    match step {
        Step::Call(call) => call.method == Method::FirstRow,
        Step::Together(_) => false,
        Step::Transaction(inner) => inner.is_left_open(),
    }
}

#[cfg(test)]
mod tests {
    use pool_testkit::Flavor;

    use super::*;
    use crate::generate::generate;
    use crate::script::{End, Transaction};
    use crate::topics::Topics;

    fn text(sql: &str) -> Step {
        Step::Call(Call::new(Method::Text, sql))
    }

    fn transaction(steps: Vec<Step>) -> Step {
        Step::Transaction(Transaction { by_sql: false, steps, end: End::Commit })
    }

    fn get(steps: Vec<Step>) -> Event {
        Event::Borrow(Borrow::Get(steps))
    }

    fn noise() -> Script {
        generate(&Topics::of(Flavor::Postgres).unwrap(), 1, 0, 200, true)
    }

    #[tokio::test]
    async fn only_the_steps_that_cause_the_failure_stay() {
        let mut script = noise();
        let nested = transaction(vec![text("x"), transaction(vec![text("cause"), text("y")])]);
        script.events.insert(20, get(vec![nested]));
        script.events.insert(150, get(vec![text("effect"), text("z")]));
        let mut runs = 0;
        let shrunk = shrink(script, async |script| {
            runs += 1;
            let text = script.to_string();
            Some(text.split_once("text: cause").is_some_and(|(_, rest)| rest.contains("effect")))
        })
        .await;
        assert_eq!(shrunk.to_string(), "pool.get\n    text: cause\npool.get\n    text: effect\n");
        assert!(runs < 80, "{runs} runs");
    }

    #[tokio::test]
    async fn a_batch_keeps_the_sets_that_matter() {
        let sets = (0..30).map(|number| vec![crate::script::Value::Int(number)]).collect();
        let batch = Call { sets, ..Call::new(Method::Batch, "insert") };
        let events = vec![Event::Borrow(Borrow::OneCall(batch))];
        let shrunk = shrink(Script { events, ..Script::default() }, async |script| {
            Some(["[7]", "[22]"].iter().all(|set| script.to_string().contains(set)))
        })
        .await;
        assert_eq!(shrunk.to_string(), "pool.batch: insert [7] [22]\n");
    }

    #[tokio::test]
    async fn a_dropped_stream_stays_in_its_transaction() {
        let stream = Step::Call(Call::new(Method::FirstRow, "rows"));
        let script = Script { events: vec![get(vec![transaction(vec![stream])])], ..noise() };
        let fails = async |script: &Script| Some(script.to_string().contains("one row: rows"));
        assert_eq!(shrink(script.clone(), fails).await.events, script.events);
    }

    #[tokio::test]
    async fn giving_up_keeps_the_last_script_that_failed() {
        assert_eq!(shrink(noise(), async |_| None).await, noise());
    }
}
