use std::io::Read;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use socket2::{Domain, Type};

use super::*;

type Record = (u8, Vec<u8>);

fn records() -> impl Strategy<Value = Vec<Record>> {
    let len = prop_oneof![4 => 0..40usize, 2 => 0..5000usize, 1 => MAX_BODY - 2..=MAX_BODY];
    let record = (any::<u8>(), len, any::<u64>()).prop_map(|(kind, len, seed)| {
        let mut body = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut body);
        (kind, body)
    });
    vec(record, 0..20)
}

fn encode(records: &[Record]) -> Vec<u8> {
    let parts = records.iter().map(|(kind, body)| [&prefix(*kind, body.len())[..], body].concat());
    parts.collect::<Vec<_>>().concat()
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    /// Each poll reads the links in turn and takes a few records, which it looks at only at its end.
    #[test]
    fn records_survive_any_split_of_interleaved_streams(
        sent in vec(records(), 1..4),
        splits in vec(prop_oneof![0..6usize, 0..3000usize, 0..400_000usize], 0..30),
        batch in 1..12usize,
    ) {
        let streams: Vec<_> = sent.iter().map(|records| encode(records)).collect();
        let mut unread: Vec<_> = streams.iter().map(Vec::as_slice).collect();
        let mut partials = vec![Vec::new(); sent.len()];
        let mut arrived = vec![Vec::new(); sent.len()];
        let mut splits = splits.into_iter().chain([1000]).cycle();
        let mut inbox = Inbox::new();
        let home = inbox.bytes.as_ptr();
        while inbox.holder().is_some() || unread.iter().any(|rest| !rest.is_empty()) {
            inbox.recycle();
            let mut taken = Vec::new();
            let mut turns = (0..sent.len()).filter(|&at| !unread[at].is_empty()).collect::<Vec<_>>();
            while taken.len() < batch {
                if let Some(link) = inbox.holder().map(|link| link as usize) {
                    if let Some((kind, body)) = inbox.peek(&mut partials[link]).unwrap() {
                        inbox.take(body.clone());
                        taken.push((link, kind, body));
                    }
                } else if let (true, Some(link)) = (inbox.has_room(), turns.pop()) {
                    let read = |bytes: &mut Vec<u8>| {
                        let room = (bytes.capacity() - bytes.len()).min(unread[link].len());
                        let len = splits.next().unwrap().min(room);
                        bytes.extend_from_slice(unread[link].split_off(..len).unwrap());
                        Ok(len > 0)
                    };
                    inbox.fill(link as Link, &mut partials[link], read).unwrap();
                } else {
                    break;
                }
            }
            for (link, kind, body) in taken {
                arrived[link].push((kind, inbox.bytes[body].to_vec()));
            }
        }
        prop_assert!(arrived == sent);
        prop_assert!(partials.iter().all(|partial| partial.capacity() == 0));
        prop_assert_eq!(inbox.bytes.as_ptr(), home);
    }

    #[test]
    fn records_survive_short_writes(sent in records(), reads in vec(0..20_000usize, 1..10)) {
        let (near, mut far) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        near.set_send_buffer_size(1).unwrap();
        let (mut writer, mut backlog) = (Writer::default(), Backlog::default());
        let mut arrived = Vec::new();
        for ((kind, body), &read) in sent.iter().zip(reads.iter().cycle()) {
            let parts = body.chunks(read + 1).map(|part| (part.as_ptr(), part.len()));
            // SAFETY: the parts lie in `body`.
            unsafe { writer.write(&near, &mut backlog, *kind, parts) }.unwrap();
            ready((&mut far).take(read as u64).read_to_end(&mut arrived)).unwrap();
            writer.flush(&near, &mut backlog).unwrap();
        }
        while !backlog.is_empty() {
            ready(far.read_to_end(&mut arrived)).unwrap();
            writer.flush(&near, &mut backlog).unwrap();
        }
        ready(far.read_to_end(&mut arrived)).unwrap();
        prop_assert!(arrived == encode(&sent));
    }
}

#[test]
fn a_length_past_the_limit_is_refused_before_its_body() {
    let (mut inbox, mut partial) = (Inbox::new(), Vec::new());
    let read = |bytes: &mut Vec<u8>| {
        bytes.extend(prefix(1, MAX_BODY + 1));
        Ok(true)
    };
    inbox.fill(0, &mut partial, read).unwrap();
    assert!(inbox.peek(&mut partial).unwrap_err().message.contains("too long"));
}
