//! Which operations `hmem check` tries.

use hmem::{Allocator, Info, Place};

use super::trial::Operation;
use crate::case::Case;
use crate::flags::Scope;

pub type Plan = Vec<(Operation, Case)>;

/// The size and number of a scattered transfer's blocks.
const SCATTERED: (usize, usize) = (2001, 129);
/// Past the limits of a frame, and across two of a GPU's 2 MiB pages.
const ABILITY_SIZE: usize = (2 << 20) + 5;
/// Within one chunk of VMM memory, which is all that one dma-buf may hold.
const SMALL: (usize, usize) = (12_345, 1);

fn case(from: Place, to: Place, allocator: Allocator, (size, blocks): (usize, usize)) -> Case {
    Case { from, to, allocator, size, blocks, seed: fastrand::u64(..) }
}

/// Those of `places` that a flag leaves. Pinned memory is checked unasked only beside a GPU.
fn chosen(places: &[Place], flag: Option<Place>) -> Vec<Place> {
    match flag {
        None => places.to_vec(),
        Some(place) if places.contains(&place) || !place.is_gpu() => vec![place],
        Some(_) => Vec::new(),
    }
}

/// `operation` between each source and each target, at sizes for each kind of path.
fn between(operation: Operation, scope: &Scope, sources: &[Place], targets: &[Place]) -> Plan {
    let (sources, targets) = (chosen(sources, scope.from), chosen(targets, scope.to));
    // The largest size shrinks as the pairs multiply, so that the whole takes seconds.
    let largest = match sources.len() * targets.len() {
        0..=2 => 16 << 20,
        3..=16 => 4 << 20,
        _ => 512 << 10,
    };
    let mut shapes = vec![(7, 1), (12_345, 1), (largest + 3, 1)];
    if matches!(operation, Operation::Read | Operation::Write) {
        shapes.push(SCATTERED);
    }
    let mut plan = Plan::new();
    for &from in &sources {
        for &to in &targets {
            plan.extend(
                shapes.iter().map(|&shape| (operation, case(from, to, Allocator::Plain, shape))),
            );
        }
    }
    plan
}

pub fn copies(scope: &Scope, places: &[Place]) -> Plan {
    between(Operation::Copy, scope, places, places)
}

/// A read's bytes start on the far side; the others' start here.
pub fn transfers(scope: &Scope, near: &[Place], far: &[Place]) -> Plan {
    [(Operation::Send, near, far), (Operation::Read, far, near), (Operation::Write, near, far)]
        .into_iter()
        .flat_map(|(operation, sources, targets)| between(operation, scope, sources, targets))
        .collect()
}

/// Each ability that a back end claims, on each allocator of the places that the flags leave.
pub fn abilities(scope: &Scope, info: &Info, places: &[Place]) -> Plan {
    let mut claims = vec![
        (Place::Host, Allocator::Plain, false),
        (Place::Host, Allocator::Shared, false),
        (Place::Pinned, Allocator::Plain, false),
    ];
    for device in crate::info::gpus(info) {
        claims.extend(
            device.allocators.iter().map(|&allocator| (device.place, allocator, device.dma_buf)),
        );
    }
    let wanted = [chosen(places, scope.from), chosen(places, scope.to)].concat();
    let mut plan = Plan::new();
    for (place, allocator, dma_buf) in claims.into_iter().filter(|claim| wanted.contains(&claim.0))
    {
        let mut add =
            |operation, from, to, shape| plan.push((operation, case(from, to, allocator, shape)));
        let whole = (ABILITY_SIZE, 1);
        add(Operation::Locate, place, place, whole);
        if place != Place::Host {
            add(Operation::Copy, Place::Host, place, whole);
            add(Operation::Copy, place, Place::Host, whole);
        }
        for operation in [Operation::Copy, Operation::QueuedCopy, Operation::Send] {
            add(operation, place, place, whole);
        }
        add(Operation::Read, place, place, SCATTERED);
        add(Operation::Write, place, place, SCATTERED);
        let plain_gpu = place.is_gpu() && allocator == Allocator::Plain;
        if plain_gpu || matches!(allocator, Allocator::Vmm | Allocator::Shared) {
            add(Operation::Export, place, place, whole);
        }
        if plain_gpu && dma_buf {
            add(Operation::DmaBuf, place, place, whole);
        }
        if allocator == Allocator::Vmm && dma_buf {
            add(Operation::DmaBuf, place, place, SMALL);
        }
        if plain_gpu {
            add(Operation::StreamCopy, place, place, whole);
            add(Operation::Kernel, place, place, SMALL);
        }
        if let Some(next) = next_gpu(info, &wanted, place, allocator) {
            add(Operation::Copy, place, next, whole);
        }
    }
    plan
}

/// The GPU after `place`, in a ring of its vendor's `wanted` ones that have `allocator`.
fn next_gpu(info: &Info, wanted: &[Place], place: Place, allocator: Allocator) -> Option<Place> {
    info.backends.iter().find_map(|backend| {
        let gpus = backend.devices.iter().filter(|gpu| gpu.allocators.contains(&allocator));
        let ring: Vec<_> = gpus.map(|gpu| gpu.place).filter(|gpu| wanted.contains(gpu)).collect();
        let at = ring.iter().position(|&gpu| gpu == place)?;
        (ring.len() > 1).then(|| ring[(at + 1) % ring.len()])
    })
}
