//! Puts a session back to its state at login, or finds that only a new login can.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};

use pool_core::Result;
use pool_core::sql::{Dialect, quote_identifier, quote_literal};
use tokio_postgres::SimpleQueryMessage;

use super::Wire;

/// `DISCARD ALL` without its `DEALLOCATE ALL`, which would drop the cached statements and, for good,
/// the driver's own.
const DISCARD: &str = "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;";

/// What is still to do after that. Each row is a kind and a name.
const LEFTOVERS: &str = "\
    SELECT 'statement', name FROM pg_catalog.pg_prepared_statement() WHERE from_sql; \
    SELECT 'login trigger', '' FROM pg_catalog.pg_event_trigger WHERE evtevent = 'login' AND evtenabled <> 'D'; \
    SELECT extname, extnamespace::pg_catalog.regnamespace FROM pg_catalog.pg_extension";

/// Extensions that keep a session's variables where no statement can clear them, each with a setting
/// that exists only once the session has loaded it, if it has one.
const KEEP_VARIABLES: [(&str, Option<&str>); 7] = [
    ("plperl", Some("plperl.use_strict")),
    ("plperlu", Some("plperl.use_strict")),
    ("pltcl", Some("pltcl.start_proc")),
    ("pltclu", Some("pltcl.start_proc")),
    ("plv8", Some("plv8.start_proc")),
    ("plpython3u", None),
    ("pg_variables", None),
];

/// Gives statements that repeat what has been `SET` so far. Their values are in hex, because a
/// borrower may change how the server reads text.
const SETTINGS: &str = "\
    SELECT pg_catalog.format('SELECT FROM pg_catalog.set_config(%L, pg_catalog.convert_from(pg_catalog.decode(%L, ''hex''), ''UTF8''), false);', \
        name, pg_catalog.encode(pg_catalog.convert_to(setting, 'UTF8'), 'hex')) \
    FROM (SELECT name, setting FROM pg_catalog.pg_settings WHERE source = 'session' \
            AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable') \
        UNION ALL SELECT 'role', pg_catalog.current_setting('role')) AS settings";

/// What a proxy has made of a login. It is empty on a direct connection.
#[derive(Default)]
pub(super) struct Baseline {
    /// A proxy applies the client's start-up parameters by `SET`, so `RESET ALL` loses them.
    settings: String,
    backend: Option<i32>,
}

pub(super) enum Outcome {
    Restored,
    /// The session has state that only a new login gives or clears.
    NeedsLogin,
    /// The reset ran on another backend than the login, so the proxy shares them.
    OtherBackend,
}

impl Baseline {
    pub(super) async fn behind_proxy(wire: &Wire, backend: i32) -> Result<Self> {
        let settings = wire.unless_refused(wire.values(SETTINGS).await)?.unwrap_or_default();
        Ok(Self { settings: settings.into_iter().flatten().collect(), backend: Some(backend) })
    }

    /// Takes one round trip, and a second if that finds something to remove by name.
    pub(super) async fn restore(&self, wire: &Wire) -> Result<Outcome> {
        // The server's own generator would only go on from a borrower's `setseed`.
        let seed = RandomState::new().hash_one(()) as i64 as f64 / i64::MAX as f64;
        let sql = format!(
            "{DISCARD} {} SELECT 'backend', pg_catalog.pg_backend_pid(), \
            pg_catalog.pg_advisory_unlock_all(), pg_catalog.setseed({seed}); {LEFTOVERS}",
            self.settings
        );
        let mut removals = String::new();
        for message in wire.simple_query(&sql).await? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            let (Ok(Some(kind)), Ok(Some(name))) = (row.try_get(0), row.try_get(1)) else {
                continue;
            };
            let keeping = KEEP_VARIABLES.iter().find(|(extension, _)| *extension == kind);
            let _cannot_fail = match (kind, keeping) {
                ("backend", _) if self.backend.is_some_and(|own| name.parse() != Ok(own)) => {
                    return Ok(Outcome::OtherBackend);
                }
                // What such a trigger sets cannot even be listed.
                ("login trigger", _) | (_, Some((_, None))) => return Ok(Outcome::NeedsLogin),
                (_, Some((_, Some(setting)))) => write!(
                    removals,
                    "SELECT 'loaded' WHERE pg_catalog.current_setting('{setting}', true) IS NOT NULL;"
                ),
                ("statement", _) => {
                    write!(removals, "DEALLOCATE {};", quote_identifier(name, Dialect::Postgres))
                }
                ("dblink", _) => write!(removals, "DO {};", disconnect_dblink(name)),
                _ => Ok(()),
            };
        }
        let is_loaded = !removals.is_empty() && !wire.values(&removals).await?.is_empty();
        Ok(if is_loaded { Outcome::NeedsLogin } else { Outcome::Restored })
    }
}

/// The body of a `DO`. Only the attempt to close it tells whether there is an unnamed connection.
fn disconnect_dblink(quoted_schema: &str) -> String {
    let body = format!(
        "BEGIN PERFORM {quoted_schema}.dblink_disconnect(name) \
            FROM pg_catalog.unnest({quoted_schema}.dblink_get_connections()) AS name; \
        BEGIN PERFORM {quoted_schema}.dblink_disconnect(); \
        EXCEPTION WHEN connection_does_not_exist THEN NULL; END; END"
    );
    quote_literal(&body, Dialect::Postgres)
}
