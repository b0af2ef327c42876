//! The running drivers and their GPUs.

use std::collections::BTreeMap;
use std::ptr::null_mut;

use hmem_sys::ze::*;
use parking_lot::RwLock;

use super::loader::{Handle, Loader, list, typed};
use super::unavailable;
use crate::backend::DeviceInfo;
use crate::backend::common::failure::{Explain, call};
use crate::{Allocator, Result};

/// We rely on ways of Intel's driver that the specification leaves open, so we use no other's.
const INTEL: u32 = 0x8086;
const XE2: u32 = 20;

#[derive(Default)]
pub(super) struct Survey {
    pub drivers: Vec<Driver>,
    /// By ordinal, as `infos` is.
    pub units: Vec<Unit>,
    pub infos: Vec<DeviceInfo>,
    /// The length of each range that we have pinned, by its start. No pointer query shows them.
    pub pinned: RwLock<BTreeMap<usize, usize>>,
}

/// A driver that has a GPU, and our one context in it.
pub(super) struct Driver {
    pub handle: Handle<_ze_driver_handle_t>,
    pub context: Handle<_ze_context_handle_t>,
}

/// What we keep to ourselves about a GPU.
pub(super) struct Unit {
    /// An index into [`Survey::drivers`].
    pub driver: usize,
    pub handle: Handle<_ze_device_handle_t>,
    pub tiles: Vec<Handle<_ze_device_handle_t>>,
    /// The most that one allocation may hold without asking for more.
    pub usual_limit: u64,
    /// Whether memory is compressed unless its allocation said otherwise.
    pub compresses: bool,
    pub imports: bool,
}

impl Survey {
    /// Starts nothing. `None` if no driver with a GPU is running.
    pub fn take(ze: &Loader) -> Result<Option<Self>> {
        // SAFETY: it writes a count, and no more handles than that.
        let drivers = match list(null_mut(), |n, out| unsafe { call!(ze, zeDriverGet(n, out)) }) {
            Err(failure) if failure.code == Some(ZE_RESULT_ERROR_UNINITIALIZED) => return Ok(None),
            outcome => outcome?,
        };
        let mut survey = Self::default();
        drivers.into_iter().try_for_each(|driver| survey.add_driver(ze, driver))?;
        Ok((!survey.units.is_empty()).then_some(survey))
    }

    fn add_driver(&mut self, ze: &Loader, driver: ze_driver_handle_t) -> Result<()> {
        // SAFETY: it writes a count, and no more handles than that.
        let devices = list(null_mut(), |n, out| unsafe { call!(ze, zeDeviceGet(driver, n, out)) })?;
        for device in devices {
            let mut ip =
                typed!(ze_device_ip_version_ext_t, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);
            let mut properties =
                typed!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
            properties.pNext = (&raw mut ip).cast();
            // SAFETY: it fills the two structures.
            unsafe { call!(ze, zeDeviceGetProperties(device, &mut properties))? };
            if (properties.type_, properties.vendorId) == (ZE_DEVICE_TYPE_GPU, INTEL) {
                if self.drivers.last().is_none_or(|last| last.handle.0 != driver) {
                    self.drivers.push(Driver::open(ze, driver)?);
                }
                self.add_gpu(ze, device, &properties, ip.ipVersion >> 22)?;
            }
        }
        Ok(())
    }

    fn add_gpu(
        &mut self,
        ze: &Loader,
        device: ze_device_handle_t,
        properties: &ze_device_properties_t,
        architecture: u32,
    ) -> Result<()> {
        let memory =
            typed!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        let mut pci = typed!(ze_pci_ext_properties_t, ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
        let mut access = typed!(
            ze_device_memory_access_properties_t,
            ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES
        );
        let mut external = typed!(
            ze_device_external_memory_properties_t,
            ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES
        );
        // SAFETY: each fills one structure, or a list. Where an ability is not stated, it is off.
        let (memories, tiles) = unsafe {
            let _ = call!(ze, zeDeviceGetMemoryAccessProperties(device, &mut access));
            let _ = call!(ze, zeDeviceGetExternalMemoryProperties(device, &mut external));
            call!(ze, zeDevicePciGetPropertiesExt(device, &mut pci))?;
            (
                list(memory, |n, out| call!(ze, zeDeviceGetMemoryProperties(device, n, out)))?,
                list(null_mut(), |n, out| call!(ze, zeDeviceGetSubDevices(device, n, out)))?,
            )
        };
        let mut allocators = vec![Allocator::Plain];
        if ze.api.zeMemAllocShared.is_some()
            && access.sharedSingleDeviceAllocCapabilities & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0
        {
            allocators.push(Allocator::Managed);
        }
        self.units.push(Unit {
            driver: self.drivers.len() - 1,
            handle: Handle(device),
            tiles: tiles.into_iter().map(Handle).collect(),
            usual_limit: properties.maxMemAllocSize,
            compresses: architecture >= XE2,
            imports: external.memoryAllocationImportTypes & ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF
                != 0,
        });
        let name = properties.name.map(|byte| byte as u8);
        let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let ze_pci_address_ext_t { domain, bus, device, function } = pci.address;
        self.infos.push(DeviceInfo {
            name: name.to_string_lossy().into_owned(),
            uuid: properties.uuid.id,
            pci_address: format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"),
            memory_bytes: memories.iter().map(|memory| memory.totalSize).sum(),
            allocators,
            dma_buf: external.memoryAllocationExportTypes & ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF
                != 0,
        });
        Ok(())
    }
}

impl Driver {
    /// Even to locate takes a context. Unlike CUDA's, it holds nothing on any GPU.
    fn open(ze: &Loader, driver: ze_driver_handle_t) -> Result<Self> {
        ze.fork.note_started();
        let mut properties = typed!(ze_driver_properties_t, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
        let description = typed!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        let (mut version, mut context) = (0, null_mut());
        // SAFETY: each call writes one value.
        unsafe {
            call!(ze, zeDriverGetProperties(driver, &mut properties))?;
            ze.driver_version.get_or_init(|| properties.driverVersion);
            call!(ze, zeDriverGetApiVersion(driver, &mut version))?;
            if version < ZE_API_VERSION_1_3 {
                let (title, major, minor) = (ze.title(), version >> 16, version & 0xffff);
                return Err(unavailable(format!(
                    "{title} is too old: the driver's interface is {major}.{minor}, and hmem \
                     needs 1.3 or later"
                )));
            }
            call!(ze, zeContextCreate(driver, &description, &mut context))?;
        }
        Ok(Self { handle: Handle(driver), context: Handle(context) })
    }
}
