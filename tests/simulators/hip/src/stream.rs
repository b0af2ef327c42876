//! Streams, events, graphs and kernels.

use std::ffi::{c_char, c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Handle, HostFunction, Machine, Out, Result, Stream};
use hmem_sim_model::{ensure, exports, machine};

use crate::{current, started, stream};

fn with<T>(on: Handle, call: impl FnOnce(&mut Machine, Stream) -> Result<T>) -> Result<T> {
    let stream = stream(on)?;
    call(&mut *machine()?, stream)
}

fn create(made: Out<Handle>, flags: c_uint) -> Result {
    ensure(flags <= 1, Fault::InvalidValue)?;
    let context = current()?;
    made.set(machine()?.create_stream(context, flags == 0)?)
}

fn create_event(event: Out<Handle>, flags: c_uint) -> Result {
    // The top three bits each choose how far the event releases memory.
    let (releases, rest) = (flags >> 29, flags << 3 >> 3);
    ensure(releases.count_ones() <= 1 && rest < 8, Fault::InvalidValue)?;
    let context = current()?;
    event.set(machine()?.create_event(context)?)
}

exports! { started;
    fn hipStreamCreate(made: Out<Handle>) { create(made, 0) }
    fn hipStreamCreateWithFlags(made: Out<Handle>, flags: c_uint) { create(made, flags) }
    fn hipStreamCreateWithPriority(made: Out<Handle>, flags: c_uint, _priority: c_int) {
        create(made, flags)
    }
    fn hipStreamDestroy(made: Handle) { machine()?.destroy_stream(made) }
    fn hipStreamQuery(on: Handle) { with(on, Machine::query_stream) }
    fn hipStreamSynchronize(on: Handle) { model::synchronize_stream(stream(on)?) }
    fn hipStreamWaitEvent(on: Handle, event: Handle, _flags: c_uint) {
        with(on, |machine, on| machine.wait_for_event(on, event))
    }
    fn hipLaunchHostFunc(on: Handle, function: Option<HostFunction>, argument: usize) {
        let function = function.ok_or(Fault::InvalidValue)?;
        // SAFETY: the C caller passes a function that any thread may call.
        with(on, |machine, on| unsafe { machine.call(on, function, argument) })
    }
    fn hipStreamWaitValue32(on: Handle, address: usize, value: u32, comparison: c_uint, mask: u32) {
        ensure(mask == u32::MAX, Fault::NotSupported)?;
        with(on, |machine, on| machine.await_word(on, address, value, comparison))
    }
    fn hipStreamWriteValue32(on: Handle, address: usize, value: u32, _flags: c_uint) {
        with(on, |machine, on| machine.write_word(on, address, value))
    }

    fn hipEventCreate(event: Out<Handle>) { create_event(event, 0) }
    fn hipEventCreateWithFlags(event: Out<Handle>, flags: c_uint) { create_event(event, flags) }
    fn hipEventDestroy(event: Handle) { machine()?.destroy_event(event) }
    fn hipEventRecord(event: Handle, on: Handle) { with(on, |machine, on| machine.record(event, on)) }
    fn hipEventQuery(event: Handle) { model::query_event(event) }
    fn hipEventSynchronize(event: Handle) { model::synchronize_event(event) }

    fn hipThreadExchangeStreamCaptureMode(mode: Option<&mut c_uint>) {
        model::exchange_capture_mode(mode.ok_or(Fault::InvalidValue)?)
    }
    fn hipStreamBeginCapture(on: Handle, mode: c_uint) {
        with(on, |machine, on| machine.begin_capture(on, mode.try_into()?))
    }
    fn hipStreamEndCapture(on: Handle, graph: Out<Handle>) {
        graph.set(0).and_then(|()| graph.set(with(on, Machine::end_capture)?))
    }
    fn hipStreamIsCapturing(on: Handle, status: Out<c_uint>) {
        status.set(with(on, Machine::capture_status)? as c_uint)
    }
    fn hipGraphGetNodes(graph: Handle, nodes: usize, count: Out<usize>) {
        ensure(nodes == 0, Fault::NotSupported)?;
        count.set(machine()?.graph_len(graph)?)
    }
    fn hipGraphInstantiateWithFlags(instance: Out<Handle>, graph: Handle, _flags: u64) {
        instance.set(machine()?.instantiate(graph)?)
    }
    fn hipGraphLaunch(instance: Handle, on: Handle) {
        with(on, |machine, on| machine.launch_graph(instance, on))
    }
    fn hipGraphExecDestroy(instance: Handle) { machine()?.destroy_graph(instance) }
    fn hipGraphDestroy(graph: Handle) { machine()?.destroy_graph(graph) }

    fn hipModuleLoadData(module: Out<Handle>, code: *const c_char) {
        // SAFETY: the C caller passes a code object, and those of this compiler are text.
        let code = unsafe { model::text(code) }?;
        module.set(model::load_module(current()?, crate::compiler::source_of(&code)?.into())?)
    }
    fn hipModuleUnload(module: Handle) { machine()?.unload_module(module) }
    fn hipModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the C caller passes a string.
        function.set(machine()?.function(module, unsafe { model::text(name) }?)?)
    }
    fn hipModuleLaunchKernel(
        function: Handle, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, _shared_bytes: c_uint,
        on: Handle, arguments: *const *const usize, extra: usize,
    ) {
        ensure(extra == 0, Fault::NotSupported)?;
        // HIP counts a grid's threads, not its groups, in 32 bits.
        groups_x.checked_mul(threads_x).ok_or(Fault::InvalidValue)?;
        let (groups, threads) = ([groups_x, groups_y, groups_z], [threads_x, threads_y, threads_z]);
        // SAFETY: the C caller passes the kernel's arguments.
        with(on, |machine, on| unsafe { machine.launch(on, function, groups, threads, arguments) })
    }
}
