//! Puts a link's messages back in order, since libfabric may complete them in another.

use std::collections::BTreeMap;

use crate::wire::{MOST_UNANSWERED, Message, WINDOW};

/// A window of frames, each in two.
const MOST_PARTS: u64 = 2 * WINDOW;

/// A message, and a frame's bytes.
pub type Arrival = (Message, Vec<u8>);

#[derive(Default)]
pub struct Order {
    next: u64,
    early: BTreeMap<u64, Arrival>,
    early_parts: u64,
}

/// No peer that keeps to the protocol sends this.
#[derive(Debug, PartialEq)]
pub struct Breach;

impl Order {
    pub fn starting_at(next: u64) -> Self {
        Self { next, ..Self::default() }
    }

    /// Gives the message back if its turn has come, and otherwise keeps it.
    pub fn put(
        &mut self,
        number: u64,
        message: Message,
        payload: &[u8],
    ) -> Result<Option<Arrival>, Breach> {
        let is_part = message.has_payload();
        if number.wrapping_sub(self.next) > MOST_UNANSWERED as u64
            || self.early.contains_key(&number)
            || is_part == payload.is_empty()
            || is_part && self.early_parts == MOST_PARTS
            || matches!(message, Message::Hello { .. } | Message::Ping { .. })
        {
            return Err(Breach);
        }
        if number == self.next {
            self.next += 1;
            return Ok(Some((message, payload.to_vec())));
        }
        self.early_parts += u64::from(is_part);
        self.early.insert(number, (message, payload.to_vec()));
        Ok(None)
    }

    /// One that came early, and whose turn has come.
    pub fn take(&mut self) -> Option<Arrival> {
        let arrival = self.early.remove(&self.next)?;
        self.next += 1;
        self.early_parts -= u64::from(arrival.0.has_payload());
        Some(arrival)
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn put_frame(order: &mut Order, number: u64) -> Result<Vec<u64>, Breach> {
        let first = order.put(number, Message::Frame, &number.to_le_bytes())?;
        let due = first.into_iter().chain(std::iter::from_fn(|| order.take()));
        Ok(due.map(|(_, bytes)| u64::from_le_bytes(bytes.try_into().unwrap())).collect())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_window_in_any_order_comes_out_whole(
            numbers in Just(Vec::from_iter(0..MOST_PARTS)).prop_shuffle(),
        ) {
            let mut order = Order::default();
            let out = numbers.into_iter().flat_map(|number| put_frame(&mut order, number).unwrap());
            prop_assert_eq!(Vec::from_iter(out), Vec::from_iter(0..MOST_PARTS));
        }

        #[test]
        fn any_numbers_give_each_frame_once_and_keep_at_most_a_window(
            numbers in prop::collection::vec(prop_oneof![9 => 0..400u64, 1 => any::<u64>()], 0..800),
        ) {
            let (mut order, mut out) = (Order::default(), Vec::new());
            for number in numbers {
                out.extend(put_frame(&mut order, number).unwrap_or_default());
                prop_assert!(order.early.len() as u64 <= MOST_PARTS);
            }
            prop_assert!(out.iter().copied().eq(0..out.len() as u64));
        }
    }
}
