//! Streams, whose work runs only when someone waits for it.

use std::collections::VecDeque;

use crate::capture::Capture;
use crate::machine::{this_thread, wait_until};
use crate::work::Work;
use crate::{Fault, Handle, Machine, Region, Result, ensure, machine};

/// A stream as a caller names it.
#[derive(Clone, Copy, Debug)]
pub enum Stream {
    /// A context's default stream, which takes turns with its blocking streams.
    Legacy(Handle),
    /// The calling thread's own blocking stream in a context.
    PerThread(Handle),
    /// One that the caller made.
    Made(Handle),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Legacy,
    PerThread(i32),
    Blocking,
    NonBlocking,
}

pub(crate) struct Queue {
    pub context: Handle,
    pub role: Role,
    pub capture: Option<Capture>,
    pending: VecDeque<Work>,
    finished: u64,
    /// The end of the queue when it was last queried.
    queried_at: u64,
    /// It stays until its work has run.
    is_destroyed: bool,
}

impl Queue {
    fn end(&self) -> u64 {
        self.finished + self.pending.len() as u64
    }
}

/// The point at which a queue has finished so many pieces of work.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    queue: Handle,
    count: u64,
}

impl Machine {
    fn add_queue(&mut self, context: Handle, role: Role) -> Handle {
        let handle = self.new_handle();
        let queue = Queue {
            context,
            role,
            capture: None,
            pending: VecDeque::new(),
            finished: 0,
            queried_at: 0,
            is_destroyed: false,
        };
        self.queues.retain(|_, queue| !queue.is_destroyed || !queue.pending.is_empty());
        self.queues.insert(handle, queue);
        handle
    }

    /// Makes a stream. A blocking one takes turns with the context's default stream.
    pub fn create_stream(&mut self, context: Handle, is_blocking: bool) -> Result<Handle> {
        self.device_of(context)?;
        Ok(self.add_queue(context, if is_blocking { Role::Blocking } else { Role::NonBlocking }))
    }

    /// Destroys a stream. Its work stays queued.
    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        self.queue_mut(Stream::Made(stream))?.is_destroyed = true;
        Ok(())
    }

    /// The context of a stream.
    pub fn stream_context(&mut self, stream: Stream) -> Result<Handle> {
        Ok(self.queue_mut(stream)?.context)
    }

    pub(crate) fn queue(&mut self, stream: Stream) -> Result<Handle> {
        let (context, role) = match stream {
            Stream::Made(handle) => {
                let is_live = self.queues.get(&handle).is_some_and(|queue| !queue.is_destroyed);
                return ensure(is_live, Fault::InvalidHandle).map(|()| handle);
            }
            Stream::Legacy(context) => (context, Role::Legacy),
            Stream::PerThread(context) => (context, Role::PerThread(this_thread())),
        };
        self.device_of(context)?;
        let known = self.queues.iter().find(|(_, it)| it.context == context && it.role == role);
        Ok(known.map(|(&handle, _)| handle).unwrap_or_else(|| self.add_queue(context, role)))
    }

    pub(crate) fn queue_mut(&mut self, stream: Stream) -> Result<&mut Queue> {
        let handle = self.queue(stream)?;
        self.queues.get_mut(&handle).ok_or(Fault::InvalidHandle)
    }

    /// Queues work and gives the point after it, or nothing if the stream captured it.
    pub(crate) fn enqueue(&mut self, stream: Stream, work: Work) -> Result<Option<Mark>> {
        self.refuse_implicit_capture(stream)?;
        let handle = self.queue(stream)?;
        let Queue { context, role, .. } = self.queues[&handle];
        let earlier = self.last_marks_of(|other, _| {
            let roles = [role, other.role];
            let takes_turns = roles.contains(&Role::Legacy) && !roles.contains(&Role::NonBlocking);
            other.context == context && other.role != role && takes_turns
        });
        let queue = self.queue_mut(stream)?;
        if let Some(capture) = &mut queue.capture {
            return capture.add(work).map(|()| None);
        }
        let is_observable = work.is_observable();
        queue.pending.extend(earlier.into_iter().map(Work::After));
        queue.pending.push_back(work);
        let mark = Mark { queue: handle, count: queue.end() };
        if is_observable {
            std::thread::spawn(move || wait_for(mark));
        }
        Ok(Some(mark))
    }

    /// For each queue with such work, the point after the last of it.
    pub(crate) fn last_marks_of(&self, wanted: impl Fn(&Queue, &Work) -> bool) -> Vec<Mark> {
        let marks = self.queues.iter().filter_map(|(&handle, queue)| {
            let last = queue.pending.iter().rposition(|work| wanted(queue, work))?;
            Some(Mark { queue: handle, count: queue.finished + last as u64 + 1 })
        });
        marks.collect()
    }

    pub(crate) fn is_reached(&self, mark: Mark) -> bool {
        self.queues.get(&mark.queue).is_none_or(|queue| queue.finished >= mark.count)
    }

    /// Runs the work before `mark`, and no other. Returns false if some of it is held back.
    pub(crate) fn advance(&mut self, mark: Mark) -> bool {
        while !self.is_reached(mark) {
            let front = self.queues.get_mut(&mark.queue).and_then(|it| it.pending.pop_front());
            let mut work = front.expect("a mark that is not reached has work before it");
            let is_finished = self.run(mark.queue, &mut work);
            let queue = self.queues.get_mut(&mark.queue).expect("work removes no queue");
            if !is_finished {
                queue.pending.push_front(work);
                return false;
            }
            queue.finished += 1;
        }
        true
    }

    pub(crate) fn has_work_for(&self, queue: Handle, region: &Region) -> bool {
        self.queues[&queue].pending.iter().any(|work| self.touches(work, region))
    }

    pub(crate) fn finish_blocking_work_for(&mut self, region: &Region) -> bool {
        let marks = self.last_marks_of(|queue, work| {
            queue.role != Role::NonBlocking && self.touches(work, region)
        });
        marks.into_iter().all(|mark| self.advance(mark))
    }

    /// The point after all that a stream has queued, for a caller that means to wait for it.
    fn end_of(&mut self, stream: Stream) -> Result<Mark> {
        self.refuse_captured(stream)?;
        self.refuse_during_capture()?;
        if let Stream::Legacy(context) = stream {
            let is_awaited = |it: &Queue| it.context == context && it.role != Role::NonBlocking;
            if !self.last_marks_of(|queue, _| is_awaited(queue)).is_empty() {
                self.enqueue(stream, Work::Nothing)?;
            }
        }
        let queue = self.queue(stream)?;
        Ok(Mark { queue, count: self.queues[&queue].end() })
    }

    /// Succeeds if a stream has finished its work, which it never has when first asked.
    pub fn query_stream(&mut self, stream: Stream) -> Result {
        let queue = self.queue_mut(stream)?;
        let was_asked = queue.queried_at == queue.end();
        let mark = self.end_of(stream)?;
        self.queue_mut(stream)?.queried_at = mark.count;
        ensure(self.is_reached(mark) || (was_asked && self.advance(mark)), Fault::NotReady)
    }
}

pub(crate) fn wait_for(mark: Mark) -> Result {
    wait_until(|machine| machine.advance(mark))
}

/// Waits for a stream's work.
pub fn synchronize_stream(stream: Stream) -> Result {
    let mark = machine()?.end_of(stream)?;
    wait_for(mark)
}

/// Waits for the work of all of a context's streams.
pub fn synchronize_context(context: Handle) -> Result {
    machine()?.refuse_captures_in(context)?;
    let marks = machine()?.last_marks_of(|queue, _| queue.context == context);
    marks.into_iter().try_for_each(wait_for)
}

/// Waits for whatever holds a context's streams back, as a real call that waits for an idle
/// device would. Work after that stays queued, because no vendor promises the wait.
pub fn stall(context: Handle) -> Result {
    let mut state = machine()?;
    let marks = state.last_marks_of(|queue, work| queue.context == context && work.can_hold());
    state.stalled.push(context);
    drop(state);
    marks.into_iter().try_for_each(wait_for)?;
    let mut state = machine()?;
    let entry = state.stalled.iter().position(|&stalled| stalled == context);
    state.stalled.swap_remove(entry.expect("it was added above"));
    Ok(())
}
