//! An open link: its socket, and the records that it sends and receives.

mod small;

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;

use hmem_provider_api::{Bytes, Error, Link, Result, Status};
use rustix::buffer::spare_capacity;
use rustix::net::RecvFlags;
use zerocopy::{FromBytes, IntoBytes};

use crate::bulk::{Job, MAX_WORKERS, Regions, Stripes};
use crate::choice::Route;
use crate::closing::Closing;
use crate::framing::{Backlog, Inbox, MAX_BODY, Writer};
use crate::poller::{Interest, Token, Watched};
use crate::reports::Reports;
use crate::socket::{self, is_hangup, received};
use crate::wire::{Refusal, Secret, Ticket, record, same_secret, violation};

/// What the socket may hold unsent. The rest of its buffer is kept for the backlog at closing.
const UNSENT_LIMIT: i32 = 256 << 10;

/// What all of an instance's connections use.
pub struct Common {
    pub writer: Writer,
    pub regions: Arc<Regions>,
    pub reports: Arc<Reports>,
    /// A link whose `send` said `AGAIN` has had room since the last `arm`.
    pub has_new_room: bool,
}

/// How a link began, which is how its lanes begin too.
pub enum Origin {
    Dialled { route: Route, instance: Secret },
    Accepted { ticket: Secret },
}

pub struct Connection {
    link: Link,
    socket: Watched,
    pub origin: Origin,
    pub admitted: bool,
    /// The start of a record whose end has yet to arrive.
    pub partial: Vec<u8>,
    backlog: Backlog,
    said_again: bool,
    /// Nothing more is sent, while what the peer has sent is still read.
    half_closed: bool,
    /// Small transfers, of which the first `small::WINDOW` have been requested.
    small: VecDeque<Job>,
    /// How many lanes it gets: enough for the side with more threads.
    pub lanes: usize,
    /// Present from the first word about lanes.
    pub stripes: Option<Arc<Stripes>>,
    lanes_proposed: bool,
    lanes_dialled: bool,
}

pub fn closed() -> Error {
    Error::new(Status::CLOSED, "the link has ended")
}

impl Connection {
    pub fn new(link: Link, socket: Watched, origin: Origin, workers: u8) -> Self {
        socket.rewatch(Token::Link(link), Interest::IN);
        socket::tune(&socket, libc::TCP_NOTSENT_LOWAT, UNSENT_LIMIT);
        Self {
            link,
            socket,
            origin,
            admitted: false,
            partial: Vec::new(),
            backlog: Backlog::default(),
            said_again: false,
            half_closed: false,
            small: VecDeque::new(),
            lanes: workers.clamp(1, MAX_WORKERS).into(),
            stripes: None,
            lanes_proposed: false,
            lanes_dialled: false,
        }
    }

    /// # Safety
    /// The parts are readable, and at most `MAX_BODY` bytes in all.
    pub unsafe fn send_frame(&mut self, common: &mut Common, parts: &[Bytes]) -> Result<()> {
        self.flush(common);
        if !self.half_closed && !self.backlog.is_empty() {
            self.said_again = true;
            return Err(Error::AGAIN);
        }
        // SAFETY: as the caller promises.
        unsafe { self.write(common, record::FRAME, parts.iter().map(|it| (it.data, it.len))) };
        if self.half_closed { Err(closed()) } else { Ok(()) }
    }

    /// # Safety
    /// The parts are readable, and at most `MAX_BODY` bytes in all.
    unsafe fn write(
        &mut self,
        common: &mut Common,
        kind: u8,
        parts: impl Iterator<Item = (*const u8, usize)> + Clone,
    ) {
        if self.half_closed {
            return;
        }
        let was_clear = self.backlog.is_empty();
        // SAFETY: as the caller promises.
        if unsafe { common.writer.write(&self.socket, &mut self.backlog, kind, parts) }.is_err() {
            self.give_up_writing();
        } else if was_clear && !self.backlog.is_empty() {
            self.socket.rewatch(Token::Link(self.link), Interest::IN | Interest::OUT);
        }
    }

    fn write_bytes(&mut self, common: &mut Common, kind: u8, body: &[u8]) {
        assert!(body.len() <= MAX_BODY);
        // SAFETY: a slice is readable.
        unsafe { self.write(common, kind, std::iter::once((body.as_ptr(), body.len()))) }
    }

    #[inline]
    pub fn flush(&mut self, common: &mut Common) {
        if self.backlog.is_empty() {
            return;
        }
        if common.writer.flush(&self.socket, &mut self.backlog).is_err() {
            self.give_up_writing();
        }
        if self.backlog.is_empty() {
            self.socket.rewatch(Token::Link(self.link), Interest::IN);
            common.has_new_room |= std::mem::take(&mut self.said_again);
            if self.half_closed {
                self.half_close();
            }
        }
    }

    fn give_up_writing(&mut self) {
        self.backlog = Backlog::default();
        self.half_close();
    }

    /// Ends the link without losing a frame: the peer reads to our end, and then closes its own.
    pub fn half_close(&mut self) {
        self.half_closed = true;
        if self.backlog.is_empty() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
    }

    /// Reads what has arrived into `inbox`, which has room. An error is the link's end.
    pub fn receive(&mut self, inbox: &mut Inbox) -> Result<()> {
        let read = |bytes: &mut Vec<u8>| {
            let count = rustix::net::recv(&*self.socket, spare_capacity(bytes), RecvFlags::empty());
            Ok(received(count.map(|(count, _)| count))?.is_some())
        };
        inbox.fill(self.link, &mut self.partial, read).map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &io::Error) -> Error {
        match self.stripes.as_ref().and_then(|stripes| stripes.cause()) {
            Some(cause) => Error::new(Status::FAILED, cause.message),
            None if is_hangup(error) => {
                Error::new(Status::CLOSED, "the peer closed the connection")
            }
            None => Error::new(Status::FAILED, format!("the tcp connection failed: {error}")),
        }
    }

    /// Acts on a record other than a frame. Gives a ticket if the lanes should now be dialled.
    pub fn obey(&mut self, common: &mut Common, kind: u8, body: &[u8]) -> Result<Option<Ticket>> {
        // An honest peer's window of replies fits beside our own window of requests and a frame.
        let records = if self.admitted { 2 * small::WINDOW + 2 } else { 2 };
        if self.backlog.len() > records * MAX_BODY {
            return Err(violation("requests whose replies it does not read"));
        }
        match (kind, &self.origin) {
            (record::TRANSFER, _) => self.on_small(common, body)?,
            (record::WANT_LANES | record::OFFER_LANES, _) if !self.admitted => {
                self.write_bytes(common, record::REFUSE_LANES, &[]);
            }
            (record::WANT_LANES, Origin::Accepted { .. }) => drop(self.propose_lanes(common)),
            (record::OFFER_LANES, Origin::Dialled { .. }) => {
                let ticket =
                    Ticket::read_from_bytes(body).map_err(|_| violation("a bad ticket"))?;
                self.lanes_proposed = true;
                self.propose_lanes(common);
                return Ok((!std::mem::replace(&mut self.lanes_dialled, true)).then_some(ticket));
            }
            (record::REFUSE_LANES, _) => {
                self.lanes_proposed = false;
                let refusal = Refusal::error(Refusal::NotAdmitted as u8);
                self.stripes.iter().for_each(|stripes| stripes.refuse(&refusal));
            }
            _ => return Err(violation("a record of an unknown kind")),
        }
        Ok(None)
    }

    pub fn may_transfer(&self) -> Result<()> {
        match (self.half_closed, self.admitted) {
            (true, _) => Err(closed()),
            (_, false) => Err(Error::new(Status::DENIED, "the link has not been admitted")),
            _ => Ok(()),
        }
    }

    pub fn start(&mut self, common: &mut Common, job: Job) {
        if small::fits(&job) {
            self.start_small(common, job);
        } else {
            self.propose_lanes(common).submit(job);
        }
    }

    /// Asks for lanes or offers them, unless that has been done.
    fn propose_lanes(&mut self, common: &mut Common) -> Arc<Stripes> {
        if !std::mem::replace(&mut self.lanes_proposed, true) {
            match self.origin {
                Origin::Dialled { .. } => self.write_bytes(common, record::WANT_LANES, &[]),
                Origin::Accepted { ticket: secret } => {
                    let ticket = Ticket { link: self.link.into(), secret };
                    self.write_bytes(common, record::OFFER_LANES, ticket.as_bytes());
                }
            }
        }
        self.stripes.get_or_insert_with(|| Stripes::new(self.link, common.reports.clone())).clone()
    }

    /// The stripes that a caller with this ticket may join as a lane.
    pub fn honour(&self, presented: Secret) -> Option<&Arc<Stripes>> {
        let Origin::Accepted { ticket } = self.origin else { return None };
        let stripes = self.stripes.as_ref().filter(|_| same_secret(ticket, presented));
        stripes.filter(|stripes| stripes.lanes() < self.lanes)
    }

    /// Ends the link's transfers, and leaves its socket to deliver the last frames.
    pub fn close(self) -> Closing {
        self.stripes.inspect(|stripes| stripes.stop());
        Closing::new(self.socket, self.backlog)
    }
}
