//! Reads along on the socket, for what tokio-postgres throws away: the transaction status, command
//! tags, changed parameters, and errors that come after it has reported success.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use pool_core::ServerError;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use super::failures::{self, Failures};

/// A message's kind and its length.
pub(super) const HEADER: usize = 5;
/// No more of a message is kept, so a huge error text costs nothing.
const LONGEST_BODY: usize = 4096;

/// The settings that the server reports and that bear on parsing. A reload of its configuration
/// changes them without any statement.
const PARSING_SETTINGS: [&[u8]; 4] =
    [b"TimeZone\0", b"DateStyle\0", b"IntervalStyle\0", b"standard_conforming_strings\0"];

/// What the server has said. It is noted before the driver sees the same bytes, so whoever has had
/// a reply from the driver finds it up to date.
#[derive(Default)]
pub(crate) struct ServerState {
    pub(crate) in_transaction: AtomicBool,
    /// The transaction has failed, and takes only a rollback.
    pub(crate) is_aborted: AtomicBool,
    /// Set only by a request's first statement, so that a later COMMIT in the text cannot hide it.
    pub(crate) rolled_back: AtomicBool,
    /// A statement of the current request has completed.
    mid_request: AtomicBool,
    pub(crate) backslash_escapes: AtomicBool,
    /// A hash of each of [`PARSING_SETTINGS`].
    parsing_settings: [AtomicU64; PARSING_SETTINGS.len()],
    /// The process id that the server, or a proxy in its place, gave at login.
    pub(crate) process_id: AtomicI32,
    /// Counts the statements after which this session's prepared statements may be stale.
    pub(crate) own_changes: AtomicU64,
    /// The same for all of the pool's sessions.
    pub(crate) schema_changes: Arc<AtomicU64>,
    pub(crate) dropped_prepared: AtomicBool,
    /// Behind PgBouncer, rings when the driver looks up a type.
    pub(super) type_look_up: Arc<Notify>,
    /// From the start of a COPY to the end of its request.
    is_copying: AtomicBool,
    copy_error: Mutex<Option<ServerError>>,
    pub(super) failures: Failures,
    /// An error has come, and the ReadyForQuery that follows it has not.
    failing: AtomicBool,
    ready_again: Notify,
}

impl ServerState {
    pub(crate) fn new(schema_changes: Arc<AtomicU64>) -> Self {
        Self { schema_changes, ..Self::default() }
    }

    /// The same whenever [`PARSING_SETTINGS`] are.
    #[inline]
    pub(crate) fn parsing_settings(&self) -> u64 {
        self.parsing_settings.iter().fold(0, |all, one| all ^ one.load(Relaxed))
    }

    /// The driver reports an error before the status that follows it. This waits for that status.
    pub(crate) async fn ready_after_error(&self) {
        let ready_again = self.ready_again.notified();
        if self.failing.load(Acquire) {
            ready_again.await;
        }
    }

    /// The server is ready for a query, or will never say anything again.
    pub(crate) fn stop_failing(&self) {
        if self.failing.load(Relaxed) {
            self.failing.store(false, Release);
            self.ready_again.notify_waiters();
        }
    }

    /// The last error of a COPY under way, since this was last called.
    pub(crate) fn take_copy_error(&self) -> Option<ServerError> {
        self.copy_error.lock().take()
    }

    fn note(&self, kind: u8, body: &[u8]) {
        match (kind, body) {
            (b'Z', [status]) => {
                self.in_transaction.store(*status != b'I', Relaxed);
                self.is_aborted.store(*status == b'E', Relaxed);
                self.mid_request.store(false, Relaxed);
                self.is_copying.store(false, Relaxed);
                self.stop_failing();
            }
            (b'C', tag) => {
                self.note_tag(tag);
                self.mid_request.store(true, Relaxed);
            }
            (b'E', _) => {
                let error = failures::parse(body);
                if self.is_copying.load(Relaxed) {
                    *self.copy_error.lock() = Some(error.clone());
                }
                self.failures.note(error);
                self.failing.store(true, Relaxed);
            }
            (b'G' | b'H', _) => self.is_copying.store(true, Relaxed),
            (b'S', _) => {
                if let Some(value) = body.strip_prefix(b"standard_conforming_strings\0") {
                    self.backslash_escapes.store(value == b"off\0", Relaxed);
                }
                if let Some(place) = PARSING_SETTINGS.iter().position(|name| body.starts_with(name))
                {
                    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(body);
                    self.parsing_settings[place].store(hash, Relaxed);
                }
            }
            (b'K', &[a, b, c, d, ..]) => {
                self.process_id.store(i32::from_be_bytes([a, b, c, d]), Relaxed)
            }
            _ => {}
        }
    }

    fn note_tag(&self, tag: &[u8]) {
        let is_first = !self.mid_request.load(Relaxed);
        match tag {
            b"ROLLBACK\0" if is_first => self.rolled_back.store(true, Relaxed),
            b"COMMIT\0" | b"PREPARE TRANSACTION\0" | b"COMMIT PREPARED\0" if is_first => {
                self.rolled_back.store(false, Relaxed)
            }
            b"DISCARD ALL\0" | b"DEALLOCATE ALL\0" => {
                self.dropped_prepared.store(true, Relaxed);
                self.own_changes.fetch_add(1, Relaxed);
            }
            // The catalog hears of DDL on the driver's own client only after the return.
            _ if tag.starts_with(b"ALTER ") => _ = self.schema_changes.fetch_add(1, Relaxed),
            _ => {}
        }
    }
}

pub(super) fn body_length(header: &[u8]) -> usize {
    (u32::from_be_bytes([header[1], header[2], header[3], header[4]]) as usize).saturating_sub(4)
}

/// Cuts the server's bytes into messages, however the reads divide them.
#[derive(Default)]
struct Framer {
    /// The header so far, and then the body if it is of a kind that is noted.
    pending: Vec<u8>,
    /// Bytes of the current body that have not come yet.
    remaining: usize,
}

impl Framer {
    fn is_noted(kind: u8) -> bool {
        matches!(kind, b'Z' | b'C' | b'E' | b'G' | b'H' | b'S' | b'K')
    }

    fn feed(&mut self, mut bytes: &[u8], mut note: impl FnMut(u8, &[u8])) {
        while !bytes.is_empty() {
            // Nearly always the whole message is here, and nothing is copied.
            if self.pending.is_empty()
                && let Some((header, rest)) = bytes.split_at_checked(HEADER)
                && let Some((body, rest)) = rest.split_at_checked(body_length(header))
            {
                if Self::is_noted(header[0]) {
                    note(header[0], &body[..body.len().min(LONGEST_BODY)]);
                }
                bytes = rest;
            } else {
                bytes = self.feed_part(bytes, &mut note);
            }
        }
    }

    fn feed_part<'a>(&mut self, mut bytes: &'a [u8], note: &mut impl FnMut(u8, &[u8])) -> &'a [u8] {
        if self.pending.len() < HEADER {
            let (header, rest) = bytes.split_at(bytes.len().min(HEADER - self.pending.len()));
            self.pending.extend_from_slice(header);
            if self.pending.len() < HEADER {
                return rest;
            }
            self.remaining = body_length(&self.pending);
            bytes = rest;
        }
        let (body, rest) = bytes.split_at(bytes.len().min(self.remaining));
        self.remaining -= body.len();
        let kind = self.pending[0];
        if Self::is_noted(kind) {
            let room = HEADER + LONGEST_BODY - self.pending.len();
            self.pending.extend_from_slice(&body[..body.len().min(room)]);
        }
        if self.remaining == 0 {
            if Self::is_noted(kind) {
                note(kind, &self.pending[HEADER..]);
            }
            self.pending.clear();
        }
        rest
    }
}

/// A socket, above any TLS, that tells [`ServerState`] what passes.
pub(crate) struct Tap<S> {
    socket: S,
    framer: Framer,
    server: Arc<ServerState>,
    /// The channel binding of the TLS below.
    pub(super) end_point: Option<Vec<u8>>,
}

impl<S> Tap<S> {
    pub(crate) fn new(socket: S, server: Arc<ServerState>, end_point: Option<Vec<u8>>) -> Self {
        Self { socket, framer: Framer::default(), server, end_point }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Tap<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, framer, server, .. } = self.get_mut();
        let before = buf.filled().len();
        ready!(Pin::new(socket).poll_read(cx, buf))?;
        framer.feed(&buf.filled()[before..], |kind, body| server.note(kind, body));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Tap<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    /// Waits for the server to close first. That is its only word that it has acted on a cancel
    /// request, and after a graceful close it means that the session no longer counts there.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let mut ignored = [0; 256];
            let mut buf = ReadBuf::new(&mut ignored);
            if ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buf)).is_err()
                || buf.filled().is_empty()
            {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_messages_are_noted_however_the_reads_divide_them() {
        let long_error = vec![b'x'; LONGEST_BODY + 100];
        let messages: [(u8, &[u8]); 6] = [
            (b'2', b""),
            (b'D', b"Z\0\0\0\x05E"),
            (b'C', b"SELECT 1\0"),
            (b'E', &long_error),
            (b'K', b""),
            (b'Z', b"T"),
        ];
        let mut bytes = Vec::new();
        for (kind, body) in messages {
            bytes.push(kind);
            bytes.extend((body.len() as u32 + 4).to_be_bytes());
            bytes.extend(body);
        }
        let expected = [
            (b'C', &b"SELECT 1\0"[..]),
            (b'E', &long_error[..LONGEST_BODY]),
            (b'K', b""),
            (b'Z', b"T"),
        ];
        for size in (1..40).chain([4000, bytes.len()]) {
            let (mut framer, mut noted) = (Framer::default(), Vec::new());
            for chunk in bytes.chunks(size) {
                framer.feed(chunk, |kind, body| noted.push((kind, body.to_vec())));
            }
            assert_eq!(
                noted,
                expected.map(|(kind, body)| (kind, body.to_vec())),
                "reads of {size}"
            );
        }
    }
}
