//! Cables that are pulled while they are in use.

use std::time::{Duration, Instant};

use hmem::{Access, Buffer, ErrorKind, Filter, OneSided, Path, Place, Region, Request};
use hmem_suite::*;

use super::{Rig, VERBS, await_spread, repeat_until};

/// Registers `mine`, and starts to move the first side's into the other's. Each side has a request.
fn start(
    session: &Session,
    operation: Operation,
    mine: &Buffer,
) -> (Region, hmem::Result<Request>) {
    let region = session.share(std::slice::from_ref(mine), Access::ReadWrite);
    let (key, what) = (session.key(), OneSided::new().notify(Session::TAG));
    let request = match operation {
        Operation::Send => session.start_tagged(mine),
        Operation::Read if !session.link.is_first() => session.peer.read(&region, &key, &what),
        Operation::Write if session.link.is_first() => session.peer.write(&region, &key, &what),
        _ => session
            .endpoint
            .recv(&Buffer::empty(), Filter::tag(Session::TAG).peer(session.peer.id())),
    };
    (region, request)
}

/// Moves `len` fresh bytes, checks them, and says what each cable carried meanwhile. It makes no
/// long copy of them, since new pages are what an emulated processor is slowest at.
#[track_caller]
pub fn carry(rig: impl Rig, session: &Session, operation: Operation, len: usize) -> [usize; 4] {
    // A prime, so that no chunk can land in another's place unnoticed.
    const PIECE: usize = 262_139;
    case((operation, len));
    let (mine, bytes) = (Buffer::alloc(len, Place::Host).unwrap(), session.fresh_bytes(PIECE));
    let pieces = || (0..len).step_by(PIECE).map(|at| mine.slice(at..len.min(at + PIECE)).unwrap());
    if session.link.is_first() {
        pieces().for_each(|piece| piece.copy_from_slice(&bytes[..piece.len()]).unwrap());
    }
    let carried = rig.measure(|| {
        let (_region, request) = start(session, operation, &mine);
        let done = request.unwrap().wait().unwrap();
        assert!(done.len == 0 || done.path == Path::Direct, "{done:?}");
    });
    pieces().for_each(|piece| assert_holds(&piece, &bytes[..piece.len()]));
    session.link.meet();
    carried
}

/// A transfer outlives one cable, with one warning on a side that it affects. Once the cable is back, it is used again.
pub fn one_cable<R: Rig>(rig: R, operation: Operation, port: usize, len: usize) {
    rig.job().pair(|link| {
        let session = Session::open(link, VERBS);
        let sample = || carry(rig, &session, operation, 4 * MIB);
        await_spread(link, 4 * MIB, sample);

        link.meet();
        if link.is_first() {
            rig.pull_after(port, len / 32);
        }
        let transfer = || {
            let carried = carry(rig, &session, operation, len);
            let (dead, spare) = (carried[port], carried[port ^ 1]);
            assert!(dead + spare >= len && (dead < len / 3 || !R::IS_PUNCTUAL), "{carried:?}");
            carried
        };
        repeat_until(link, "the cable is never pulled", transfer, |_| rig.is_pulled(port));
        assert_warned_once(link, "rail");

        if link.is_first() {
            rig.plug(port);
        }
        let is_back = |carried: [usize; 4]| carried[port] > MIB / 2;
        repeat_until(link, "the cable is back, but carries nothing", sample, is_back);
    });
}

/// Requests fail in time once a side has no cable left.
pub fn every_cable(rig: impl Rig, operation: Operation) {
    const LEN: usize = 32 * MIB;
    const TIMEOUT: Duration = Duration::from_secs(4);
    rig.job().env("HMEM_TIMEOUT", TIMEOUT.as_secs().to_string()).pair(|link| {
        let session = Session::open(link, VERBS);
        let mine = Buffer::alloc(LEN, Place::Host).unwrap();
        if link.is_first() {
            rig.pull_after(2, MIB);
            rig.pull_after(3, 2 * MIB);
        }
        let (region, request) = start(&session, operation, &mine);
        let mut request = request.unwrap();
        // On a busy machine the peer may be lost before the second cable has carried its share.
        eventually("a cable is pulled", || {
            rig.is_pulled(2) || rig.is_pulled(3) || request.is_done()
        });
        if link.is_first() {
            [2, 3].into_iter().for_each(|port| rig.pull_after(port, 0));
        }
        eventually("both cables are pulled", || rig.is_pulled(2) && rig.is_pulled(3));
        let pulled = Instant::now();
        failure(finish(Ok(request)), ErrorKind::PeerLost);
        // Silence is counted in ticks, each of which comes late on a busy machine.
        assert!(pulled.elapsed() < 3 * TIMEOUT, "it took {:?}", pulled.elapsed());
        failure(finish(session.peer.send(&mine, 1)), ErrorKind::PeerLost);
        region.close().unwrap();
        // The first cable's failure may have been reported by itself.
        take_warnings();
    });
}

/// Small messages flow both ways while `fail` breaks, after so many bytes, the cable that they use.
pub fn frames(rig: impl Rig, fail: impl Fn(usize, usize)) {
    const COUNT: u64 = 1200;
    let message = |rank: usize, number: u64| {
        pattern(2 * number + rank as u64, (number as usize * 997) % 6000)
    };
    rig.job().pair(|link| {
        let session = Session::open(link, VERBS);
        let (inbox, from_peer) = (blank(6000, Place::Host), Filter::any().peer(session.peer.id()));
        let exchange = |numbers: std::ops::Range<u64>| {
            let send = |number| session.peer.send(&message(link.rank(), number).into(), number);
            let sends: Vec<_> = numbers.clone().map(send).collect();
            for number in numbers {
                let got = finish(session.endpoint.recv(&inbox, from_peer)).unwrap();
                assert_eq!((got.tag, got.path), (number, Path::Eager));
                assert_holds(&inbox.slice(..got.len).unwrap(), &message(1 - link.rank(), number));
            }
            sends.into_iter().for_each(|send| _ = finish(send).unwrap());
            link.meet();
        };
        let carried = rig.measure(|| exchange(0..100));
        let port = usize::from(carried[1] > carried[0]);
        if link.is_first() {
            fail(port, 200 * KIB);
        }
        link.meet();
        let spare = rig.measure(|| exchange(100..COUNT));
        assert!(rig.is_pulled(port) && spare[port ^ 1] > MIB, "{spare:?}");
        std::thread::sleep(MOMENT);
        assert!(session.endpoint.probe(from_peer).unwrap().is_none(), "a message arrived twice");
        assert_warned_once(link, "rail");
    });
}
