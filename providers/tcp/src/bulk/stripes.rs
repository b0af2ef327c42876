//! Cuts one link's large transfers into pieces, and deals each to the lane with the least to do.

use std::collections::VecDeque;
use std::sync::Arc;

use hmem_provider_api::{Error, Link, Span};
use parking_lot::Mutex;

use super::job::Job;
use super::workers::LaneHandle;
use crate::reports::Reports;

/// The most pieces that a lane has asked for and not been answered. It hides the round trip, and
/// bounds the replies that a peer can make us queue.
pub const WINDOW: usize = 4;
/// The longest piece. Longer ones would leave lanes idle at a transfer's end.
pub const MAX_PIECE: usize = 512 << 10;
/// Shorter pieces would cost more in system calls and wake-ups than another lane gains.
const MIN_PIECE: usize = 128 << 10;
/// The most ranges in a piece, which one system call can just take along with the header.
pub const MAX_RANGES: usize = 1023;

pub struct Piece {
    pub job: Arc<Job>,
    pub spans: Vec<Span>,
    pub len: u64,
}

/// A job, and how far it has been cut.
struct Uncut {
    job: Arc<Job>,
    span: usize,
    offset: u64,
    left: u64,
}

impl Uncut {
    fn cut(&mut self, limit: u64) -> Piece {
        let mut piece = Piece { job: self.job.clone(), spans: Vec::new(), len: 0 };
        while self.left > 0 && piece.len < limit && piece.spans.len() < MAX_RANGES {
            let Span { local, remote, len: whole } = self.job.spans[self.span];
            let len = (whole - self.offset).min(limit - piece.len);
            piece.spans.push(Span {
                local: local + self.offset,
                remote: remote + self.offset,
                len,
            });
            piece.len += len;
            self.left -= len;
            self.offset += len;
            if self.offset == whole {
                (self.span, self.offset) = (self.span + 1, 0);
            }
        }
        piece
    }
}

struct Seat {
    lane: LaneHandle,
    pieces: usize,
    bytes: u64,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Uncut>,
    seats: Vec<Seat>,
    stopped: bool,
    /// Why a lane broke, unless the peer simply closed it.
    cause: Option<Error>,
}

impl State {
    fn deal(&mut self) {
        let lanes = self.seats.len() as u64;
        while let Some(uncut) = self.queue.front_mut() {
            let dealt: u64 = self.seats.iter().map(|seat| seat.bytes).sum();
            let free = self.seats.iter_mut().filter(|seat| seat.pieces < WINDOW);
            let Some(seat) = free.min_by_key(|seat| seat.bytes) else { return };
            if !uncut.job.has_failed() {
                // A lone transfer is cut finer, so that it too spreads over the lanes.
                let share = (dealt.saturating_add(uncut.left) / lanes).min(MAX_PIECE as u64);
                let piece = uncut.cut(share.next_multiple_of(MIN_PIECE as u64).max(1));
                seat.pieces += 1;
                seat.bytes += piece.len;
                seat.lane.carry(piece);
            }
            if uncut.left == 0 || uncut.job.has_failed() {
                self.queue.pop_front();
            }
        }
    }
}

pub struct Stripes {
    link: Link,
    reports: Arc<Reports>,
    state: Mutex<State>,
}

impl Stripes {
    pub fn new(link: Link, reports: Arc<Reports>) -> Arc<Self> {
        Arc::new(Self { link, reports, state: Mutex::default() })
    }

    pub fn submit(&self, job: Job) {
        let mut state = self.state.lock();
        if !state.stopped {
            state.queue.push_back(Uncut { left: job.len, job: Arc::new(job), span: 0, offset: 0 });
            state.deal();
        }
    }

    pub fn lanes(&self) -> usize {
        self.state.lock().seats.len()
    }

    pub(super) fn add_lane(&self, lane: LaneHandle) {
        let mut state = self.state.lock();
        if !state.stopped {
            state.seats.push(Seat { lane, pieces: 0, bytes: 0 });
            state.deal();
        }
    }

    /// The lane with this number has had the reply to a piece of `len` bytes.
    pub(super) fn answered(&self, number: u32, len: u64) {
        let mut state = self.state.lock();
        if let Some(seat) = state.seats.iter_mut().find(|seat| seat.lane.number == number) {
            seat.pieces -= 1;
            seat.bytes -= len;
            state.deal();
        }
    }

    /// Fails the jobs that wait for a lane.
    pub fn refuse(&self, error: &Error) {
        self.state.lock().queue.drain(..).for_each(|uncut| uncut.job.fail(error.clone()));
    }

    /// Ends every job and closes every lane, without waiting for the peer.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        state.queue.clear();
        state.seats.clear();
    }

    /// A lane is lost, and with it the link.
    pub fn lose_lane(&self, cause: Option<Error>) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.stopped, true) {
            state.cause = cause.clone();
            drop(state);
            cause.inspect(|cause| self.refuse(cause));
            self.stop();
            self.reports.lane_broke(self.link);
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    pub fn cause(&self) -> Option<Error> {
        self.state.lock().cause.clone()
    }
}
