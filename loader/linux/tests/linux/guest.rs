//! The extension that `compiled.rs` builds. It is not a module of the test.

use core::hint::black_box;

use skelf_sdk::collections::BTreeMap;
use skelf_sdk::{Db, Result};

pub async fn panics(db: &Db) -> Result<()> {
    panic!("bad {}", "é".repeat(db.args().len()))
}

pub async fn fails(db: &Db) -> Result<()> {
    db.resp_text(str::from_utf8(db.args())?.parse::<u8>()?)
}

pub async fn spins(db: &Db) -> Result<()> {
    let mut bytes = vec![0u8; 1 << 16];
    loop {
        black_box(&mut bytes).copy_within(..60_000, db.args().len());
        black_box(Box::new(0));
    }
}

pub async fn recurses(db: &Db) -> Result<()> {
    fn descend<const FRAME: usize>(depth: u64) -> u64 {
        black_box(&mut [0u8; FRAME]);
        black_box(descend::<FRAME>(depth + 1))
    }
    db.resp_text(if db.args().is_empty() { descend::<8>(0) } else { descend::<200_000>(0) })
}

pub async fn sleeps(db: &Db) -> Result<()> {
    db.yield_now().await;
    core::future::pending().await
}

pub async fn floods(db: &Db) -> Result<()> {
    loop {
        db.resp(&[0; 4096])?;
    }
}

/// `SIZE COUNT KEEP`: allocates blocks, and holds the last `KEEP` of them.
pub async fn allocates(db: &Db) -> Result<()> {
    let [size, count, keep] = db.words()?.map(|word| word.parse::<usize>().unwrap());
    let mut held = skelf_sdk::collections::VecDeque::new();
    for index in 0..count {
        held.push_back((index as u8, black_box(vec![index as u8; size])));
        if held.len() > keep {
            let (fill, block) = held.pop_front().unwrap();
            assert!(block.iter().all(|byte| *byte == fill));
        }
    }
    Ok(())
}

pub async fn computes(db: &Db) -> Result<()> {
    #[repr(align(4096))]
    struct Page(u8);
    let page = black_box(Box::new(Page(1)));
    let mut squares = BTreeMap::new();
    for n in 0..2000u32 {
        squares.insert(n.to_string(), f64::from(n * n) % black_box(7.5));
        db.yield_now().await;
    }
    let aligned = black_box(core::ptr::from_ref(&*page)).addr() % 4096 == 0;
    db.resp_text(format!("{aligned} {} {:.1} {}", page.0, squares["1999"], squares.len()))
}

pub async fn reads(db: &Db) -> Result<()> {
    let first = db.get(0, b"a").await?.ok_or("no a")?;
    let mut draft = db.alloc(0, b"a", 3)?;
    drop(db.alloc(0, b"dropped", 3)?);
    let others = db.multiget(0, ["b", "absent", "c"]).await?;
    draft[1] = 1;
    db.put(draft).await?;
    db.log(format!(
        "{} {:?} {}",
        first.version(),
        first.expires_at_ms(),
        db.delete(0, b"b").await?
    ));
    let aligned = [&*first, db.args()].map(|bytes| bytes.as_ptr().addr() % 8 == 0);
    db.resp_text(format!("{first:?} {others:?} {aligned:?} {}", db.args().len()))
}

pub async fn aligns(_: &Db) -> Result<()> {
    #[repr(align(64))]
    struct Line([u8; 64]);
    let mut held = skelf_sdk::collections::VecDeque::new();
    for index in 0..50_000u32 {
        let other = vec![index as u8; index as usize % 128];
        held.push_back((index as u8, black_box(Box::new(Line([index as u8; 64]))), other));
        if held.len() > 100 {
            let (fill, line, other) = held.pop_front().unwrap();
            assert!(black_box(core::ptr::from_ref(&*line)).addr() % 64 == 0);
            assert!(line.0.iter().chain(&other).all(|byte| *byte == fill));
        }
    }
    Ok(())
}
