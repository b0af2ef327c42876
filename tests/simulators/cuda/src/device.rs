//! Devices and contexts.

use std::ffi::{c_char, c_int, c_uint};

use hmem_sim_model::{Fault, Gpu, Handle, Out, Result, device, ensure, exports, gpu, machine};

use crate::{current, in_context, pop, push, started};

fn attribute(gpu: Gpu, attribute: c_int) -> Result<c_int> {
    Ok(match attribute {
        // The most threads in a group, and the number of multiprocessors.
        1 => 1024,
        16 => 132,
        // The PCI bus, device and domain.
        33 => gpu.pci_bus().into(),
        34 | 50 => 0,
        // The compute capability, major and minor.
        75 => 9,
        76 => 0,
        // Mapped host memory, unified addressing, managed memory and concurrent access to it,
        // host registration, VMM and its descriptors and RDMA, pools, RDMA, dma-buf.
        19 | 41 | 83 | 89 | 99 | 102 | 103 | 110 | 115 | 116 | 124 => 1,
        // Among the rest: kernels reach neither pageable memory nor the host address of
        // registered memory.
        2..=140 => 0,
        _ => return Err(Fault::InvalidValue),
    })
}

exports! { started;
    fn cuDeviceGetCount(count: Out<c_int>) { count.set(machine()?.gpus.len() as c_int) }
    fn cuDeviceGet(found: Out<c_int>, ordinal: c_int) { found.set(device(ordinal)? as c_int) }
    fn cuDeviceGetName(name: Out<c_char>, room: c_int, ordinal: c_int) {
        device(ordinal)?;
        name.set_text("Simulated NVIDIA GPU", room)
    }
    fn cuDeviceGetPCIBusId(address: Out<c_char>, room: c_int, ordinal: c_int) {
        address.set_text(&format!("0000:{:02X}:00.0", gpu(ordinal)?.pci_bus()), room)
    }
    fn cuDeviceGetUuid(uuid: Out<[u8; 16]>, ordinal: c_int) { uuid.set(gpu(ordinal)?.uuid()) }
    fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, ordinal: c_int) { uuid.set(gpu(ordinal)?.uuid()) }
    fn cuDeviceTotalMem_v2(bytes: Out<usize>, ordinal: c_int) { bytes.set(gpu(ordinal)?.memory) }
    fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, ordinal: c_int) {
        value.set(attribute(gpu(ordinal)?, which)?)
    }
    fn cuDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) {
        let machine = machine()?;
        can.set(machine.can_access_peer(machine.device(ordinal)?, machine.device(peer)?).into())
    }

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, ordinal: c_int) {
        let device = device(ordinal)?;
        context.set(machine()?.retain_primary_context(device))
    }
    fn cuDevicePrimaryCtxRelease_v2(ordinal: c_int) {
        let mut machine = machine()?;
        let context = machine.primary_context(machine.device(ordinal)?);
        machine.release_context(context)
    }
    fn cuDevicePrimaryCtxGetState(ordinal: c_int, flags: Out<c_uint>, is_active: Out<c_int>) {
        let machine = machine()?;
        let context = machine.primary_context(machine.device(ordinal)?);
        flags.set(0)?;
        is_active.set(machine.device_of(context).is_ok().into())
    }
    fn cuCtxCreate_v2(context: Out<Handle>, _flags: c_uint, ordinal: c_int) {
        let device = device(ordinal)?;
        push(machine()?.create_context(device));
        context.set(current())
    }
    fn cuCtxDestroy_v2(context: Handle) {
        let mut machine = machine()?;
        ensure(!machine.is_primary(context), Fault::InvalidContext)?;
        if current() == context {
            pop();
        }
        machine.release_context(context)
    }
    fn cuCtxGetCurrent(context: Out<Handle>) { context.set(current()) }
    fn cuCtxSetCurrent(context: Handle) {
        if context != 0 {
            machine()?.device_of(context)?;
        }
        pop();
        if context != 0 {
            push(context);
        }
        Ok(())
    }
    fn cuCtxPushCurrent_v2(context: Handle) { machine()?.device_of(context).map(|_| push(context)) }
    fn cuCtxPopCurrent_v2(context: Out<Handle>) {
        ensure(current() != 0, Fault::InvalidContext)?;
        context.offer(pop());
        Ok(())
    }
}

exports! { in_context;
    fn cuCtxGetDevice(device: Out<c_int>) { device.set(machine()?.device_of(current())? as c_int) }
    fn cuCtxSynchronize() { hmem_sim_model::synchronize_context(current()) }
    fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint) {
        ensure(flags == 0, Fault::InvalidValue)?;
        machine()?.enable_peer(current(), peer)
    }
    fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        least.offer(0);
        greatest.offer(-5);
        Ok(())
    }
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        let machine = machine()?;
        let (free_bytes, total_bytes) = machine.memory_info(machine.device_of(current())?)?;
        free.offer(free_bytes);
        total.offer(total_bytes);
        Ok(())
    }
}
