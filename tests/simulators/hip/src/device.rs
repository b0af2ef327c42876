//! Devices.

use std::ffi::{c_char, c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Out, Result, device, ensure, exports, gpu, machine};

use crate::{DEVICE, context_of, current, since, started};

pub const TARGET: &str = "gfx90a:sramecc+:xnack-";
const NAME: &str = "Simulated AMD GPU";

fn attribute(attribute: c_int) -> Result<c_int> {
    const MANAGED_MEMORY: c_int = 24;
    const MEMORY_POOLS: c_int = 88;
    const VIRTUAL_MEMORY: c_int = 89;
    match attribute {
        MANAGED_MEMORY | MEMORY_POOLS => Ok(1),
        VIRTUAL_MEMORY if since(5, 3) => Ok(since(6, 0).into()),
        _ => Err(Fault::InvalidValue),
    }
}

/// Fills all of a structure of `LEN` bytes, which starts with the device's name.
fn describe<const LEN: usize>(to: Out<[u8; LEN]>, ordinal: c_int, target_at: usize) -> Result {
    device(ordinal)?;
    let mut bytes = [0; LEN];
    bytes[..NAME.len()].copy_from_slice(NAME.as_bytes());
    bytes[target_at..][..TARGET.len()].copy_from_slice(TARGET.as_bytes());
    to.set(bytes)
}

exports! { started;
    fn hipGetDevice(ordinal: Out<c_int>) { ordinal.set(DEVICE.get() as c_int) }
    fn hipSetDevice(ordinal: c_int) { device(ordinal).map(|device| DEVICE.set(device)) }
    fn hipDeviceGet(found: Out<c_int>, ordinal: c_int) { found.set(device(ordinal)? as c_int) }
    fn hipDeviceGetName(name: Out<c_char>, room: c_int, ordinal: c_int) {
        device(ordinal).and_then(|_| name.set_text(NAME, room))
    }
    fn hipDeviceGetPCIBusId(address: Out<c_char>, room: c_int, ordinal: c_int) {
        address.set_text(&format!("0000:{:02x}:00.0", gpu(ordinal)?.pci_bus()), room)
    }
    fn hipDeviceGetUuid(uuid: Out<[u8; 16]>, ordinal: c_int) { uuid.set(gpu(ordinal)?.uuid()) }
    fn hipDeviceTotalMem(bytes: Out<usize>, ordinal: c_int) { bytes.set(gpu(ordinal)?.memory) }
    fn hipDeviceGetAttribute(value: Out<c_int>, which: c_int, ordinal: c_int) {
        device(ordinal).and_then(|_| value.set(attribute(which)?))
    }
    fn hipGetDeviceProperties(to: Out<[u8; 792]>, ordinal: c_int) { describe(to, ordinal, 396) }
    fn hipGetDevicePropertiesR0600(to: Out<[u8; 1472]>, ordinal: c_int) {
        describe(to, ordinal, 1160)
    }
    fn hipDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        least.offer(1);
        greatest.offer(-1);
        Ok(())
    }

    fn hipDeviceCanAccessPeer(can: Out<c_int>, ordinal: c_int, peer: c_int) {
        let (device, peer) = (device(ordinal)?, device(peer)?);
        can.set(machine()?.can_access_peer(device, peer).into())
    }
    fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint) {
        ensure(flags == 0, Fault::InvalidValue)?;
        let peer = device(peer)?;
        ensure(machine()?.can_access_peer(DEVICE.get(), peer), Fault::InvalidDevice)?;
        let (context, peer) = (current()?, context_of(peer)?);
        machine()?.enable_peer(context, peer)
    }
    fn hipDeviceSynchronize() { model::synchronize_context(current()?) }
    fn hipMemGetInfo(free: Out<usize>, total: Out<usize>) {
        let bytes = machine()?.memory_info(DEVICE.get())?;
        free.offer(bytes.0);
        total.offer(bytes.1);
        Ok(())
    }
}
