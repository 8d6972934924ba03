//! The proxy's switches and counters, and what they decide. No I/O happens here.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Lose;

#[derive(Debug)]
pub(super) struct State {
    pub(super) server: SocketAddr,
    pub(super) faults: Faults,
    pub(super) accepted: usize,
    pub(super) silenced: usize,
    pub(super) round_trips: usize,
    /// Cancel requests that have been taken and not passed on, each with its server.
    pub(super) held_cancels: Vec<(SocketAddr, Vec<u8>)>,
    links: HashMap<LinkId, LinkState>,
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    pub(super) admission: Admission,
    pub(super) connect_delay: Duration,
    pub(super) latency: Duration,
    pub(super) trigger: Option<(Vec<u8>, Lose)>,
    pub(super) holds_cancels: bool,
}

/// What happens to new connections.
#[derive(Debug, Default)]
pub(super) enum Admission {
    #[default]
    Forward,
    Refuse,
    Silence,
    SilenceNext(usize),
}

pub(super) type LinkId = usize;

/// One client's connection, and the connection to the server that goes with it.
#[derive(Debug)]
pub(super) struct LinkState {
    pub(super) silent: bool,
    client_open: bool,
    client_spoke_last: bool,
    /// The end of what the client sent, for a trigger that straddles two reads.
    tail: Vec<u8>,
    bytes_until_cut: Option<usize>,
    /// Dropping this cuts the link.
    _alive: oneshot::Sender<()>,
}

/// How to serve a new connection.
pub(super) struct Route {
    pub(super) id: LinkId,
    /// `None` if it is silent from the start.
    pub(super) server: Option<SocketAddr>,
    pub(super) delay: Duration,
    pub(super) cut: oneshot::Receiver<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Client,
    Server,
}

/// What to do with bytes that were just read.
pub(super) enum Verdict {
    Forward,
    Swallow,
    CutAfter(usize),
}

impl State {
    pub(super) fn new(server: SocketAddr) -> Self {
        Self {
            server,
            faults: Faults::default(),
            accepted: 0,
            silenced: 0,
            round_trips: 0,
            held_cancels: Vec::new(),
            links: HashMap::new(),
        }
    }

    /// `None` refuses the connection.
    pub(super) fn admit(&mut self) -> Option<Route> {
        self.accepted += 1;
        let silent = match &mut self.faults.admission {
            Admission::Refuse => return None,
            Admission::Forward | Admission::SilenceNext(0) => false,
            Admission::Silence => true,
            Admission::SilenceNext(left) => {
                *left -= 1;
                true
            }
        };
        self.silenced += usize::from(silent);
        let (alive, cut) = oneshot::channel();
        let link = LinkState {
            silent,
            client_open: true,
            client_spoke_last: false,
            tail: Vec::new(),
            bytes_until_cut: None,
            _alive: alive,
        };
        self.links.insert(self.accepted, link);
        Some(Route {
            id: self.accepted,
            server: (!silent).then_some(self.server),
            delay: self.faults.connect_delay,
            cut,
        })
    }

    pub(super) fn judge(&mut self, id: LinkId, from: Side, bytes: &[u8]) -> Verdict {
        let Some(link) = self.links.get_mut(&id).filter(|link| !link.silent) else {
            return Verdict::Swallow;
        };
        if from == Side::Server {
            link.client_spoke_last = false;
            return link.count_towards_cut(bytes.len());
        }
        self.round_trips += usize::from(!link.client_spoke_last);
        link.client_spoke_last = true;
        match &self.faults.trigger {
            Some((trigger, lose)) if link.completes(trigger, bytes) => {
                link.silent = true;
                self.silenced += 1;
                match lose {
                    Lose::Request => Verdict::Swallow,
                    Lose::Reply => Verdict::Forward,
                }
            }
            _ => Verdict::Forward,
        }
    }

    pub(super) fn is_silent(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.silent)
    }

    pub(super) fn note_client_closed(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.client_open = false;
        }
    }

    pub(super) fn cut_link(&mut self, id: LinkId) {
        self.links.remove(&id);
    }

    pub(super) fn cut_links(&mut self, chosen: impl Fn(&LinkState) -> bool) {
        self.links.retain(|_, link| !chosen(link));
    }

    pub(super) fn silence_links(&mut self) {
        for link in self.links.values_mut() {
            self.silenced += usize::from(!link.silent);
            link.silent = true;
        }
    }

    pub(super) fn limit_links(&mut self, bytes_until_cut: Option<usize>) {
        for link in self.links.values_mut() {
            link.bytes_until_cut = bytes_until_cut;
        }
    }

    pub(super) fn open(&self) -> usize {
        self.links.values().filter(|link| link.client_open).count()
    }
}

impl LinkState {
    fn count_towards_cut(&mut self, bytes: usize) -> Verdict {
        match &mut self.bytes_until_cut {
            Some(left) if *left <= bytes => return Verdict::CutAfter(*left),
            Some(left) => *left -= bytes,
            None => {}
        }
        Verdict::Forward
    }

    fn completes(&mut self, trigger: &[u8], bytes: &[u8]) -> bool {
        self.tail.extend_from_slice(bytes);
        let found = self.tail.windows(trigger.len()).any(|window| window == trigger);
        self.tail.drain(..self.tail.len().saturating_sub(trigger.len() - 1));
        found
    }
}
