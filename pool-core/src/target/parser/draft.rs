//! A [`Target`] while its parameters are being applied.

use std::fmt;

use super::hosts::HostLists;
use super::parameters::{self, main_name};
use super::syntax::{self, Parts};
use super::{Form, Outcome, Scheme, TlsSwitches, UrlFormat};
use crate::target::error::{UrlError, refuse};
use crate::target::{Host, ServerRole, Target, TcpSettings};

/// What has been read of a URL so far. Each [`Row`](super::Row) of a table writes to it.
pub struct Draft<F> {
    /// The settings that all drivers share. Its hosts, role and TLS mode are set only at the end.
    pub target: Target,
    /// The driver's own settings.
    pub own: F,
    /// The way in which the URL is written.
    pub form: Form,
    /// What decides the TLS mode.
    pub tls: TlsSwitches,
    pub(super) hosts: HostLists,
    pub(super) role: Option<ServerRole>,
    parts: Parts,
}

impl<F: UrlFormat> Draft<F> {
    /// Cuts the URL into its parts.
    ///
    /// # Errors
    /// If it is malformed, or a password may have run into another part.
    pub fn new(scheme: &Scheme<'_>) -> Result<Self, UrlError> {
        let parts = syntax::split::<F>(scheme)?;
        if scheme.variant.is_some_and(|variant| variant.eq_ignore_ascii_case("srv")) {
            refuse!("DNS SRV look-ups (+srv) are not supported: list the hosts");
        }
        let wrapper = scheme.wrapper.map(|wrapper| {
            format!("the `{wrapper}` wrapper has no effect: use the pool's filters")
        });
        let variant = scheme
            .variant
            .map(|_| "the driver named after the scheme's + has no effect".to_owned());
        let target = Target {
            user: parts.user.clone(),
            password: parts.password.clone(),
            database: parts.database.clone(),
            notes: wrapper.into_iter().chain(variant).collect(),
            ..Target::new(scheme.db_type, Host::Other(String::new()))
        };
        let (own, tls, hosts) = Default::default();
        Ok(Self { target, own, form: scheme.form, tls, hosts, role: None, parts })
    }

    /// Applies the URL's parameters, in their order.
    ///
    /// # Errors
    /// If one is unknown, is given twice with different values, or cannot be honoured.
    pub fn apply_parameters(&mut self) -> Result<(), UrlError> {
        let given = std::mem::take(&mut self.parts.parameters);
        let result = parameters::apply(self, &given);
        self.parts.parameters = given;
        result
    }

    /// Works out the hosts, the role and the TLS mode.
    ///
    /// # Errors
    /// If a host is malformed, or the parameters contradict each other.
    pub fn finish(self) -> Result<(Target, F), UrlError> {
        let mut target = self.target;
        target.hosts = self.hosts.resolve::<F>(&self.parts.hosts, self.form, &mut target.notes)?;
        self.tls.settle::<F>(&mut target.tls, &mut target.notes)?;
        let usual = if target.hosts.len() > 1 { ServerRole::Writable } else { ServerRole::Any };
        target.role = self.role.unwrap_or(usual);
        note_socket_settings(&mut target);
        Ok((target, self.own))
    }

    /// The values that the URL's parameters give to `name`, which is the first of its synonyms.
    pub fn values_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let given = self.parts.parameters.iter();
        given.filter(move |it| main_name::<F>(&it.name) == Some(name)).map(|it| it.value.as_str())
    }

    /// Whether the URL gives `name`, as a parameter or before its `?`.
    pub fn has(&self, name: &str) -> bool {
        let parts = &self.parts;
        self.values_of(name).next().is_some()
            || match name {
                "host" => parts.hosts.iter().any(|(host, _)| !host.is_empty()),
                "port" => parts.hosts.iter().any(|(_, port)| !port.is_empty()),
                "dbname" => parts.database.is_some(),
                "user" => parts.user.is_some(),
                "password" => parts.password.is_some(),
                _ => false,
            }
    }

    /// Sets the host names or socket paths, in place of those before the `?`.
    ///
    /// # Errors
    /// If another parameter has set them.
    pub fn set_hosts(&mut self, names: Vec<String>) -> Outcome {
        if !self.hosts.names.is_empty() {
            return Err(
                "conflicts with another that names the server: keep `host` or `socket`".into()
            );
        }
        self.hosts.names = names;
        Ok(())
    }

    /// The IP addresses to connect to, one for each host, in place of resolving the names.
    pub fn addresses(&mut self) -> &mut Vec<String> {
        &mut self.hosts.addresses
    }
}

impl<F> fmt::Debug for Draft<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").field("target", &self.target).finish_non_exhaustive()
    }
}

/// Reports what the URL asks of a socket that cannot do it.
fn note_socket_settings(target: &mut Target) {
    let tcp = &target.tcp;
    let tunes_probes = tcp.keepalive_interval.is_some() || tcp.keepalive_retries.is_some();
    let over_tcp = target.hosts.iter().any(|host| matches!(host, Host::Tcp { .. }));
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
            !cfg!(target_os = "linux") && tcp.user_timeout.is_some(),
            "`tcp_user_timeout` has no effect on this system",
        ),
    ];
    target.notes.extend(notes.iter().filter(|note| note.0).map(|note| note.1.to_owned()));
}
