//! Following many copies on one queue with few questions to the driver.
//!
//! Asking about an event costs a third of what queueing a copy does. A queue finishes its work in
//! order, so one late event that is done answers for all before it.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Device, Event};

/// With fewer events outstanding than this, looking ahead saves nothing.
const LOOK_AHEAD_FROM: usize = 4;

/// One queue's outstanding events. Each is known by its position: how many came before it.
#[derive(Default)]
pub(super) struct Timeline(Mutex<State>);

#[derive(Default)]
struct State {
    /// The position of the first outstanding event.
    first: usize,
    outstanding: VecDeque<Event>,
    spare: Vec<Event>,
}

impl Timeline {
    /// Runs `queue_work` with an event for it to queue last, and returns that event's position.
    pub fn extend(
        &self,
        driver: &dyn Device,
        queue_work: impl FnOnce(Event) -> Result<()>,
    ) -> Result<usize> {
        // Held throughout, so that positions are in the queue's own order.
        let mut state = self.0.lock();
        let event = state.spare.pop().map_or_else(|| driver.create_event(), Ok)?;
        queue_work(event).inspect_err(|_| state.spare.push(event))?;
        state.outstanding.push_back(event);
        Ok(state.first + state.outstanding.len() - 1)
    }

    /// Whether the work up to `position` has finished.
    pub fn has_reached(&self, driver: &dyn Device, position: usize) -> Result<bool> {
        let Some(mut state) = self.0.try_lock() else { return Ok(false) };
        let State { first, outstanding, spare } = &mut *state;
        let Some(own) = position.checked_sub(*first) else { return Ok(true) };
        // The newest was queued a moment ago, and is seldom done.
        let ahead =
            (outstanding.len() >= LOOK_AHEAD_FROM && own == 0).then(|| outstanding.len() - 2);
        for index in ahead.into_iter().chain([own]) {
            if driver.is_done(outstanding[index])? {
                spare.extend(outstanding.drain(..=index));
                *first += index + 1;
                return Ok(true);
            }
        }
        Ok(false)
    }
}
