//! From turns to medians, ratios and text.

use std::fmt;
use std::time::Instant;

use serde::Serialize;

use super::{Meter, Role, Target, Unit};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    per_second: f64,
    p99_micros: Option<f64>,
}

impl Turn {
    pub(super) fn of(meters: Vec<Meter>, began: Instant) -> Self {
        let ended = meters.iter().map(|meter| meter.ended).max().unwrap_or(began);
        let operations: u64 = meters.iter().map(|meter| meter.operations).sum();
        let mut latencies: Vec<_> = meters.into_iter().flat_map(|meter| meter.latencies).collect();
        latencies.sort_unstable();
        let p99 = latencies.get(latencies.len() * 99 / 100);
        Self {
            per_second: operations as f64 / (ended - began).as_secs_f64(),
            p99_micros: p99.map(|p99| p99.as_secs_f64() * 1e6),
        }
    }
}

pub(crate) fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

#[derive(Debug, Serialize)]
struct Entry {
    name: String,
    role: Role,
    per_second: f64,
    p99_micros: Option<f64>,
    #[serde(skip)]
    turns: Vec<Turn>,
}

#[derive(Debug, Serialize)]
struct Ratio {
    best: String,
    /// The median, over the rounds, of our speed divided by theirs.
    ratio: f64,
    met: Option<bool>,
    #[serde(flatten)]
    target: Target,
}

#[derive(Debug, Serialize)]
pub(crate) struct Outcome {
    name: String,
    unit: Unit,
    contenders: Vec<Entry>,
    ratios: Vec<Ratio>,
    added_nanos: Option<f64>,
}

impl Outcome {
    pub(super) fn new(
        name: &str,
        unit: Unit,
        targets: &[Target],
        contenders: Vec<(String, Role, Vec<Turn>)>,
    ) -> Self {
        let entry = |(name, role, turns): (String, Role, Vec<Turn>)| Entry {
            name,
            role,
            per_second: median(turns.iter().map(|turn| turn.per_second)).unwrap_or_default(),
            p99_micros: median(turns.iter().filter_map(|turn| turn.p99_micros)),
            turns,
        };
        let contenders: Vec<_> = contenders.into_iter().map(entry).collect();
        let best = |role| {
            contenders
                .iter()
                .filter(|entry| entry.role == role)
                .max_by(|a, b| a.per_second.total_cmp(&b.per_second))
        };
        let ratio = |&target: &Target| {
            let (ours, theirs) = (best(Role::Ours)?, best(target.against)?);
            let ratio = median(
                ours.turns
                    .iter()
                    .zip(&theirs.turns)
                    .map(|(ours, theirs)| ours.per_second / theirs.per_second),
            )?;
            Some(Ratio {
                best: theirs.name.clone(),
                ratio,
                met: target.must.map(|must| ratio >= must),
                target,
            })
        };
        let added = |threads: u32| {
            let turns = best(Role::Ours)?.turns.iter().zip(&best(Role::Bare)?.turns);
            median(turns.map(|(ours, bare)| {
                f64::from(threads) * (1e9 / ours.per_second - 1e9 / bare.per_second)
            }))
        };
        Self {
            added_nanos: if let Unit::Added { threads, .. } = unit { added(threads) } else { None },
            name: name.to_owned(),
            unit,
            ratios: targets.iter().filter_map(ratio).collect(),
            contenders,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.name)?;
        for Entry { name, per_second, p99_micros, .. } in &self.contenders {
            match self.unit {
                Unit::Nanos => write!(f, "  {name:<44}{:>10.1} ns", 1e9 / per_second)?,
                Unit::Added { threads, .. } => {
                    write!(f, "  {name:<44}{:>10.1} ns", f64::from(threads) * 1e9 / per_second)?
                }
                Unit::Calls => write!(f, "  {name:<44}{per_second:>10.0} /s")?,
                Unit::Rows(rows) => {
                    write!(f, "  {name:<44}{:>10.0} rows/s", per_second * f64::from(rows))?
                }
            }
            match p99_micros {
                Some(p99) => writeln!(f, "   p99 {:>8.3} ms", p99 / 1000.0)?,
                None => writeln!(f)?,
            }
        }
        if let (Some(added), Unit::Added { must, goal, .. }) = (self.added_nanos, self.unit) {
            write!(f, "  => adds {added:.0} ns")?;
            if let (Some(must), Some(goal)) = (must, goal) {
                write!(f, "; at most {must} ns: {}; goal {goal} ns", verdict(added <= must))?;
            }
            writeln!(f)?;
        }
        for Ratio { best, ratio, met, target } in &self.ratios {
            write!(f, "  => {ratio:.2}x {best}")?;
            if let (Some(must), Some(met)) = (target.must, met) {
                write!(f, "; must reach {must}x: {}", verdict(*met))?;
            }
            match target.goal {
                Some(goal) => writeln!(f, "; goal {goal}x")?,
                None => writeln!(f)?,
            }
        }
        Ok(())
    }
}
