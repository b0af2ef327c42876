//! Asks the kernel for the network interfaces of the calling thread's namespace.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    /// Such as `bridge` or `veth`. Empty if the kernel does not say.
    pub driver: String,
    pub loopback: bool,
    pub carrier: bool,
    /// Empty if the interface is down.
    pub networks: Vec<Network>,
}

/// One of an interface's addresses.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    pub ip: IpAddr,
    pub prefix: u32,
}

impl Network {
    pub fn contains(&self, other: IpAddr) -> bool {
        let shared_bits = match (self.ip, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

/// Every interface, in the kernel's order.
pub fn list() -> io::Result<Vec<Interface>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: `first` is a place for the list's head.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut interfaces = Vec::<Interface>::new();
    let mut next = first;
    // SAFETY: each link of the list is null or an entry that lives until `freeifaddrs`.
    while let Some(entry) = unsafe { next.as_ref() } {
        next = entry.ifa_next;
        // SAFETY: an entry's name is a C string, and its addresses are null or whole.
        let (name, ip, mask) = unsafe {
            (CStr::from_ptr(entry.ifa_name), ip_of(entry.ifa_addr), ip_of(entry.ifa_netmask))
        };
        let name = name.to_string_lossy();
        let has = |flag: libc::c_int| entry.ifa_flags & flag as u32 != 0;
        let index = interfaces.iter().position(|known| known.name == name).unwrap_or_else(|| {
            let (loopback, carrier) = (has(libc::IFF_LOOPBACK), has(libc::IFF_RUNNING));
            interfaces.push(Interface { name: name.into(), loopback, carrier, ..<_>::default() });
            interfaces.len() - 1
        });
        if let (Some(ip), Some(mask), true) = (ip, mask, has(libc::IFF_UP)) {
            let prefix = match mask {
                IpAddr::V4(mask) => mask.to_bits().leading_ones(),
                IpAddr::V6(mask) => mask.to_bits().leading_ones(),
            };
            // A link-local IPv6 address means nothing without the dialler's own interface.
            if !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
                interfaces[index].networks.push(Network { ip, prefix });
            }
        }
    }
    // SAFETY: the list came from `getifaddrs`, and nothing borrows from it any more.
    unsafe { libc::freeifaddrs(first) };

    let socket = UnixDatagram::unbound()?;
    for interface in interfaces.iter_mut().filter(|it| !it.loopback && !it.networks.is_empty()) {
        interface.driver = driver_of(&socket, &interface.name).unwrap_or_default();
    }
    Ok(interfaces)
}

/// # Safety
/// `address` is null, or a socket address as long as its family needs.
unsafe fn ip_of(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure it is.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

/// Asks by ioctl, since sysfs shows the namespace of whoever mounted it, which may not be ours.
fn driver_of(socket: &UnixDatagram, name: &str) -> Option<String> {
    /// `struct ethtool_drvinfo`.
    #[repr(C)]
    struct DriverInfo {
        command: u32,
        driver: [u8; 32],
        rest: [u8; 160],
    }
    const ETHTOOL_GDRVINFO: u32 = 3;

    let mut info = DriverInfo { command: ETHTOOL_GDRVINFO, driver: [0; 32], rest: [0; 160] };
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_data: (&raw mut info).cast() };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the request points at a structure of the size that this command fills.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    let driver = CStr::from_bytes_until_nul(&info.driver).ok().filter(|_| status == 0)?;
    Some(driver.to_string_lossy().into())
}
