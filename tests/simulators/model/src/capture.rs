//! Capturing a stream's work into a graph, and the calls that spoil a capture.

use std::cell::Cell;

use crate::machine::this_thread;
use crate::stream::{Queue, Role};
use crate::work::Work;
use crate::{Fault, Handle, Machine, Result, Stream, ensure};

/// Whose unsafe calls a capture forbids, and whose captures a thread heeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureMode {
    /// Every thread's.
    Global = 0,
    /// The same thread's.
    ThreadLocal = 1,
    /// Nobody's.
    Relaxed = 2,
}

impl TryFrom<u32> for CaptureMode {
    type Error = Fault;

    fn try_from(number: u32) -> Result<Self> {
        let modes = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
        modes.get(number as usize).copied().ok_or(Fault::InvalidValue)
    }
}

/// Whether a stream is capturing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStatus {
    /// It is not.
    None = 0,
    /// It is.
    Active = 1,
    /// It is, and a forbidden call has spoilt the capture.
    Invalidated = 2,
}

pub(crate) struct Capture {
    mode: CaptureMode,
    thread: i32,
    graph: Vec<Work>,
    is_valid: bool,
}

impl Capture {
    pub fn add(&mut self, work: Work) -> Result {
        ensure(self.is_valid, Fault::CaptureInvalidated)?;
        if !matches!(work, Work::Nothing) {
            self.graph.push(work);
        }
        Ok(())
    }
}

thread_local! {
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

/// Swaps the calling thread's mode with the one whose number is given.
pub fn exchange_capture_mode(mode: &mut u32) -> Result {
    *mode = THREAD_MODE.replace((*mode).try_into()?) as u32;
    Ok(())
}

impl Machine {
    /// Starts to capture a stream's work instead of running it.
    pub fn begin_capture(&mut self, stream: Stream, mode: CaptureMode) -> Result {
        let queue = self.queue_mut(stream)?;
        ensure(queue.role != Role::Legacy, Fault::CaptureUnsupported)?;
        ensure(queue.capture.is_none(), Fault::IllegalState)?;
        queue.capture =
            Some(Capture { mode, thread: this_thread(), graph: vec![], is_valid: true });
        Ok(())
    }

    /// Ends a capture and gives its graph.
    pub fn end_capture(&mut self, stream: Stream) -> Result<Handle> {
        let capture = self.queue_mut(stream)?.capture.take().ok_or(Fault::IllegalState)?;
        let may_end = capture.mode == CaptureMode::Relaxed || capture.thread == this_thread();
        ensure(may_end, Fault::CaptureWrongThread)?;
        ensure(capture.is_valid, Fault::CaptureInvalidated)?;
        Ok(self.add_graph(capture.graph))
    }

    /// Whether a stream is capturing. Asking spoils nothing, even where it fails.
    pub fn capture_status(&mut self, stream: Stream) -> Result<CaptureStatus> {
        let is_implicit = |it: &Queue| it.capture.is_some() && takes_turns_with(stream, it);
        ensure(!self.queues.values().any(is_implicit), Fault::CaptureImplicit)?;
        Ok(match &self.queue_mut(stream)?.capture {
            None => CaptureStatus::None,
            Some(capture) if capture.is_valid => CaptureStatus::Active,
            Some(_) => CaptureStatus::Invalidated,
        })
    }

    /// Spoils the captures that `forbids` picks, and fails if there are any.
    fn spoil(
        &mut self,
        fault: Fault,
        forbids: impl Fn(Handle, &Queue, &Capture) -> bool,
    ) -> Result {
        let mut outcome = Ok(());
        for (&handle, queue) in &mut self.queues {
            let is_picked = queue.capture.as_ref().is_some_and(|it| forbids(handle, queue, it));
            if let Some(capture) = queue.capture.as_mut().filter(|_| is_picked) {
                capture.is_valid = false;
                outcome = Err(fault);
            }
        }
        outcome
    }

    /// For the calls that are unsafe during a capture, such as allocating and waiting.
    pub fn refuse_during_capture(&mut self) -> Result {
        let heeded = THREAD_MODE.get();
        self.spoil(Fault::CaptureUnsupported, |_, _, capture| match (heeded, capture.mode) {
            (CaptureMode::Relaxed, _) | (_, CaptureMode::Relaxed) => false,
            (CaptureMode::Global, CaptureMode::Global) => true,
            _ => capture.thread == this_thread(),
        })
    }

    /// For the calls that no mode allows while a stream of the context is capturing.
    pub fn refuse_captures_in(&mut self, context: Handle) -> Result {
        self.device_of(context)?;
        self.spoil(Fault::CaptureUnsupported, |_, queue, _| queue.context == context)
    }

    /// For the calls that no mode allows on a capturing stream.
    pub(crate) fn refuse_captured(&mut self, stream: Stream) -> Result {
        self.refuse_implicit_capture(stream)?;
        let given = self.queue(stream)?;
        self.spoil(Fault::CaptureUnsupported, |handle, _, _| handle == given)
    }

    /// The default stream cannot be used while a blocking stream is capturing.
    pub(crate) fn refuse_implicit_capture(&mut self, stream: Stream) -> Result {
        self.spoil(Fault::CaptureImplicit, |_, queue, _| takes_turns_with(stream, queue))
    }

    fn add_graph(&mut self, graph: Vec<Work>) -> Handle {
        let handle = self.new_handle();
        self.graphs.insert(handle, graph);
        handle
    }

    fn graph(&self, graph: Handle) -> Result<&Vec<Work>> {
        self.graphs.get(&graph).ok_or(Fault::InvalidValue)
    }

    /// How many pieces of work a graph holds.
    pub fn graph_len(&self, graph: Handle) -> Result<usize> {
        self.graph(graph).map(Vec::len)
    }

    /// Makes a copy of a graph, to launch.
    pub fn instantiate(&mut self, graph: Handle) -> Result<Handle> {
        Ok(self.add_graph(self.graph(graph)?.clone()))
    }

    /// Queues a graph's work.
    pub fn launch_graph(&mut self, graph: Handle, stream: Stream) -> Result {
        let graph = self.graph(graph)?.clone();
        graph.into_iter().try_for_each(|work| self.enqueue(stream, work).map(drop))
    }

    /// Destroys a graph.
    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        self.graphs.remove(&graph).map(drop).ok_or(Fault::InvalidValue)
    }
}

fn takes_turns_with(stream: Stream, queue: &Queue) -> bool {
    let is_its_default = matches!(stream, Stream::Legacy(context) if context == queue.context);
    is_its_default && queue.role != Role::NonBlocking
}
