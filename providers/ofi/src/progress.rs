//! All of an instance's links, and what moves them on: completions, and time.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use hmem_provider_api::{Direction, Error, EventKind, Events, Result, Status};
use slab::Slab;

use crate::fabric::{Ended, Slot, Work};
use crate::link::{ADVICE, Common, Link, closed_by_peer};
use crate::wire::{Address, Header, Message};

/// How often time is looked at, and so how often a peer that holds a lease is tried.
pub const TICK: Duration = Duration::from_millis(100);
/// A caller needs the instance's random number, so this many unproved links are a fault.
const MOST_UNADMITTED: usize = 4096;
/// So many answers to pings may be in libfabric's queues.
const MOST_REPLIES: usize = 16;

struct Entry {
    link: Link,
    /// The core's number, which a transfer's report has even after the close.
    number: hmem_provider_api::Link,
    opened: Instant,
    is_stirred: bool,
    is_busy: bool,
}

impl Entry {
    fn stir(&mut self, stirred: &mut Vec<u64>) {
        if !std::mem::replace(&mut self.is_stirred, true) {
            stirred.push(self.link.id);
        }
    }
}

pub struct Links {
    pub common: Common,
    pub address: Address,
    /// How long a peer may be out of libfabric's reach.
    patience: Duration,
    entries: HashMap<u64, Entry>,
    /// The links that the core has not closed, by its numbers.
    numbers: Slab<u64>,
    /// Those that may have something to do.
    stirred: Vec<u64>,
    /// How many have work in flight, or leases out.
    busy: usize,
    unadmitted: HashSet<u64>,
    replies: usize,
    ended: Vec<Ended>,
    last_tick: Instant,
}

impl Links {
    pub fn new(common: Common, address: Address, patience: Duration) -> Self {
        let (entries, numbers, stirred, unadmitted, ended) = Default::default();
        Self {
            common,
            address,
            patience,
            entries,
            numbers,
            stirred,
            busy: 0,
            unadmitted,
            replies: 0,
            ended,
            last_tick: Instant::now(),
        }
    }

    fn add(&mut self, mut link: Link, first: Message) -> hmem_provider_api::Link {
        let (id, number) = (link.id, self.numbers.insert(link.id) as hmem_provider_api::Link);
        link.number = Some(number);
        link.say(first);
        let opened = Instant::now();
        self.entries.insert(id, Entry { link, number, opened, is_stirred: false, is_busy: false });
        self.advance(id);
        number
    }

    /// libfabric's number for an instance, if that is on our fabric.
    fn reach(&mut self, address: &Address) -> Result<u64> {
        let (ours, theirs) = (&self.address.fabric, &address.fabric);
        if ours != theirs {
            let message = format!(
                "the peer uses libfabric's {theirs}, and this process {ours}; set FI_PROVIDER \
                 alike on both sides"
            );
            return Err(Error::new(Status::UNREACHABLE, message));
        }
        self.common.port.address_of(&address.name)
    }

    pub fn dial(&mut self, address: &Address) -> Result<hmem_provider_api::Link> {
        let (id, peer) = (crate::random()?, self.reach(address)?);
        let hello = Message::Hello { link: id, from: self.address.clone() };
        Ok(self.add(Link::dialled(id, peer, address.instance), hello))
    }

    fn accept(&mut self, theirs: u64, from: &Address) -> Result<()> {
        if self.unadmitted.len() < MOST_UNADMITTED {
            let (id, peer) = (crate::random()?, self.reach(from)?);
            // The report comes first, since the link may end as soon as it speaks.
            let number = self.numbers.vacant_key() as hmem_provider_api::Link;
            self.common.reports.push(EventKind::ACCEPTED, number, Vec::new());
            self.unadmitted.insert(id);
            self.add(Link::accepted(id, peer, theirs), Message::Welcome { link: id });
        }
        Ok(())
    }

    /// Tells a peer to stop waiting for our leases. If that fails, it asks again.
    fn reply_to_ping(&mut self, theirs: u64, from: &Address) -> Result<()> {
        if self.replies < MOST_REPLIES && self.common.port.has_room_for(&from.name) {
            let (peer, reply) = (self.reach(from)?, Header::uncounted(theirs, Message::Forgotten));
            self.common.port.send(peer, Work::Reply, &reply.encode())?;
            self.replies += 1;
        }
        Ok(())
    }

    pub fn admit(&mut self, number: hmem_provider_api::Link) {
        if let Some(id) = self.numbers.get(number as usize) {
            self.unadmitted.remove(id);
            self.entries.entry(*id).and_modify(|entry| entry.link.is_admitted = true);
        }
    }

    /// Acts on one of the core's links, and sets going what follows from that.
    pub fn with<T>(
        &mut self,
        number: hmem_provider_api::Link,
        act: impl FnOnce(&mut Link, &mut Common) -> Result<T>,
    ) -> Result<T> {
        let entry = self.numbers.get(number as usize).and_then(|id| self.entries.get_mut(id));
        let entry = entry.ok_or(Error::new(Status::CLOSED, "the link is closed"))?;
        let (id, outcome) = (entry.link.id, act(&mut entry.link, &mut self.common));
        self.advance(id);
        outcome
    }

    pub fn close(&mut self, number: hmem_provider_api::Link) {
        let _ = self.with(number, |link, common| {
            link.number = None;
            link.end(common, Error::new(Status::CLOSED, "the link was closed"));
            common.reports.forget(number);
            Ok(())
        });
        self.numbers.try_remove(number as usize);
    }

    pub fn close_all(&mut self) {
        let numbers: Vec<_> = self.numbers.iter().map(|(number, _)| number).collect();
        numbers.into_iter().for_each(|number| self.close(number as hmem_provider_api::Link));
    }

    fn advance(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let link = &mut entry.link;
        link.advance(&mut self.common, entry.number);
        let is_busy = link.is_working() || link.has_leases();
        self.busy += usize::from(is_busy);
        self.busy -= usize::from(std::mem::replace(&mut entry.is_busy, is_busy));
        if link.is_stalled() {
            entry.stir(&mut self.stirred);
        } else if link.number.is_none() && link.is_peer_gone && !is_busy {
            self.entries.remove(&id);
            self.unadmitted.remove(&id);
        }
    }

    /// Those that are stirred again wait for the next call.
    fn advance_stirred(&mut self, first: usize) {
        let end = self.stirred.len();
        for index in first..end {
            let id = self.stirred[index];
            self.entries.entry(id).and_modify(|entry| entry.is_stirred = false);
            self.advance(id);
        }
        self.stirred.drain(first..end);
    }

    /// Takes in what libfabric has, and moves the links on. Says whether it had anything.
    pub fn progress(&mut self, thorough: bool) -> bool {
        let mut ended = std::mem::take(&mut self.ended);
        let is_drained = self.common.port.poll(&mut ended);
        let has_news = !ended.is_empty();
        for Ended { work, mut slot, outcome } in ended.drain(..) {
            self.complete(work, slot.as_mut(), outcome);
            self.common.port.give_back(slot);
        }
        self.ended = ended;
        // A failure is tried again at the next poll, and until then libfabric holds what arrives.
        let _ = self.common.port.post_receives();
        if thorough && self.last_tick.elapsed() >= TICK {
            self.tick(is_drained);
        }
        self.advance_stirred(0);
        has_news
    }

    fn complete(
        &mut self,
        work: Work,
        slot: Option<&mut Slot>,
        outcome: std::result::Result<usize, String>,
    ) {
        let id = match work {
            Work::Send { link } | Work::Move { link, .. } => link,
            Work::Reply => return self.replies -= 1,
            Work::Receive => {
                let bytes = slot.zip(outcome.ok()).and_then(|(slot, len)| slot.bytes().get(..len));
                return bytes.into_iter().for_each(|bytes| self.receive(bytes));
            }
        };
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.stir(&mut self.stirred);
        let link = &mut entry.link;
        let Work::Move { transfer, packed, bytes, .. } = work else {
            return link.sent(&mut self.common, outcome);
        };
        match (link.moved(&mut self.common, transfer, bytes), slot, outcome) {
            (Some(job), Some(slot), Ok(_)) => {
                _ = job.copy_packed(&self.common.port, packed, slot, Direction::READ)
            }
            (Some(job), _, Err(cause)) => {
                // Libfabric may have dropped this link's messages too.
                let why =
                    crate::failed(format!("a remote read or write failed: {cause}; {ADVICE}"));
                job.failure.get_or_insert(Error::new(Status::CLOSED, why.message.clone()));
                link.end(&mut self.common, why);
            }
            _ => {}
        }
    }

    fn receive(&mut self, bytes: &[u8]) {
        let Some((header, payload)) = Header::decode(bytes) else { return };
        match (&header.message, self.entries.get_mut(&header.to)) {
            // The caller finds out by its silence.
            (Message::Hello { link, from }, _) if header.to == self.address.instance => {
                _ = self.accept(*link, from)
            }
            (Message::Ping { link, from }, entry) => {
                let has_let_go = entry.is_none_or(|entry| {
                    entry.link.pinged.get_or_insert_with(Instant::now);
                    entry.link.has_let_go()
                });
                _ = has_let_go.then(|| self.reply_to_ping(*link, from));
            }
            (_, Some(entry)) => {
                entry.stir(&mut self.stirred);
                entry.link.receive(&mut self.common, header, payload);
            }
            _ => {}
        }
    }

    fn tick(&mut self, is_drained: bool) {
        let before = std::mem::replace(&mut self.last_tick, Instant::now());
        // Time in which we were stopped, or not polled, does not count against a peer.
        let absence = (self.last_tick - before).saturating_sub(2 * TICK);
        for entry in self.entries.values_mut() {
            let Entry { link, opened, .. } = entry;
            for since in link.stuck_since.iter_mut().chain([&mut *opened]) {
                *since = self.last_tick.min(*since + absence);
            }
            let is_closed = link.number.is_none();
            if link.is_peer_gone {
                link.reclaim(&mut self.common, self.last_tick);
            } else if !link.is_open && opened.elapsed() > self.patience
                || link.stuck_since.is_some_and(|since| since.elapsed() > self.patience)
            {
                link.unreachable(&mut self.common, &format!("no answer in {:?}", self.patience));
            } else if is_closed && link.is_open && !link.is_working() && !link.has_leases() {
                link.is_peer_gone = true;
            } else if link.should_ping() {
                link.ping(&self.address);
            } else if is_drained
                && link.ending.is_none()
                && link.pinged.is_some_and(|it| it.elapsed() >= TICK)
            {
                // The last frames, which the ping may have passed, have had their time.
                link.end(&mut self.common, closed_by_peer());
            } else {
                continue;
            }
            entry.stir(&mut self.stirred);
        }
    }

    pub fn deliver(&mut self, events: &mut Events<'_>) {
        let Self { common, numbers, entries, stirred, .. } = self;
        let waiting = stirred.len();
        common.reports.deliver(events, |number| {
            let entry = numbers.get(number as usize).and_then(|id| entries.get_mut(id));
            if let Some(entry) = entry
                && entry.link.frame_taken()
            {
                entry.stir(stirred);
            }
        });
        // A sender with a full window waits for this news.
        self.advance_stirred(waiting);
    }

    /// Whether some link waits for what libfabric's descriptor may not announce.
    pub fn is_busy(&self) -> bool {
        !self.stirred.is_empty() || self.busy != 0
    }

    pub fn is_working(&self) -> bool {
        self.entries.values().any(|entry| entry.link.is_open && entry.link.is_working())
    }
}

#[cfg(test)]
mod strangers;
