//! The side that begins a one-sided transfer. Where it can reach the region, by a mapping or
//! through the provider, the owner takes no part. Otherwise it asks the owner to serve.

use std::mem::take;
use std::sync::Arc;
use std::task::Poll;

use super::context::{Context, Need, may_reach};
use super::direct::Direct;
use super::{Job, JobId, Signal, Sink, Source, Start, State, serving};
use crate::endpoint::Key;
use crate::endpoint::engine::LinkInfo;
use crate::endpoint::path::{Route, RuledOut, Side, Terms, Via, choose};
use crate::endpoint::region::{self, Registration};
use crate::endpoint::wire::{At, Control, RANGES_PER_FRAME, Role, Step};
use crate::memory::share::Import;
use crate::memory::{Copying, Gate, Layout, Range, Runs};
use crate::{Error, ErrorKind, Result};

/// A one-sided transfer whose ranges and rights have been checked against the key.
pub(crate) struct Operation {
    pub writes: bool,
    /// The local buffer or region, whole.
    pub memory: Arc<Layout>,
    pub region: Option<Arc<Registration>>,
    pub side: Side,
    pub key: Key,
    /// The ranges of each side by their offsets, with neighbours joined. Both add up to `len`.
    pub local: Runs,
    pub remote: Runs,
    pub len: usize,
    pub notice: Option<u64>,
    pub gate: Gate,
}

impl Operation {
    pub fn start(self, link: Arc<LinkInfo>, id: JobId) -> Start {
        let (peer, notice, len) = (link.peer, self.notice, self.len);
        let in_reach = match &self.region {
            Some(region) => !region.exposures[link.port].is_empty(),
            None => may_reach(link.abilities, &self.memory),
        };
        let initiator = Initiator {
            ours: Side { in_reach, ..self.side },
            operation: self,
            link,
            id,
            stage: Stage::Choosing,
            ruled_out: RuledOut::default(),
            detour: None,
            stopped: None,
        };
        let start = Start::new(id, initiator).reporting(peer, notice.unwrap_or(0), len);
        Start { notifies: notice.is_some(), ..start }
    }
}

enum Stage {
    Choosing,
    Importing(Route, Arc<Import>),
    Copying(Route, Copying),
    Direct(Route, Direct),
}

struct Initiator {
    operation: Operation,
    link: Arc<LinkInfo>,
    id: JobId,
    ours: Side,
    stage: Stage,
    ruled_out: RuledOut,
    /// Why the last way failed, for the warning.
    detour: Option<Error>,
    /// The link is lost, or the request was cancelled in time.
    stopped: Option<Error>,
}

impl Initiator {
    fn terms(&self) -> (Terms, Side) {
        let Operation { key, len, writes, memory, local, remote, .. } = &self.operation;
        let in_reach = !key.provider_keys(self.link.provider).is_empty();
        let theirs = Side { in_reach, ..key.side() };
        let (source, sink) = if *writes { (self.ours, theirs) } else { (theirs, self.ours) };
        let terms = Terms {
            len: *len,
            source,
            sharing: key.sharing(),
            one_sided: true,
            gpu_hidden: theirs.is_hidden_from(self.ours),
            lacks_kernel: Copying::lacks_kernel(
                &memory.site,
                local.all().len().max(remote.all().len()),
            ),
            ruled_out: self.ruled_out,
        };
        (terms, sink)
    }

    fn choose(&mut self, context: &mut Context<'_>) -> Result<Option<State>> {
        let (terms, sink) = self.terms();
        let route = choose(&terms, sink, self.link.distance(), self.link.bulk());
        context.approve(&self.link, route, self.detour.as_ref())?;
        self.stage = match route.via {
            Via::Loan | Via::Mapping => {
                let Operation { key, memory, .. } = &self.operation;
                Stage::Importing(
                    route,
                    context.import(&self.link, key.export(), memory.site.place()),
                )
            }
            Via::Provider => {
                Stage::Direct(route, Direct::start(&self.operation, &self.link, self.id, context))
            }
            _ => return self.ask_owner(terms, route, context).map(Some),
        };
        Ok(None)
    }

    fn ask_owner(
        &mut self,
        mut terms: Terms,
        route: Route,
        context: &mut Context<'_>,
    ) -> Result<State> {
        let Operation { writes, memory, region, key, local, remote, .. } = &mut self.operation;
        let Some(claim) = serving::claim(&self.link, Need::Asking, remote.all().len()) else {
            return Ok(State::Starved(Need::Asking));
        };
        // The local region stays in use, so that closing it waits for the job that takes over.
        let ours = memory.select(take(local)).kept_by(Arc::new(region.take()));
        let (link, id) = (self.link.clone(), self.id);
        // The sink chooses again, from what it knows. A source presents only one run in place.
        let one_run = if *writes { ours.address().is_some() } else { key.is_one_run(remote) };
        terms.source.in_reach &= one_run || self.link.bulk_refusal.get().is_some();
        let pushes = *writes && route.via == Via::OneFrame;
        let role = match *writes {
            true => Role::Sink { terms, offer: pushes.then_some(At::Inline) },
            false => Role::Source,
        };
        let serve = Control::Serve {
            id: id.transfer,
            region: key.region(),
            ranges: remote.all().len(),
            role,
        };
        context.send_control(id, &serve, &[])?;
        for runs in remote.all().chunks(RANGES_PER_FRAME) {
            let ranges = runs.iter().map(|run| Range { offset: run.address, len: run.len });
            context.send(id, Step::Ranges(ranges.collect()));
        }
        if !*writes {
            let sink = Sink::new(link, id, ours, Gate::default(), terms, None);
            return Ok(State::Becomes(Box::new(sink.holding(claim))));
        }
        let mut source = Source::new(link, id, ours, Some(claim));
        if pushes {
            source.push();
        }
        Ok(State::Becomes(Box::new(source)))
    }

    fn start_copy(&mut self, route: Route, mapped: &Layout) -> Result<Copying> {
        let Operation { writes, memory, key, local, remote, .. } = &mut self.operation;
        if mapped.len() != key.len() {
            return Err(Error::invalid(
                "the key does not fit its region: pass on the region's key",
            ));
        }
        let (ours, theirs) = (memory.select(take(local)), mapped.select(take(remote)));
        if route.via == Via::Loan {
            ours.check_apart(&theirs)?;
        }
        Ok(if *writes { Copying::start(theirs, ours) } else { Copying::start(ours, theirs) })
    }

    /// Goes back to choosing, with `route` ruled out.
    fn detour(&mut self, route: Route, why: Error) -> Result<()> {
        if !self.ruled_out.add(route.via) {
            return Err(why);
        }
        (self.stage, self.detour) = (Stage::Choosing, Some(why));
        Ok(())
    }

    /// One step. `None` means that another can follow at once.
    fn step(&mut self, context: &mut Context<'_>) -> Result<Option<State>> {
        let stopped = || self.stopped.clone().map_or(Ok(()), Err);
        match &mut self.stage {
            Stage::Choosing => {
                stopped()?;
                if self.operation.gate.poll()?.is_pending() {
                    return Ok(Some(State::Busy));
                }
                return self.choose(context);
            }
            Stage::Importing(route, import) => {
                stopped()?;
                let route = *route;
                match import.poll() {
                    Poll::Pending => return Ok(Some(State::Busy)),
                    Poll::Ready(Ok(mapped)) => {
                        self.stage = Stage::Copying(route, self.start_copy(route, &mapped)?)
                    }
                    Poll::Ready(Err(why)) => match why.kind() {
                        ErrorKind::Closed => return Err(region::closed()),
                        ErrorKind::PeerLost => return Err(why),
                        _ => self.detour(route, why)?,
                    },
                }
            }
            Stage::Copying(route, copy) => {
                let Poll::Ready(outcome) = copy.poll() else { return Ok(Some(State::Busy)) };
                return Ok(Some(State::Ended(stopped().and(outcome).map(|()| *route))));
            }
            Stage::Direct(route, direct) => {
                let (route, registered) = (*route, direct.was_registered(&self.operation));
                match direct.poll(context) {
                    Poll::Pending if direct.is_waiting() => return Ok(Some(State::Idle)),
                    Poll::Pending => return Ok(Some(State::Busy)),
                    Poll::Ready(Ok(())) => return Ok(Some(State::Ended(Ok(route)))),
                    Poll::Ready(Err(why)) => {
                        stopped()?;
                        match why.kind() {
                            _ if !registered => self.ours.in_reach = false,
                            ErrorKind::Unsupported => drop(self.link.bulk_refusal.set(why.clone())),
                            // The key's rights and bounds were checked here, so it must be stale.
                            ErrorKind::Denied => return Err(region::closed()),
                            _ => return Err(why),
                        }
                        self.detour(route, why)?;
                    }
                }
            }
        }
        Ok(None)
    }
}

impl Job for Initiator {
    fn hear(&mut self, signal: Signal, _: &mut Context<'_>) {
        let untouched =
            self.detour.is_none() && matches!(self.stage, Stage::Choosing | Stage::Importing(..));
        match (signal, &mut self.stage) {
            (Signal::Transferred(_, outcome), Stage::Direct(_, direct)) => {
                direct.transferred(outcome)
            }
            (Signal::Lost(why), _) => self.stopped = Some(why),
            (Signal::Cancel(why), _) if untouched => self.stopped = Some(why),
            _ => {}
        }
    }

    fn advance(&mut self, context: &mut Context<'_>) -> State {
        loop {
            match self.step(context) {
                Ok(Some(state)) => return state,
                Ok(None) => {}
                Err(error) => return State::Ended(Err(error)),
            }
        }
    }
}
