//! The addresses of one host's name.

use std::net::SocketAddr;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::hosts::HEAD_START;
use super::{HostError, join_errors, unavailable};
use crate::clock::within;
use crate::session::ConnectError;
use crate::target::Host;
use crate::{Error, ErrorKind};

/// A Unix socket has the one address `None`.
pub(super) async fn resolve(host: &Host) -> Result<Vec<Option<SocketAddr>>, ConnectError> {
    match host {
        Host::Unix(_) | Host::Other(_) => Ok(vec![None]),
        Host::Tcp { address: Some(address), port, .. } => {
            Ok(vec![Some(SocketAddr::new(*address, *port))])
        }
        Host::Tcp { name, address: None, port } => {
            match tokio::net::lookup_host((name.as_str(), *port)).await {
                Ok(found) => Ok(found.map(Some).collect()),
                Err(error) => Err(ConnectError::Unavailable(
                    Error::new(ErrorKind::Connect, error.to_string()).with_source(error),
                )),
            }
        }
    }
}

/// Tries the addresses in turn, each with a head start on the next, until a server answers.
pub(super) async fn race<T, F: Future<Output = Result<T, HostError>>>(
    addresses: Vec<Option<SocketAddr>>,
    mut attempt: impl FnMut(Option<SocketAddr>) -> F,
) -> Result<T, HostError> {
    let (mut untried, mut running) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failures = Vec::new();
    loop {
        if let Some(address) = untried.next() {
            running.push(attempt(address).map(move |result| (address, result)));
        }
        match within((untried.len() > 0).then_some(HEAD_START), running.next()).await {
            None => {}
            Some(Some((address, Err(HostError::Failed(ConnectError::Unavailable(error)))))) => {
                failures.push((address, error));
            }
            // As in libpq, after a rejected login or a wrong role the name's other addresses are not tried.
            Some(Some((_, answer))) => return answer,
            Some(None) => return Err(failure_of_addresses(failures).into()),
        }
    }
}

fn failure_of_addresses(failures: Vec<(Option<SocketAddr>, Error)>) -> ConnectError {
    let are_several = failures.len() > 1;
    let errors = failures.into_iter().map(|(address, error)| match address {
        Some(address) if are_several => error.context(ErrorKind::Connect, address.ip()),
        _ => error,
    });
    errors
        .reduce(join_errors)
        .map_or_else(|| unavailable("the name has no address"), ConnectError::Unavailable)
}

#[cfg(all(test, not(pool_loom)))]
mod tests {
    use std::future::pending;

    use tokio::time::Instant;

    use super::*;

    /// Nothing connects to them.
    fn addresses() -> Vec<Option<SocketAddr>> {
        (1..=3).map(|last| Some(([127, 0, 0, last], u16::from(last)).into())).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_address_costs_its_head_start_and_a_failing_one_nothing() {
        let began = Instant::now();
        let winner = race(addresses(), |address| async move {
            match address.unwrap().port() {
                1 => pending().await,
                2 => Err(unavailable("down").into()),
                port => Ok(port),
            }
        });
        assert_eq!(winner.await.ok(), Some(3));
        assert_eq!(began.elapsed(), HEAD_START);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_login_is_sent_to_no_other_address() {
        let mut attempts = 0;
        let result = race(addresses(), |_| {
            attempts += 1;
            async { Err::<(), _>(ConnectError::Rejected(Error::config("refused")).into()) }
        });
        assert!(matches!(result.await, Err(HostError::Failed(ConnectError::Rejected(_)))));
        assert_eq!(attempts, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn the_error_gives_each_address_its_cause() {
        let result = race(addresses(), |address| async move {
            Err::<(), _>(unavailable(format!("cause {}", address.unwrap().port())).into())
        });
        let Err(HostError::Failed(failure)) = result.await else { panic!("it must fail") };
        assert_eq!(
            failure.error().to_string(),
            "127.0.0.1: cause 1; also: 127.0.0.2: cause 2; also: 127.0.0.3: cause 3"
        );
    }
}
