//! A copy in two steps, through one pinned chunk.

use std::task::{Poll, ready};

use super::Copying;
use crate::Result;
use crate::memory::{Chunk, Layout, staging};

pub(crate) struct Relay {
    // Declared before the chunk, so that a drop waits for the step before the chunk goes back.
    step: Copying,
    /// The destination, until the second step starts.
    to: Option<Layout>,
    chunk: Chunk,
}

impl Relay {
    /// Starts the copy, unless the pool is short of room just now.
    pub fn try_start(to: &Layout, from: &Layout) -> Result<Option<Self>> {
        let Some(chunk) = staging::copies()?.take(to.len()) else { return Ok(None) };
        let step = Copying::one_step(chunk.layout(), from.clone());
        let mut relay = Self { step, to: Some(to.clone()), chunk };
        if !from.site.is_gpu() {
            relay.drain();
        }
        Ok(Some(relay))
    }

    fn drain(&mut self) {
        if let Some(to) = self.to.take() {
            self.step = Copying::one_step(to, self.chunk.layout());
        }
    }

    pub fn poll(&mut self) -> Poll<Result<()>> {
        if self.to.is_some() {
            ready!(self.step.poll())?;
            self.drain();
        }
        self.step.poll()
    }
}
