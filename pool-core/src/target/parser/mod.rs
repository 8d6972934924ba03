//! For driver crates: a parser for the URLs of network databases. A driver need not use it.
//!
//! It reads native URLs, JDBC URLs and `key=value` pairs, with the parameters that all such
//! databases share: hosts, login, timeouts, TCP and TLS. A driver adds its own by implementing
//! [`UrlFormat`], and then calls [`Scheme::recognise`], [`Draft::new`], [`Draft::apply_parameters`]
//! and [`Draft::finish`].
//!
//! Errors and notes are built from our own words and the names in our tables, because a stray
//! delimiter can put part of a password anywhere. The exceptions are an unknown scheme, and the name
//! of an unknown parameter where it cannot be part of a password.

mod common;
mod draft;
mod hosts;
mod parameters;
mod scheme;
mod syntax;
mod tls;
pub mod value;

use std::path::PathBuf;

pub use self::common::{JAVA_ONLY, TLS_VERSIONS, USE_PEM};
pub use self::draft::Draft;
pub use self::parameters::{Effect, Outcome, Row};
pub(super) use self::scheme::unwrap_pasted;
pub use self::scheme::{Form, KEY_VALUE, Scheme, strip_prefix};
pub use self::tls::TlsSwitches;
use super::TlsMode;
pub use super::error::is_name;

/// One driver's URLs. It is implemented by the type that collects the driver's own settings.
pub trait UrlFormat: Default + 'static {
    /// The database's name in error messages.
    const NAME: &'static str;
    /// The port of a host that is given without one.
    const DEFAULT_PORT: u16;
    /// The driver's own parameters. They are searched before the shared ones.
    const PARAMETERS: &'static [Row<Self>];
    /// Those of them, in lower case, whose values may hold a bare `@`. Anywhere else it is taken
    /// for the end of a password, and the URL is refused.
    const MAY_HOLD_AT: &'static [&'static str] = &[];

    /// The host name or socket path for a URL that gives none.
    fn default_host(_form: Form) -> &'static str {
        "localhost"
    }

    /// The socket that is meant by a host that begins with `/`.
    fn socket_path(host: &str, _port: u16) -> PathBuf {
        host.into()
    }

    /// Whether a `+` in this parameter's value stands for a space.
    fn plus_is_space(_form: Form, _name: &str, _value: &str) -> bool {
        false
    }

    /// Whether giving a root certificate raises `mode` to `verify-ca`. `stated` is the URL's `sslmode`.
    fn root_cert_implies_check(stated: Option<TlsMode>, mode: TlsMode) -> bool {
        stated.is_none() && mode != TlsMode::Disable
    }
}
