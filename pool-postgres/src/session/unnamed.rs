//! Keeps named statements off the wire, for a PgBouncer that may change backends between any two
//! transactions.
//!
//! tokio-postgres names every statement that it prepares, and keeps those with which it looks up types
//! for good. Here each `Parse` and `Describe` loses its name, and a `Bind` to a name is sent behind that
//! statement's `Parse`. To hide the extra replies, every `ParseComplete` is dropped, and one is made up
//! in the only place where the driver needs it: before a `ParameterDescription`.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use super::tap::{HEADER, body_length};
use super::turns::Turns;

const PARSE_COMPLETE: &[u8] = b"1\0\0\0\x04";
/// How the driver's query begins that looks up a type.
const TYPE_LOOK_UP: &[u8] = b"SELECT t.typname, t.typtype, t.typelem,";
/// Of statements that have never been bound. One that fails to parse is never closed either.
const UNBOUND_BYTES: usize = 1 << 20;

/// The text and parameter types of the statements that the driver believes prepared, by name.
#[derive(Default)]
struct Statements {
    bound: HashMap<Bytes, Bytes>,
    /// Oldest first. The driver binds a statement right after it has prepared it, or never.
    unbound: VecDeque<(Bytes, Bytes)>,
    unbound_bytes: usize,
}

impl Statements {
    fn add(&mut self, name: Bytes, definition: Bytes) {
        while self.unbound_bytes > UNBOUND_BYTES
            && let Some((_, oldest)) = self.unbound.pop_front()
        {
            self.unbound_bytes -= oldest.len();
        }
        self.unbound_bytes += definition.len();
        self.unbound.push_back((name, definition));
    }

    fn remove(&mut self, name: &[u8]) -> Option<Bytes> {
        self.bound.remove(name).or_else(|| {
            let place = self.unbound.iter().rposition(|(own, _)| own == name)?;
            let (_, definition) = self.unbound.remove(place)?;
            self.unbound_bytes -= definition.len();
            Some(definition)
        })
    }

    fn bind(&mut self, name: &[u8]) -> Option<Bytes> {
        let definition = self.remove(name)?;
        self.bound.insert(Bytes::copy_from_slice(name), definition.clone());
        Some(definition)
    }
}

/// A socket, above any TLS, on which the driver has yet to log in.
pub(super) struct Unnamed<S> {
    socket: S,
    statements: Statements,
    /// Rings when the driver looks up a type.
    type_look_up: Arc<Notify>,
    /// The start-up message, which has no kind, has passed.
    started: bool,
    from_driver: BytesMut,
    turns: Turns,
    to_server: BytesMut,
    /// A header whose rest has not come yet.
    header: Vec<u8>,
    /// Bytes of the server's current message that have not come yet.
    remaining: usize,
    /// The current message's kind, until its body begins.
    kind: Option<u8>,
    to_driver: BytesMut,
}

/// The text up to a NUL, and what follows that.
fn split_name(body: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = body.splitn(2, |&byte| byte == 0);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn message(kind: u8, parts: &[&[u8]]) -> Bytes {
    let length = parts.iter().map(|part| part.len()).sum::<usize>() + 4;
    let mut message = BytesMut::with_capacity(1 + length);
    message.put_u8(kind);
    message.put_u32(length as u32);
    parts.iter().for_each(|part| message.put(*part));
    message.freeze()
}

impl<S> Unnamed<S> {
    pub(super) fn new(socket: S, type_look_up: Arc<Notify>) -> Self {
        Self {
            socket,
            statements: Statements::default(),
            type_look_up,
            started: false,
            from_driver: BytesMut::new(),
            turns: Turns::default(),
            to_server: BytesMut::new(),
            header: Vec::new(),
            remaining: 0,
            kind: None,
            to_driver: BytesMut::new(),
        }
    }

    fn take_from_driver(&mut self, bytes: &[u8]) {
        self.from_driver.put(bytes);
        loop {
            let kind_bytes = usize::from(self.started);
            let Some(mut length) = self.from_driver.get(kind_bytes..kind_bytes + 4) else { return };
            let length = kind_bytes + length.get_u32() as usize;
            if self.from_driver.len() < length {
                return;
            }
            let message = self.from_driver.split_to(length);
            match std::mem::replace(&mut self.started, true) {
                true => self.rewrite(message[0], &message[HEADER..]),
                false => self.to_server.put(message),
            }
        }
    }

    fn rewrite(&mut self, kind: u8, body: &[u8]) {
        match (kind, body) {
            (b'P', [1..=u8::MAX, ..]) => {
                let (name, definition) = split_name(body);
                self.parse(definition);
                self.statements.add(Bytes::copy_from_slice(name), definition.to_vec().into());
            }
            (b'D', [b'S', ..]) => self.send(kind, &[b"S\0"]),
            (b'B', _) => {
                let (portal, rest) = split_name(body);
                let (name, values) = split_name(rest);
                match (!name.is_empty()).then(|| self.statements.bind(name)).flatten() {
                    Some(definition) => {
                        self.parse(&definition);
                        self.send(kind, &[portal, b"\0\0", values]);
                    }
                    None => self.send(kind, &[body]),
                }
            }
            (b'C', [b'S', name @ ..]) => {
                self.statements.remove(split_name(name).0);
                self.send(kind, &[b"S\0"]);
            }
            _ => self.send(kind, &[body]),
        }
    }

    fn parse(&mut self, definition: &[u8]) {
        if definition.trim_ascii_start().starts_with(TYPE_LOOK_UP) {
            self.type_look_up.notify_waiters();
        }
        self.send(b'P', &[b"\0", definition]);
    }

    fn send(&mut self, kind: u8, parts: &[&[u8]]) {
        self.turns.push(message(kind, parts));
    }

    fn release(&mut self) {
        while let Some(message) = self.turns.pop() {
            self.to_server.put(message);
        }
    }

    fn take_from_server(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let wanted =
                if self.remaining > 0 { self.remaining } else { HEADER - self.header.len() };
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.remaining > 0 {
                if let Some(kind) = self.kind.take() {
                    self.turns.hear(kind, part[0]);
                }
                self.remaining -= part.len();
                self.to_driver.put(part);
                continue;
            }
            self.header.extend(part);
            if self.header.len() == HEADER {
                self.remaining = body_length(&self.header);
                self.kind = Some(self.header[0]);
                if self.header[0] == b't' {
                    self.to_driver.put(PARSE_COMPLETE);
                }
                if self.header != PARSE_COMPLETE {
                    self.to_driver.put(&self.header[..]);
                }
                self.header.clear();
            }
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Unnamed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buf.filled().len();
        while self.to_driver.is_empty() {
            ready!(Pin::new(&mut self.socket).poll_read(cx, buf))?;
            if buf.filled().len() == start {
                break;
            }
            self.take_from_server(&buf.filled()[start..]);
            buf.set_filled(start);
        }
        let count = self.to_driver.len().min(buf.remaining());
        buf.put_slice(&self.to_driver.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> Unnamed<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.release();
        while !self.to_server.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.to_server))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.to_server.advance(sent),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Unnamed<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        self.take_from_driver(buf);
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        if self.turns.must_wait(cx.waker()) { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wire(messages: &[(u8, &[u8])]) -> Vec<u8> {
        messages.iter().flat_map(|(kind, body)| message(*kind, &[body])).collect()
    }

    #[test]
    fn names_and_extra_replies_are_removed_however_the_bytes_are_divided() {
        let start_up = b"\0\0\0\x08\0\x03\0\0".to_vec();
        let named =
            wire(&[(b'P', b"s1\0q\0"), (b'D', b"Ss1\0"), (b'B', b"\0s1\0v"), (b'C', b"Ss1\0")]);
        let unnamed = wire(&[
            (b'P', b"\0q\0"),
            (b'D', b"S\0"),
            (b'P', b"\0q\0"),
            (b'B', b"\0\0v"),
            (b'C', b"S\0"),
        ]);
        let replies =
            wire(&[(b'1', b""), (b't', b"xy"), (b'1', b""), (b'2', b""), (b'D', PARSE_COMPLETE)]);
        let passed = wire(&[(b'1', b""), (b't', b"xy"), (b'2', b""), (b'D', PARSE_COMPLETE)]);
        for size in 1..60 {
            let mut socket = Unnamed::new((), Arc::default());
            [&start_up[..], &named]
                .concat()
                .chunks(size)
                .for_each(|it| socket.take_from_driver(it));
            replies.chunks(size).for_each(|it| socket.take_from_server(it));
            socket.release();
            assert_eq!(socket.to_server, [&start_up[..], &unnamed].concat());
            assert_eq!(socket.to_driver, passed);
            assert!(socket.statements.bound.is_empty());
        }
    }
}
