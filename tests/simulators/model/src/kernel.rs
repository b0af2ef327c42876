//! Modules, and the one kernel that the model can run.

use std::ops::Range;

use crate::work::{Work, move_bytes, span};
use crate::{Fault, Handle, Kind, Machine, Region, Result, Stream};
use crate::{ensure, machine, stall, violation};

/// Takes a table of `to`, `from` and `len`, and copies one entry for each group of threads.
pub const COPY_KERNEL: &str = "hmem_copy_blocks";

type Block = [usize; 3];

pub(crate) struct Module {
    pub context: Handle,
    source: String,
}

pub(crate) struct Function {
    module: Handle,
    name: String,
}

/// Loads a module, which stalls the context. Of its source only the names count.
pub fn load_module(context: Handle, source: String) -> Result<Handle> {
    machine()?.device_of(context)?;
    stall(context)?;
    let mut machine = machine()?;
    let handle = machine.new_handle();
    machine.modules.insert(handle, Module { context, source });
    Ok(handle)
}

impl Machine {
    /// Unloads a module.
    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.modules.remove(&module).map(drop).ok_or(Fault::InvalidHandle)
    }

    /// Finds a kernel that a module's source names.
    pub fn function(&mut self, module: Handle, name: String) -> Result<Handle> {
        let source = &self.modules.get(&module).ok_or(Fault::InvalidHandle)?.source;
        let mut words = source.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        ensure(words.any(|word| word == name), Fault::NotFound)?;
        let handle = self.new_handle();
        self.functions.insert(handle, Function { module, name });
        Ok(handle)
    }

    /// Queues a kernel on a stream of its module's context.
    ///
    /// # Safety
    /// `arguments` is null, or lists pointers to the kernel's arguments.
    pub unsafe fn launch(
        &mut self,
        stream: Stream,
        function: Handle,
        groups: [u32; 3],
        threads: [u32; 3],
        arguments: *const *const usize,
    ) -> Result {
        let context = self.stream_context(stream)?;
        let function = self.functions.get(&function).ok_or(Fault::InvalidHandle)?;
        let module = self.modules.get(&function.module).ok_or(Fault::InvalidHandle)?;
        ensure(module.context == context, Fault::InvalidHandle)?;
        ensure(function.name == COPY_KERNEL, Fault::NotSupported)?;
        let threads: u128 = threads.into_iter().map(u128::from).product();
        ensure((1..=1024).contains(&threads) && !arguments.is_null(), Fault::InvalidValue)?;
        ensure(matches!(groups, [1..=0x7fff_ffff, 1, 1]), Fault::InvalidValue)?;
        // SAFETY: the caller's promise, and this kernel's one argument is a pointer.
        let table = unsafe { arguments.read().read_unaligned() };
        self.enqueue(stream, Work::CopyBlocks { table, count: groups[0] as usize }).map(drop)
    }

    /// The entries of a table as they are now, or none if the driver does not know the table.
    pub(crate) fn blocks(&self, table: usize, count: usize) -> Vec<Block> {
        let len = count * size_of::<Block>();
        let Some(spans) = self.spans(table, len, |_| true) else { return Vec::new() };
        let mut blocks = vec![[0; 3]; count];
        move_bytes(&span(blocks.as_mut_ptr() as usize, len), &spans);
        blocks
    }

    pub(crate) fn copy_blocks(&self, context: Handle, table: usize, count: usize) {
        if !table.is_multiple_of(align_of::<Block>()) {
            violation(format!("a kernel's table at {table:#x} is not aligned"));
        }
        self.reach(context, table, count * size_of::<Block>(), false);
        // Groups run in no promised order.
        for [to, from, len] in self.blocks(table, count).into_iter().rev() {
            move_bytes(&self.reach(context, to, len, true), &self.reach(context, from, len, false));
        }
    }

    /// The spans of a range that a kernel of `context` touches, which it must be able to.
    fn reach(
        &self,
        context: Handle,
        address: usize,
        len: usize,
        writes: bool,
    ) -> Vec<Range<usize>> {
        let (device, peers) = (self.contexts[&context].device, &self.contexts[&context].peers);
        let allows = |region: &Region| match region.kind {
            Kind::Managed | Kind::Pinned | Kind::Alias => true,
            Kind::Registered => false,
            Kind::Plain | Kind::Imported => {
                region.context.is_some_and(|owner| owner == context || peers.contains(&owner))
            }
            Kind::Mapped(_) => {
                (if writes { region.writers } else { region.readers } >> device) & 1 == 1
            }
            Kind::Pool(pool) => {
                let is_guest = self.pools.get(&pool).is_some_and(|it| it.guests.contains(&device));
                region.is_ready && (region.device == device || is_guest)
            }
        };
        self.spans(address, len, allows).unwrap_or_else(|| {
            let there =
                self.region(address).map_or("no memory that the driver knows".into(), |it| {
                    let Region { kind, device, base, len, .. } = it;
                    format!("{len} bytes of {kind:?} memory of device {device} from {base:#x}")
                });
            violation(format!(
                "a kernel on device {device} cannot reach {len} bytes at {address:#x}: {there}"
            ))
        })
    }
}
