//! What a tenant and the service say to each other: a version byte, then postcard.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BuildError, Source};

const VERSION: u8 = 1;

/// A name, and files by relative path.
type Request = (String, BTreeMap<String, String>);
/// A signed artifact, or the report of why there is none.
type Reply = Result<Vec<u8>, String>;

fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(message, vec![VERSION]).expect("a vector takes any message")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BuildError> {
    let Some((&VERSION, body)) = bytes.split_first() else {
        return Err(BuildError::Source(
            "the builder and this command speak different versions".into(),
        ));
    };
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(message),
        _ => Err(BuildError::Source("a message to or from the builder is malformed".into())),
    }
}

/// The request to build `source`.
pub fn encode_request(source: &Source) -> Vec<u8> {
    encode(&(source.name(), source.files()))
}

pub(crate) fn decode_request(bytes: &[u8]) -> Result<Source, BuildError> {
    let (name, files): Request = decode(bytes)?;
    Source::from_files(&name, files)
}

pub(super) fn encode_reply(reply: &Reply) -> Vec<u8> {
    encode(reply)
}

/// The signed artifact in the service's reply, or its report as [`BuildError::Compile`].
pub fn decode_reply(bytes: &[u8]) -> Result<Vec<u8>, BuildError> {
    decode::<Reply>(bytes)?.map_err(BuildError::Compile)
}
