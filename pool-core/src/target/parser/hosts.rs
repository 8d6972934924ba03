//! The list of servers, from the URL's authority and its `host`, `hostaddr` and `port` parameters.

use std::net::Ipv6Addr;

use super::{Form, UrlFormat};
use crate::target::Host;
use crate::target::error::{UrlError, refuse};

/// The comma-separated lists that parameters gave. Each is empty if its parameter is absent.
#[derive(Debug, Default)]
pub(super) struct HostLists {
    pub(super) names: Vec<String>,
    pub(super) addresses: Vec<String>,
    pub(super) ports: Vec<String>,
}

impl HostLists {
    /// As in libpq, a parameter takes the place of what the authority says.
    pub(super) fn resolve<F: UrlFormat>(
        mut self,
        authority: &[(String, String)],
        form: Form,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Host>, UrlError> {
        let (names, ports): (Vec<_>, Vec<_>) = authority.iter().cloned().unzip();
        // Checked even if replaced: a bad port is the sign of a password cut short.
        ports.iter().try_for_each(|port| parse_port::<F>(port).map(drop))?;
        for (list, written, what) in
            [(&mut self.names, names, "host"), (&mut self.ports, ports, "port")]
        {
            if written.iter().all(String::is_empty) {
                continue;
            }
            if list.is_empty() {
                *list = written;
            } else if *list != written {
                notes.push(format!("a parameter replaces the {what} written after the URL's //"));
            }
        }
        let count = self.names.len().max(self.addresses.len()).max(1);
        if ![0, count].contains(&self.names.len()) || ![0, count].contains(&self.addresses.len()) {
            refuse!("`host` and `hostaddr` must list the same number of servers");
        }
        if ![0, 1, count].contains(&self.ports.len()) {
            refuse!(
                "the URL has {} ports for {count} hosts: give one for all, or one each",
                self.ports.len()
            );
        }
        (0..count)
            .map(|index| {
                let port = item(&self.ports, if self.ports.len() == 1 { 0 } else { index });
                let (name, address) = (item(&self.names, index), item(&self.addresses, index));
                if count > 1 && name.is_empty() && address.is_empty() {
                    refuse!("the URL's list of hosts has an empty entry");
                }
                host::<F>(name, address, parse_port::<F>(port)?, form)
            })
            .collect()
    }
}

fn item(list: &[String], index: usize) -> &str {
    list.get(index).map_or("", String::as_str)
}

fn parse_port<F: UrlFormat>(text: &str) -> Result<u16, UrlError> {
    match text.parse() {
        Ok(port @ 1..) => Ok(port),
        _ if text.is_empty() => Ok(F::DEFAULT_PORT),
        _ => refuse!(
            "the URL's port is not a number from 1 to 65535; if that is a password, percent-encode it and follow it with @host"
        ),
    }
}

fn host<F: UrlFormat>(name: &str, address: &str, port: u16, form: Form) -> Result<Host, UrlError> {
    let name = match name {
        "" if !address.is_empty() => address,
        "" => F::default_host(form),
        _ => name.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(name),
    };
    if name.starts_with('/') {
        if !address.is_empty() {
            refuse!("`hostaddr` cannot go with a Unix socket");
        }
        return Ok(Host::Unix(F::socket_path(name, port)));
    }
    let is_dns_name =
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    if !is_dns_name && name.parse::<Ipv6Addr>().is_err() {
        refuse!("a host in the URL is not a host name, an IP address or an absolute socket path");
    }
    let Ok(address) = (!address.is_empty()).then(|| address.parse()).transpose() else {
        refuse!("`hostaddr` must be an IP address");
    };
    Ok(Host::Tcp { name: name.to_owned(), address, port })
}
