//! What endpoints say to each other in frames.
//!
//! A frame's first byte tells an eager message from everything else, which is a [`Control`] in
//! postcard's encoding and any inline bytes. An eager message's payload follows two or three
//! little-endian words: that byte, the tag, and the label's data if it has any. Whole words can be
//! read back as soon as they are stored, while the last message's stores are still on their way.

use hmem_provider_api::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Label;
use super::address::Door;
use super::path::{Route, Terms, Via, Ways};
use super::secret::{EndpointId, Nonce, Proof};
use crate::loader::MOST_PROVIDERS;
use crate::memory::share::Ticket;
use crate::memory::{Range, copy_host};
use crate::process::ProcessId;
use crate::{Error, ErrorKind, bounded};

/// An eager message's first byte is its channel, and these bits.
const HAS_DATA: u8 = Label::CHANNELS;
pub(super) const WANTS_RECEIPT: u8 = 2 * HAS_DATA;
const CONTROL: u8 = 2 * WANTS_RECEIPT;
const SHORTEST_EAGER_HEADER: usize = 16;
pub(super) const LONGEST_EAGER_HEADER: usize = 24;
/// Room for any header that precedes inline bytes.
pub(super) const HEADER_ROOM: usize = 256;
/// So many ranges fit in the frame that every provider carries.
pub(super) const RANGES_PER_FRAME: usize = 800;
const LONGEST_MESSAGE: usize = 2000;

/// A provider's key to a registration.
pub(super) type ProviderKey = SmallVec<[u8; 48]>;
/// As many bytes as the provider interface has room for.
pub(super) const LONGEST_PROVIDER_KEY: usize = 124;

/// Each message that waits may hold one, so a long one would multiply what credit allows.
fn provider_key<'de, D: serde::Deserializer<'de>>(from: D) -> Result<ProviderKey, D::Error> {
    let key = Some(ProviderKey::deserialize(from)?).filter(|key| key.len() <= LONGEST_PROVIDER_KEY);
    key.ok_or_else(|| serde::de::Error::custom("a provider's key is too long"))
}

/// Names a transfer on a link. The side that began it knows it by an even number, and the other
/// side by the next odd one.
pub(super) type TransferId = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Control {
    Hello {
        nonce: Nonce,
    },
    Challenge {
        nonce: Nonce,
        proof: Proof,
    },
    /// `session` differs each time that the caller takes us for a new peer. `kin` proves `process`
    /// to that process itself.
    Response {
        proof: Proof,
        endpoint: EndpointId,
        process: ProcessId,
        kin: Proof,
        session: u64,
        /// The caller wants to be a peer of its own, whatever other links it has.
        apart: bool,
    },
    /// In place of a response: the caller has only a brief address, and wants the rest.
    Inquiry {
        proof: Proof,
    },
    Doors(#[serde(deserialize_with = "bounded::list::<MOST_PROVIDERS, _, _>")] Vec<Door>),
    Welcome {
        process: ProcessId,
        kin: Proof,
        session: u64,
    },
    Ping,
    Pong,
    Credit {
        messages: usize,
        bytes: usize,
    },
    /// A tagged message whose bytes stay with the sender until a receive matches.
    Announce {
        id: TransferId,
        label: Label,
        terms: Terms,
        offer: Option<At>,
    },
    Retract {
        id: TransferId,
    },
    /// Asks a region's owner to be one end of a transfer. `ranges` of the region follow.
    Serve {
        id: TransferId,
        region: u128,
        ranges: usize,
        role: Role,
    },
    /// Asks for the key that a brief one stands for.
    AskKey {
        id: TransferId,
        brief: u64,
    },
    Step {
        id: TransferId,
        step: Step,
    },
    /// Answers the oldest eager message on this link that still wants one.
    Receipt,
}

/// The part that a region's owner plays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Role {
    Source,
    Sink { terms: Terms, offer: Option<At> },
}

/// The sink chooses a route and fetches the pieces that the source presents, in order. If that
/// way fails, it asks for another, as a new attempt. It always ends with `Done`, once it has
/// stopped touching the source's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Step {
    Ranges(#[serde(deserialize_with = "bounded::list::<RANGES_PER_FRAME, _, _>")] Vec<Range>),
    /// The key that was asked for follows inline.
    Key,
    /// For the first `len` bytes: fewer than all if the receive truncates.
    Ask {
        attempt: u32,
        route: Route,
        len: usize,
    },
    Decline {
        attempt: u32,
        why: Failure,
    },
    Piece {
        attempt: u32,
        range: Range,
        at: At,
    },
    Taken {
        attempt: u32,
        offset: usize,
    },
    Abort(Failure),
    Done(Result<Route, Failure>),
}

/// Where a piece is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum At {
    Export(Ticket),
    /// From this offset of a provider's registration on.
    Registration(#[serde(deserialize_with = "provider_key")] ProviderKey, u64, Ways),
    /// After the header. As an offer: it will follow unasked.
    Inline,
}

impl At {
    /// Whether a source that was asked for this way shows its pieces so.
    pub fn is_presented_by(&self, via: Via) -> bool {
        use Via::*;
        match self {
            Self::Export(_) => matches!(via, Loan | Mapping | DeviceChunks | SharedChunks),
            Self::Registration(..) => matches!(via, Provider | ProviderToChunks | ProviderChunks),
            Self::Inline => matches!(via, OneFrame | Frames),
        }
    }
}

/// An error on its way to the other side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Failure {
    kind: ErrorKind,
    message: String,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            kind: error.kind(),
            message: error.to_string().chars().take(LONGEST_MESSAGE).collect(),
        }
    }
}

impl Failure {
    /// The error as it was, with no word of a peer.
    pub fn into_own(self) -> Error {
        // A caller takes `TimedOut` to mean that the request goes on, and would wait for ever.
        let kind = if self.kind == ErrorKind::TimedOut { ErrorKind::System } else { self.kind };
        let printable = |letter: char| if letter.is_control() { ' ' } else { letter };
        Error::new(
            kind,
            String::from_iter(self.message.chars().take(LONGEST_MESSAGE).map(printable)),
        )
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let theirs = failure.into_own();
        match theirs.kind() {
            ErrorKind::Cancelled => theirs,
            kind => Self::new(kind, format!("the peer reports: {theirs}")),
        }
    }
}

/// Bytes of a frame, which the peer may be rewriting.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    bytes: Bytes,
    frame: std::marker::PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes: bytes.into(), frame: std::marker::PhantomData }
    }
}

impl Payload<'_> {
    /// # Safety
    /// `bytes` stays readable while the result is used.
    pub unsafe fn new(bytes: Bytes) -> Self {
        Self { bytes, frame: std::marker::PhantomData }
    }

    pub fn len(&self) -> usize {
        self.bytes.len
    }

    /// At most its first `len` bytes.
    #[inline]
    pub fn first(mut self, len: usize) -> Self {
        self.bytes.len = self.bytes.len.min(len);
        self
    }

    /// # Safety
    /// `to` is that many bytes of writable host memory.
    #[inline]
    pub unsafe fn copy_to(&self, to: *mut u8) {
        let Bytes { data: from, len } = self.bytes;
        // SAFETY: the caller's promise, and `new`'s. Both words lie within the bytes.
        unsafe {
            if !(8..=16).contains(&len) {
                return copy_host(to, from, len);
            }
            for at in [0, len - 8] {
                let Unaligned(word) = from.add(at).cast::<Unaligned>().read_volatile();
                to.add(at).cast::<Unaligned>().write_volatile(Unaligned(word));
            }
        }
    }

    #[inline]
    pub fn to_owned<const N: usize>(self) -> SmallVec<[u8; N]> {
        let mut owned = SmallVec::with_capacity(self.len());
        // SAFETY: there is room for the bytes, and the copy initialises them.
        unsafe {
            self.copy_to(owned.as_mut_ptr());
            owned.set_len(self.len());
        }
        owned
    }
}

/// The header, and how many of its bytes count.
#[inline]
pub(super) fn eager_header(label: Label) -> ([u8; LONGEST_EAGER_HEADER], usize) {
    let (has_data, data) = (label.data.is_some(), label.data.unwrap_or(0));
    let kind = (label.channel % Label::CHANNELS) | if has_data { HAS_DATA } else { 0 };
    let words = [u64::from(kind), label.tag, data].map(u64::to_le);
    let len = if has_data { LONGEST_EAGER_HEADER } else { SHORTEST_EAGER_HEADER };
    (zerocopy::transmute!(words), len)
}

/// The label, the payload and whether it wants a receipt, if the frame is an eager message.
#[inline]
pub(super) fn parse_eager(frame: Payload<'_>) -> Option<(Label, Payload<'_>, bool)> {
    let Bytes { data: start, len } = frame.bytes;
    // SAFETY: the frame has this byte. Reads are volatile since the peer may be writing, and any
    // bits are a valid value.
    let kind = (len != 0).then(|| unsafe { start.read_volatile() }).filter(|it| *it < CONTROL)?;
    let has_data = kind & HAS_DATA != 0;
    let header = if has_data { LONGEST_EAGER_HEADER } else { SHORTEST_EAGER_HEADER };
    let len = len.checked_sub(header)?;
    // SAFETY: as above: the frame has a header's bytes, and `len` more after them.
    unsafe {
        let number = |at| u64::from_le(start.add(at).cast::<Unaligned>().read_volatile().0);
        let data = has_data.then(|| number(SHORTEST_EAGER_HEADER));
        let label = Label { tag: number(8), channel: kind % Label::CHANNELS, data };
        Some((
            label,
            Payload::new(Bytes { data: start.add(header), len }),
            kind & WANTS_RECEIPT != 0,
        ))
    }
}

#[repr(C, packed)]
struct Unaligned(u64);

impl Control {
    /// Replaces `frame` with this one. Inline bytes may be appended.
    pub fn encode(&self, frame: &mut Vec<u8>) {
        frame.clear();
        frame.push(CONTROL);
        postcard::to_io(self, frame).expect("plain data always serialises");
    }

    /// The control frame and its inline bytes, or `None` if it is not one.
    pub fn parse(frame: Payload<'_>) -> Option<(Self, Vec<u8>)> {
        let owned = frame.to_owned::<128>();
        let (control, inline) = postcard::take_from_bytes(owned.strip_prefix(&[CONTROL])?).ok()?;
        Some((control, inline.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use hmem_provider_api::Abilities;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encoded(step: Step) -> Vec<u8> {
        let mut frame = Vec::new();
        Control::Step { id: u64::MAX, step }.encode(&mut frame);
        frame
    }

    #[test]
    fn the_longest_control_frames_fit_every_provider() {
        let range = Range { offset: usize::MAX, len: usize::MAX };
        let failure = Failure::from(&Error::invalid("𝄞".repeat(100_000)));
        for step in [Step::Ranges(vec![range; RANGES_PER_FRAME]), Step::Done(Err(failure))] {
            assert!(encoded(step).len() <= Abilities::MIN_FRAME as usize);
        }
        assert!(
            encoded(Step::Piece { attempt: u32::MAX, range, at: At::Inline }).len() < HEADER_ROOM
        );
        assert!(HEADER_ROOM + super::super::path::SMALL <= Abilities::MIN_FRAME as usize);
    }

    #[test]
    fn a_key_or_list_longer_than_any_sender_makes_is_refused() {
        let range = Range { offset: 0, len: 1 };
        let piece = |len| {
            let at = At::Registration(vec![0; len].into(), 0, Ways::NONE);
            Step::Piece { attempt: 0, range, at }
        };
        let parses = |step| Control::parse(encoded(step)[..].into()).is_some();
        let longest = size_of::<hmem_provider_api::Key>() - size_of::<u32>();
        assert!(parses(piece(longest)) && !parses(piece(longest + 1)));
        assert!(!parses(Step::Ranges(vec![range; RANGES_PER_FRAME + 1])));
    }

    #[test]
    fn a_peers_failure_is_one_short_line_and_never_says_that_the_request_goes_on() {
        let message = "\u{1b}[2J\nforged line".repeat(3000);
        let error = Error::from(Failure { kind: ErrorKind::TimedOut, message });
        let text = error.to_string();
        assert!(text.len() < LONGEST_MESSAGE + 100 && !text.contains(char::is_control));
        assert_eq!(error.kind(), ErrorKind::System);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn an_eager_frame_gives_back_its_label_and_payload(
            tag: u64, channel in 0..Label::CHANNELS, data: Option<u64>, payload: Vec<u8>,
        ) {
            let label = Label { tag, channel, data };
            let (header, len) = eager_header(label);
            let frame = [&header[..len], &payload].concat();
            let (seen, bytes, _) = parse_eager(frame[..].into()).unwrap();
            prop_assert_eq!((seen, bytes.to_owned::<8>().to_vec()), (label, payload));
            prop_assert!((0..len).all(|cut| parse_eager(header[..cut].into()).is_none()));
            prop_assert!(Control::parse(frame[..].into()).is_none());
        }

        #[test]
        fn a_piece_gives_back_its_fields_and_no_cut_header_parses(
            attempt: u32, offset: usize, len: usize, key: Vec<u8>, inline: Vec<u8>,
        ) {
            let at = At::Registration(key.into(), offset as u64, Ways::NONE);
            let step = Step::Piece { attempt, range: Range { offset, len }, at };
            let header = encoded(step.clone());
            let frame = [&header[..], &inline].concat();
            let expected = (Control::Step { id: u64::MAX, step }, inline);
            prop_assert_eq!(Control::parse(frame[..].into()), Some(expected));
            prop_assert!(parse_eager(frame[..].into()).is_none());
            for cut in 0..header.len() {
                prop_assert!(Control::parse(header[..cut].into()).is_none());
            }
        }

        #[test]
        fn whatever_parses_from_noise_encodes_to_its_like(variant in 0..15u8, noise: Vec<u8>) {
            let mut frame = [&[CONTROL, variant][..], &noise].concat();
            if let Some((control, _)) = Control::parse(frame[..].into()) {
                control.encode(&mut frame);
                prop_assert_eq!(Control::parse(frame[..].into()), Some((control, Vec::new())));
            }
        }
    }
}
