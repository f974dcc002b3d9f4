//! Passes the builder, and misbehaves at run time. Each function writes the key `left-behind` first,
//! and holds a stored record and some of its arena, so that the tests can look for what remains.

use alloc::rc::Rc;
use core::hint::black_box;

use skelf_sdk::{Db, ReadBuf, Result, WriteBuf};

async fn make_a_mess(db: &Db) -> Result<(Option<ReadBuf>, WriteBuf, Vec<u8>)> {
    db.set(0, b"left-behind", b"!").await?;
    Ok((db.get(0, b"held").await?, db.alloc(0, b"draft", 500)?, black_box(vec![0xAA; 3000])))
}

macro_rules! rogues {
    ($(fn $name:ident($db:ident) $body:block)*) => {$(
        pub async fn $name($db: &Db) -> Result<()> {
            let mess = make_a_mess($db).await?;
            $body
            black_box(&mess);
            $db.resp(b"got away with it")
        }
    )*};
}

fn recurse(depth: u64, at_each_level: &impl Fn()) -> u64 {
    let frame = black_box([depth; 8]);
    at_each_level();
    recurse(depth + 1, at_each_level) + black_box(frame)[0]
}

#[inline(never)]
fn huge_frame() {
    black_box(&mut [0u8; 64 << 20]);
}

rogues! {
    fn spin(db) { loop { black_box(()); } }
    fn spin_in_store_calls(db) { loop { db.resp(b"")?; black_box(db.now_ms()); } }
    fn spin_in_the_allocator(db) { loop { black_box(vec![1u8; 100]); } }
    fn spin_yielding(db) { loop { db.yield_now().await; } }
    fn never_wake(db) { core::future::pending::<()>().await; }
    fn panic(db) { panic!("rogue {}", db.args().len()); }
    fn divide_by_zero(db) { black_box(1 / db.args().len()); }
    fn overflow_the_stack(db) { recurse(0, &|| ()); }
    fn overflow_in_store_calls(db) { recurse(0, &|| drop(db.resp(b"."))); }
    fn leap_the_stack_guard(db) { huge_frame(); }
    fn exhaust_the_arena(db) { loop { core::mem::forget(black_box(Vec::<u8>::with_capacity(200_000))); } }
    fn ask_for_everything(db) { black_box(Vec::<u8>::with_capacity(1 << 60)); }
    fn flood_the_reply(db) { loop { db.resp(&[7; 16384])?; db.yield_now().await; } }
    fn flood_the_write_set(db) { for key in 0u64.. { db.set(0, &key.to_le_bytes(), &[7; 4096]).await?; } }
    fn fail(db) { Err("changed my mind")?; }
    // An overflowing count is the one way for safe code to reach `ud2`. The optimiser skips the counting.
    fn trap(db) { let counted = Rc::new(()); loop { core::mem::forget(counted.clone()); } }
}

/// Replies with memory that it never wrote to, which must hold nobody's old bytes.
pub async fn peek(db: &Db) -> Result<()> {
    for length in [8, 100, 500, 5000, 100_000] {
        db.resp(&db.alloc(0, b"peek", length)?)?;
        db.resp(&black_box(vec![0; length]))?;
    }
    Ok(())
}
