//! A pool's settings, and the serde helpers that give a filter's settings the same forms.

mod check;
mod lenient;
pub mod units;
mod written;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub(crate) use self::check::check_max_active;
pub(crate) use self::lenient::from_value;
use crate::filter::{Filter, FilterList};
use crate::session::credentials::{Provider, ProviderError};
use crate::sorter::Sorter;
use crate::target::{self, DbType, Secret};
use crate::{Error, Login, LoginRequest, Result, Validator};

/// When a returned connection's session is put back to its state after `init_sql`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SessionReset {
    /// After a statement that is not known to leave the session clean.
    #[default]
    WhenDirty,
    /// After every borrow that ran a statement: for schemas whose triggers or views change sessions.
    Always,
    /// Never. Open transactions are still rolled back.
    Never,
}

/// Declares each setting once: its field, its default and its setter.
macro_rules! settings {
    ($(
        $(#[doc = $doc:literal])+
        $(#[serde($($serde:tt)*)])?
        $name:ident: $type:ty = $default:expr, |$value:ident: $given:ty| $convert:expr;
    )*) => {
        /// A pool's settings: built with setters, or read from any self-describing serde format.
        ///
        /// Durations are written `"30s"`, and `"off"` (`None` in code) lifts a limit. An unknown key
        /// is an error. `Debug` and `Serialize` show no URL, password or SQL.
        ///
        /// ```
        /// # use std::time::Duration;
        /// let config = pool_core::Config::new("postgres://app@localhost/shop")
        ///     .max_active(16)
        ///     .query_timeout(Duration::from_secs(5));
        /// ```
        #[derive(Clone)]
        #[must_use]
        pub struct Config {
            $($(#[doc = $doc])+ pub $name: $type,)*
            /// Each filter's own settings, by the filter's name.
            pub filter: BTreeMap<String, Value>,
            pub(crate) filters: FilterList,
            pub(crate) sorters: Vec<Arc<dyn Sorter>>,
            pub(crate) validator: Option<Arc<dyn Validator>>,
            pub(crate) credentials: Option<Provider>,
        }

        /// Derived on `Config` itself, this would add public functions that hide the traits' own.
        #[derive(Serialize, Deserialize)]
        #[serde(remote = "Config", default = "Config::default", deny_unknown_fields)]
        struct Fields {
            $($(#[serde($($serde)*)])? $name: $type,)*
            #[serde(skip_serializing)]
            filter: BTreeMap<String, Value>,
            filters: FilterList,
            #[serde(skip)]
            sorters: Vec<Arc<dyn Sorter>>,
            #[serde(skip)]
            validator: Option<Arc<dyn Validator>>,
            #[serde(skip)]
            credentials: Option<Provider>,
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    $($name: $default,)*
                    filter: BTreeMap::new(),
                    filters: FilterList::default(),
                    sorters: Vec::new(),
                    validator: None,
                    credentials: None,
                }
            }
        }

        impl Config {
            $($(#[doc = $doc])+ pub fn $name(mut self, $value: $given) -> Self {
                self.$name = $convert;
                self
            })*
        }
    };
}

const fn seconds(count: u64) -> Option<Duration> {
    Some(Duration::from_secs(count))
}

settings! {
    /// Where the server is: a native, libpq or JDBC URL.
    #[serde(skip_serializing)]
    url: String = String::new(), |url: impl Into<String>| url.into();
    /// The login's name, in place of the URL's.
    user: Option<String> = None, |user: impl Into<String>| Some(user.into());
    /// The login's password, in place of the URL's.
    #[serde(skip_serializing)]
    password: Option<Secret> = None, |password: impl Into<Secret>| Some(password.into());
    /// A file that holds the password, in place of the URL's. It is read for each new connection.
    password_file: Option<PathBuf> = None, |path: impl Into<PathBuf>| Some(path.into());
    /// The pool's name in errors, logs and reports. By default `pool-` and its id.
    name: Option<String> = None, |name: impl Into<String>| Some(name.into());
    /// The kind of database, which chooses the sorter. By default it comes from the URL.
    db_type: Option<DbType> = None, |db_type: DbType| Some(db_type);

    /// Connections to open at start-up.
    initial_size: usize = 0, |count: usize| count;
    /// Idle connections to keep ready, as far as `max_active` allows.
    min_idle: usize = 0, |count: usize| count;
    /// The most connections, counting those being opened, checked, cleaned or closed.
    max_active: usize = 8, |count: usize| count;
    /// One deadline for a whole borrow: queue, validation and connect.
    #[serde(with = "units::time_limit")]
    max_wait: Option<Duration> = seconds(30), |limit: impl Into<Option<Duration>>| limit.into();
    /// Refuse a borrower at once when this many are waiting for a connection to come back.
    #[serde(with = "units::count_limit")]
    max_waiters: Option<u64> = None, |limit: impl Into<Option<u64>>| limit.into();
    /// Refuse a borrower at once while connects keep failing.
    fail_fast: bool = false, |on: bool| on;
    /// The limit on DNS, TCP, TLS, login and `init_sql` together. By default the URL's, or else 10 s.
    #[serde(with = "units::unset_or_time_limit")]
    connect_timeout: Option<Option<Duration>> = None, |limit: impl Into<Option<Duration>>| Some(limit.into());

    /// From sending a statement to its first row, or to its end if it has none.
    #[serde(with = "units::time_limit")]
    query_timeout: Option<Duration> = seconds(30), |limit: impl Into<Option<Duration>>| limit.into();
    /// Takes the place of `query_timeout` inside a transaction, if set.
    #[serde(with = "units::unset_or_time_limit")]
    transaction_query_timeout: Option<Option<Duration>> = None, |limit: impl Into<Option<Duration>>| Some(limit.into());
    /// From the first row to the last, the caller's time between rows included.
    #[serde(with = "units::time_limit")]
    read_timeout: Option<Duration> = seconds(10), |limit: impl Into<Option<Duration>>| limit.into();
    /// The most rows that a statement may give. More is an error, never a shortened result.
    #[serde(with = "units::count_limit")]
    max_rows: Option<u64> = None, |limit: impl Into<Option<u64>>| limit.into();
    /// The most bytes that a collecting call may hold. Streams are not bound by it.
    #[serde(with = "units::size_limit")]
    max_result_size: Option<u64> = Some(256 << 20), |limit: impl Into<Option<u64>>| limit.into();

    /// Validate a connection at borrow once it has been idle for `validate_after_idle`.
    test_while_idle: bool = true, |on: bool| on;
    /// The idleness after which `test_while_idle` validates. By default the driver chooses.
    #[serde(with = "units::unset_or_time_limit")]
    validate_after_idle: Option<Option<Duration>> = None, |limit: impl Into<Option<Duration>>| Some(limit.into());
    /// Validate at every borrow.
    test_on_borrow: bool = false, |on: bool| on;
    /// Validate at every return, off the borrower's path.
    test_on_return: bool = false, |on: bool| on;
    /// Validate with this statement in place of a protocol ping.
    #[serde(skip_serializing)]
    validation_query: Option<String> = None, |sql: impl Into<String>| Some(sql.into());
    /// The limit on one validation.
    #[serde(with = "units::time_limit")]
    validation_timeout: Option<Duration> = seconds(1), |limit: impl Into<Option<Duration>>| limit.into();

    /// Validate an idle connection this often, so that firewalls and the server keep it.
    #[serde(with = "units::time_limit")]
    keep_alive_interval: Option<Duration> = seconds(120), |limit: impl Into<Option<Duration>>| limit.into();
    /// Close a connection that nobody has borrowed for this long, down to `min_idle`.
    #[serde(with = "units::time_limit")]
    idle_timeout: Option<Duration> = seconds(600), |limit: impl Into<Option<Duration>>| limit.into();
    /// Retire a connection at this age, less up to a fifth, drawn once for each.
    #[serde(with = "units::time_limit")]
    max_lifetime: Option<Duration> = seconds(1800), |limit: impl Into<Option<Duration>>| limit.into();
    /// Retire a connection after this many borrows.
    #[serde(with = "units::count_limit")]
    max_uses: Option<u64> = None, |limit: impl Into<Option<u64>>| limit.into();
    /// Warn, with the borrow site, when a borrower leaves its connection unused for this long.
    #[serde(with = "units::time_limit")]
    leak_threshold: Option<Duration> = seconds(60), |limit: impl Into<Option<Duration>>| limit.into();
    /// Take a connection back when its borrower leaves it unused for this long.
    #[serde(with = "units::time_limit")]
    remove_abandoned: Option<Duration> = None, |limit: impl Into<Option<Duration>>| limit.into();
    /// The limit on each step of recovering a connection: cancel, rollback, reset, graceful close.
    #[serde(with = "units::time_limit")]
    cleanup_timeout: Option<Duration> = seconds(1), |limit: impl Into<Option<Duration>>| limit.into();
    /// How long `close` waits for borrowers before it ends their sessions.
    #[serde(with = "units::time_limit")]
    close_timeout: Option<Duration> = seconds(5), |limit: impl Into<Option<Duration>>| limit.into();

    /// When a returned connection's session is reset.
    session_reset: SessionReset = SessionReset::WhenDirty, |when: SessionReset| when;
    /// Functions that leave the session as it was, although the catalog cannot show that: `name` or
    /// `schema.name`, with `*` for any run of characters. Calling them needs no reset.
    #[serde(deserialize_with = "units::names")]
    clean_functions: Vec<String> = Vec::new(), |names: impl IntoIterator<Item = impl Into<String>>| names.into_iter().map(Into::into).collect();
    /// Statements to run on each new connection and after each reset.
    #[serde(skip_serializing, deserialize_with = "units::one_or_many")]
    init_sql: Vec<String> = Vec::new(), |statements: impl IntoIterator<Item = impl Into<String>>| statements.into_iter().map(Into::into).collect();
    /// Prepared statements to keep on each connection; 0 keeps none. By default the driver chooses.
    statement_cache_size: Option<usize> = None, |count: usize| Some(count);

    /// Leave out the filters that are registered for auto-load.
    skip_auto_load: bool = false, |on: bool| on;
    /// Share one table of statement statistics with the other pools that set this.
    global_stats: bool = false, |on: bool| on;
}

impl Config {
    /// The default settings, for the server at `url`.
    pub fn new(url: impl Into<String>) -> Self {
        Self::default().url(url)
    }

    /// The default settings, for the server that `DATABASE_URL` names, with the variables of the
    /// drivers that are linked: pool-postgres reads libpq's `PG*`.
    ///
    /// # Errors
    /// If none of the variables is set, or one asks for what cannot be done.
    pub fn from_env() -> Result<Self> {
        // A value that is not Unicode must not pass for an unset variable.
        let get = |name: &str| std::env::var_os(name).map(|it| it.to_string_lossy().into_owned());
        let url = target::url_from_env(get);
        url.map(Self::new).map_err(|error| Error::config(error.to_string()))
    }

    /// Adds filters by name or alias, as in `"stat,wall"`. Once this is called, even with `""`, Cargo
    /// features alone add no filter. A leading `!` first clears what was added before.
    pub fn filters(mut self, names: &str) -> Self {
        self.filters.add_names(names);
        self
    }

    /// Adds a filter that you made yourself. It takes the place of a registered one of that name.
    /// Pools that are started from clones of this `Config` share the instance.
    pub fn filter(mut self, name: impl Into<String>, filter: Arc<dyn Filter>) -> Self {
        self.filters.add_instance(name.into(), filter);
        self
    }

    /// Sets one of a filter's own settings, as `filter.<name>.<key>` does in a file.
    ///
    /// ```
    /// let config = pool_core::Config::default().filter_setting("log", "results", false);
    /// ```
    pub fn filter_setting(mut self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        let settings = self.filter.entry(name.to_owned()).or_default();
        if !settings.is_object() {
            *settings = Value::Object(serde_json::Map::new());
        }
        settings[key] = value.into();
        self
    }

    /// Asks `provider` whom to log in as, for each new connection and within `connect_timeout`. After
    /// a refused login it is asked again, with [`refresh`](LoginRequest::refresh) set. The text of
    /// its error reaches the borrower, but no log or report.
    ///
    /// ```
    /// # async fn token_for(host: String) -> std::io::Result<String> { Ok(host) }
    /// use pool_core::{Config, Login};
    ///
    /// let config = Config::new("postgres://app@localhost/shop").credentials(|request| async move {
    ///     Ok(Login::password(token_for(request.host.to_string()).await?))
    /// });
    /// ```
    pub fn credentials<F>(
        mut self,
        provider: impl Fn(LoginRequest) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Login, ProviderError>> + Send + 'static,
    {
        self.credentials = Some(Arc::new(move |request| provider(request).boxed()));
        self
    }

    /// Adds a sorter that is asked before the registered ones, and so can overrule them.
    pub fn sorter(mut self, sorter: impl Sorter) -> Self {
        self.sorters.push(Arc::new(sorter));
        self
    }

    /// Validates connections with your own code in place of a ping or `validation_query`.
    pub fn validator(mut self, validator: impl Validator) -> Self {
        self.validator = Some(Arc::new(validator));
        self
    }

    /// `connect_timeout` or its default. A starting pool has put the URL's in its place.
    pub(crate) fn connect_limit(&self) -> Option<Duration> {
        self.connect_timeout.unwrap_or(seconds(10))
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Read(#[serde(with = "Fields")] Config);

        let value = written::table(deserializer)?;
        let Read(config) = from_value(value, "").map_err(serde::de::Error::custom)?;
        Ok(config)
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Fields::serialize(self, serializer)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = serde_json::to_string(self).map_err(|_| fmt::Error)?;
        write!(f, "Config {shown}")
    }
}

#[cfg(all(test, not(pool_loom)))]
mod tests {
    use serde::de::{self, Visitor};

    use super::*;

    /// Learns a struct's keys from its derived code.
    struct Keys<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Keys<'_> {
        type Error = de::value::Error;

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            keys: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = keys;
            self.deserialize_any(visitor)
        }

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("there are no values"))
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    /// The manual's table is checked against the keys that are shown and these.
    #[test]
    fn only_these_settings_are_read_but_not_shown() {
        let mut keys = &[][..];
        Fields::deserialize(Keys(&mut keys)).unwrap_err();
        let shown = serde_json::to_value(Config::default()).unwrap();
        let hidden: Vec<_> = keys.iter().copied().filter(|key| shown.get(key).is_none()).collect();
        assert_eq!(hidden, ["url", "password", "validation_query", "init_sql", "filter"]);
    }
}
