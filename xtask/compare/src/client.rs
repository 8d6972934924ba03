//! Runs a borrow's steps on any client, pooled or fresh, and notes each answer.

use std::time::SystemTime;

use async_trait::async_trait;

use crate::database::Names;
use crate::outcome::{ErrorSummary, Outcome};
use crate::script::{Borrow, Call, End, Method, Step, Transaction};

#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) call: Call,
    pub(crate) is_one_call: bool,
    pub(crate) outcome: Outcome,
}

/// What a client needs to know to make a call.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) names: &'a Names,
    /// The value of `Value::Began`.
    pub(crate) began: i64,
    /// How many transactions and savepoints are open.
    pub(crate) depth: usize,
}

/// A pool, a connection or a transaction. The defaults are those of a fresh connection.
#[async_trait(?Send)]
pub(crate) trait Client {
    async fn call(&mut self, call: &Call, context: Context<'_>) -> Outcome;

    async fn together(&mut self, calls: &[Call], context: Context<'_>) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for call in calls {
            outcomes.push(self.call(call, context).await);
        }
        outcomes
    }

    /// Begins one of the pool's `Transaction`s. `None` if SQL text must stand in for that.
    async fn begin<'a>(
        &'a mut self,
    ) -> Option<Result<Box<dyn PoolTransaction + 'a>, ErrorSummary>> {
        None
    }
}

#[async_trait(?Send)]
pub(crate) trait PoolTransaction: Client {
    async fn end(self: Box<Self>, end: End) -> Outcome;
}

pub(crate) async fn run(client: &mut dyn Client, borrow: &Borrow, names: &Names) -> Vec<Answer> {
    let mut runner = Runner {
        context: Context { names, began: now(), depth: 0 },
        is_one_call: matches!(borrow, Borrow::OneCall(_)),
        answers: Vec::new(),
    };
    match borrow {
        Borrow::OneCall(call) => runner.call(client, call).await,
        Borrow::Get(steps) => runner.steps(client, steps).await,
    }
    runner.answers
}

/// The answers of a borrow that got no connection.
pub(crate) fn not_lent(error: pool_core::Error) -> Vec<Answer> {
    let call = Call::new(Method::Text, "(the borrow itself)");
    vec![Answer { call, is_one_call: false, outcome: Outcome::Failed(error.into()) }]
}

fn now() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(i64::MAX)
}

struct Runner<'a> {
    context: Context<'a>,
    is_one_call: bool,
    answers: Vec<Answer>,
}

impl Runner<'_> {
    fn note(&mut self, call: Call, mut outcome: Outcome) {
        outcome.texts_mut().for_each(|text| *text = self.context.names.hide(text));
        self.answers.push(Answer { call, is_one_call: self.is_one_call, outcome });
    }

    fn note_control(&mut self, name: &str, outcome: Outcome) {
        self.note(Call::new(Method::Text, name), outcome);
    }

    async fn call(&mut self, client: &mut dyn Client, call: &Call) {
        let outcome = client.call(call, self.context).await;
        self.note(call.clone(), outcome);
    }

    async fn steps(&mut self, client: &mut dyn Client, steps: &[Step]) {
        for step in steps {
            if self.context.depth == 0 {
                self.context.began = now();
            }
            match step {
                Step::Call(call) => self.call(client, call).await,
                Step::Together(calls) => {
                    let outcomes = client.together(calls, self.context).await;
                    for (call, outcome) in calls.iter().zip(outcomes) {
                        self.note(call.clone(), outcome);
                    }
                }
                Step::Transaction(transaction) => {
                    self.context.depth += 1;
                    Box::pin(self.transaction(client, transaction)).await;
                    self.context.depth -= 1;
                }
            }
        }
    }

    async fn transaction(&mut self, client: &mut dyn Client, transaction: &Transaction) {
        if !transaction.by_sql
            && let Some(begun) = client.begin().await
        {
            match begun {
                Ok(mut inner) => {
                    self.steps(&mut *inner, &transaction.steps).await;
                    let outcome = inner.end(transaction.end).await;
                    self.note_control("(the transaction's end)", outcome);
                }
                Err(failure) => self.note_control("BEGIN", Outcome::Failed(failure)),
            }
            return;
        }
        self.transaction_by_sql(client, transaction).await;
    }

    async fn transaction_by_sql(&mut self, client: &mut dyn Client, transaction: &Transaction) {
        let Transaction { by_sql, steps, end } = transaction;
        let [begin, commit, rollback] = match self.context.depth {
            1 => ["BEGIN", "COMMIT", "ROLLBACK"].map(str::to_owned),
            depth => ["SAVEPOINT", "RELEASE SAVEPOINT", "ROLLBACK TO SAVEPOINT"]
                .map(|verb| format!("{verb} level_{depth}")),
        };
        let begun = self.control(client, &begin).await;
        if begun.is_failure() {
            return self.note_control("BEGIN", begun);
        }
        self.steps(client, steps).await;
        let outcome = match end {
            End::Commit => self.control(client, &commit).await,
            End::Rollback => self.control(client, &rollback).await,
            End::Drop => Outcome::OK,
        };
        // A `Transaction` rolls back when it is dropped, and when it cannot release its savepoint.
        if !by_sql && (*end == End::Drop || (outcome.is_failure() && self.context.depth > 1)) {
            self.control(client, &rollback).await;
        }
        self.note_control("(the transaction's end)", outcome);
    }

    async fn control(&self, client: &mut dyn Client, sql: &str) -> Outcome {
        match client.call(&Call::new(Method::Text, sql), self.context).await {
            Outcome::Done(_) => Outcome::OK,
            other => other,
        }
    }
}
