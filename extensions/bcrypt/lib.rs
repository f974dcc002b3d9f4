//! Password checking. A user's record in table 0 is a standard bcrypt string, so existing hashes can
//! be imported with a plain put.

use skelf_sdk::blowfish::Blowfish;
use skelf_sdk::{Db, Result};

const ALPHABET: &[u8; 64] = b"./ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
/// `$2b$`, two digits of cost, `$`, and 22 characters of salt.
const SETTING_BYTES: usize = 29;
const MAX_KEY_BYTES: usize = 72;

/// `USER SETTING PASSWORD`: stores the password's hash, and replies with it. An extension has no
/// randomness, so the caller chooses the salt: `SETTING` is like `$2b$04$` and 22 random characters.
pub async fn set(db: &Db) -> Result<()> {
    let ([user, setting], password) = db.words_and_rest()?;
    let hash = hash(db, setting.as_bytes(), password).await?;
    db.set(0, user.as_bytes(), &hash).await?;
    db.resp(&hash)
}

/// `USER PASSWORD`: replies `1` if the password is the user's, and `0` if not.
pub async fn check(db: &Db) -> Result<()> {
    let ([user], password) = db.words_and_rest()?;
    let stored = db.get(0, user.as_bytes()).await?.ok_or("no such user")?;
    let hash = hash(db, &stored, password).await?;
    // Look at every byte, so that the time taken says nothing about where they differ.
    let difference = hash.iter().zip(stored.iter()).fold(0, |bits, (a, b)| bits | (a ^ b));
    db.resp(if difference == 0 && hash.len() == stored.len() { b"1" } else { b"0" })
}

async fn hash(db: &Db, setting: &[u8], password: &[u8]) -> Result<Vec<u8>> {
    let setting = setting.get(..SETTING_BYTES).unwrap_or_default();
    let [b'$', b'2', b'a' | b'b' | b'y', b'$', _, _, b'$', salt @ ..] = setting else {
        return Err("not a bcrypt setting".into());
    };
    let cost @ 4..=31 = str::from_utf8(&setting[4..6])?.parse::<u32>()? else {
        return Err("the cost must be 04 to 31".into());
    };
    let salt = decode(salt)?;
    let key: Vec<u8> = password.iter().copied().chain([0]).take(MAX_KEY_BYTES).collect();

    let mut state = Blowfish::bc_init_state();
    state.salted_expand_key(&salt, &key);
    for _ in 0..1u32 << cost {
        for input in [&key, &salt] {
            db.yield_now().await;
            state.bc_expand_key(input);
        }
    }
    let mut digest = Vec::new();
    for block in b"OrpheanBeholderScryDoubt".as_chunks().0 {
        let block = u64::from_be_bytes(*block);
        let halves = (0..64).fold([(block >> 32) as u32, block as u32], |b, _| state.bc_encrypt(b));
        digest.extend(halves.into_iter().flat_map(u32::to_be_bytes));
    }
    Ok([&setting[..7], &encode(&salt), &encode(&digest[..23])].concat())
}

fn encode(bytes: &[u8]) -> Vec<u8> {
    let bit = |at: usize| bytes.get(at / 8).map_or(0, |byte| byte >> (7 - at % 8) & 1);
    let digit = |start: usize| (start..start + 6).fold(0, |digit, at| digit << 1 | bit(at));
    (0..bytes.len() * 8).step_by(6).map(|start| ALPHABET[usize::from(digit(start))]).collect()
}

/// 22 characters hold 132 bits, of which the salt is the first 128.
fn decode(salt: &[u8]) -> Result<Vec<u8>> {
    let mut bits = 0u128;
    for (position, character) in salt.iter().enumerate() {
        let digit = ALPHABET.iter().position(|c| c == character).ok_or("bad salt")? as u128;
        bits = if position < 21 { bits << 6 | digit } else { bits << 2 | digit >> 4 };
    }
    Ok(bits.to_be_bytes().to_vec())
}
