//! Functions that make the store's promises visible to the simulator's tests.

use skelf_sdk::{Db, Result, cast};

/// Tests replace this line to make a second version.
const VERSION: u64 = 1;

async fn read(db: &Db, key: u64) -> Result<u64> {
    match db.get(key % 2, &[key as u8]).await? {
        Some(value) => cast::view(&value).copied(),
        None => Ok(0),
    }
}

async fn write(db: &Db, key: u64, value: u64) -> Result<()> {
    db.set(key % 2, &[key as u8], cast::bytes(&value)).await
}

async fn dawdle(db: &Db, yields: u64) {
    for _ in 0..yields {
        db.yield_now().await;
    }
}

/// Runs a history's steps, each three `u64`: what to do, the key and the value.
pub async fn steps(db: &Db) -> Result<()> {
    let mut digest = 0u64;
    for &[action, key, value] in cast::view::<[[u64; 3]]>(db.args())? {
        match action {
            0 => {
                let seen = read(db, key).await?;
                digest = digest.wrapping_mul(31).wrapping_add(seen);
                db.resp(cast::bytes(&seen))?;
            }
            1 => write(db, key, value).await?,
            2 => {
                let mut record = db.alloc(key % 2, &[key as u8], 8)?;
                record.copy_from_slice(cast::bytes(&(digest << 32 | value)));
                db.put(record).await?;
            }
            3 => db.resp(cast::bytes(&u64::from(db.delete(key % 2, &[key as u8]).await?)))?,
            _ => db.set_with_ttl(key % 2, &[key as u8], cast::bytes(&value), action).await?,
        }
        dawdle(db, 6).await;
    }
    Ok(())
}

/// Adds one to keys 0 and 1, which so stay equal.
pub async fn raise(db: &Db) -> Result<()> {
    let value = read(db, 0).await? + 1;
    write(db, 0, value).await?;
    write(db, 1, value).await
}

/// Reads keys 0 and 1. If they differ it fails, panics or never ends, as its argument says.
pub async fn compare(db: &Db) -> Result<()> {
    let first = read(db, 0).await?;
    dawdle(db, 40).await;
    if read(db, 1).await? != first {
        assert!(db.args() != b"panic", "the keys differ");
        while db.args() == b"loop" {
            db.yield_now().await;
        }
        return Err("the keys differ".into());
    }
    db.resp(cast::bytes(&first))
}

/// Slowly writes its version to two keys, and replies with it and with what they held.
pub async fn stamp(db: &Db) -> Result<()> {
    for key in [2, 3] {
        db.resp(cast::bytes(&read(db, key).await?))?;
        write(db, key, VERSION).await?;
        dawdle(db, 100).await;
    }
    db.resp(cast::bytes(&VERSION))
}

/// Appends its argument to the record `list`.
pub async fn append(db: &Db) -> Result<()> {
    let old = db.get(0, b"list").await?;
    dawdle(db, 12).await;
    db.set(0, b"list", &[old.as_deref().unwrap_or_default(), db.args()].concat()).await
}

/// Reads as many keys as its argument says, one after another, and counts the call in key 0.
pub async fn wander(db: &Db) -> Result<()> {
    for key in 0..*cast::view::<u64>(db.args())? {
        db.get(9, cast::bytes(&key)).await?;
    }
    write(db, 0, read(db, 0).await? + 1).await
}

/// Replies with the lengths of the records that its words name, all read at once.
pub async fn lengths(db: &Db) -> Result<()> {
    for record in db.multiget(0, db.args().split(|&byte| byte == b' ')).await? {
        db.resp_text(format!("{} ", record.map_or(0, |record| record.len())))?;
    }
    Ok(())
}

/// Reads two records at once, and then never yields.
pub async fn stall(db: &Db) -> Result<()> {
    db.multiget(0, [b"a", b"b"]).await?;
    loop {
        core::hint::black_box(());
    }
}

/// Replies with the time, before and after a read.
pub async fn time(db: &Db) -> Result<()> {
    db.resp(cast::bytes(&db.now_ms()))?;
    if !db.args().is_empty() {
        read(db, 0).await?;
    }
    db.resp(cast::bytes(&db.now_ms()))
}

/// Writes key 0, logs, and then goes wrong as its argument says.
pub async fn misbehave(db: &Db) -> Result<()> {
    write(db, 0, 99).await?;
    db.log("about to misbehave");
    match db.args() {
        b"panic" => panic!("on purpose"),
        b"loop" => loop {
            db.yield_now().await;
        },
        b"stack" => db.resp(cast::bytes(&descend(0))),
        b"arena" => db.resp(&core::hint::black_box(vec![1; 64 << 20])[..1]),
        b"reply" => loop {
            db.resp(&[0; 4096])?;
        },
        b"writes" => loop {
            write(db, 1, 1).await?;
        },
        _ => Err("on purpose".into()),
    }
}

fn descend(depth: u64) -> u64 {
    if core::hint::black_box(depth) == u64::MAX {
        0
    } else {
        core::hint::black_box(descend(depth + 1)) + 1
    }
}
