//! Events.

use crate::stream::{Mark, wait_for};
use crate::work::Work;
use crate::{Fault, Handle, Machine, Result, Stream, ensure, machine};

pub(crate) struct Event {
    pub context: Handle,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unrecorded,
    Recorded { mark: Mark, was_queried: bool },
    Captured(Stream),
}

impl Machine {
    /// Makes an event, which counts as done until it is recorded.
    pub fn create_event(&mut self, context: Handle) -> Result<Handle> {
        self.device_of(context)?;
        let handle = self.new_handle();
        self.events.insert(handle, Event { context, state: State::Unrecorded });
        Ok(handle)
    }

    /// Destroys an event.
    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(&event).map(drop).ok_or(Fault::InvalidHandle)
    }

    fn event(&mut self, event: Handle) -> Result<&mut Event> {
        self.events.get_mut(&event).ok_or(Fault::InvalidHandle)
    }

    /// Sets an event to the present end of a stream of the same context.
    pub fn record(&mut self, event: Handle, stream: Stream) -> Result {
        let context = self.stream_context(stream)?;
        ensure(self.event(event)?.context == context, Fault::InvalidHandle)?;
        self.event(event)?.state = match self.enqueue(stream, Work::Nothing)? {
            Some(mark) => State::Recorded { mark, was_queried: false },
            None => State::Captured(stream),
        };
        Ok(())
    }

    /// Makes a stream's later work wait for an event of any context, as it is recorded now.
    pub fn wait_for_event(&mut self, stream: Stream, event: Handle) -> Result {
        self.queue(stream)?;
        match self.event(event)?.state {
            State::Unrecorded => Ok(()),
            State::Recorded { mark, .. } => self.enqueue(stream, Work::After(mark)).map(drop),
            // A capture of several streams is not modelled.
            State::Captured(_) => Err(Fault::NotSupported),
        }
    }

    /// The point that an event stands for, and whether anyone has asked about it before.
    fn ask(&mut self, event: Handle) -> Result<Option<(Mark, bool)>> {
        match &mut self.event(event)?.state {
            State::Unrecorded => Ok(None),
            State::Recorded { mark, was_queried } => {
                Ok(Some((*mark, std::mem::replace(was_queried, true))))
            }
            &mut State::Captured(stream) => {
                let _ = self.refuse_captured(stream);
                Err(Fault::CapturedEvent)
            }
        }
    }
}

/// Succeeds if an event is done, which it is not when first asked, unless later work was awaited.
pub fn query_event(event: Handle) -> Result {
    let mut machine = machine()?;
    let Some((mark, was_asked)) = machine.ask(event)? else { return Ok(()) };
    let context = machine.event(event)?.context;
    let is_frozen = machine.profile.stalls_freeze && machine.stalled.contains(&context);
    ensure(
        machine.is_reached(mark) || (was_asked && !is_frozen && machine.advance(mark)),
        Fault::NotReady,
    )
}

/// Waits for an event.
pub fn synchronize_event(event: Handle) -> Result {
    let recorded = machine()?.ask(event)?;
    recorded.map_or(Ok(()), |(mark, _)| wait_for(mark))
}
