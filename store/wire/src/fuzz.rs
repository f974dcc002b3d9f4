//! The entry that the fuzz target and the property test share.

use alloc::vec::Vec;

use crate::*;

/// Parses `bytes` as a datagram, and checks that whatever parses encodes to the same bytes.
pub fn fuzz(bytes: &[u8]) {
    let mut again = Vec::new();
    for Frame { header, body } in Frames::new(bytes).flatten() {
        header.encode(&Rest(body), &mut again);
        if let Ok(request) = Request::parse(header.kind, body) {
            let mut encoded = Vec::new();
            request.encode(&mut encoded);
            assert_eq!(encoded, body);
        }
        round_trip::<Prove>(body);
        round_trip::<Welcome>(body);
        round_trip::<Found<'_>>(body);
        round_trip::<Page<'_>>(body);
        round_trip::<Pushback<'_>>(body);
        round_trip::<Trace<'_>>(body);
        if let Ok(part) = Part::parse(body)
            && let Ok(mut assembly) = Assembly::new(part.total)
            && let Ok(whole) = assembly.add(&part)
        {
            assert_eq!(whole, assembly.missing().mask == 0);
        }
    }
    assert!(bytes.starts_with(&again));
}

fn round_trip<'a, T: Codec<'a>>(bytes: &'a [u8]) {
    if let Ok(value) = T::parse(bytes) {
        let mut encoded = Vec::new();
        value.encode(&mut encoded);
        assert_eq!(encoded, bytes);
    }
}
