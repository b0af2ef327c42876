//! A call fails on one side of a pair.

use hmem::{Access, Allocator, Buffer, OneSided, Place};
use hmem_suite::*;

use super::trial::{Trial, Warnings, sweep};
use super::{GPUS, LEN, simulators};

/// Sweeps each side in turn. Both are told which call fails, and `attempt` whether it is its own.
fn sweep_both(link: &Link, mut attempt: impl FnMut(&mut Trial, bool)) {
    for faulty in [link.is_first(), !link.is_first()] {
        if faulty {
            sweep(|trial| {
                link.tell(Some(&trial));
                attempt(trial, true);
            });
            link.tell(None::<Trial>);
        } else {
            while let Some(mut trial) = link.hear::<Option<Trial>>() {
                attempt(&mut trial, false);
            }
        }
    }
}

/// Runs this side's part, under the fault if it is `faulty`, until its mappings have ended.
fn take_part<T>(
    link: &Link,
    (trial, faulty): (&mut Trial, bool),
    gpu: Place,
    part: impl FnOnce() -> T,
) -> (T, Warnings) {
    let (driver, mut warnings) = (Driver::load(gpu), Warnings::default());
    let run = || {
        let held = driver.simulated_holdings();
        link.meet();
        let outcome = part();
        warnings.await_return("all is unmapped", || driver.simulated_holdings() <= held);
        link.meet();
        outcome
    };
    (if faulty { trial.during(gpu, run) } else { run() }, warnings)
}

/// How a side's request ended, if it made one.
type Ending = Option<Result<Way, String>>;

/// Moves the first side's buffer into the other's: whole, or with its halves taken one by one.
fn transfer(session: &Session, operation: Operation, mine: &Buffer, in_halves: bool) -> Ending {
    let link = session.link;
    let end = |request| Some(finish(request).map(Way::from).map_err(|error| error.to_string()));
    if operation == Operation::Send && link.is_first() {
        let request = session.start_tagged(mine);
        link.tell(request.is_ok());
        end(request)
    } else if operation == Operation::Send {
        link.hear::<bool>().then(|| end(session.start_tagged(mine)))?
    } else if operation.starts_on(link) {
        let (len, half) = (mine.len() as u64, mine.len() as u64 / 2);
        let (starts, lengths) = ([half, 0], [len - half, half]);
        let how = OneSided::new();
        let how = if in_halves { how.ranges(&starts, &starts, &lengths) } else { how };
        let ending = end(session.start(operation, mine, &session.key(), &how));
        link.tell(());
        ending
    } else {
        let region = session.share(std::slice::from_ref(mine), Access::ReadWrite);
        link.hear::<()>();
        region.close().unwrap();
        None
    }
}

/// With no cache, each transfer maps and unmaps all that it uses.
fn open(link: &Link, route: Route) -> Session<'_> {
    Session::open_with(link, route, &[("HMEM_MAPPING_CACHE", "0")])
}

#[derive(Clone, Copy, Debug)]
struct Case {
    route: Route,
    from: Place,
    to: Place,
    allocator: Allocator,
    len: usize,
    in_halves: bool,
}

fn sweep_transfer(link: &Link, gpu: Place, operation: Operation, what: Case) {
    case((operation, what));
    let (place, driver) = (link.pick(what.from, what.to), Driver::load(gpu));
    let allocator = if place.is_gpu() { what.allocator } else { Allocator::Plain };
    let (mut session, mut usual) = (open(link, what.route), None);
    sweep_both(link, |trial, faulty| {
        let held = driver.simulated_holdings();
        let arena = Buffer::alloc_with(what.len + GUARDS, place, allocator).unwrap();
        let bytes = session.fresh_bytes(what.len);
        let mine = match link.is_first() {
            true => Guarded::holding(&arena, &bytes, 1),
            false => Guarded::blank(&arena, what.len, 3),
        };
        let part = || transfer(&session, operation, &mine.inside, what.in_halves);
        let (ours, mut warnings) = take_part(link, (trial, faulty), gpu, part);
        let logged = warnings.0.clone() + &take_notes();
        let (theirs, their_log): (Ending, String) = link.swap((ours.clone(), logged.clone()));

        let endings: Vec<_> = [ours, theirs].into_iter().flatten().collect();
        let errors = endings.iter().filter_map(|ending| ending.as_ref().err());
        let failed = errors.inspect(|error| trial.assert_blamed_by(error)).count() != 0;
        if link.is_first() || !failed {
            mine.assert_holds(&bytes);
        }
        let ways: Vec<_> = endings.into_iter().flatten().collect();
        let usual: &Way = usual.get_or_insert_with(|| ways[0].clone());
        assert!(!failed || ways.iter().all(|way| way.path == hmem::Path::Eager), "{ways:?}");
        let strayed = ways.iter().find(|way| *way != usual);
        if let Some(way) = strayed {
            assert!(way.is_fallback, "{way:?}");
            trial.assert_blamed_by(&(logged + &their_log));
        }
        if failed || strayed.is_some() {
            let part = || transfer(&session, operation, &mine.inside, what.in_halves);
            let (again, _) = take_part(link, (&mut Trial::default(), false), gpu, part);
            assert_eq!(again.transpose().unwrap().as_ref().unwrap_or(usual), usual);
            mine.assert_holds(&bytes);
        }
        // A fallback warns once for each peer.
        if strayed.is_some() {
            session = open(link, what.route);
        }
        drop((mine, arena));
        warnings.await_return("the GPU's memory is back", || driver.simulated_holdings() <= held);
    });
}

fn sweep_every_path(gpu: Place) {
    let Some((job, other_job)) = simulators().zip(simulators()) else { return };
    let (route, allocator) = (Route::Shm, Allocator::Plain);
    let plain = Case { route, from: gpu, to: gpu, allocator, len: LEN, in_halves: false };
    let from_gpu = [
        plain,
        Case { allocator: Allocator::Managed, ..plain },
        Case { to: Place::Host, ..plain },
        Case { route: Route::Tcp, ..plain },
        Case { route: Route::Tcp, len: 9, ..plain },
        Case { in_halves: true, ..plain },
        Case { allocator: Allocator::Vmm, ..plain },
    ];
    sweep_paths(job, gpu, &from_gpu);
    // The sink pins a host's chunks, and never unmaps what it has failed to unpin.
    sweep_paths(other_job.leaking(), gpu, &[Case { from: Place::Host, ..plain }]);
}

fn sweep_paths(job: Job, gpu: Place, cases: &[Case]) {
    job.pair(|link| {
        // What lasts as long as the process is made here.
        Session::each(link, |session| {
            Operation::ALL.into_iter().for_each(|it| session.verify(it, gpu, gpu, LEN));
        });
        for (what, operation) in pairs(cases, &Operation::ALL) {
            let is_possible = allocators(gpu).contains(&what.allocator)
                && !(what.in_halves && operation == Operation::Send);
            if is_possible {
                sweep_transfer(link, gpu, operation, what);
            }
        }
    });
}

#[test]
fn every_path_on_cuda() {
    sweep_every_path(Place::Cuda(0));
}

#[test]
fn every_path_on_rocm() {
    sweep_every_path(Place::Rocm(0));
}

#[test]
fn every_path_on_level_zero() {
    sweep_every_path(Place::LevelZero(0));
}

#[test]
fn exporting_and_opening() {
    let Some(job) = simulators() else { return };
    job.pair(|link| {
        let kinds = pairs(&GPUS.map(|it| it[0]), &[Allocator::Plain, Allocator::Vmm]);
        for (gpu, allocator) in kinds.into_iter().filter(|(gpu, it)| allocators(*gpu).contains(it))
        {
            case((gpu, allocator));
            let (bytes, driver) = (pattern(1, LEN), Driver::load(gpu));
            drop(blank(LEN, gpu));
            sweep_both(link, |trial, faulty| {
                let held = driver.simulated_holdings();
                let buffer = Buffer::alloc_with(LEN, gpu, allocator).unwrap();
                buffer.copy_from_slice(&bytes).unwrap();
                let part = || match link.is_first() {
                    true => {
                        let handle = buffer.export();
                        link.tell(handle.as_ref().ok());
                        handle.map(drop)
                    }
                    false => link.hear::<Option<Vec<u8>>>().map_or(Ok(()), |handle| {
                        Buffer::open(&handle)?.to_vec().map(|seen| assert_same(&seen, &bytes))
                    }),
                };
                let (outcome, mut warnings) = take_part(link, (trial, faulty), gpu, part);
                let failed = trial.excuse(outcome).is_none();
                if link.swap(failed) || failed {
                    take_part(link, (&mut Trial::default(), false), gpu, part).0.unwrap();
                }
                drop(buffer);
                warnings.await_return("the memory is back", || driver.simulated_holdings() <= held);
            });
        }
    });
}
