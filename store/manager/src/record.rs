//! All that must be known to set a tenant up again, apart from its records.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use skelf_control::{BuilderKey, Digest, Settings};
use skelf_wire::{Role, Secret};

/// One tenant. Every change makes a whole new record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantRecord {
    /// Never reused.
    pub id: u64,
    /// Unique among the tenants.
    pub name: String,
    /// Its limits and modes.
    pub settings: Settings,
    /// Its keys.
    pub keys: Vec<KeyRecord>,
    /// The highest key id that it has ever had.
    pub last_key: u32,
    /// Its extensions, by name.
    pub extensions: BTreeMap<String, ExtensionRecord>,
    /// The highest version of any extension that was removed. New ones start above it, so that a
    /// name and a version never stand for two artifacts.
    pub last_removed_version: u64,
}

/// One key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRecord {
    /// Never reused within the tenant.
    pub id: u32,
    /// What it may do.
    pub role: Role,
    /// What its holder proves.
    pub secret: Secret,
}

/// One extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtensionRecord {
    /// What runs.
    pub current: VersionRecord,
    /// What a rollback returns to.
    pub previous: Option<VersionRecord>,
}

/// One version of an extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionRecord {
    /// Rises with each push or rollback.
    pub version: u64,
    /// Its artifact.
    pub code: CodeId,
}

/// Names a signed artifact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeId {
    /// What it holds.
    pub digest: Digest,
    /// Who signed it.
    pub signer: BuilderKey,
}

impl TenantRecord {
    /// The artifacts that it names, some perhaps more than once.
    pub fn code(&self) -> impl Iterator<Item = CodeId> {
        let versions = self
            .extensions
            .values()
            .flat_map(|extension| [Some(extension.current), extension.previous]);
        versions.flatten().map(|version| version.code)
    }
}
