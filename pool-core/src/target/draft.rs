//! A [`Target`] while its parameters are being applied.

use super::error::{UrlError, refuse};
use super::hosts::HostLists;
use super::scheme::{Form, Scheme};
use super::syntax::Parts;
use super::tls::TlsWishes;
use super::{DbType, Host, MySqlSettings, Protocol, ServerRole, Target, TcpSettings};

pub(super) struct Draft {
    pub(super) target: Target,
    pub(super) protocol: Protocol,
    pub(super) db_type: DbType,
    pub(super) form: Form,
    pub(super) hosts: HostLists,
    pub(super) tls: TlsWishes,
    pub(super) role: Option<ServerRole>,
    /// PostgreSQL's `-c name=value` options, escaped.
    pub(super) options: Vec<String>,
    /// Connector/J's `connectionTimeZone`, which changes the session's zone only when forced to.
    pub(super) java_time_zone: Option<String>,
    pub(super) force_java_time_zone: bool,
    /// The scheme asks for a DNS SRV look-up.
    srv: bool,
}

impl Draft {
    pub(super) fn new(scheme: &Scheme<'_>, protocol: Protocol, parts: &Parts) -> Self {
        let found_rows = protocol == Protocol::MySql && scheme.form == Form::Jdbc;
        let wrapper = scheme.wrapper.map(|wrapper| {
            format!("the `{wrapper}` wrapper has no effect: use the pool's filters")
        });
        let variant = scheme
            .variant
            .map(|_| "the driver named after the scheme's + has no effect".to_owned());
        let mode = parts.jdbc_mode.map(|(mode, _)| {
            format!(
                "`{mode}` is translated to a plain list of hosts; reads are not sent to replicas"
            )
        });
        Self {
            target: Target {
                hosts: Vec::new(),
                user: parts.user.clone(),
                password: parts.password.clone(),
                database: parts.database.clone(),
                tls: Default::default(),
                role: ServerRole::Any,
                load_balance: parts.jdbc_mode.is_some_and(|(_, spreads)| spreads),
                connect_timeout: None,
                tcp: Default::default(),
                postgres: Default::default(),
                mysql: MySqlSettings { found_rows, ..Default::default() },
                notes: [wrapper, variant, mode].into_iter().flatten().collect(),
            },
            protocol,
            db_type: scheme.db_type,
            form: scheme.form,
            hosts: HostLists::default(),
            tls: TlsWishes::default(),
            role: None,
            options: Vec::new(),
            java_time_zone: None,
            force_java_time_zone: false,
            srv: scheme.variant.is_some_and(|variant| variant.eq_ignore_ascii_case("srv")),
        }
    }

    pub(super) fn finish(mut self, parts: &Parts) -> Result<Target, UrlError> {
        if self.srv {
            refuse!("DNS SRV look-ups (+srv) are not supported: list the hosts");
        }
        super::params::settle_java_time_zone(&mut self)?;
        let mut target = self.target;
        target.hosts =
            self.hosts.resolve(&parts.hosts, self.protocol, self.form, &mut target.notes)?;
        self.tls.settle(&mut target.tls, self.protocol, &mut target.notes)?;
        target.role = self.role.unwrap_or(if target.hosts.len() > 1 {
            ServerRole::Writable
        } else {
            ServerRole::Any
        });
        target.postgres.pgbouncer |= self.protocol == Protocol::Postgres
            && !target.postgres.session_mode
            && target.hosts.iter().any(is_neon_pooler);
        // Prisma's URLs say so by habit, and PgBouncer takes no start-up options.
        if target.postgres.pgbouncer && self.options == ["-c search_path=public"] {
            self.options.clear();
            target.notes.push(
                "behind PgBouncer the schema `public` has no effect: the role's search_path holds"
                    .to_owned(),
            );
        }
        target.postgres.options = (!self.options.is_empty()).then(|| self.options.join(" "));

        let over_tcp = target.hosts.iter().any(|host| matches!(host, Host::Tcp { .. }));
        note_socket_settings(&mut target, self.protocol, over_tcp);
        if target.mysql.cleartext_plugin && over_tcp && !target.tls.mode.is_required() {
            refuse!(
                "`enable_cleartext_plugin` would send the password unprotected: add ssl-mode=REQUIRED or stronger"
            );
        }
        Ok(target)
    }
}

/// Neon's pooled URLs lead to a PgBouncer in transaction mode, and have no parameter that says so.
fn is_neon_pooler(host: &Host) -> bool {
    let Host::Tcp { name, .. } = host else { return false };
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    name.ends_with(".neon.tech") && name.split('.').next().is_some_and(|it| it.ends_with("-pooler"))
}

/// Reports what the URL asks of a socket that cannot do it.
fn note_socket_settings(target: &mut Target, protocol: Protocol, over_tcp: bool) {
    let tcp = &target.tcp;
    let tunes_probes = tcp.keepalive_interval.is_some() || tcp.keepalive_retries.is_some();
    let over_unix = target.hosts.iter().any(|host| matches!(host, Host::Unix(_)));
    let may_be_plain_mysql = protocol == Protocol::MySql && !target.tls.mode.is_required();
    let notes = [
        (
            !over_tcp && *tcp != TcpSettings::default(),
            "the TCP settings have no effect on a Unix socket",
        ),
        (
            !tcp.keepalive && (tunes_probes || tcp.keepalive_idle.is_some()),
            "the keepalive settings have no effect with keepalives off",
        ),
        (
            over_tcp && may_be_plain_mysql && (tunes_probes || tcp.user_timeout.is_some()),
            "`keepalives_interval`, `keepalives_count` and `tcp_user_timeout` have no effect on a MySQL connection without TLS",
        ),
        (
            !cfg!(target_os = "linux") && tcp.user_timeout.is_some(),
            "`tcp_user_timeout` has no effect on this system",
        ),
        (
            over_unix && protocol == Protocol::Postgres && target.tls.mode.is_required(),
            "`sslmode` has no effect on a Unix socket",
        ),
    ];
    target.notes.extend(notes.iter().filter(|note| note.0).map(|note| note.1.to_owned()));
}
