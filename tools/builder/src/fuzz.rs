//! Entry points for the fuzzer and the seeded tests.

use crate::service::{decode_reply, encode_request, message::decode_request};
use crate::{BuildError, Source};

/// Reads `bytes` as each of the service's messages, and as source.
pub fn fuzz(bytes: &[u8]) {
    let _ = decode_reply(bytes);
    if let Ok(source) = decode_request(bytes) {
        assert_eq!(decode_request(&encode_request(&source)).ok(), Some(source));
    }
    let source = Source::single("fuzz", String::from_utf8_lossy(bytes));
    if let Ok(Err(BuildError::Refused(found))) = source.map(|source| crate::check(&source)) {
        assert!(found.iter().all(|refusal| refusal.found != crate::subset::PARSER_FAILED));
    }
}
