//! An instance's address: who it is, which network namespace it is in, and where it listens.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use crate::wire::Secret;

/// The most sockets that an instance listens on.
pub const MAX_CANDIDATES: usize = 12;

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub instance: Secret,
    /// Equal for instances that share a loopback interface.
    pub namespace: [u8; 16],
    /// The best first.
    pub candidates: Vec<SocketAddr>,
}

impl Address {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [self.instance, self.namespace].concat();
        bytes.push(self.candidates.len() as u8);
        for candidate in &self.candidates {
            match candidate.ip() {
                IpAddr::V4(ip) => bytes.extend([4].into_iter().chain(ip.octets())),
                IpAddr::V6(ip) => bytes.extend([6].into_iter().chain(ip.octets())),
            }
            bytes.extend(candidate.port().to_le_bytes());
        }
        bytes
    }

    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let (instance, namespace, [count]) = (take(rest)?, take(rest)?, take(rest)?);
        let candidate = |_| {
            let ip = match take(rest)? {
                [4] => IpAddr::from(take::<4>(rest)?),
                [6] => IpAddr::from(take::<16>(rest)?),
                _ => return None,
            };
            Some(SocketAddr::new(ip.to_canonical(), u16::from_le_bytes(take(rest)?)))
        };
        let candidates: Vec<_> = (0..count).map(candidate).collect::<Option<_>>()?;
        let whole = bytes.is_empty() && (1..=MAX_CANDIDATES).contains(&candidates.len());
        whole.then_some(Self { instance, namespace, candidates })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (head, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*head)
}

/// Names this boot of this host, and the calling thread's network namespace.
pub fn this_namespace() -> Option<[u8; 16]> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let boot = u128::from_str_radix(&boot.trim().replace('-', ""), 16).ok()?;
    // A kernel without network namespaces has no such file, and only one network.
    let inode = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
    Some((boot ^ u128::from(inode)).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_address_parses() {
        let candidates = vec!["[fd00::7]:9".parse().unwrap(), "10.1.2.3:65535".parse().unwrap()];
        let address = Address { instance: [1; 16], namespace: [2; 16], candidates };
        let bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes), Some(address));
        for len in 0..bytes.len() {
            assert_eq!(Address::from_bytes(&bytes[..len]), None, "cut to {len} bytes");
        }
        assert_eq!(Address::from_bytes(&[&bytes[..], &[0]].concat()), None);
    }
}
