//! The pool's logic, on the fake driver and under paused time.

mod borrowing;
mod closing;
mod control;
mod filter_choice;
mod filter_hooks;
mod holders;
mod maintenance;
mod model;
mod outages;
mod recovery;
mod sorters;
mod standard_sql;
mod startup;
mod stress;
mod support;
mod validation;
