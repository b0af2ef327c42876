//! What a pointer is.

use std::ffi::{c_int, c_uint};

use hmem_sim_model::{Access, Fault, Kind, Machine, Out, Region, Result};
use hmem_sim_model::{ensure, exports, list, machine};

use crate::{current, in_context, started};

/// The reference calls some attributes booleans. The driver writes four bytes for those too.
enum Value {
    Int(c_int),
    Long(usize),
}

fn attribute(machine: &Machine, which: c_uint, address: usize) -> Result<Value> {
    let region = machine.region(address);
    let int = |of: &dyn Fn(&Region) -> c_int| Value::Int(region.map_or(0, of));
    let long = |of: &dyn Fn(&Region) -> usize| Value::Long(region.map_or(0, of));
    let physical = machine.physical_at(address).and_then(|handle| machine.physical(handle)).ok();
    // For VMM memory the range is the whole reservation, holes included, and the mapping one
    // chunk. For other memory the mapping is the larger block that it was cut from.
    let extent = region.map_or(0..0, |it| it.base..it.base + it.len);
    let range = machine.reservation(address).unwrap_or(extent.clone());
    let unit = machine.granularity();
    let mapping = extent.start / unit * unit..extent.end.next_multiple_of(unit);
    Ok(match which {
        CONTEXT => long(&|it| it.context.unwrap_or(0)),
        MEMORY_TYPE => int(&|it| if it.is_host() { 1 } else { 2 }),
        DEVICE_POINTER => long(&|it| it.device_base + (address - it.base)),
        HOST_POINTER => long(&|it| it.host_base().map_or(0, |base| base + (address - it.base))),
        SYNC_MEMOPS => int(&|it| (it.kind == Kind::Managed).into()),
        BUFFER_ID => long(&|it| it.identity as usize),
        IS_MANAGED => int(&|it| (it.kind == Kind::Managed).into()),
        DEVICE_ORDINAL => Value::Int(region.map_or(-2, |it| it.device as c_int)),
        IS_LEGACY_IPC_CAPABLE => int(&|it| (it.kind == Kind::Plain).into()),
        RANGE_START => Value::Long(range.start),
        RANGE_SIZE => Value::Long(range.len()),
        MAPPED => int(&|_| 1),
        ALLOWED_HANDLE_TYPES => long(&|_| physical.is_some_and(|it| it.is_shareable).into()),
        IS_RDMA_CAPABLE => {
            int(&|it| physical.map_or(it.kind == Kind::Plain, |it| it.is_for_rdma).into())
        }
        POOL => long(&|it| if let Kind::Pool(pool) = it.kind { pool } else { 0 }),
        MAPPING_SIZE => Value::Long(mapping.len()),
        MAPPING_BASE => Value::Long(mapping.start),
        _ => return Err(Fault::InvalidValue),
    })
}

const CONTEXT: c_uint = 1;
const MEMORY_TYPE: c_uint = 2;
const DEVICE_POINTER: c_uint = 3;
const HOST_POINTER: c_uint = 4;
const SYNC_MEMOPS: c_uint = 6;
const BUFFER_ID: c_uint = 7;
const IS_MANAGED: c_uint = 8;
const DEVICE_ORDINAL: c_uint = 9;
const IS_LEGACY_IPC_CAPABLE: c_uint = 10;
const RANGE_START: c_uint = 11;
const RANGE_SIZE: c_uint = 12;
const MAPPED: c_uint = 13;
const ALLOWED_HANDLE_TYPES: c_uint = 14;
const IS_RDMA_CAPABLE: c_uint = 15;
const POOL: c_uint = 17;
const MAPPING_SIZE: c_uint = 18;
const MAPPING_BASE: c_uint = 19;

fn answer(machine: &Machine, value: &Out<()>, which: c_uint, address: usize) -> Result {
    match attribute(machine, which, address)? {
        Value::Int(int) => value.cast().set(int),
        Value::Long(long) => value.cast().set(long),
    }
}

exports! { started;
    fn cuPointerGetAttribute(value: Out<()>, which: c_uint, address: usize) {
        let machine = machine()?;
        ensure(machine.region(address).is_some(), Fault::InvalidValue)?;
        answer(&machine, &value, which, address)
    }
    fn cuPointerGetAttributes(
        count: c_uint, which: *const c_uint, values: *const Out<()>, address: usize,
    ) {
        // SAFETY: the C caller passes two arrays of `count`.
        let (which, values) = unsafe { (list(which, count as _)?, list(values, count as _)?) };
        let machine = machine()?;
        values.iter().zip(which).try_for_each(|(value, &it)| answer(&machine, value, it, address))
    }
}

exports! { in_context;
    fn cuMemGetAddressRange_v2(base: Out<usize>, len: Out<usize>, address: usize) {
        let machine = machine()?;
        let region = machine.region(address).ok_or(Fault::NotFound)?;
        let is_shut = machine.access(address, machine.device_of(current())?) == Ok(Access::None);
        ensure(!is_shut, Fault::NotFound)?;
        base.offer(region.base);
        len.offer(region.len);
        Ok(())
    }
}
