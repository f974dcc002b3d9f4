//! The management port: its messages, and the encrypted channel that carries them.
//!
//! `docs/management.md` describes the protocol.

#![no_std]

extern crate alloc;

pub mod channel;
#[doc(hidden)]
pub mod fuzz;
mod keys;
mod message;
mod settings;
pub mod units;

pub use keys::{
    BuilderKey, Claim, Digest, Entropy, Fingerprint, Identity, ParseKeyError, PublicKey, SecretKey,
};
pub use message::{
    DecodeError, ExtensionInfo, KeyInfo, Request, Response, ServerInfo, Stats, TenantInfo,
    VersionInfo,
};
pub use settings::{Limit, Setting, Settings, check_name};
