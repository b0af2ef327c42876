//! Puts an eager message where the engine cannot: on a GPU, or behind a stream.

use std::task::Poll;

use super::{Context, Job, Signal, State};
use crate::Buffer;
use crate::endpoint::path::Route;
use crate::memory::{Copying, Gate, Layout};

pub(crate) struct Landing {
    gate: Gate,
    to: Layout,
    bytes: Buffer,
    copy: Option<Copying>,
}

impl Landing {
    pub fn new(to: &Layout, bytes: Vec<u8>, gate: Gate) -> Self {
        Self { gate, to: to.window(0, bytes.len()), bytes: bytes.into(), copy: None }
    }
}

impl Job for Landing {
    fn hear(&mut self, signal: Signal, _: &mut Context<'_>) {
        // The message is whole, so only the endpoint's closing stops it.
        if let (Signal::Lost(why), None) = (signal, &self.copy) {
            (self.gate, self.copy) = (Gate::default(), Some(Copying::Ended(Err(why))));
        }
    }

    fn advance(&mut self, _: &mut Context<'_>) -> State {
        let start = || Copying::start(self.to.clone(), self.bytes.layout());
        let outcome = match self.gate.poll() {
            Poll::Ready(Ok(())) => self.copy.get_or_insert_with(start).poll(),
            closed_or_failed => closed_or_failed,
        };
        match outcome {
            Poll::Pending => State::Busy,
            Poll::Ready(outcome) => State::Ended(outcome.map(|()| Route::EAGER)),
        }
    }
}
