//! The SDK's own promises, on its in-memory store.

use skelf_sdk::testing::Store;
use skelf_sdk::{Db, FromBytes, Immutable, IntoBytes, KnownLayout, Result, cast};

fn error(function: impl AsyncFnOnce(&Db) -> Result<()>, args: &str) -> String {
    Store::new().call(function, args).unwrap_err().to_string()
}

#[test]
fn a_call_reads_its_own_writes_and_an_error_discards_them() {
    let mut store = Store::new();
    store.set(0, "k", "old");
    let call = async |db: &Db| {
        let before = db.get(0, b"k").await?.unwrap();
        db.set(0, b"k", b"new").await?;
        let after = db.get(0, b"k").await?.unwrap();
        assert!(db.delete(0, b"k").await? && !db.delete(0, b"k").await?);
        assert_eq!((&*before, &*after, after.version()), (&b"old"[..], &b"new"[..], 0));
        db.log("kept");
        Err("no".into())
    };
    assert_eq!(store.call(call, "").unwrap_err().message(), "no");
    assert_eq!(store.get(0, "k").unwrap(), b"old");
    assert_eq!(store.logs(), ["kept"]);
}

#[test]
fn a_record_expires_when_its_time_comes_unless_set_again() {
    let mut store = Store::new();
    let call = async |db: &Db| {
        db.set_with_ttl(0, b"a", b"", 10).await?;
        db.set_with_ttl(0, b"b", b"", 10).await?;
        assert_eq!(db.get(0, b"a").await?.unwrap().expires_at_ms(), Some(db.now_ms() + 10));
        db.set(0, b"b", b"").await
    };
    store.call(call, "").unwrap();
    store.advance_ms(9);
    assert_eq!(store.keys(0), [b"a", b"b"]);
    store.advance_ms(1);
    assert_eq!(store.keys(0), [b"b"]);
}

#[test]
fn bad_sizes_and_arguments_name_their_cause() {
    assert!(error(async |db| db.get(0, b"").await.map(drop), "").contains("1 to 1,024 bytes"));
    assert!(error(async |db| db.multiget(0, [[0; 1025]]).await.map(drop), "").contains("1,024"));
    assert!(error(async |db| db.alloc(0, b"k", (1 << 20) + 1).map(drop), "").contains("1 MiB"));
    assert!(error(async |db| db.words::<2>().map(drop), "a ").contains("too few"));
    assert!(error(async |db| db.words::<2>().map(drop), "a b c").contains("too many"));
    assert!(error(async |db| cast::view::<u64>(db.args()).map(drop), "a").contains("wrong length"));
    let unaligned = async |db: &Db| cast::view::<u16>(&db.args()[1..]).map(drop);
    assert!(error(unaligned, "abc").contains("not aligned"));
}

#[test]
fn a_struct_is_written_and_read_in_place() {
    #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
    #[repr(C)]
    struct Pair {
        left: u32,
        right: u32,
    }
    let call = async |db: &Db| {
        let mut record = db.alloc(0, b"k", size_of::<Pair>())?;
        cast::view_mut::<Pair>(&mut record)?.right = 5;
        db.put(record).await?;
        db.resp(cast::bytes(cast::view::<Pair>(&db.get(0, b"k").await?.unwrap())?))
    };
    assert_eq!(Store::new().call(call, "").unwrap(), [0, 0, 0, 0, 5, 0, 0, 0]);
}

#[test]
#[should_panic(expected = "never wakes")]
fn a_future_that_never_wakes_fails_the_test() {
    let _ = Store::new().call(async |_| std::future::pending().await, "");
}
