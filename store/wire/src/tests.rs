use alloc::{vec, vec::Vec};

use crate::*;

fn frame(request: Request) -> Vec<u8> {
    let (mut body, mut bytes) = (Vec::new(), Vec::new());
    request.encode(&mut body);
    let header = Header { lag: 2, attempt: 1, ..Header::new(request.kind(), 0x1122, 7) };
    header.encode(&Rest(&body), &mut bytes);
    bytes
}

const KEY: Key = Key { table: 3, key: b"ab" };

#[test]
fn a_get_has_the_documented_bytes() {
    let bytes = [
        1, 16, 0, 1, 14, 0, 0, 0, 2, 0, 7, 0, 0, 0, 0, 0, 0x22, 0x11, 0, 0, 0, 0, 0, 0, //
        3, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, b'a', b'b',
    ];
    assert_eq!(frame(Request::Get(KEY)), bytes);
    let parsed = Frames::new(&bytes).next().unwrap().unwrap();
    assert_eq!(Request::parse(parsed.header.kind, parsed.body), Ok(Request::Get(KEY)));
}

#[test]
fn padding_ends_a_datagram_and_a_cut_frame_is_an_error() {
    let one = frame(Request::Get(KEY));
    assert_eq!(Frames::new(&[&one[..], &one, &[0; 9]].concat()).flatten().count(), 2);
    for cut in 1..one.len() {
        assert!(matches!(Frames::new(&one[..cut]).collect::<Vec<_>>()[..], [Err(_)]));
    }
}

#[test]
fn mutated_datagrams_parse_or_fail_cleanly() {
    let change = Change { flags: 1, ttl: Ttl::AfterMs(5), value: b"value" };
    let (mut a, mut b, mut c) = (vec![], vec![], vec![]);
    let commit = Commit {
        name: b"a.b",
        version: 1,
        reads: List::build(&mut a, [Read { key: KEY, version: 9 }]),
        writes: List::build(&mut b, [Write { key: KEY, change: Some(change) }]),
        log: List::build(&mut c, [&b"line"[..]]),
    };
    let put = Put { key: KEY, condition: Some(4), change };
    let seed = [frame(Request::Commit(commit)), frame(Request::Put(put))].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut bytes = seed.clone();
        for _ in 0..random.usize(0..4) {
            bytes[random.usize(..seed.len())] = random.u8(..) >> random.u8(..8);
        }
        fuzz::fuzz(&bytes);
    }
}

#[test]
fn parts_assemble_in_any_order() {
    let message: Vec<u8> = (0..100_001u32).map(|i| (i % 251) as u8).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let mut assembly = Assembly::new(message.len() as u32).unwrap();
    loop {
        let wanted: Vec<usize> = assembly.missing().indices().collect();
        let part = Part::of(Kind::Put, &message, random.choice(wanted).unwrap()).unwrap();
        if assembly.add(&part).unwrap() {
            break;
        }
    }
    assert_eq!(assembly.into_bytes(), message);
}

#[test]
fn a_part_far_ahead_of_the_rest_fills_nothing() {
    let message = vec![1; 1 << 20];
    let mut assembly = Assembly::new(message.len() as u32).unwrap();
    assert_eq!(assembly.add(&Part::of(Kind::Put, &message, 700).unwrap()), Ok(false));
    assert!(assembly.into_bytes().is_empty());
}

#[test]
fn a_frame_longer_than_a_datagram_is_malformed() {
    for (length, fits) in [(MAX_BODY_BYTES, true), (MAX_BODY_BYTES + 1, false)] {
        let mut bytes = Vec::new();
        Header::new(Kind::Call, 1, 1).encode(&Rest(&vec![0; length]), &mut bytes);
        assert_eq!(Frames::new(&bytes).next().unwrap().is_ok(), fits);
    }
}

#[test]
fn a_proof_needs_the_secret_and_no_handshake_answer_outgrows_its_request() {
    let prove = Prove::new(1, 2, &Secret([3; 32]), [4; 16]);
    assert!(prove.made_with(&Secret([3; 32])));
    assert!(!prove.made_with(&Secret([5; 32])));
    assert!(!Prove { tenant: 9, ..prove }.made_with(&Secret([3; 32])));
    assert!(Challenge { cookie: [0; 16] }.encoded_len() < Hello::default().encoded_len());
    assert!(Welcome::parse(&[0; 32]).unwrap().encoded_len() < prove.encoded_len());
}

#[test]
fn a_latency_falls_in_the_first_bucket_that_holds_it() {
    for bucket in 0..stats::LATENCY_BUCKETS - 1 {
        let bound = stats::bucket_bound_ns(bucket).unwrap();
        assert_eq!((stats::bucket_of(bound), stats::bucket_of(bound + 1)), (bucket, bucket + 1));
    }
    assert_eq!(stats::bucket_of(0), 0);
    assert_eq!(stats::bucket_of(u64::MAX), stats::LATENCY_BUCKETS - 1);
}
