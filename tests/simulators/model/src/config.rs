//! What a front end and the environment decide.

use std::str::FromStr;

use crate::violation;

/// How one vendor's driver differs from another's.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Tells vendors apart in UUIDs, PCI addresses and handles. Below 4.
    pub vendor: u8,
    /// Variables that list the devices to show. Each one that is set narrows the list in turn.
    pub visibility: &'static [&'static str],
    /// The unit of physical memory and of mappings in virtual memory management.
    pub granularity: usize,
    /// How far apart small allocations are.
    pub alignment: usize,
    /// Whether no event of a context completes while one of its calls [stalls](crate::stall).
    pub stalls_freeze: bool,
    /// Whether a blocking copy from pageable memory may return before its last bytes arrive.
    pub uploads_return_early: bool,
}

/// A device of the machine, the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// Its vendor and its place among all of that vendor's devices, shown or not.
    pub(crate) slot: u8,
    /// Its capacity in bytes.
    pub memory: usize,
}

const GPUS_PER_VENDOR: u8 = 8;

impl Gpu {
    /// Sixteen hexadecimal digits in ASCII, which is a form that every vendor's UUID can take.
    pub fn uuid(self) -> [u8; 16] {
        let text = format!("{:02x}51a1a7ed00cafe", self.slot);
        std::array::from_fn(|index| text.as_bytes()[index])
    }

    /// The bus of its PCI address. The domain, device and function are 0.
    pub fn pci_bus(self) -> u8 {
        0x1a + 7 * self.slot
    }

    /// Whether `name` is `GPU-` and the start of its UUID, as text or as hexadecimal bytes.
    fn is_named(self, name: &str) -> bool {
        let uuid = self.uuid();
        let in_hex: String = uuid.iter().map(|byte| format!("{byte:02x}")).collect();
        name.strip_prefix("GPU-").is_some_and(|start| {
            uuid.starts_with(start.as_bytes()) || in_hex.starts_with(&start.replace('-', ""))
        })
    }
}

/// The value of a `SIM_` variable. Empty means unset; a bad value ends the process.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    let value = text.trim().parse();
    Some(value.unwrap_or_else(|_| violation(format!("{name}={text} is not a valid value"))))
}

/// The items of a `SIM_` variable that holds a comma-separated list.
pub(crate) fn list_setting(name: &str) -> Vec<String> {
    let text: String = setting(name).unwrap_or_default();
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// The devices that this process is shown, by ordinal.
pub(crate) fn visible_gpus(profile: &Profile) -> Vec<Gpu> {
    let count = setting("SIM_GPUS").unwrap_or(2);
    if count > GPUS_PER_VENDOR {
        violation(format!("SIM_GPUS={count} is more than the limit of {GPUS_PER_VENDOR}"));
    }
    let memory = (setting::<u32>("SIM_GPU_MEMORY_MIB").unwrap_or(16 << 10) as usize) << 20;
    let first = profile.vendor * GPUS_PER_VENDOR;
    let all = (first..first + count).map(|slot| Gpu { slot, memory }).collect();
    let lists = profile.visibility.iter().filter_map(|name| std::env::var(name).ok());
    lists.fold(all, |gpus: Vec<Gpu>, list| {
        // Drivers stop at the first entry that names no device.
        let named = list.split(',').map_while(|name| match name.trim().parse::<usize>() {
            Ok(index) => gpus.get(index),
            Err(_) => gpus.iter().find(|gpu| gpu.is_named(name.trim())),
        });
        named.copied().collect()
    })
}
