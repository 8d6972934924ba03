//! The events that wait to be received.
//!
//! When it is full it drops them. To stop reading instead would fill the server's own queue, until
//! every `NOTIFY` on that server fails.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ListenerEvent;

const BUDGET_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Inbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<ListenerEvent>,
    bytes: usize,
}

fn weight(event: &ListenerEvent) -> usize {
    size_of::<ListenerEvent>()
        + match event {
            ListenerEvent::Notification(it) => it.channel().len() + it.payload().len(),
            ListenerEvent::Lost(error) => error.redacted().len(),
            ListenerEvent::Missed => 0,
        }
}

impl Inbox {
    pub(super) fn put(&self, event: ListenerEvent) {
        let mut queue = self.queue.lock();
        let fits = queue.bytes + weight(&event) <= BUDGET_BYTES;
        let event = if fits { event } else { ListenerEvent::Missed };
        if let (ListenerEvent::Missed, Some(ListenerEvent::Missed)) = (&event, queue.events.back())
        {
            return;
        }
        queue.bytes += weight(&event);
        queue.events.push_back(event);
        self.filled.notify_one();
    }

    pub(super) async fn take(&self) -> ListenerEvent {
        loop {
            if let Some(event) = self.try_take() {
                return event;
            }
            self.filled.notified().await;
        }
    }

    fn try_take(&self) -> Option<ListenerEvent> {
        let mut queue = self.queue.lock();
        let event = queue.events.pop_front()?;
        queue.bytes -= weight(&event);
        Some(event)
    }
}
