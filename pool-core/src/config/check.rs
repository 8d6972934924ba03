//! Start-up's refusal of impossible settings.

use std::time::Duration;

use humantime::format_duration;

use crate::{Config, Error, Result};

/// Far above what any server accepts; it keeps a typo from allocating gigabytes of slots.
const MAX_CONNECTIONS: usize = 65_535;

/// Checks a pool's size, at start-up and when it is changed.
pub(crate) fn check_max_active(max_active: usize, min_idle: usize) -> Result<()> {
    if !(1..=MAX_CONNECTIONS).contains(&max_active) {
        return Err(Error::config(format!(
            "max_active = {max_active} is impossible: it must be from 1 to {MAX_CONNECTIONS}"
        )));
    }
    not_above_max_active("min_idle", min_idle, max_active)
}

fn not_above_max_active(key: &str, count: usize, max_active: usize) -> Result<()> {
    if count > max_active {
        return Err(Error::config(format!(
            "{key} = {count} is more than max_active = {max_active}"
        )));
    }
    Ok(())
}

impl Config {
    pub(crate) fn check(&self) -> Result<()> {
        check_max_active(self.max_active, self.min_idle)?;
        not_above_max_active("initial_size", self.initial_size, self.max_active)?;
        self.check_no_limit_is_zero()?;
        crate::catalog::check_patterns(&self.clean_functions)?;

        if let (Some(warn), Some(take)) = (self.leak_threshold, self.remove_abandoned)
            && warn > take
            && self.leak_threshold != Self::default().leak_threshold
        {
            return Err(Error::config(format!(
                "leak_threshold = {} is longer than remove_abandoned = {}, so it would never warn",
                format_duration(warn),
                format_duration(take),
            )));
        }
        if self.validation_query.as_ref().is_some_and(|sql| sql.trim().is_empty()) {
            return Err(Error::config(
                "validation_query is empty: leave it out to validate by ping",
            ));
        }
        if self.validation_query.is_some() && self.validator.is_some() {
            return Err(Error::config("validation_query and a validator are both set: choose one"));
        }
        let sources = [
            ("password", self.password.is_some()),
            ("password_file", self.password_file.is_some()),
            ("a credentials provider", self.credentials.is_some()),
        ];
        let mut given = sources.into_iter().filter(|&(_, is_set)| is_set);
        if let (Some((one, _)), Some((other, _))) = (given.next(), given.next()) {
            return Err(Error::config(format!("{one} and {other} are both set: choose one")));
        }
        Ok(())
    }

    /// Other pools read 0 as "no limit"; here it would fail every call.
    pub(crate) fn check_no_limit_is_zero(&self) -> Result<()> {
        let times = [
            ("max_wait", self.max_wait),
            ("connect_timeout", self.connect_limit()),
            ("query_timeout", self.query_timeout),
            ("transaction_query_timeout", self.transaction_query_timeout.flatten()),
            ("read_timeout", self.read_timeout),
            ("validation_timeout", self.validation_timeout),
            ("keep_alive_interval", self.keep_alive_interval),
            ("idle_timeout", self.idle_timeout),
            ("max_lifetime", self.max_lifetime),
            ("leak_threshold", self.leak_threshold),
            ("remove_abandoned", self.remove_abandoned),
            ("cleanup_timeout", self.cleanup_timeout),
        ];
        let counts = [
            ("max_rows", self.max_rows),
            ("max_result_size", self.max_result_size),
            ("max_uses", self.max_uses),
        ];
        let times = times.map(|(key, limit)| (key, limit == Some(Duration::ZERO)));
        let counts = counts.map(|(key, limit)| (key, limit == Some(0)));
        match times.into_iter().chain(counts).find(|&(_, is_zero)| is_zero) {
            Some((key, _)) => Err(Error::config(format!(
                "{key} = 0 is impossible: write \"off\" (None in code) to lift the limit"
            ))),
            None => Ok(()),
        }
    }
}
