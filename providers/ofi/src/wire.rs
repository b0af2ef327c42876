//! Addresses, keys, and the messages of a link.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fabric::Remote;

pub const LONGEST_FRAME: usize = hmem_provider_api::Abilities::MIN_FRAME as usize;
/// What fits in the buffers of `ofi_rxm`, beside its own header. It leaves a longer message for the
/// receiver to fetch: if either side then dies, the other's operation never ends, or rxm crashes.
pub const LONGEST_MESSAGE: usize = (16 << 10) - 128;
/// How much of a frame fits after a header. A longer frame takes two messages.
pub const LONGEST_PART: usize = LONGEST_MESSAGE - 64;
/// So many frames may be on their way to the peer's core.
pub const WINDOW: u64 = 64;
/// So many of a link's transfers are under way at once.
pub const MOST_LEASES: usize = 32;
/// More messages than a peer that keeps to those limits can send, or be owed, without hearing more.
pub const MOST_UNANSWERED: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// Random, and needed to open a link.
    pub instance: u64,
    /// libfabric's provider, and the format of its names.
    pub fabric: String,
    pub name: Vec<u8>,
}

/// Names a registration. Its remote key goes only to the holder of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub id: u64,
    pub secret: u64,
}

/// A frame's bytes follow this.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The receiver's random number for the link, or for a `Hello`, its instance.
    pub to: u64,
    /// Counts a link's messages, which libfabric may complete in another order. A `Ping` and its
    /// answer are not counted: they must get past a message that was lost.
    pub number: u64,
    /// How many frames the sender has handed to its core.
    pub taken: u64,
    pub message: Message,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Hello {
        link: u64,
        from: Address,
    },
    Welcome {
        link: u64,
    },
    /// A frame, or the rest of one.
    Frame,
    /// The first part of a long frame.
    FrameStart,
    /// Carries only the header's count.
    Nothing,
    /// For the first `end` bytes of a registration, and `term` milliseconds. A repeat renews it.
    Lease {
        transfer: u64,
        key: Key,
        writes: bool,
        end: u64,
        term: u16,
    },
    Answer {
        transfer: u64,
        granted: Option<Remote>,
    },
    Release {
        transfer: u64,
    },
    /// No frame and no lease will follow.
    Bye,
    /// Every lease is released.
    Gone,
    /// From a link that has ended, to a peer that still holds leases on it.
    Ping {
        link: u64,
        from: Address,
    },
    /// Answers a `Ping`: whoever has that address now has no transfer on the link, and starts none.
    Forgotten,
}

impl Message {
    pub fn has_payload(&self) -> bool {
        matches!(self, Self::Frame | Self::FrameStart)
    }
}

impl Header {
    pub fn uncounted(to: u64, message: Message) -> Self {
        Self { to, number: 0, taken: 0, message }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data always serialises")
    }

    /// With the bytes that follow it.
    pub fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        postcard::take_from_bytes(bytes).ok()
    }
}

/// With a checksum, since libfabric must not be given a damaged name.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(value).expect("plain data always serialises");
    bytes.extend((!crc32fast::hash(&bytes)).to_le_bytes());
    bytes
}

pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (contents, sum) = bytes.split_last_chunk()?;
    (!crc32fast::hash(contents) == u32::from_le_bytes(*sum))
        .then(|| postcard::from_bytes(contents).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_frame_fits_in_two_messages() {
        let header =
            Header { to: u64::MAX, number: u64::MAX, taken: u64::MAX, message: Message::Frame };
        let longer_part = LONGEST_PART.max(LONGEST_FRAME - LONGEST_PART);
        assert!(header.encode().len() + longer_part <= LONGEST_MESSAGE);
    }

    #[test]
    fn no_damaged_address_is_taken() {
        let address = Address { instance: 7, fabric: "efa".into(), name: vec![9; 32] };
        let sealed = seal(&address);
        assert_eq!(unseal(&sealed), Some(address));
        for at in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[at] ^= 1;
            assert_eq!(
                (unseal::<Address>(&damaged), unseal::<Address>(&sealed[..at])),
                (None, None)
            );
        }
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    /// Mostly small bytes, which make short numbers, known kinds of message, and lengths that fit.
    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(prop_oneof![6 => 0..12u8, 1 => Just(0xff), 1 => any::<u8>()], 0..80)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_are_refused_or_mean_a_header_that_is_no_longer(bytes in bytes()) {
            if let Some((header, payload)) = Header::decode(&bytes) {
                let again = [&header.encode(), payload].concat();
                prop_assert!(bytes.ends_with(payload) && again.len() <= bytes.len());
                prop_assert_eq!(Header::decode(&again), Some((header, payload)));
            }
        }

        #[test]
        fn a_header_survives_whole_and_no_part_of_it_is_one(
            [to, number, taken, link]: [u64; 4], fabric: String, name in bytes(), cut: usize,
        ) {
            let from = Address { instance: !link, fabric, name };
            let header = Header { to, number, taken, message: Message::Hello { link, from } };
            let bytes = header.encode();
            prop_assert_eq!(Header::decode(&bytes[..cut % bytes.len()]), None);
            prop_assert_eq!(Header::decode(&bytes), Some((header, &[][..])));
        }

        #[test]
        fn anything_under_a_right_checksum_is_refused_or_no_larger(mut bytes in bytes()) {
            bytes.extend((!crc32fast::hash(&bytes)).to_le_bytes());
            let lengths = [
                unseal::<Address>(&bytes).map(|address| seal(&address).len()),
                unseal::<Key>(&bytes).map(|key| seal(&key).len()),
            ];
            prop_assert!(lengths.into_iter().flatten().all(|len| len <= bytes.len()));
        }

        #[test]
        fn a_changed_byte_spoils_an_address(
            instance: u64, fabric: String, name in bytes(), at: usize, change in 1..=255u8,
        ) {
            let address = Address { instance, fabric, name };
            let mut sealed = seal(&address);
            prop_assert_eq!(unseal(&sealed), Some(address));
            let at = at % sealed.len();
            sealed[at] ^= change;
            prop_assert_eq!(unseal::<Address>(&sealed), None);
        }
    }
}
