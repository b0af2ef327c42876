//! Which release of ROCm the library plays.

use std::str::FromStr;
use std::sync::LazyLock;

/// Major and minor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8);

impl FromStr for Version {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split('.').collect::<Vec<_>>()[..] {
            ["5"] => Ok(Version(5, 7)),
            ["6"] => Ok(Version(6, 3)),
            ["7"] => Ok(DEFAULT),
            [major @ ("5" | "6" | "7"), minor] | [major @ ("5" | "6" | "7"), minor, _] => {
                Ok(Version(major.parse().map_err(drop)?, minor.parse().map_err(drop)?))
            }
            _ => Err(()),
        }
    }
}

const DEFAULT: Version = Version(7, 1);

pub static VERSION: LazyLock<Version> =
    LazyLock::new(|| hmem_sim_model::setting("SIM_ROCM_VERSION").unwrap_or(DEFAULT));

pub fn since(major: u8, minor: u8) -> bool {
    *VERSION >= Version(major, minor)
}

/// The symbols that came after this release.
pub fn later_symbols() -> Vec<&'static str> {
    let arrivals = [
        (Version(5, 6), "hsa_amd_portable_export_dmabuf"),
        (Version(6, 0), "hipGetDevicePropertiesR0600"),
        (Version(6, 0), "hsa_amd_vmem_retain_alloc_handle"),
        (Version(6, 0), "hsa_amd_vmem_handle_release"),
        (Version(6, 0), "hsa_amd_vmem_export_shareable_handle"),
    ];
    arrivals.into_iter().filter(|&(first, _)| *VERSION < first).map(|(_, name)| name).collect()
}
