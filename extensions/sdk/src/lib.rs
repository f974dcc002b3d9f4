//! What a Skelf extension is written against.
//!
//! ```
//! use skelf_sdk::{Db, Result};
//!
//! /// Replies with the length of the record that the arguments name.
//! pub async fn length(db: &Db) -> Result<()> {
//!     let value = db.get(0, db.args()).await?.ok_or("no such key")?;
//!     db.resp_text(value.len())
//! }
//! ```
//!
//! Each call of such a function is one transaction. It has no I/O, and no state that outlives it.
#![no_std]

extern crate alloc;

mod buffers;
pub mod cast;
mod db;
mod error;
#[doc(hidden)]
#[cfg(not(feature = "testing"))]
pub mod glue;
#[cfg(not(feature = "testing"))]
mod host;
mod sorted_set;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(not(feature = "testing"))]
use host as backend;
#[cfg(feature = "testing")]
use testing::backend;

pub use alloc::collections;
#[cfg(feature = "blowfish")]
pub use blowfish;
pub use buffers::{ReadBuf, WriteBuf};
pub use db::Db;
pub use error::{Error, Result};
#[cfg(feature = "json")]
pub use serde_json as json;
pub use skelf_abi::{MAX_KEY_BYTES, MAX_MULTIGET_KEYS, MAX_VALUE_BYTES};
pub use sorted_set::{Entry, SortedSet};
pub use zerocopy::{self, FromBytes, Immutable, IntoBytes, KnownLayout};

/// What every module of an extension can use with no import.
pub mod prelude {
    pub use alloc::borrow::ToOwned;
    pub use alloc::boxed::Box;
    pub use alloc::string::{String, ToString};
    pub use alloc::vec::Vec;
    pub use alloc::{format, vec};
}
