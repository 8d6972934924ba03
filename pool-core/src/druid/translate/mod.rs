//! From one data source's keys to a pool's settings.

mod filters;
mod table;

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use self::table::{Form, Row, Zero};
use super::file::fold;
use super::keys::{Given, PoolKeys};
use crate::sql::Dialect;
use crate::target::Protocol;

const NO_COUNTERPART: &str = "not supported: there is no such setting here";
/// Validation queries that only show that the server answers, folded and without spaces.
const PINGS: [&str; 6] =
    ["select1", "select1fromdual", "select'x'", "select'x'fromdual", "/*ping*/", "/*ping*/select1"];

struct Translation<'a> {
    keys: PoolKeys<'a>,
    settings: Value,
}

/// The pool's settings, or why it is left out.
pub(super) fn pool(keys: PoolKeys<'_>) -> Result<Result<Value, &'static str>, String> {
    let mut pool = Translation { keys, settings: Value::Null };
    if let Some(switch) = pool.keys.take("enabled")? {
        if !switch.flag()? {
            pool.keys.note(&switch, "applied: this data source is left out");
            return Ok(Err("it is not enabled"));
        }
        pool.keys.note(&switch, "applied");
    }
    let Some(url) = pool.keys.take("url")? else { return Ok(Err("its url is empty")) };
    let Some(protocol) = Protocol::for_url(&url.text()) else {
        pool.keys.note(
            &url,
            "not supported: this data source is left out, as no linked driver speaks its url",
        );
        return Ok(Err(
            "its url is neither MySQL's nor PostgreSQL's, or its driver crate is not linked",
        ));
    };
    if let Some(name) = pool.keys.name.clone() {
        pool.settings["name"] = name.into();
    }
    pool.password()?;
    pool.url(&url, protocol)?;
    pool.apply(table::POOL)?;
    pool.validation_query()?;
    pool.remove_abandoned()?;
    pool.init_sql(protocol.dialect())?;
    pool.filters()?;
    pool.pass_over_the_known();
    pool.pass_over_all("", NO_COUNTERPART);
    Ok(Ok(pool.settings))
}

impl Translation<'_> {
    /// The value of a dotted setting: null if it is not set.
    fn setting(&mut self, setting: &str) -> &mut Value {
        setting.split('.').fold(&mut self.settings, |table, key| &mut table[key])
    }

    fn apply(&mut self, rows: &[Row]) -> Result<(), String> {
        for &(path, form, setting) in rows {
            let Some(given) = self.keys.take(path)? else { continue };
            let note = match convert(&given, form)? {
                None => format!("no effect: it sets no limit, so {setting} is left as it is"),
                Some(_) if !self.setting(setting).is_null() => {
                    format!("no effect: another key sets {setting}")
                }
                Some(value) => {
                    let note = match form {
                        Form::Text => format!("applied as {setting}"),
                        _ => format!("applied as {setting} = {value}"),
                    };
                    *self.setting(setting) = value;
                    note
                }
            };
            self.keys.note(&given, note);
        }
        Ok(())
    }

    /// A flag whose meaning is all in what the caller does with it.
    fn switch(
        &mut self,
        path: &str,
        when_on: &str,
        when_off: &str,
    ) -> Result<Option<bool>, String> {
        let Some(given) = self.keys.take(path)? else { return Ok(None) };
        let is_on = given.flag()?;
        self.keys.note(&given, if is_on { when_on } else { when_off });
        Ok(Some(is_on))
    }

    fn pass_over_all(&mut self, prefix: &str, note: &str) {
        for path in self.keys.paths_under(prefix) {
            self.keys.pass_over(&path, note);
        }
    }

    fn pass_over_the_known(&mut self) {
        for (paths, note) in table::WITHOUT_EFFECT {
            for path in paths.split(' ') {
                self.keys.pass_over(path, note);
                self.pass_over_all(&format!("{path}."), note);
            }
        }
    }

    fn password(&mut self) -> Result<(), String> {
        const ENCRYPTED: &str = "not supported: the password is encrypted, and is left out; set password or password_file";
        let decrypts =
            self.switch("connectproperties.config.decrypt", ENCRYPTED, "no effect: it is off")?;
        let has_key = self.keys.take("publickey")?.inspect(|key| self.keys.note(key, ENCRYPTED));
        self.pass_over_all("connectproperties.config.", NO_COUNTERPART);
        let Some(given) = self.keys.take("password")? else { return Ok(()) };
        // Not trimmed: Java keeps a password's trailing spaces too.
        let password = given.values.join(",");
        let is_wrapped = password.starts_with("ENC(") && password.trim_end().ends_with(')');
        if decrypts == Some(true) || has_key.is_some() || is_wrapped {
            self.keys.note(&given, ENCRYPTED);
        } else {
            let has_spaces = password.trim() != password;
            let spaces = if has_spaces { ", with the spaces at its edge, as in Java" } else { "" };
            self.keys.note(&given, format!("applied as password{spaces}"));
            self.settings["password"] = password.into();
        }
        Ok(())
    }

    /// The driver's properties are the same as its URL's parameters.
    fn url(&mut self, given: &Given, protocol: &Protocol) -> Result<(), String> {
        let mut url = given.text();
        let parse =
            |url: &str, key: &str| protocol.parse(url).map_err(|error| format!("{key}: {error}"));
        let mut target = parse(&url, &given.key)?;
        for path in self.keys.paths_under("connectproperties.") {
            let Some(property) = self.keys.take(&path)? else { continue };
            let name =
                property.key.rsplit(['.', '[']).next().unwrap_or_default().trim_end_matches(']');
            let value = property.text();
            let separator = if url.contains('?') { '&' } else { '?' };
            let longer =
                format!("{url}{separator}{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
            // Druid's own properties travel here too. Any other may be one that asks for TLS.
            if fold(&property.key)
                .rsplit_once("properties.")
                .is_some_and(|(_, name)| name.contains('.'))
            {
                self.keys.note(&property, NO_COUNTERPART);
                continue;
            }
            (target, url) = (parse(&longer, &property.key)?, longer);
            self.keys.note(&property, "applied as a parameter of url");
        }
        self.keys.note(given, "applied as url");
        for note in target.notes.into_iter().chain(target.difference_from_jdbc.map(str::to_owned)) {
            self.keys.note(given, note);
        }
        self.settings["url"] = url.into();
        Ok(())
    }

    fn validation_query(&mut self) -> Result<(), String> {
        let Some(given) = self.keys.take("validationquery")? else { return Ok(()) };
        if PINGS.contains(&fold(&given.text()).replace([' ', ';'], "").as_str()) {
            self.keys.note(&given, "translated to a protocol ping");
        } else {
            self.keys.note(&given, "applied as validation_query");
            self.settings["validation_query"] = given.text().into();
        }
        Ok(())
    }

    fn remove_abandoned(&mut self) -> Result<(), String> {
        let when_on = "applied as remove_abandoned, which counts from a connection's last use";
        if self.switch("removeabandoned", when_on, "applied: remove_abandoned stays off")?
            != Some(true)
        {
            self.pass_over_all("removeabandoned", "no effect: removeAbandoned is off");
            return Ok(());
        }
        self.apply(table::ABANDONED)?;
        if self.setting("remove_abandoned").is_null() {
            self.settings["remove_abandoned"] = "5m".into();
        }
        Ok(())
    }

    fn init_sql(&mut self, dialect: Dialect) -> Result<(), String> {
        const APPLIED: &str = "applied in init_sql";
        let set = match dialect {
            Dialect::MySql => "SET SESSION TRANSACTION",
            _ => "SET SESSION CHARACTERISTICS AS TRANSACTION",
        };
        let mut statements = Vec::new();
        if let Some(given) = self.keys.take("defaulttransactionisolation")? {
            // The constants of java.sql.Connection.
            let level = match given.number()? {
                1 => "READ UNCOMMITTED",
                2 => "READ COMMITTED",
                4 => "REPEATABLE READ",
                8 => "SERIALIZABLE",
                _ => return Err(format!("{}: expected 1, 2, 4 or 8", given.key)),
            };
            statements.push(format!("{set} ISOLATION LEVEL {level}"));
            self.keys.note(&given, APPLIED);
        }
        if self.switch("defaultreadonly", APPLIED, "no effect: it is the default")? == Some(true) {
            statements.push(format!("{set} READ ONLY"));
        }
        let manual = "not supported: a statement outside a transaction commits at once";
        self.switch("defaultautocommit", "no effect: it is the default", manual)?;
        for (path, separator) in [("connectioninitsqls", ','), ("initconnectionsqls", ';')] {
            let Some(given) = self.keys.take(path)? else { continue };
            match &given.values[..] {
                [text] if !given.is_list => {
                    statements.extend(text.split(separator).map(|sql| sql.trim().to_owned()))
                }
                list => statements.extend_from_slice(list),
            }
            self.keys.note(&given, APPLIED);
        }
        if !statements.is_empty() {
            self.settings["init_sql"] = statements.into();
        }
        Ok(())
    }
}

/// `None` leaves the setting as it is.
fn convert(given: &Given, form: Form) -> Result<Option<Value>, String> {
    let time = |time| Value::from(humantime::format_duration(time).to_string());
    let limit = |zero, write: &dyn Fn(u64) -> Value| {
        Ok(match (u64::try_from(given.number()?), zero) {
            (Ok(count @ 1..), _) => Some(write(count)),
            (_, Zero::Off) => Some("off".into()),
            (_, Zero::Default) => None,
        })
    };
    match form {
        Form::Text => Ok(Some(given.text().into())),
        Form::Flag => Ok(Some(given.flag()?.into())),
        Form::Opposite => Ok(Some((!given.flag()?).into())),
        Form::Count => match u64::try_from(given.number()?) {
            Ok(count) => Ok(Some(count.into())),
            Err(_) => Err(format!("{}: it must not be negative", given.key)),
        },
        Form::Limit(zero) => limit(zero, &Value::from),
        Form::Millis(zero) => limit(zero, &|count| time(Duration::from_millis(count))),
        Form::Seconds(zero) => limit(zero, &|count| time(Duration::from_secs(count))),
    }
}
