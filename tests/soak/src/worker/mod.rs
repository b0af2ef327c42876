//! One process of a round. It begins exchanges, plays its part in others', and checks both.

mod caller;
mod cells;
mod census;
mod drivers;
mod exchange;
mod flight;
mod life;
mod owner;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::thread::JoinHandle;
use std::time::Duration;

use fastrand::Rng;
use hmem::{Access, Buffer, Endpoint, Filter, Key, Peer, Place, Settings};

pub use self::life::{Role, play_if_asked};

use self::caller::Caller;
use self::cells::{Cell, Cells};
use self::drivers::Trap;
use self::exchange::{Exchange, Kind, Note};
use self::owner::Owner;
use crate::board::{Board, Life, ONGOING, Phase, now};
use crate::plan::{Network, Plant, SITES, VETERAN, WORKERS, sites_of, worker_of};
use crate::tally::{Event, Outcome, Verb};

/// How many exchanges that a worker began may be under way with one other endpoint.
const WINDOW: usize = 4;

/// One side of an exchange.
trait Part {
    fn exchange(&self) -> &Exchange;
    /// The other side's request has ended so.
    fn hear(&mut self, outcome: Outcome);
    /// Returns true once it is over, and has been checked.
    fn advance(&mut self, worker: &mut Worker) -> bool;
    fn describe(&self) -> String;
}

/// By the exchange, and whether it is the origin's part.
type Parts = BTreeMap<(u64, bool), Box<dyn Part>>;

struct Site {
    life: Life,
    endpoint: Endpoint,
    is_manual: bool,
    peers: [Option<(Life, Peer)>; SITES],
}

struct Worker {
    role: Role,
    board: &'static Board,
    random: Rng,
    places: Vec<Place>,
    cells: Cells,
    sites: [Option<Site>; 2],
    /// Threads that drop endpoints.
    closers: Vec<JoinHandle<()>>,
    /// Notes that have found no room yet.
    outbox: [VecDeque<Vec<u8>>; WORKERS],
    /// Tags of messages that were given up for lost, and may still come.
    unclaimed: HashSet<u64>,
    trap: Option<Trap>,
    /// Counts whatever shows that there is more to do at once.
    activity: u64,
}

impl Worker {
    fn new(role: Role, board: &'static Board) -> Self {
        let mut random = Rng::with_seed(role.seed);
        let mut places = vec![Place::Host, Place::Pinned, Place::Cuda(0), Place::Rocm(0)];
        places.extend([Place::LevelZero(0), Place::Cuda(u32::from(!role.plan.real_gpu))]);
        Self {
            cells: Cells::new(0xe0 + role.worker as u8, role.plan.managed, random.fork()),
            role,
            board,
            random,
            places,
            sites: Default::default(),
            closers: Vec::new(),
            outbox: Default::default(),
            unclaimed: HashSet::new(),
            trap: None,
            activity: 0,
        }
    }

    fn open_site(&mut self, site: usize) {
        let cache = ["1", "4", "1024", "1024"][self.random.usize(..4)];
        let settings = Settings::from_env().unwrap().set("HMEM_MAPPING_CACHE", cache).unwrap();
        // Opening the others can take so long that a manual endpoint beside them would seem dead.
        let is_manual = self.role.plan.network == Network::Shm && self.random.u8(..4) == 0;
        let open = if is_manual { Endpoint::open_manual } else { Endpoint::open_with };
        let deadline = now() + self.role.plan.patience;
        let endpoint = loop {
            match self.board.workers[self.role.worker].while_opening(|| open(&settings)) {
                // With every cable pulled, there is no port to open until they are back.
                Err(error)
                    if error.kind() == hmem::ErrorKind::Unavailable
                        && self.role.plan.network.has_cables()
                        && now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(50));
                }
                opened => break opened.unwrap(),
            }
        };
        let life = Life { site, born: now() };
        std::fs::write(self.role.address_file(life), endpoint.address()).unwrap();
        self.board.born[site].set(life.born);
        log::info!("opened {life:?}, manual {is_manual}");
        self.sites[site % 2] = Some(Site { life, endpoint, is_manual, peers: Default::default() });
    }

    fn close_site(&mut self, site: usize) {
        self.board.born[site].set(Duration::ZERO);
        log::info!("closing site {site}");
        self.closers.retain(|closer| !closer.is_finished());
        let closing = self.sites[site % 2].take();
        self.closers.push(std::thread::spawn(|| drop(closing)));
    }

    fn endpoint(&self, ours: Life) -> Option<&Endpoint> {
        self.sites[ours.site % 2].as_ref().filter(|it| it.life == ours).map(|it| &it.endpoint)
    }

    /// Connects again if the last peer was lost.
    fn peer(&mut self, ours: Life, theirs: Life) -> Option<Peer> {
        let site = self.sites[ours.site % 2].as_mut().filter(|it| it.life == ours)?;
        let known = &mut site.peers[theirs.site];
        known.take_if(|(life, peer)| *life != theirs || peer.provider().is_none());
        let connect = || {
            let address = std::fs::read_to_string(self.role.address_file(theirs)).unwrap();
            (theirs, site.endpoint.connect(&address).unwrap())
        };
        Some(known.get_or_insert_with(connect).1.clone())
    }

    fn close_peer(&mut self, peer: &Peer, ours: Life, theirs: Life) {
        let closed = &self.board.closed[ours.site][theirs.site];
        closed.set(ONGOING);
        log::info!("site {} closes {peer:?}, site {}", ours.site, theirs.site);
        peer.close();
        closed.set(now());
        self.board.tally.add(Event::PeerClosed);
    }

    /// As one buffer or two, and as hmem's own memory or an application's.
    fn register(&mut self, cell: &mut Cell, ours: Life) {
        let is_foreign = self.random.u8(..3) == 0;
        let whole = if is_foreign { cells::wrap(&cell.whole).0 } else { cell.whole.clone() };
        let cut =
            if self.random.bool() { 0 } else { self.random.usize(..whole.len().min(1 << 16)) };
        let halves = [whole.slice(..cut).unwrap(), whole.slice(cut..).unwrap()];
        let endpoint = self.endpoint(ours).unwrap();
        cell.region =
            Some((ours, drivers::insist(|| endpoint.register(&halves, Access::ReadWrite))));
        self.board.tally.add(Event::Registration);
    }

    /// Whether a dead peer looks like a silent one.
    fn is_slow_to_see_deaths(&self) -> bool {
        !matches!(self.role.plan.network, Network::Shm | Network::Tcp)
    }

    fn plants(&self, plant: Plant) -> bool {
        self.role.plan.plant == Some(plant) && self.role.worker == VETERAN
    }

    fn count(&mut self, exchange: &Exchange, verb: Verb, place: Place, outcome: Outcome) {
        self.activity += 1;
        self.board.tally.add_end(exchange.is_local(), verb, place, outcome);
        if exchange.must_succeed(self.board) {
            self.board.tally.add(Event::Strict);
        }
    }

    fn post(&mut self, to: Life, note: &Note) {
        self.outbox[worker_of(to.site)].push_back(postcard::to_stdvec(note).unwrap());
        self.send_notes();
    }

    fn send_notes(&mut self) {
        for (notes, ring) in self.outbox.iter_mut().zip(&self.board.rings[self.role.worker]) {
            while notes.front().is_some_and(|note| ring.push(note)) {
                notes.pop_front();
            }
        }
    }

    fn read_notes(&mut self, parts: &mut Parts) {
        let (board, worker) = (self.board, self.role.worker);
        for note in
            board.rings.iter().flat_map(|from| std::iter::from_fn(move || from[worker].pop()))
        {
            self.activity += 1;
            match postcard::from_bytes(&note).unwrap() {
                Note::Offer(exchange, region) => {
                    let region = region.map(|(key, start)| (Key::from_bytes(&key).unwrap(), start));
                    parts.insert(
                        (exchange.id, false),
                        Box::new(Caller::new(exchange, false, region, self)),
                    );
                }
                // A part that never hears this waits for ever.
                Note::Ended { .. } if self.plants(Plant::Hang) => {}
                Note::Ended { id, origin, outcome } => {
                    parts.entry((id, !origin)).and_modify(|part| part.hear(outcome));
                }
            }
        }
    }

    /// Fills the window of each endpoint that lives.
    fn begin_exchanges(&mut self, parts: &mut Parts) {
        let board = self.board;
        for theirs in (0..SITES).filter_map(|site| board.life(site)) {
            let under_way =
                parts.iter().filter(|(key, part)| key.1 && part.exchange().partner == theirs);
            let is_local = worker_of(theirs.site) == self.role.worker;
            // Local exchanges never wait for a process's turn, and would crowd out the others.
            if under_way.count() >= WINDOW || is_local && self.random.u8(..8) != 0 {
                continue;
            }
            let ours = self.sites[self.random.usize(..2)].as_ref().unwrap().life;
            let exchange = Exchange::random(&mut self.random, board, [ours, theirs], &self.places);
            let key = (exchange.id, true);
            if exchange.kind == Kind::Message {
                self.post(theirs, &Note::Offer(exchange.clone(), None));
                parts.insert(key, Box::new(Caller::new(exchange, true, None, self)));
            } else {
                parts.insert(key, Box::new(Owner::new(exchange, self)));
            }
            self.activity += u64::from(!is_local);
            if board.phase.get() == Phase::Faults {
                self.make_fault(ours, theirs);
            }
        }
    }

    /// Those that a process makes itself.
    fn make_fault(&mut self, ours: Life, theirs: Life) {
        if self.plants(Plant::UntoldClose) {
            self.peer(ours, theirs).unwrap().close();
        } else if self.plants(Plant::LateWrite) {
            self.cells.any_idle().inspect(|cell| cell.fill(&[0]));
        }
        match self.random.u16(..2000) {
            _ if self.role.plan.plant.is_some() => {}
            0 => {
                self.close_site(ours.site);
                self.open_site(ours.site);
                self.board.tally.add(Event::EndpointClosed);
            }
            1..5 => {
                let peer = self.peer(ours, theirs).unwrap();
                self.close_peer(&peer, ours, theirs);
            }
            5..15 if self.trap.is_none() => {
                self.board.workers[self.role.worker].driver_failed.set(ONGOING);
                self.trap = Some(Trap::set(&mut self.random, self.role.plan.real_gpu));
            }
            _ => {}
        }
    }

    fn remove_trap_if_due(&mut self) {
        if let Some(trap) = self.trap.take_if(|trap| trap.has_sprung() || now() > trap.until) {
            if trap.has_sprung() {
                self.board.tally.add(Event::DriverFailure);
            }
            trap.remove();
            self.board.workers[self.role.worker].driver_failed.set(now());
        }
    }

    /// Accounts for the oldest message that waits at each site, and drops it if it was given up.
    fn check_strays(&mut self, parts: &mut Parts) {
        for index in 0..2 {
            let Some(site) = &self.sites[index] else { continue };
            let (life, Some(waiting)) = (site.life, site.endpoint.probe(Filter::any()).unwrap())
            else {
                continue;
            };
            // Its offer came first, unless that still waits for room.
            self.read_notes(parts);
            if self.unclaimed.remove(&waiting.tag) {
                drop(self.endpoint(life).unwrap().recv(&Buffer::empty(), waiting.tag));
            } else if ![false, true]
                .iter()
                .any(|&origin| parts.contains_key(&(waiting.tag, origin)))
            {
                panic!("a message that nobody sent, or that came twice: {waiting:?} at {life:?}");
            }
        }
    }

    fn turn(&mut self, parts: &mut Parts, begins: bool) {
        let activity = self.activity;
        self.board.workers[self.role.worker].turned.set(now());
        self.remove_trap_if_due();
        self.send_notes();
        self.read_notes(parts);
        if begins {
            self.begin_exchanges(parts);
        }
        self.sites
            .iter()
            .flatten()
            .filter(|it| it.is_manual)
            .for_each(|it| _ = it.endpoint.progress());
        parts.retain(|_, part| !part.advance(self));
        self.check_strays(parts);
        if let Some(oldest) = parts.values().min_by_key(|part| part.exchange().began) {
            let (exchange, patience) = (oldest.exchange(), self.patience(Plant::Hang));
            if self.board.undisturbed_for(exchange.began) > patience {
                panic!("it has not ended in {patience:?}: {}\n{exchange:?}", oldest.describe());
            }
        }
        if self.activity == activity {
            std::thread::sleep(Duration::from_micros(300));
        }
    }

    /// There is no need to wait long for what was planted.
    fn patience(&self, plant: Plant) -> Duration {
        if self.plants(plant) { Duration::from_millis(500) } else { self.role.plan.patience }
    }

    fn open_sites(&mut self) {
        sites_of(self.role.worker).into_iter().for_each(|site| self.open_site(site));
    }

    fn close_sites(&mut self) {
        sites_of(self.role.worker).into_iter().for_each(|site| self.close_site(site));
    }
}
