//! Checks that a pooled connection gives the answers that a fresh one would.
//!
//! A script is a generated sequence of borrows. It runs on two databases that start alike: on one
//! through a pool of one connection, on the other through a new bare driver connection for each
//! borrow. The first answer that differs, or a difference in what is stored at the end, is a
//! failure, and the script is shrunk to the few steps that cause it.
//!
//! The statements come from `topics/*.txt`. The differences that are intended are in `known.rs`.

mod client;
mod database;
mod generate;
mod known;
mod mysql;
mod outcome;
mod postgres;
mod print;
mod run;
mod script;
mod shrink;
mod topics;
mod twins;

pub use run::{Plan, Report, run};
