//! Immediate command lists and events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use hmem_sim_model::{self as model, Fault, Handle, Kind, Out, Result, Side, Stream};
use hmem_sim_model::{ensure, exports, machine, violation};

use crate::{Chain, device, lock, started};

struct List {
    ordinal: usize,
    is_in_call: bool,
}

struct Pool {
    context: Handle,
    is_host_visible: bool,
    size: u32,
    taken: BTreeSet<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reset,
    Queued,
    SeenSignalled,
}

struct Event {
    reaches_host: bool,
    state: State,
}

static LISTS: Mutex<BTreeMap<Handle, List>> = Mutex::new(BTreeMap::new());
static POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());
static EVENTS: Mutex<BTreeMap<Handle, Event>> = Mutex::new(BTreeMap::new());
const FIRST_POOL: Handle = 0xd4 << 36;

fn with_event<T>(event: Handle, body: impl FnOnce(&mut Event) -> T) -> Result<T> {
    lock(&EVENTS).get_mut(&event).map(body).ok_or(Fault::InvalidHandle)
}

/// Runs a call on a list, and gives it the list's GPU.
fn with_list(list: Handle, body: impl FnOnce(Stream, usize) -> Result) -> Result {
    let mark = |is_in_call| {
        let mut lists = lock(&LISTS);
        let list = lists.get_mut(&list).ok_or(Fault::InvalidHandle)?;
        if std::mem::replace(&mut list.is_in_call, is_in_call) && is_in_call {
            violation("two threads use one command list at once");
        }
        Ok::<_, Fault>(list.ordinal)
    };
    let outcome = body(Stream::Made(list), mark(true)?);
    mark(false).and(outcome)
}

fn signal(event: Handle, stream: Stream) -> Result {
    if event == 0 {
        return Ok(());
    }
    if with_event(event, |event| std::mem::replace(&mut event.state, State::Queued))?
        != State::Reset
    {
        violation("an event is signalled again without a reset, so it says nothing of this work");
    }
    machine()?.record(event, stream)
}

/// Asks the model with `ask`, unless the event was never queued.
fn observe(event: Handle, ask: fn(Handle) -> Result) -> Result {
    let (reaches_host, state) = with_event(event, |event| (event.reaches_host, event.state))?;
    if !reaches_host {
        violation("the host asks about an event whose pool or scope does not include the host");
    }
    ensure(state != State::Reset, Fault::NotReady)?;
    ask(event)?;
    with_event(event, |event| event.state = State::SeenSignalled)
}

fn check_reach(ordinal: usize, address: usize) -> Result {
    let region = machine()?.region(address).map(|region| (region.kind, region.device));
    match region {
        Some((Kind::Plain | Kind::Mapped(_), holder)) if !device::reaches(ordinal, holder)? => {
            violation(format!("a copy uses {address:#x}, which its GPU has no access to"))
        }
        _ => Ok(()),
    }
}

exports! { started;
    fn zeCommandListCreateImmediate(
        context: Handle, device: Handle, description: Chain<[u32; 5]>, out: Out<Handle>,
    ) {
        let [group, engine, flags, mode, priority] = *description.head(0xe)?;
        let exists = device::GROUPS.get(group as usize).is_some_and(|it| engine < it.engines);
        ensure(exists && flags < 4 && mode < 3 && priority < 3, Fault::InvalidValue)?;
        // Synchronous lists are not modelled.
        ensure(mode != 1, Fault::NotSupported)?;
        let (context, ordinal) = (device::use_gpu(context, device)?, device::ordinal(device)?);
        let list = machine()?.create_stream(context, false)?;
        lock(&LISTS).insert(list, List { ordinal, is_in_call: false });
        out.set(list)
    }
    fn zeCommandListAppendMemoryCopy(
        list: Handle, to: usize, from: usize, len: usize, done: Handle, waits: u32, _after: usize,
    ) {
        // The model's streams keep order, so a copy's event would vouch for earlier copies too.
        ensure(waits == 0 && done == 0, Fault::NotSupported)?;
        with_list(list, |stream, ordinal| {
            check_reach(ordinal, to).and(check_reach(ordinal, from))?;
            // SAFETY: the C caller vouches for memory that the driver does not know.
            unsafe { model::copy(stream, Side::Any(to), Side::Any(from), len, false) }
        })
    }
    fn zeCommandListAppendBarrier(list: Handle, done: Handle, waits: u32, _after: usize) {
        ensure(waits == 0, Fault::NotSupported)?;
        with_list(list, |stream, _| signal(done, stream))
    }
    fn zeCommandListHostSynchronize(list: Handle, timeout: u64) {
        ensure(timeout == u64::MAX && !crate::plays("old"), Fault::NotSupported)?;
        with_list(list, |stream, _| model::synchronize_stream(stream))
    }

    fn zeEventPoolCreate(
        context: Handle, description: Chain<[u32; 2]>, count: u32, devices: Option<&Handle>,
        out: Out<Handle>,
    ) {
        let [flags, size] = *description.head(0x10)?;
        ensure(size > 0, Fault::InvalidValue)?;
        // A pool for several devices, or with none named for all, is not modelled.
        let &device = devices.filter(|_| count == 1).ok_or(Fault::NotSupported)?;
        let (context, mut pools) = (device::use_gpu(context, device)?, lock(&POOLS));
        pools.push(Pool { context, is_host_visible: flags & 1 != 0, size, taken: BTreeSet::new() });
        out.set(FIRST_POOL + pools.len() - 1)
    }
    fn zeEventCreate(pool: Handle, description: Chain<[u32; 3]>, out: Out<Handle>) {
        let [index, signal_scope, _] = *description.head(0x11)?;
        let mut pools = lock(&POOLS);
        let pool = pools.get_mut(pool.wrapping_sub(FIRST_POOL)).ok_or(Fault::InvalidHandle)?;
        ensure(index < pool.size, Fault::InvalidValue)?;
        if !pool.taken.insert(index) {
            violation("two events have one place in their pool");
        }
        let event = machine()?.create_event(pool.context)?;
        let reaches_host = pool.is_host_visible && signal_scope & 4 != 0;
        lock(&EVENTS).insert(event, Event { reaches_host, state: State::Reset });
        out.set(event)
    }
    fn zeEventHostReset(event: Handle) {
        if with_event(event, |it| std::mem::replace(&mut it.state, State::Reset))? == State::Queued {
            violation("an event is reset while its signal may still be on its way");
        }
        Ok(())
    }
    fn zeEventQueryStatus(event: Handle) { observe(event, model::query_event) }
    fn zeEventHostSynchronize(event: Handle, timeout: u64) {
        ensure(timeout == u64::MAX, Fault::NotSupported)?;
        observe(event, model::synchronize_event)
    }
}
