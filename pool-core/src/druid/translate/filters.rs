//! Which filters a data source turns on, and their settings.

use super::{Translation, table};
use crate::config::units::split_names;

/// Druid's aliases, lower-cased, and the filter that does each one's job.
const ALIASES: [(&str, &str); 9] = [
    ("stat", "stat"),
    ("default", "stat"),
    ("mergestat", "stat"),
    ("wall", "wall"),
    ("slf4j", "log"),
    ("log4j", "log"),
    ("log4j2", "log"),
    ("commonslog", "log"),
    ("commonlogging", "log"),
];

fn filter_for(name: &str) -> Option<&'static str> {
    // A class's name does as well as an alias.
    let name = name.rsplit('.').next().unwrap_or(name).to_lowercase();
    let name =
        ["logfilter", "filter"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map(|&(_, filter)| filter)
}

impl Translation<'_> {
    /// Always sets `filters`, or a Cargo feature would turn on a wall that the file leaves off.
    pub(super) fn filters(&mut self) -> Result<(), String> {
        let mut chain = Vec::new();
        let mut add = |filter| {
            if !chain.contains(&filter) {
                chain.push(filter);
            }
        };
        if let Some(given) = self.keys.take("filters")? {
            let names = given.text();
            let names = split_names(names.trim_start_matches('!'));
            let (known, unknown): (Vec<_>, Vec<_>) =
                names.partition(|name| filter_for(name).is_some());
            known.into_iter().filter_map(filter_for).for_each(&mut add);
            self.keys.note(&given, "applied as filters; each needs its Cargo feature");
            if !unknown.is_empty() {
                self.keys.note(&given, format!("not supported, and left out: {unknown:?}"));
            }
        }
        for (alias, filter) in ALIASES {
            let when_on = format!("applied: filters has {filter}, which needs its Cargo feature");
            if self.switch(&format!("{alias}.enabled"), &when_on, "applied: it adds no filter")?
                == Some(true)
            {
                add(filter);
            }
        }
        self.settings["filters"] = chain.join(",").into();

        for (alias, filter) in ALIASES.iter().filter(|(_, filter)| !chain.contains(filter)) {
            let note = format!(
                "no effect: the file does not turn the {filter} filter on, so it stays off"
            );
            self.pass_over_all(&format!("{alias}."), &note);
        }
        self.apply(table::FILTERS)?;
        let mut denied = Vec::new();
        for &(path, kind) in table::STATEMENTS {
            let denies = format!("applied: filter.wall.deny_statements has {kind}");
            if self.switch(path, "no effect: it is the default", &denies)? == Some(false) {
                denied.push(kind);
            }
        }
        if !denied.is_empty() {
            *self.setting("filter.wall.deny_statements") = denied.into();
        }
        let logs = "applied as filter.wall.mode = \"audit\"";
        if self.switch("wall.throwexception", "no effect: it is the default", logs)? == Some(false)
        {
            *self.setting("filter.wall.mode") = "audit".into();
        }
        Ok(())
    }
}
