//! The signed container.

use skelf_loader::{Artifact, ArtifactError, fuzz::fuzz, public_key};

use crate::elf::{DONE, Elf};

const SECRET: [u8; 32] = [1; 32];

fn signed(secret: &[u8; 32]) -> Artifact {
    Artifact::sign("x", &["f", "g"], b"ELF", secret).unwrap()
}

#[test]
fn the_layout_is_as_documented() {
    let artifact = signed(&SECRET);
    let bytes = artifact.as_bytes();
    assert_eq!(&bytes[..4], b"\x01SKX");
    assert_eq!(bytes[4..36], public_key(&SECRET));
    assert_eq!(&bytes[100..], b"\x01x\x02\x01f\x01g\x03\0\0\0ELF");

    let read = Artifact::verify(bytes, &[[0; 32], public_key(&SECRET)]).unwrap();
    assert_eq!((read.name(), read.elf()), ("x", &b"ELF"[..]));
    assert_eq!(read.functions(), ["f", "g"]);
}

#[test]
fn only_a_trusted_key_is_accepted() {
    let refusal = Artifact::verify(signed(&[2; 32]).as_bytes(), &[public_key(&SECRET)]);
    assert_eq!(refusal.unwrap_err(), ArtifactError::UntrustedSigner);
}

#[test]
fn a_change_to_any_byte_or_to_the_length_is_refused() {
    let (good, trusted) = (signed(&SECRET).as_bytes().to_vec(), [public_key(&SECRET)]);
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 1;
        assert!(Artifact::verify(&changed, &trusted).is_err(), "byte {at}");
        assert!(Artifact::verify(&good[..at], &trusted).is_err(), "length {at}");
    }
    let longer = [&good[..], &[0]].concat();
    assert_eq!(Artifact::verify(&longer, &trusted).unwrap_err(), ArtifactError::Length);
}

#[test]
fn the_digest_follows_the_content_and_not_the_signer() {
    assert_eq!(signed(&SECRET).digest(), signed(&[2; 32]).digest());
    let reordered = Artifact::sign("x", &["g", "f"], b"ELF", &SECRET).unwrap();
    assert_ne!(reordered.digest(), signed(&SECRET).digest());
}

#[test]
fn names_are_plain_and_distinct() {
    let sign = |name: &str, functions: &[&str]| Artifact::sign(name, functions, b"", &SECRET).err();
    for name in ["", "a.b", "a\n", "é", &"a".repeat(65)] {
        assert_eq!(sign(name, &["f"]), Some(ArtifactError::Name));
        assert_eq!(sign("x", &[name]), Some(ArtifactError::Name));
    }
    assert_eq!(sign("x", &[]), Some(ArtifactError::Functions));
    assert_eq!(sign("x", &["f", "f"]), Some(ArtifactError::Functions));
}

#[test]
fn no_damage_to_an_artifact_or_an_elf_panics_the_loader() {
    let elf = Elf::new().call("memcpy").call("skelf_get").code(DONE).bytes();
    let artifact = signed(&SECRET).as_bytes().to_vec();
    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = if seed % 10 == 0 { artifact.clone() } else { elf.clone() };
        // Most of the ELF is padding, so aim at the words that are in use.
        let used: Vec<_> =
            (0..bytes.len() - 8).step_by(8).filter(|at| bytes[*at] % 0xcc != 0).collect();
        for _ in 0..rng.usize(1..4) {
            let at = used[rng.usize(..used.len())];
            match rng.u8(..3) {
                0 => bytes[at..at + 8].copy_from_slice(&(u64::MAX - rng.u64(..64)).to_le_bytes()),
                _ => bytes[at + rng.usize(..8)] = rng.u8(..),
            }
        }
        assert!(std::panic::catch_unwind(|| fuzz(&bytes)).is_ok(), "seed {seed}");
    }
}
