//! Stands in for the TLS client in a build without the `tls` feature.

use std::io;

use super::{Secured, Socket};
use crate::Result;
use crate::session::Endpoint;
use crate::target::TlsSettings;

#[derive(Debug)]
pub(super) enum Client {}

impl Client {
    pub(super) fn new(_: &TlsSettings) -> Result<Option<Self>> {
        Ok(None)
    }

    pub(super) async fn handshake(&self, _: &Endpoint, _: Box<dyn Socket>) -> io::Result<Secured> {
        match *self {}
    }
}

pub(super) fn describe(_: &io::Error) -> Option<String> {
    None
}
