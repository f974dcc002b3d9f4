//! The signed container that carries an extension.
//!
//! ```text
//! header  version u8 = 1 | "SKX" | signer [32] | signature [64]
//! body    name | function count u8 | function names | ELF length u32 LE | ELF
//! ```
//!
//! A name is a length byte and that much text. The digest is the SHA-256 of a domain string and the
//! body, and the Ed25519 signature is over the same domain string and the digest.

use alloc::{string::String, vec::Vec};

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use sha2::{Digest as _, Sha256};

const VERSION: u8 = 1;
const MAGIC: &[u8; 3] = b"SKX";
const DOMAIN: &[u8] = b"skelf artifact 1";

/// Identifies an artifact's name, functions and code, whoever signed it.
pub type Digest = [u8; 32];
/// A builder's Ed25519 public key.
pub type PublicKey = [u8; 32];

/// The public half of a builder's secret key.
pub fn public_key(secret: &[u8; 32]) -> PublicKey {
    SigningKey::from_bytes(secret).verifying_key().to_bytes()
}

/// Why an artifact was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ArtifactError {
    #[error("this is not a Skelf artifact")]
    NotAnArtifact,
    #[error("the artifact has format version {0}, and this host reads version {VERSION}")]
    Version(u8),
    #[error("the artifact is cut short or has bytes after its end")]
    Length,
    #[error("the artifact is larger than {} bytes", Artifact::MAX_BYTES)]
    TooLarge,
    #[error("a name must be 1 to {} ASCII letters, digits, `_` or `-`", Artifact::MAX_NAME_BYTES)]
    Name,
    #[error("an extension must have 1 to 255 functions, each with a name of its own")]
    Functions,
    #[error("the artifact's signature is from a builder key that is not trusted here")]
    UntrustedSigner,
    #[error("the artifact's signature does not match: it was changed after it was signed")]
    Signature,
}

/// What an artifact says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The extension's name.
    pub name: String,
    /// The callable functions, in the order that the entry point numbers them.
    pub functions: Vec<String>,
    /// The key that claims to have signed it.
    pub signer: PublicKey,
    /// The artifact's identity.
    pub digest: Digest,
}

/// An extension whose signature is known to be good.
#[derive(Clone, Debug)]
pub struct Artifact {
    label: Label,
    bytes: Vec<u8>,
    elf_offset: usize,
}

impl Artifact {
    /// The largest artifact.
    pub const MAX_BYTES: usize = 4 << 20;
    /// The longest name of an extension or a function.
    pub const MAX_NAME_BYTES: usize = 64;

    /// Packs and signs an extension. `functions` is in the order given to `skelf_sdk::export!`.
    pub fn sign(
        name: &str,
        functions: &[impl AsRef<str>],
        elf: &[u8],
        secret: &[u8; 32],
    ) -> Result<Self, ArtifactError> {
        let mut body = Vec::new();
        write_name(&mut body, name)?;
        body.push(u8::try_from(functions.len()).map_err(|_| ArtifactError::Functions)?);
        for function in functions {
            write_name(&mut body, function.as_ref())?;
        }
        body.extend(u32::try_from(elf.len()).map_err(|_| ArtifactError::TooLarge)?.to_le_bytes());
        body.extend_from_slice(elf);

        let key = SigningKey::from_bytes(secret);
        let signature = key.sign(&signed_message(&digest(&body))).to_bytes();
        let bytes = [&[VERSION][..], MAGIC, &public_key(secret), &signature, &body].concat();
        let (label, _, elf_offset) = parse(&bytes)?;
        Ok(Self { label, bytes, elf_offset })
    }

    /// Accepts `bytes` only if one of the `trusted` keys signed exactly them.
    pub fn verify(bytes: &[u8], trusted: &[PublicKey]) -> Result<Self, ArtifactError> {
        let (label, signature, elf_offset) = parse(bytes)?;
        if !trusted.contains(&label.signer) {
            return Err(ArtifactError::UntrustedSigner);
        }
        VerifyingKey::from_bytes(&label.signer)
            .and_then(|key| key.verify_strict(&signed_message(&label.digest), &signature))
            .map_err(|_| ArtifactError::Signature)?;
        Ok(Self { label, bytes: bytes.to_vec(), elf_offset })
    }

    /// Reads the label without checking the signature, to show it or to find a cached copy.
    pub fn label(bytes: &[u8]) -> Result<Label, ArtifactError> {
        parse(bytes).map(|(label, ..)| label)
    }

    /// Whether an extension or a function may have this name.
    pub fn check_name(name: &[u8]) -> Result<(), ArtifactError> {
        let plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        let fits = (1..=Self::MAX_NAME_BYTES).contains(&name.len());
        if plain && fits { Ok(()) } else { Err(ArtifactError::Name) }
    }

    /// The extension's name.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The names of its functions.
    pub fn functions(&self) -> &[String] {
        &self.label.functions
    }

    /// Its identity.
    pub fn digest(&self) -> Digest {
        self.label.digest
    }

    /// The key that signed it.
    pub fn signer(&self) -> PublicKey {
        self.label.signer
    }

    /// The shared object inside.
    pub fn elf(&self) -> &[u8] {
        &self.bytes[self.elf_offset..]
    }

    /// The whole container, as stored and sent.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

fn digest(body: &[u8]) -> Digest {
    Sha256::new().chain_update(DOMAIN).chain_update(body).finalize().into()
}

fn signed_message(digest: &Digest) -> Vec<u8> {
    [DOMAIN, digest].concat()
}

fn parse(bytes: &[u8]) -> Result<(Label, Signature, usize), ArtifactError> {
    let mut rest = bytes;
    let Some([version, magic @ ..]) = take::<4>(&mut rest).ok() else {
        return Err(ArtifactError::NotAnArtifact);
    };
    if &magic != MAGIC {
        return Err(ArtifactError::NotAnArtifact);
    }
    if version != VERSION {
        return Err(ArtifactError::Version(version));
    }
    if bytes.len() > Artifact::MAX_BYTES {
        return Err(ArtifactError::TooLarge);
    }
    let signer = take(&mut rest)?;
    let signature = Signature::from_bytes(&take(&mut rest)?);
    let body = rest;
    let name = read_name(&mut rest)?;
    let [count] = take(&mut rest)?;
    let functions = (0..count).map(|_| read_name(&mut rest)).collect::<Result<Vec<_>, _>>()?;
    if count == 0 || (1..functions.len()).any(|i| functions[..i].contains(&functions[i])) {
        return Err(ArtifactError::Functions);
    }
    if u32::from_le_bytes(take(&mut rest)?) as usize != rest.len() {
        return Err(ArtifactError::Length);
    }
    let label = Label { name, functions, signer, digest: digest(body) };
    Ok((label, signature, bytes.len() - rest.len()))
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], ArtifactError> {
    let (head, tail) = rest.split_first_chunk().ok_or(ArtifactError::Length)?;
    *rest = tail;
    Ok(*head)
}

fn read_name(rest: &mut &[u8]) -> Result<String, ArtifactError> {
    let [len] = take(rest)?;
    let name = rest.split_off(..usize::from(len)).ok_or(ArtifactError::Length)?;
    Artifact::check_name(name)?;
    Ok(name.iter().copied().map(char::from).collect())
}

fn write_name(body: &mut Vec<u8>, name: &str) -> Result<(), ArtifactError> {
    Artifact::check_name(name.as_bytes())?;
    body.push(name.len() as u8);
    body.extend_from_slice(name.as_bytes());
    Ok(())
}
