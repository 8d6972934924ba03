//! Opens a pool's sessions, each in the mode that its address calls for.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use pool_core::driver::{ConnectError, Connector, Endpoint, Session};
use pool_core::target::{Host, Target};
use pool_core::tls::Tls;
use pool_core::{Config, Error, ErrorKind, Result, async_trait};

use super::cancels::CancelOrder;
use super::inherited::Sequences;
use super::pgbouncer::{self, Descriptions};
use super::prepared::Prepared;
use super::proxy::{self, Mode, Proxy};
use super::reset::Baseline;
use super::route::Route;
use super::{PgSession, STARTED, SendOrder, Wire};
use crate::url::{self, Settings};

pub(super) struct PgConnector {
    settings: Arc<Settings>,
    tls: Arc<Tls>,
    cache_size: usize,
    descriptions: Arc<Descriptions>,
    schema_changes: Arc<AtomicU64>,
    sequences: Arc<Sequences>,
    proxies: PerAddress<Proxy>,
    cancel_orders: PerAddress<CancelOrder>,
    /// Why the pool's settings cannot work in transaction mode, if they cannot.
    unfit: Option<Error>,
}

impl PgConnector {
    pub(super) fn new(target: &Target, config: &Config) -> Result<Self> {
        let (_, settings) = url::parse(&config.url)?;
        let unfit = match pgbouncer::check_settings(&settings, config) {
            Err(error) if settings.pgbouncer => return Err(error),
            checked => checked.err(),
        };
        let cache_size = config.statement_cache_size.unwrap_or_default();
        Ok(Self {
            settings: Arc::new(settings),
            tls: Arc::new(Tls::new(&target.tls)?),
            cache_size,
            descriptions: Descriptions::new(cache_size),
            schema_changes: Arc::default(),
            sequences: Arc::default(),
            proxies: PerAddress::default(),
            cancel_orders: PerAddress::default(),
            unfit,
        })
    }

    async fn log_in(&self, endpoint: &Endpoint, mode: Mode) -> Result<Wire, ConnectError> {
        let attempt = |encryption| {
            let route = Route {
                endpoint: endpoint.clone(),
                settings: self.settings.clone(),
                tls: self.tls.clone(),
                encryption,
                mode,
            };
            Wire::connect(route, self.schema_changes.clone())
        };
        self.tls.log_in(endpoint, attempt, Wire::is_encrypted).await
    }

    fn session(&self, wire: Wire) -> PgSession {
        PgSession {
            descriptions: (wire.mode() == Mode::Transaction).then(|| self.descriptions.clone()),
            wire: Arc::new(wire),
            started: None,
            prepared: Mutex::new(Prepared::new(self.cache_size)),
            order: SendOrder::default(),
            sequences: self.sequences.clone(),
            proxy: None,
            cancel_order: None,
            baseline: Baseline::default(),
        }
    }

    async fn open_shared(
        &self,
        endpoint: &Endpoint,
        proxy: Option<Arc<Proxy>>,
    ) -> Result<PgSession, ConnectError> {
        if let Some(unfit) = &self.unfit {
            return Err(match proxy.and_then(|proxy| proxy.mode()) {
                Some(_) => ConnectError::Rejected(unfit.clone()),
                None => ConnectError::Unavailable(unfit.clone().context(
                    ErrorKind::Connect,
                    "cannot tell the proxy's mode without a second connection (add pgbouncer=false to the URL for session mode)",
                )),
            });
        }
        Ok(PgSession { proxy, ..self.session(self.log_in(endpoint, Mode::Transaction).await?) })
    }

    async fn open(&self, endpoint: &Endpoint) -> Result<PgSession, ConnectError> {
        let settings = &self.settings;
        let known = self.proxies.known(endpoint).filter(|it| it.mode() == Some(Mode::Transaction));
        if settings.pgbouncer || known.is_some() {
            return self.open_shared(endpoint, known).await;
        }
        let wire = self.log_in(endpoint, Mode::Session).await?;
        let backend = match identify(&wire).await.map_err(ConnectError::Unavailable)? {
            Peer::Server { started } => {
                let cancel_order = started.is_some().then(|| self.cancel_orders.at(endpoint));
                return Ok(PgSession { started, cancel_order, ..self.session(wire) });
            }
            Peer::Proxy { backend } => backend,
        };
        let proxy = self.proxies.at(endpoint);
        let mode = match settings.session_mode {
            true => Mode::Session,
            false => proxy.find_mode(&wire, backend).await.map_err(ConnectError::Unavailable)?,
        };
        if mode == Mode::Transaction {
            // The layer that keeps names off the wire has to be there from the login on.
            wire.close().await;
            return self.open_shared(endpoint, Some(proxy)).await;
        }
        let baseline = Baseline::behind_proxy(&wire, backend).await;
        let baseline = baseline.map_err(ConnectError::Unavailable)?;
        Ok(PgSession { proxy: Some(proxy), baseline, ..self.session(wire) })
    }
}

#[async_trait]
impl Connector for PgConnector {
    async fn connect(&self, endpoint: Endpoint) -> Result<Box<dyn Session>, ConnectError> {
        Ok(Box::new(self.open(&endpoint).await?))
    }
}

type Address = (Host, Option<SocketAddr>);

/// What a pool has found out about each address.
#[derive(Default)]
struct PerAddress<T>(Mutex<HashMap<Address, Arc<T>>>);

impl<T: Default> PerAddress<T> {
    fn known(&self, endpoint: &Endpoint) -> Option<Arc<T>> {
        self.0.lock().get(&(endpoint.host().clone(), endpoint.address())).cloned()
    }

    fn at(&self, endpoint: &Endpoint) -> Arc<T> {
        self.0.lock().entry((endpoint.host().clone(), endpoint.address())).or_default().clone()
    }
}

/// What answered a login.
enum Peer {
    /// The server itself. `started` is when the backend did, if it will say.
    Server { started: Option<String> },
    /// Something that gave another process id than that of `backend`, which runs the queries.
    Proxy { backend: i32 },
}

async fn identify(wire: &Wire) -> Result<Peer> {
    let process_id = wire.server.process_id.load(Relaxed);
    let sql = format!(
        "SELECT {STARTED} FROM pg_catalog.pg_stat_get_activity({process_id}) WHERE pid = pg_catalog.pg_backend_pid()"
    );
    if let Some(started) = wire.unless_refused(wire.values(&sql).await)?.and_then(|mut it| it.pop())
    {
        return Ok(Peer::Server { started });
    }
    // A server that only shares the protocol may lack the function, or give a constant below 1.
    Ok(match wire.unless_refused(proxy::backend_of(wire).await)? {
        Some(backend) if backend > 0 && backend != process_id => Peer::Proxy { backend },
        _ => Peer::Server { started: None },
    })
}
