//! Streams, events, graphs and kernels.

use std::ffi::{c_char, c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Handle, HostFunction, Out, Result};
use hmem_sim_model::{ensure, exports, machine};

use crate::{current, in_context, started, stream};

fn create(made: Out<Handle>, flags: c_uint) -> Result {
    const NON_BLOCKING: c_uint = 1;
    ensure(flags <= NON_BLOCKING, Fault::InvalidValue)?;
    made.set(machine()?.create_stream(current(), flags != NON_BLOCKING)?)
}

fn load(module: Out<Handle>, image: *const c_char) -> Result {
    // SAFETY: the C caller passes PTX, which is text.
    let source = unsafe { model::text(image) }?;
    let is_ptx = [".version", ".target", ".entry"].iter().all(|word| source.contains(word));
    ensure(is_ptx, Fault::InvalidImage)?;
    module.set(model::load_module(current(), source)?)
}

exports! { in_context;
    fn cuStreamCreate(made: Out<Handle>, flags: c_uint) { create(made, flags) }
    fn cuStreamCreateWithPriority(made: Out<Handle>, flags: c_uint, _priority: c_int) {
        create(made, flags)
    }
    fn cuEventCreate(event: Out<Handle>, flags: c_uint) {
        ensure(flags < 8, Fault::InvalidValue)?;
        event.set(machine()?.create_event(current())?)
    }

    fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) { load(module, image) }
    fn cuModuleLoadDataEx(
        module: Out<Handle>, image: *const c_char, _count: c_uint, _options: usize, _values: usize,
    ) {
        load(module, image)
    }
    fn cuModuleUnload(module: Handle) { machine()?.unload_module(module) }
    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the C caller passes a string.
        function.set(machine()?.function(module, unsafe { model::text(name) }?)?)
    }
    fn cuLaunchKernel(
        function: Handle, groups_x: c_uint, groups_y: c_uint, groups_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, _shared_bytes: c_uint,
        on: Handle, arguments: *const *const usize, extra: usize,
    ) {
        ensure(extra == 0, Fault::NotSupported)?;
        let (groups, threads) = ([groups_x, groups_y, groups_z], [threads_x, threads_y, threads_z]);
        // SAFETY: the C caller passes the kernel's arguments.
        unsafe { machine()?.launch(stream(on), function, groups, threads, arguments) }
    }
}

// A stream or an event brings its own context. The special streams need a current one.
exports! { started;
    fn cuStreamDestroy_v2(made: Handle) { machine()?.destroy_stream(made) }
    fn cuStreamGetCtx(on: Handle, context: Out<Handle>) {
        context.set(machine()?.stream_context(stream(on))?)
    }
    fn cuStreamQuery(on: Handle) { machine()?.query_stream(stream(on)) }
    fn cuStreamSynchronize(on: Handle) { model::synchronize_stream(stream(on)) }
    fn cuStreamWaitEvent(on: Handle, event: Handle, _flags: c_uint) {
        machine()?.wait_for_event(stream(on), event)
    }
    fn cuLaunchHostFunc(on: Handle, function: Option<HostFunction>, argument: usize) {
        // SAFETY: the C caller passes a function that any thread may call.
        unsafe { machine()?.call(stream(on), function.ok_or(Fault::InvalidValue)?, argument) }
    }
    fn cuStreamWaitValue32_v2(on: Handle, address: usize, value: u32, comparison: c_uint) {
        machine()?.await_word(stream(on), address, value, comparison)
    }
    fn cuStreamWriteValue32_v2(on: Handle, address: usize, value: u32, _flags: c_uint) {
        machine()?.write_word(stream(on), address, value)
    }

    fn cuEventDestroy_v2(event: Handle) { machine()?.destroy_event(event) }
    fn cuEventRecord(event: Handle, on: Handle) { machine()?.record(event, stream(on)) }
    fn cuEventQuery(event: Handle) {
        machine()?.refuse_during_capture()?;
        model::query_event(event)
    }
    fn cuEventSynchronize(event: Handle) {
        machine()?.refuse_during_capture()?;
        model::synchronize_event(event)
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut c_uint>) {
        model::exchange_capture_mode(mode.ok_or(Fault::InvalidValue)?)
    }
    fn cuStreamBeginCapture_v2(on: Handle, mode: c_uint) {
        machine()?.begin_capture(stream(on), mode.try_into()?)
    }
    fn cuStreamEndCapture(on: Handle, graph: Out<Handle>) {
        graph.set(0)?;
        graph.set(machine()?.end_capture(stream(on))?)
    }
    fn cuStreamIsCapturing(on: Handle, status: Out<c_uint>) {
        status.set(machine()?.capture_status(stream(on))? as c_uint)
    }
    fn cuGraphGetNodes(graph: Handle, nodes: usize, count: Out<usize>) {
        ensure(nodes == 0, Fault::NotSupported)?;
        count.set(machine()?.graph_len(graph)?)
    }
    fn cuGraphInstantiateWithFlags(instance: Out<Handle>, graph: Handle, _flags: u64) {
        instance.set(machine()?.instantiate(graph)?)
    }
    fn cuGraphLaunch(instance: Handle, on: Handle) { machine()?.launch_graph(instance, stream(on)) }
    fn cuGraphExecDestroy(instance: Handle) { machine()?.destroy_graph(instance) }
    fn cuGraphDestroy(graph: Handle) { machine()?.destroy_graph(graph) }
}
