//! Runs steps, and reports them together at the end.

use std::time::Instant;

use anyhow::{Result, ensure};

#[derive(Default)]
pub(super) struct Summary {
    lines: Vec<String>,
    failed: Vec<String>,
}

impl Summary {
    /// A failure does not stop later steps, so that one run shows all that is wrong.
    pub(super) fn step(&mut self, name: &str, step: impl FnOnce() -> Result<()>) {
        eprintln!("==> {name}");
        let started = Instant::now();
        match step() {
            Ok(()) => self.add(name, "ok", &format!("{:.1} s", started.elapsed().as_secs_f32())),
            Err(error) => {
                self.add(name, "FAILED", &format!("{error:#}"));
                self.failed.push(name.to_owned());
            }
        }
    }

    pub(super) fn skip(&mut self, name: &str, reason: &str) {
        self.add(name, "SKIPPED", reason);
    }

    fn add(&mut self, name: &str, outcome: &str, detail: &str) {
        self.lines.push(format!("  {name:<10}{outcome:<9}{detail}"));
    }

    pub(super) fn finish(self) -> Result<()> {
        eprintln!("\nSummary\n{}", self.lines.join("\n"));
        ensure!(self.failed.is_empty(), "failed: {}", self.failed.join(", "));
        Ok(())
    }
}
