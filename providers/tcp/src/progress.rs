//! What a poll does: reads links, and moves sockets from dialled or accepted to open to closed.

use std::time::{Duration, Instant};

use hmem_provider_api::{Error, Event, EventKind, Events, Link, LogLevel, Result, Status};
use zerocopy::IntoBytes;

use crate::choice::Route;
use crate::connection::{Connection, Origin};
use crate::dial::{Dial, Reached};
use crate::listen::Caller;
use crate::poller::{Token, Watched};
use crate::provider::{State, Tcp};
use crate::wire::{Greeting, Secret, Ticket, random_secret, record, same_secret};

/// With this few links, reading each is quicker than asking first which of them is ready.
const FEW_LINKS: usize = 2;
/// How long to stop accepting when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

impl Tcp {
    pub(crate) fn progress(&mut self, events: &mut Events, thorough: bool) {
        self.common.reports.disarm();
        self.messages.clear();
        self.inbox.recycle();
        self.deliver_reports(events);
        self.owes_gather |= thorough;
        if self.owes_gather || self.links.open.len() > FEW_LINKS {
            self.gather();
        } else if self.ready.is_empty() {
            self.ready.extend(self.links.open.iter().copied().map(Token::Link));
        }
        // Reports leave before each read, so that no frame overtakes the news of its link.
        loop {
            self.deliver_frames(events);
            self.deliver_reports(events);
            if events.room() == 0 || !self.inbox.has_room() {
                break;
            }
            let Some(token) = self.ready.pop_front() else { break };
            self.attend(token);
        }
    }

    /// Asks what is ready, once all that was ready before has had its turn.
    pub(crate) fn gather(&mut self) {
        if self.ready.is_empty() {
            self.owes_gather = false;
            self.poller.gather(false, |token, _| self.ready.push_back(token));
        }
    }

    fn attend(&mut self, token: Token) {
        match token {
            Token::Link(link) => {
                let Some(connection) = self.links.connection(link) else { return };
                connection.flush(&mut self.common);
                if let Err(error) = connection.receive(&mut self.inbox) {
                    self.end(link, error);
                }
            }
            Token::Bell => self.common.reports.bell.silence(),
            Token::Alarm => self.on_alarm(),
            Token::Listeners => self.accept(),
            Token::Stranger(number) => {
                if let Some(caller) = self.listeners.hear(number) {
                    self.welcome(caller);
                }
            }
            Token::Dial(key) => self.advance_dial(key as usize),
            Token::Closing(key) => self.advance_closing(key as usize),
            Token::Lane(_) => {}
        }
    }

    #[inline]
    fn deliver_reports(&mut self, events: &mut Events) {
        if !self.common.reports.are_waiting() {
            return;
        }
        for link in self.common.reports.deliver(events, &mut self.messages) {
            // The number may have gone to a new link since.
            if let Some(connection) = self.links.connection(link)
                && connection.stripes.as_ref().is_some_and(|stripes| stripes.is_stopped())
            {
                connection.half_close();
            }
        }
    }

    #[inline]
    fn deliver_frames(&mut self, events: &mut Events) {
        let Some(link) = self.inbox.holder() else { return };
        match self.read_records(link, events) {
            Ok(None) => {}
            Ok(Some(ticket)) => self.dial_lanes(link, ticket),
            Err(error) => self.end(link, error),
        }
    }

    fn read_records(&mut self, link: Link, events: &mut Events) -> Result<Option<Ticket>> {
        let Some(connection) = self.links.connection(link) else { return Ok(None) };
        let mut ticket = None;
        while let Some((kind, body)) = self.inbox.peek(&mut connection.partial)? {
            if kind == record::FRAME && !body.is_empty() {
                if events.room() == 0 {
                    break;
                }
                let bytes = self.inbox.take(body).into();
                events.push(Event { bytes, ..Event::new(EventKind::FRAME, link) });
            } else if !connection.admitted && events.filled() > 0 {
                // The core may admit the link on seeing the frames that came before this request.
                break;
            } else {
                let body = self.inbox.take(body);
                ticket = connection.obey(&mut self.common, kind, body)?.or(ticket);
            }
        }
        Ok(ticket)
    }

    pub(crate) fn greeting(&self, purpose: [u8; 8], instance: Secret) -> Greeting {
        Greeting { purpose, instance, workers: self.workers.limit, ticket: Ticket::default() }
    }

    pub(crate) fn dial(&mut self, link: Link, greeting: Greeting, routes: Vec<Route>) {
        let key = self.dials.insert(Dial::new(link, greeting, routes, self.timeout));
        self.advance_dial(key);
    }

    fn dial_lanes(&mut self, link: Link, ticket: Ticket) {
        if let Some(Connection { origin: Origin::Dialled { route, instance }, lanes, .. }) =
            self.links.connection(link)
        {
            let (route, instance, lanes) = (route.clone(), *instance, *lanes);
            let greeting = Greeting { ticket, ..self.greeting(Greeting::LANE, instance) };
            (0..lanes).for_each(|_| self.dial(link, greeting, vec![route.clone()]));
        }
    }

    fn advance_dial(&mut self, key: usize) {
        let Some(dial) = self.dials.get_mut(key) else { return };
        let Some(outcome) = dial.advance(&self.poller, Token::Dial(key as u32)) else {
            return self.alarm.ring_by(dial.due());
        };
        let Dial { link, greeting, .. } = self.dials.remove(key);
        let stripes = self.links.connection(link).and_then(|open| open.stripes.clone());
        match (outcome, stripes) {
            (Ok(reached), Some(stripes)) => self.workers.adopt(reached.socket, &stripes),
            (Err(error), Some(stripes)) => {
                let message = format!("cannot open a socket for large transfers: {error}");
                if stripes.lanes() > 0 || self.dials.iter().any(|(_, dial)| dial.link == link) {
                    self.services.log(LogLevel::WARN, &message);
                } else {
                    stripes.lose_lane(Some(Error::new(Status::FAILED, message)));
                }
            }
            (Ok(Reached { socket, route, welcome }), None) => {
                self.services.log(LogLevel::DEBUG, &format!("tcp reached a peer at {}", route.to));
                let origin = Origin::Dialled { route, instance: greeting.instance };
                self.open_link(link, socket, origin, &welcome);
                self.common.reports.about_link(EventKind::CONNECTED, link, None);
            }
            (Err(error), None) => self.end(link, error),
        }
        self.spare_alarm();
    }

    fn accept(&mut self) {
        let mut callers = Vec::new();
        if let Err(error) = self.listeners.accept(&self.poller, &mut callers) {
            let message = format!("cannot accept a tcp connection: {error}; check `ulimit -n`");
            self.services.log(LogLevel::WARN, &message);
            self.listeners.pause(true);
            self.alarm.ring_by(Instant::now() + ACCEPT_PAUSE);
        }
        callers.into_iter().for_each(|caller| self.welcome(caller));
    }

    /// Answers a caller who wants this very instance. Any other is dropped without a word.
    fn welcome(&mut self, (socket, greeting): Caller) {
        if !same_secret(greeting.instance, self.own.instance) {
            return;
        }
        let welcome = self.greeting(Greeting::WELCOME, self.own.instance);
        let answer = || {
            let sent = socket.send_with_flags(welcome.as_bytes(), libc::MSG_NOSIGNAL);
            sent.is_ok_and(|sent| sent == size_of::<Greeting>())
        };
        if greeting.purpose == Greeting::LANE {
            if let Some(connection) = self.links.connection(greeting.ticket.link.get())
                && let Some(stripes) = connection.honour(greeting.ticket.secret)
                && answer()
            {
                self.workers.adopt(socket, stripes);
            }
        } else if let Ok(ticket) = random_secret()
            && answer()
        {
            let link = self.links.states.insert(State::Dialling) as Link;
            self.open_link(link, socket, Origin::Accepted { ticket }, &greeting);
            self.common.reports.about_link(EventKind::ACCEPTED, link, None);
        }
    }

    fn open_link(&mut self, link: Link, socket: Watched, origin: Origin, theirs: &Greeting) {
        let connection =
            Connection::new(link, socket, origin, self.workers.limit.max(theirs.workers));
        self.links.states[link as usize] = State::Open(Box::new(connection));
        self.links.open.push(link);
    }

    fn end(&mut self, link: Link, error: Error) {
        self.retire(link);
        self.common.reports.about_link(EventKind::ENDED, link, Some(error));
    }

    /// Lets go of all that a link has, except its number.
    pub(crate) fn retire(&mut self, link: Link) {
        let Some(state) = self.links.states.get_mut(link as usize) else { return };
        self.dials.retain(|_, dial| dial.link != link);
        if let State::Open(connection) = std::mem::replace(state, State::Ended) {
            self.links.open.retain(|&open| open != link);
            self.inbox.forget(link);
            let key = self.closings.insert(connection.close());
            self.advance_closing(key);
        }
        self.spare_alarm();
    }

    fn advance_closing(&mut self, key: usize) {
        let Some(closing) = self.closings.get_mut(key) else { return };
        if closing.advance(Token::Closing(key as u32)) {
            self.closings.remove(key);
            self.spare_alarm();
        } else {
            self.alarm.ring_by(closing.deadline);
        }
    }

    /// Whatever is still waiting after its turn sets the alarm again.
    fn on_alarm(&mut self) {
        self.alarm.cancel();
        self.listeners.pause(false);
        (0..self.dials.capacity()).for_each(|key| self.advance_dial(key));
        (0..self.closings.capacity()).for_each(|key| self.advance_closing(key));
    }

    /// Keeps an idle instance asleep.
    fn spare_alarm(&mut self) {
        if self.dials.is_empty() && self.closings.is_empty() && !self.listeners.are_paused() {
            self.alarm.cancel();
        }
    }
}
