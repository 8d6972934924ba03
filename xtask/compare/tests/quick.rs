//! A short run of the comparison on each server.

use pool_compare::Plan;
use pool_testkit::{Flavor, on_each_server};

async fn a_pooled_connection_answers_as_a_fresh_one(flavor: Flavor) {
    let plan = Plan {
        seed: 1,
        borrows: 900,
        length: 30,
        only_script: None,
        topics: Vec::new(),
        failure_limit: 1,
        outside_change_every: 30,
        concurrency: 3,
        uses_pool: true,
        show_progress: false,
    };
    let report = pool_compare::run(flavor, &plan).await.unwrap();
    assert!(report.is_clean(), "\n{report}");
    assert_eq!(report.borrows(), plan.borrows);
}

on_each_server!(a_pooled_connection_answers_as_a_fresh_one);
