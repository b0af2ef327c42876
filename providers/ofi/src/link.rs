//! One link: its messages in both directions, its transfers and its leases.
//!
//! A link outlives the core's `close`, until all that it sent has left and no lease remains.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use hmem_provider_api::{
    Bytes, Direction, Error, Event, EventKind, Lane, Result, SampleKind, Status,
};

use crate::fabric::{Port, Work};
use crate::lease::Grants;
use crate::order::Order;
use crate::regions::Regions;
use crate::reports::Reports;
use crate::transfer::{Job, Route};
use crate::wire::{
    Address, Header, Key, LONGEST_FRAME, LONGEST_PART, MOST_LEASES, MOST_UNANSWERED, Message,
    WINDOW,
};

/// What one link may have in libfabric's queues, which all links share.
const MOST_SENDS: usize = 16;
const MOST_MOVES: usize = 32;

/// The next step after a failure in libfabric.
pub const ADVICE: &str = "check FI_PROVIDER on both sides, and try FI_LOG_LEVEL=warn";

/// What all links share.
pub struct Common {
    pub port: Port,
    pub regions: Regions,
    pub reports: Reports,
}

#[derive(Default)]
pub struct Link {
    pub id: u64,
    /// The core's number, until it closes the link.
    pub number: Option<hmem_provider_api::Link>,
    pub peer: u64,
    /// What the peer knows it by: its instance, until `is_open`.
    pub to: u64,
    pub is_open: bool,
    pub is_admitted: bool,
    /// Why no new frame or transfer starts.
    pub ending: Option<Error>,
    said_gone: bool,
    /// Whether nothing more is sent: libfabric cannot reach the peer, or all has been said.
    pub is_peer_gone: bool,
    /// When the peer first asked whether we still use its leases, which it does only after its end.
    pub pinged: Option<Instant>,

    backlog: VecDeque<Vec<u8>>,
    sends: usize,
    /// Since when our messages have been held up, while no operation has ended and no send begun.
    pub stuck_since: Option<Instant>,
    next_out: u64,
    frames_sent: u64,
    frames_taken_there: u64,

    order: Order,
    /// The first part of the next frame, if that is a long one.
    frame_start: Vec<u8>,
    frames_received: u64,
    frames_taken: u64,
    /// What the peer was last told of `frames_taken`.
    told: u64,

    /// Ours, oldest first. Only the first `MOST_LEASES` are under way.
    jobs: BTreeMap<u64, Job>,
    next_job: u64,
    moves: usize,
    grants: Grants,
}

impl Link {
    /// The caller's `Hello` is its message 0.
    pub fn accepted(id: u64, peer: u64, to: u64) -> Self {
        Self { id, peer, to, is_open: true, order: Order::starting_at(1), ..Self::default() }
    }

    pub fn dialled(id: u64, peer: u64, instance: u64) -> Self {
        Self { id, peer, to: instance, ..Self::default() }
    }

    fn sample(&self, common: &mut Common, kind: SampleKind, bytes: usize) {
        if let Some(link) = self.number {
            let lane = Lane { link, number: 0, rail: 0, role: Lane::DATA };
            common.reports.samples.record(lane, kind, bytes as u64, 0);
        }
    }

    fn header(&mut self, message: Message) -> Vec<u8> {
        let header =
            Header { to: self.to, number: self.next_out, taken: self.frames_taken, message };
        (self.next_out, self.told) = (self.next_out + 1, self.frames_taken);
        header.encode()
    }

    pub fn say(&mut self, message: Message) {
        if !self.said_gone && !self.is_peer_gone {
            let bytes = self.header(message);
            self.backlog.push_back(bytes);
        }
    }

    /// Whether to ask the peer about its leases. Operations that never end do not put that off.
    pub fn should_ping(&self) -> bool {
        self.awaits_leases() && self.backlog.is_empty()
    }

    fn awaits_leases(&self) -> bool {
        self.ending.is_some() && self.has_leases()
    }

    /// Finds out whether the peer still uses its leases, even after our `Gone`. It also tells the
    /// peer of our end, if libfabric has dropped a message and so hidden all later ones.
    pub fn ping(&mut self, ours: &Address) {
        // A stranger may have the peer's address by now.
        let from = Address { instance: 0, ..ours.clone() };
        let header = Header::uncounted(self.to, Message::Ping { link: self.id, from });
        self.backlog.push_back(header.encode());
    }

    /// # Safety
    /// The parts are readable.
    pub unsafe fn send_frame(
        &mut self,
        common: &mut Common,
        parts: &[Bytes],
        len: usize,
    ) -> Result<()> {
        if let Some(why) = &self.ending {
            return Err(Error::new(Status::CLOSED, why.message.clone()));
        }
        if !self.is_open || self.frames_sent - self.frames_taken_there >= WINDOW {
            return Err(Error::AGAIN);
        }
        let excess = len.saturating_sub(LONGEST_PART);
        let mut bytes = self.header(if excess == 0 { Message::Frame } else { Message::FrameStart });
        bytes.reserve(len);
        for part in parts.iter().filter(|part| part.len != 0) {
            // SAFETY: the caller vouches for the part, and there is room for all of them.
            unsafe {
                bytes.as_mut_ptr().add(bytes.len()).copy_from_nonoverlapping(part.data, part.len);
                bytes.set_len(bytes.len() + part.len);
            }
        }
        let rest = bytes.split_off(bytes.len() - excess);
        self.backlog.push_back(bytes);
        if !rest.is_empty() {
            let header = self.header(Message::Frame);
            self.backlog.push_back([header, rest].concat());
        }
        self.frames_sent += 1;
        self.sample(common, SampleKind::SENT, len);
        Ok(())
    }

    /// The core has been given a frame. Says whether the peer now has to be told.
    pub fn frame_taken(&mut self) -> bool {
        self.frames_taken += 1;
        let is_due =
            self.frames_taken - self.told >= WINDOW / 4 && self.backlog.len() <= MOST_UNANSWERED;
        if is_due {
            self.say(Message::Nothing);
        }
        is_due
    }

    pub fn receive(&mut self, common: &mut Common, header: Header, payload: &[u8]) {
        self.frames_taken_there = header.taken.clamp(self.frames_taken_there, self.frames_sent);
        if header.message == Message::Forgotten {
            return self.lose(common, closed_by_peer());
        }
        let Ok(mut due) = self.order.put(header.number, header.message, payload) else {
            return self.end(common, nonsense());
        };
        while let Some((message, payload)) = due {
            self.hear(common, message, payload);
            due = self.order.take();
        }
    }

    fn hear(&mut self, common: &mut Common, message: Message, mut payload: Vec<u8>) {
        let listener = self.number.filter(|_| self.ending.is_none());
        if !self.frame_start.is_empty() {
            payload = [std::mem::take(&mut self.frame_start), payload].concat();
            if message != Message::Frame || payload.len() > LONGEST_FRAME {
                return self.end(common, nonsense());
            }
        }
        match message {
            Message::Welcome { link } if !self.is_open => {
                (self.to, self.is_open) = (link, true);
                match listener {
                    Some(number) => common.reports.push(EventKind::CONNECTED, number, Vec::new()),
                    None => self.say(Message::Bye),
                }
            }
            Message::FrameStart => self.frame_start = payload,
            Message::Frame if self.frames_received - self.frames_taken < WINDOW => {
                let Some(number) = listener else { return };
                self.frames_received += 1;
                self.sample(common, SampleKind::RECEIVED, payload.len());
                common.reports.push(EventKind::FRAME, number, payload);
            }
            Message::Frame if listener.is_none() => {}
            Message::Nothing => {}
            Message::Lease { transfer, key, writes, end, term } => {
                self.answer(common, transfer, (key, writes, end), term)
            }
            Message::Answer { transfer, granted } => {
                match (self.jobs.get_mut(&transfer), granted) {
                    (Some(job), Some(remote)) => job.lease.grant(remote, Instant::now()),
                    (Some(job), None) => {
                        let why =
                            "the key is withdrawn, or does not grant this access to these bytes";
                        job.failure.get_or_insert(Error::new(Status::DENIED, why));
                    }
                    (None, _) => {}
                }
            }
            Message::Release { transfer } => self.grants.release(&mut common.regions, transfer),
            Message::Bye => self.end(common, closed_by_peer()),
            Message::Gone => {
                self.end(common, closed_by_peer());
                self.grants.release_all(&mut common.regions);
            }
            _ => self.end(common, nonsense()),
        }
    }

    /// Grants, renews or refuses a lease.
    fn answer(&mut self, common: &mut Common, transfer: u64, wish: (Key, bool, u64), term: u16) {
        let mut granted = self.grants.get(transfer);
        if granted.is_none() && self.grants.count() == MOST_LEASES
            || self.backlog.len() > MOST_UNANSWERED
        {
            self.end(common, nonsense());
        }
        if self.ending.is_some() {
            return;
        }
        if granted.is_none() && self.is_admitted {
            let (key, writes, end) = wish;
            granted = common.regions.lease(&common.port, key, writes, end);
            granted.into_iter().for_each(|remote| self.grants.insert(transfer, key.id, remote));
        }
        if granted.is_some() {
            self.grants.promise(term, Instant::now());
        }
        self.say(Message::Answer { transfer, granted });
    }

    /// Starts nothing new. What is in flight goes on.
    pub fn end(&mut self, common: &mut Common, why: Error) {
        if self.ending.is_some() {
            return;
        }
        if let Some(number) = self.number {
            common.reports.push_outcome(Event::new(EventKind::ENDED, number), Some(why.clone()));
        }
        for job in self.jobs.values_mut() {
            job.failure.get_or_insert(Error::new(Status::CLOSED, why.message.clone()));
        }
        if self.is_open {
            self.say(Message::Bye);
        }
        self.ending = Some(why);
    }

    /// Ends the link, and says no more. The peer's leases last until [`Link::reclaim`].
    fn lose(&mut self, common: &mut Common, why: Error) {
        self.end(common, why);
        self.is_peer_gone = true;
        self.backlog.clear();
    }

    /// Takes back a lost peer's leases, once it can no longer be using them.
    pub fn reclaim(&mut self, common: &mut Common, now: Instant) {
        if self.grants.have_lapsed(now) {
            self.grants.release_all(&mut common.regions);
        }
    }

    pub fn start(&mut self, job: Job) {
        self.jobs.insert(self.next_job, job);
        self.next_job += 1;
    }

    pub fn sent(&mut self, common: &mut Common, outcome: std::result::Result<usize, String>) {
        (self.sends, self.stuck_since) = (self.sends - 1, None);
        if let Err(cause) = outcome {
            self.unreachable(common, &cause);
        }
    }

    pub fn unreachable(&mut self, common: &mut Common, cause: &str) {
        let status = if self.is_open { Status::FAILED } else { Status::UNREACHABLE };
        let message = format!("libfabric cannot reach the peer: {cause}; {ADVICE}");
        self.lose(common, Error::new(status, message));
    }

    /// One of a job's operations has ended.
    pub fn moved(&mut self, common: &mut Common, transfer: u64, bytes: usize) -> Option<&mut Job> {
        (self.moves, self.stuck_since) = (self.moves - 1, None);
        let reads = self.jobs.get(&transfer)?.direction == Direction::READ;
        self.sample(common, if reads { SampleKind::RECEIVED } else { SampleKind::SENT }, bytes);
        let job = self.jobs.get_mut(&transfer)?;
        job.in_flight -= 1;
        Some(job)
    }

    /// Does all that can be done now. `number` is the core's, or the one that it had.
    pub fn advance(&mut self, common: &mut Common, number: hmem_provider_api::Link) {
        while self.advance_jobs(common, number) {}
        if self.ending.is_some() && self.is_open && self.jobs.is_empty() {
            self.say(Message::Gone);
            self.said_gone = true;
        }
        match self.flush(common) {
            Err(error) if error.status != Status::AGAIN => self.unreachable(common, &error.message),
            // Only a refusal is taken for a holder's death. One that just takes no messages may be
            // stopped, and its write may yet land.
            Ok(()) if self.sends == 0 || self.ending.is_none() || self.has_leases() => {
                self.stuck_since = None
            }
            _ => _ = self.stuck_since.get_or_insert_with(Instant::now),
        }
    }

    /// Says whether a job has ended, which makes room for another.
    fn advance_jobs(&mut self, common: &mut Common, number: hmem_provider_api::Link) -> bool {
        let (mut messages, mut ended) = (Vec::new(), Vec::new());
        for (&transfer, job) in self.jobs.iter_mut().take(MOST_LEASES) {
            messages.extend(job.request(transfer));
            // A failed job starts at most its flush, and must not wait for others that may be stuck.
            while self.moves < MOST_MOVES || job.failure.is_some() {
                match job.post(&mut common.port, Route { peer: self.peer, link: self.id, transfer })
                {
                    Ok(true) => self.moves += 1,
                    Ok(false) => break,
                    Err(error) if error.status == Status::AGAIN => break,
                    Err(error) => job.fail_to_post(error),
                }
            }
            ended.extend(job.has_ended().then_some(transfer));
        }
        messages.into_iter().for_each(|message| self.say(message));
        for &transfer in &ended {
            let Some(job) = self.jobs.remove(&transfer) else { continue };
            if job.lease.remote.is_some() {
                self.say(Message::Release { transfer });
            }
            common.regions.release(job.local);
            let event = Event { token: job.token, ..Event::new(EventKind::TRANSFERRED, number) };
            common.reports.push_outcome(event, job.failure);
        }
        !ended.is_empty()
    }

    fn flush(&mut self, common: &mut Common) -> Result<()> {
        while let Some(bytes) = self.backlog.front().filter(|_| self.may_send()) {
            common.port.send(self.peer, Work::Send { link: self.id }, bytes)?;
            self.backlog.pop_front();
            (self.sends, self.stuck_since) = (self.sends + 1, None);
        }
        Ok(())
    }

    /// A send may never end, if libfabric leaves it for a receiver to fetch and that dies. So
    /// frames leave room for the pings that find out whether the holder of a lease lives.
    fn may_send(&self) -> bool {
        let untaken = (self.frames_sent - self.frames_taken_there) as usize;
        self.sends < MOST_SENDS + if self.awaits_leases() { untaken } else { 0 }
    }

    /// Whether `advance` may have more to do before an operation of this link ends.
    pub fn is_stalled(&self) -> bool {
        !self.backlog.is_empty() && self.may_send()
            || !self.jobs.is_empty() && self.moves < MOST_MOVES
    }

    /// Whether anything of ours has yet to leave or end. A send holds only its own slot.
    pub fn is_working(&self) -> bool {
        !self.backlog.is_empty() || self.sends != 0 && !self.is_peer_gone || !self.jobs.is_empty()
    }

    pub fn has_leases(&self) -> bool {
        self.grants.count() != 0
    }

    /// Whether it will never touch the peer's memory again.
    pub fn has_let_go(&self) -> bool {
        self.ending.is_some() && self.jobs.is_empty()
    }
}

pub fn closed_by_peer() -> Error {
    Error::new(Status::CLOSED, "the peer closed the link")
}

fn nonsense() -> Error {
    crate::failed("the peer broke the protocol; use the same hmem release on both sides".into())
}
