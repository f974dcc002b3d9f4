//! What a tenant needs to reach a server, and the file that holds it.

use std::io::{self, Write};
use std::net::{SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};
use skelf_control::{Digest, Fingerprint, Identity};
use skelf_wire::{ErrorCode, Secret};

use crate::{Error, Result};

const FORMAT: u32 = 1;

/// One key of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantKey {
    /// The tenant's id.
    pub tenant: u64,
    /// The key's id.
    pub id: u32,
    /// The key's secret.
    pub secret: Secret,
}

/// A server's address and a tenant's key.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// `HOST:PORT` of the management port.
    pub address: String,
    /// The server's fingerprint. Without it, the first server to answer is believed.
    pub server_key: Option<[u8; 32]>,
    /// The tenant's name.
    pub tenant: String,
    /// The tenant's id.
    pub tenant_id: u64,
    /// The key's id.
    pub key_id: u32,
    /// The key's secret.
    pub secret: [u8; 32],
    /// `HOST:PORT` of the operator's builder service, if there is one.
    pub builder: Option<String>,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

/// TOML's integers are signed, so the tenant's id is text.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: u32,
    address: String,
    server_key: Option<Fingerprint>,
    tenant: String,
    tenant_id: String,
    key_id: u32,
    secret: Digest,
    builder: Option<String>,
}

impl Credential {
    /// Reads a credential file. An error names the file.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        fs::read_to_string(path).and_then(|text| text.parse()).map_err(named)
    }

    /// Writes a file that only its owner can read. It replaces any old one whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let write = || {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            let mut file = tempfile::NamedTempFile::new_in(folder.unwrap_or(Path::new(".")))?;
            file.write_all(self.to_text().as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(path).map(drop).map_err(io::Error::from)
        };
        write()
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    /// The content of its file, secret included.
    pub fn to_text(&self) -> String {
        let file = File {
            format: FORMAT,
            address: self.address.clone(),
            server_key: self.server_key.map(Fingerprint),
            tenant: self.tenant.clone(),
            tenant_id: self.tenant_id.to_string(),
            key_id: self.key_id,
            secret: Digest(self.secret),
            builder: self.builder.clone(),
        };
        toml::to_string(&file).expect("TOML holds any string and any u32")
    }

    /// The key, for the data port.
    pub fn key(&self) -> TenantKey {
        TenantKey { tenant: self.tenant_id, id: self.key_id, secret: Secret(self.secret) }
    }
}

impl FromStr for Credential {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        // The parser's own rendering quotes the line, which may be the secret.
        let unparsed = |error: toml::de::Error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            invalid(format!("not a credential: line {line}: {}", error.message()))
        };
        let Versioned { format } = toml::from_str(text).map_err(unparsed)?;
        if format != FORMAT {
            return Err(invalid(format!(
                "the credential has format {format}; this client reads {FORMAT}"
            )));
        }
        let file: File = toml::from_str(text).map_err(unparsed)?;
        Ok(Self {
            address: file.address,
            server_key: file.server_key.map(|fingerprint| fingerprint.0),
            tenant: file.tenant,
            tenant_id: file
                .tenant_id
                .parse()
                .map_err(|_| invalid("tenant_id is not a number".into()))?,
            key_id: file.key_id,
            secret: file.secret.0,
            builder: file.builder,
        })
    }
}

impl From<&Credential> for Identity {
    fn from(credential: &Credential) -> Self {
        let Credential { tenant_id, key_id, secret, .. } = *credential;
        Self::Tenant { tenant: tenant_id, key: key_id, secret }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential(key {} of {:?} at {:?})", self.key_id, self.tenant, self.address)
    }
}

/// The first IPv4 address of `HOST:PORT`.
pub fn resolve(address: &str) -> Result<SocketAddrV4> {
    let failed = |why: &dyn fmt::Display| {
        Error::new(ErrorCode::Invalid, format!("cannot resolve {address:?} as HOST:PORT: {why}"))
    };
    let found =
        address.to_socket_addrs().map_err(|error| failed(&error))?.find_map(|found| match found {
            SocketAddr::V4(found) => Some(found),
            SocketAddr::V6(_) => None,
        });
    found.ok_or_else(|| failed(&"it has no IPv4 address"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn example() -> Credential {
        Credential {
            address: "127.0.0.1:7400".into(),
            server_key: Some([1; 32]),
            tenant: "a \"b\"".into(),
            tenant_id: u64::MAX,
            key_id: 3,
            secret: [0xab; 32],
            builder: Some("builder:7399".into()),
        }
    }

    #[test]
    fn a_saved_credential_is_private_and_loads_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tenant.toml");
        fs::write(&path, "old").unwrap();
        example().save(&path).unwrap();
        assert_eq!(Credential::load(&path).unwrap(), example());
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_file_from_another_editor_loads() {
        let text = format!("\u{feff}{}", example().to_text().replace('\n', "\r\n"));
        assert_eq!(text.parse::<Credential>().unwrap(), example());
    }

    #[test]
    fn errors_name_the_cause_and_never_the_secret() {
        let error =
            |from, to| example().to_text().replace(from, to).parse::<Credential>().unwrap_err();
        assert!(error("format = 1", "format = 2").to_string().contains("format 2"));
        let cut = error("abab\"", "\"").to_string();
        assert!(cut.contains("line 7") && !cut.contains("abab"), "{cut}");
        assert!(!format!("{:?}", example()).contains("171"));
    }
}
