//! Events other than frames, waiting for a poll that has room for them.

use std::borrow::Cow;
use std::collections::VecDeque;

use hmem_provider_api::{Event, EventKind, Events, Link, Result};

struct Notice {
    kind: EventKind,
    link: Link,
    token: u64,
    outcome: Result<()>,
}

#[derive(Default)]
pub(crate) struct Notices {
    waiting: VecDeque<Notice>,
    /// The messages that the last poll's events point to.
    reported: Vec<Cow<'static, str>>,
}

impl Notices {
    pub fn link(&mut self, kind: EventKind, link: Link, outcome: Result<()>) {
        self.waiting.push_back(Notice { kind, link, token: 0, outcome });
    }

    pub fn transferred(&mut self, link: Link, token: u64, outcome: Result<()>) {
        self.waiting.push_back(Notice { kind: EventKind::TRANSFERRED, link, token, outcome });
    }

    /// Drops the news of a closed link, which would otherwise go to the next of its number.
    pub fn forget(&mut self, link: Link) {
        self.waiting.retain(|notice| notice.link != link || notice.kind == EventKind::TRANSFERRED);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Call this at most once a poll: it frees the messages of the call before.
    pub fn report(&mut self, events: &mut Events<'_>) {
        self.reported.clear();
        for notice in self.waiting.drain(..events.room().min(self.waiting.len())) {
            let mut event = Event { token: notice.token, ..Event::new(notice.kind, notice.link) };
            if let Err(error) = notice.outcome {
                (event.status, event.bytes) = (error.status, error.message.as_bytes().into());
                self.reported.push(error.message);
            }
            events.push(event);
        }
    }
}
