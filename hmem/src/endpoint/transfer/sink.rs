//! The end of a transfer that gets the bytes. It chooses the way, and fetches each piece.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, ready};

use hmem_provider_api::{Direction, Span};

use super::allowance::{Claim, Need, Staged, chunk_len};
use super::context::{Context, nonsense};
use super::{Job, JobId, Signal, State, may_reach};
use crate::endpoint::engine::{Exposure, LinkInfo};
use crate::endpoint::path::{Route, Side, Terms, Via, Ways, choose};
use crate::endpoint::wire::{At, Control, Step};
use crate::memory::share::Import;
use crate::memory::{Copying, Gate, Layout, Range, staging};
use crate::{Buffer, Error, ErrorKind, Place, Result};

/// Far more than a source's staging pool holds.
const MOST_PIECES: usize = 1024;

/// Bytes that the source has presented.
struct Piece {
    range: Range,
    at: At,
    inline: Vec<u8>,
    /// How many of them are being fetched already.
    started: usize,
}

/// Some of a piece, on its way.
struct Fetch {
    // Declared before the chunk, so that a drop waits for the copy before the chunk goes back.
    stage: Stage,
    range: Range,
    /// Whether the source waits to hear that its piece has been taken.
    acknowledge: bool,
    staged: Option<Staged>,
    exposure: Option<Exposure>,
}

impl Fetch {
    /// The provider reports the end of a read by itself.
    fn needs_polling(&self) -> bool {
        !matches!(self.stage, Stage::Reading(_))
    }
}

enum Stage {
    Reading(u64),
    Read(Result<()>),
    Copying(Copying),
}

/// Why an attempt has stopped.
enum Setback {
    /// Another way may work.
    Way(Error),
    Final(Error),
}

pub(crate) struct Sink {
    link: Arc<LinkInfo>,
    id: JobId,
    memory: Layout,
    gate: Gate,
    terms: Terms,
    in_reach: bool,
    /// What the source presented unasked, as attempt 0.
    offer: Option<At>,
    attempt: u32,
    route: Option<Route>,
    pieces: VecDeque<Piece>,
    /// The end of the last piece, once there has been one. Pieces come in order, with no gap.
    presented: Option<usize>,
    fetches: Vec<Fetch>,
    import: Option<(u64, Arc<Import>)>,
    whole: Option<Exposure>,
    ways: Ways,
    setback: Option<Setback>,
    /// Why the last way failed, for the warning.
    detour: Option<Error>,
    _claim: Option<Claim>,
}

impl Sink {
    pub fn new(
        link: Arc<LinkInfo>,
        id: JobId,
        memory: Layout,
        gate: Gate,
        terms: Terms,
        offer: Option<At>,
    ) -> Self {
        Self {
            in_reach: memory.address().is_some() && may_reach(link.abilities, &memory),
            link,
            id,
            memory,
            gate,
            terms,
            offer,
            attempt: 0,
            route: None,
            pieces: VecDeque::new(),
            presented: None,
            fetches: Vec::new(),
            import: None,
            whole: None,
            ways: Ways::NONE,
            setback: None,
            detour: None,
            _claim: None,
        }
    }

    pub(super) fn holding(self, claim: Claim) -> Self {
        Self { _claim: Some(claim), ..self }
    }

    /// Takes over the engine's registration of the memory.
    pub fn adopting(self, whole: Exposure) -> Self {
        Self { whole: Some(whole), ..self }
    }

    fn fail(&mut self, setback: Setback) {
        if !matches!(self.setback, Some(Setback::Final(_))) {
            self.setback = Some(setback);
        }
    }

    /// Chooses a way, and takes the source's offer if it is that way, or else asks for it.
    fn begin_attempt(&mut self, context: &mut Context<'_>) -> Result<Route> {
        let ours = Side { in_reach: self.in_reach, ..Side::at(self.memory.site.place())? };
        self.terms.gpu_hidden |= self.terms.source.is_hidden_from(ours);
        let lacks_kernel = Copying::lacks_kernel(&self.memory.site, self.memory.runs().all().len());
        self.terms.lacks_kernel = self.terms.lacks_kernel.max(lacks_kernel);
        self.terms.crowded = context.resources.crowded;
        let route = choose(&self.terms, ours, self.link.distance(), self.link.bulk());
        context.approve(&self.link, route, self.detour.as_ref())?;
        match (self.offer.take(), route.via) {
            (Some(At::Inline), Via::OneFrame) => {}
            (Some(at @ At::Export(_)), Via::Loan | Via::Mapping)
            | (Some(at @ At::Registration(..)), Via::Provider | Via::ProviderToChunks) => {
                self.accept(Range { offset: 0, len: self.terms.len }, at, Vec::new());
            }
            _ => {
                (self.attempt, self.presented) = (self.attempt + 1, None);
                self.pieces.clear();
                context
                    .send(self.id, Step::Ask { attempt: self.attempt, route, len: self.terms.len });
            }
        }
        Ok(*self.route.insert(route))
    }

    fn accept(&mut self, range: Range, at: At, inline: Vec<u8>) {
        let in_order = self.presented.unwrap_or(0) == range.offset && range.fits(self.terms.len);
        let complete = inline.len() == if at == At::Inline { range.len } else { 0 };
        let is_useful = range.len != 0 || at == At::Inline && self.presented.is_none();
        let is_near = !matches!(at, At::Export(_)) || Via::Mapping.spans(self.link.distance());
        let has_room = self.pieces.len() + self.fetches.len() < MOST_PIECES;
        if !(in_order && complete && is_useful && is_near && has_room) {
            return self.fail(Setback::Final(nonsense()));
        }
        self.presented = Some(range.offset + range.len);
        self.pieces.push_back(Piece { range, at, inline, started: 0 });
    }

    /// Starts to fetch the first waiting piece, or part of it.
    fn start_fetch(&mut self, via: Via, context: &mut Context<'_>) -> Poll<Result<bool, Setback>> {
        let Piece { range: whole, started, .. } = self.pieces[0];
        let mut range = Range { offset: whole.offset + started, len: whole.len - started };
        let (mut staged, mut exposure) = (None, None);
        let stage = match self.pieces[0].at.clone() {
            at if !at.is_presented_by(via) => return Poll::Ready(Err(Setback::Final(nonsense()))),
            At::Inline => {
                let bytes = Buffer::from(std::mem::take(&mut self.pieces[0].inline));
                Stage::Copying(Copying::start(
                    self.memory.window(range.offset, range.len),
                    bytes.layout(),
                ))
            }
            At::Export(ticket) => {
                let mapped = ready!(self.mapping(ticket.export, via, context))?;
                let theirs = Range { offset: ticket.offset, len: range.len };
                if !theirs.fits(mapped.len()) {
                    return Poll::Ready(Err(Setback::Final(nonsense())));
                }
                let (to, from) = (
                    self.memory.window(range.offset, range.len),
                    mapped.window(theirs.offset, theirs.len),
                );
                to.check_apart(&from).map_err(Setback::Final)?;
                Stage::Copying(Copying::start(to, from))
            }
            At::Registration(key, offset, theirs) => {
                let mut local = range.offset;
                if !self.reach_in_place(via, context)? {
                    range.len = range.len.min(chunk_len(self.terms.len, via));
                    let pool = staging::inbound().map_err(Setback::Final)?;
                    let Some(taken) = Staged::take(&self.link, Need::Inbound, pool, range.len)
                    else {
                        return Poll::Ready(Ok(false));
                    };
                    // SAFETY: a fetch keeps its chunk until its exposure has been withdrawn.
                    let exposed = unsafe { context.expose(&self.link, &taken.chunk.layout(), 0) };
                    (staged, exposure, local) =
                        (Some(taken), Some(exposed.map_err(Setback::Way)?), 0);
                }
                let ours =
                    exposure.as_ref().or(self.whole.as_ref()).ok_or(Setback::Final(nonsense()))?;
                let (local, remote) =
                    (ours.offset + local as u64, offset.saturating_add(started as u64));
                self.ways = theirs.and(ours.ways);
                let span = Span { local, remote, len: range.len as u64 };
                context
                    .transfer((&self.link, self.id), Direction::READ, (ours, &key), &[span])
                    .map_or_else(|error| Stage::Read(Err(error)), Stage::Reading)
            }
        };
        // A piece in several fetches is the source's own memory, for which it need not hear.
        let acknowledge = range == whole && whole.len != self.terms.len;
        if range.len == self.terms.len {
            // The usual room for four is too much for the allocator's fast path.
            self.fetches.reserve_exact(1);
        }
        self.fetches.push(Fetch { stage, range, acknowledge, staged, exposure });
        self.pieces[0].started += range.len;
        if self.pieces[0].started == whole.len {
            self.pieces.pop_front();
        }
        context.resources.moved = true;
        Poll::Ready(Ok(true))
    }

    fn mapping(
        &mut self,
        export: u64,
        via: Via,
        context: &mut Context<'_>,
    ) -> Poll<Result<Arc<Layout>, Setback>> {
        let ours = if via == Via::SharedChunks { Place::Host } else { self.memory.site.place() };
        self.import.take_if(|(known, _)| *known != export);
        let start = || (export, context.import(&self.link, export, ours));
        self.import.get_or_insert_with(start).1.poll().map_err(|error| match error.kind() {
            ErrorKind::PeerLost => Setback::Final(error),
            _ => Setback::Way(error),
        })
    }

    /// Whether the provider writes our memory itself. That is tried once.
    fn reach_in_place(&mut self, via: Via, context: &Context<'_>) -> Result<bool, Setback> {
        if self.in_reach && self.whole.is_none() {
            // SAFETY: the job withdraws the exposure before it ends.
            match unsafe { context.expose(&self.link, &self.memory, 0) } {
                Ok(exposure) => self.whole = Some(exposure),
                Err(error) => {
                    (self.in_reach, self.terms.refused) = (false, true);
                    if via == Via::Provider {
                        return Err(Setback::Way(error));
                    }
                }
            }
        }
        Ok(self.in_reach)
    }

    /// Moves each fetch on, and says whether any needs polling.
    fn advance_fetches(&mut self, context: &mut Context<'_>) -> bool {
        let (mut index, mut busy) = (0, false);
        while index < self.fetches.len() {
            if let Poll::Ready(outcome) = self.advance_fetch(index, context) {
                self.fetches.remove(index);
                outcome.unwrap_or_else(|setback| self.fail(setback));
            } else {
                busy |= self.fetches[index].needs_polling();
                index += 1;
            }
        }
        busy
    }

    fn advance_fetch(
        &mut self,
        index: usize,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Setback>> {
        let fetch = &mut self.fetches[index];
        match &mut fetch.stage {
            Stage::Reading(_) => return Poll::Pending,
            Stage::Read(_) if !context.withdraw(&mut fetch.exposure) => return Poll::Pending,
            Stage::Read(Err(error)) if error.kind() == ErrorKind::Unsupported => {
                let _ = self.link.bulk_refusal.set(error.clone());
                return Poll::Ready(Err(Setback::Way(error.clone())));
            }
            Stage::Read(outcome) => outcome.clone().map_err(Setback::Final)?,
            Stage::Copying(copy) => ready!(copy.poll()).map_err(Setback::Final)?,
        }
        context.resources.moved = true;
        if std::mem::take(&mut fetch.acknowledge) {
            context
                .send(self.id, Step::Taken { attempt: self.attempt, offset: fetch.range.offset });
        }
        if let (Stage::Read(_), Some(staged), None) = (&fetch.stage, &fetch.staged, &self.setback) {
            let to = self.memory.window(fetch.range.offset, fetch.range.len);
            fetch.stage = Stage::Copying(Copying::start(to, staged.chunk.layout()));
            return Poll::Pending;
        }
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, outcome: Result<Route>, context: &mut Context<'_>) -> State {
        if !context.withdraw(&mut self.whole) {
            return State::Busy;
        }
        self.import = None;
        let step = Step::Done(outcome.as_ref().copied().map_err(Into::into));
        // A source that has closed the link may have reused its memory while we were reading it.
        let told =
            context.send_control(self.id, &Control::Step { id: self.id.transfer, step }, &[]);
        State::Ended(match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerLost) => {
                Err(error)
            }
            outcome => told.and(outcome),
        })
    }
}

impl Job for Sink {
    fn hear(&mut self, signal: Signal, _: &mut Context<'_>) {
        match signal {
            Signal::Step(Step::Piece { attempt, range, at }, inline) if attempt == self.attempt => {
                self.accept(range, at, inline);
            }
            Signal::Step(Step::Decline { attempt, why }, _) if attempt == self.attempt => {
                let via = self.route.map(|route| route.via);
                if matches!(via, Some(Via::Provider | Via::ProviderToChunks)) {
                    (self.terms.source.in_reach, self.terms.refused) = (false, true);
                }
                self.fail(Setback::Way(why.into()));
            }
            Signal::Step(Step::Abort(why), _) => self.fail(Setback::Final(why.into())),
            Signal::Lost(why) => self.setback = Some(Setback::Final(why)),
            Signal::Transferred(token, outcome) => {
                let reading =
                    |fetch: &&mut Fetch| matches!(fetch.stage, Stage::Reading(it) if it == token);
                if let Some(fetch) = self.fetches.iter_mut().find(reading) {
                    fetch.stage = Stage::Read(outcome);
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self, context: &mut Context<'_>) -> State {
        let mut busy = self.advance_fetches(context);
        let waiting = if busy { State::Busy } else { State::Idle };
        match &self.setback {
            None => {}
            Some(_) if !self.fetches.is_empty() => return waiting,
            Some(Setback::Way(why))
                if self.route.take().is_some_and(|it| self.terms.ruled_out.add(it.via)) =>
            {
                (self.detour, self.setback) = (Some(why.clone()), None);
            }
            Some(Setback::Way(why) | Setback::Final(why)) => {
                return self.finish(Err(why.clone()), context);
            }
        }
        let route = match (self.route, self.gate.poll()) {
            (Some(route), _) => Ok(route),
            (None, Poll::Pending) => return State::Busy,
            (None, Poll::Ready(open)) => open.and_then(|()| self.begin_attempt(context)),
        };
        let (mut starved, before) = (false, self.fetches.len());
        let route = match route {
            Ok(route) => route,
            Err(error) => {
                self.fail(Setback::Final(error));
                return State::Busy;
            }
        };
        while self.setback.is_none() && !self.pieces.is_empty() && !starved {
            match self.start_fetch(route.via, context) {
                Poll::Pending => return State::Busy,
                Poll::Ready(Ok(started)) => starved = !started,
                Poll::Ready(Err(setback)) => self.fail(setback),
            }
        }
        busy |= self.fetches[before..].iter().any(Fetch::needs_polling);
        let complete = self.presented == Some(self.terms.len) && self.pieces.is_empty();
        if busy || self.setback.is_some() {
            State::Busy
        } else if complete && self.fetches.is_empty() {
            self.finish(Ok(route.reached(self.ways)), context)
        } else if starved {
            State::Starved(Need::Inbound)
        } else {
            State::Idle
        }
    }
}
