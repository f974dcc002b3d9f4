//! Every `pub async fn` here that takes a `&Db` can be called:
//!
//! ```text
//! skelf push NAME
//! skelf call NAME.hello world
//! ```

use skelf_sdk::{Db, Result};

/// Greets whoever the arguments name, and counts their visits.
pub async fn hello(db: &Db) -> Result<()> {
    let name = match core::str::from_utf8(db.args())? {
        "" => "world",
        name => name,
    };
    let key = format!("visits:{name}");
    let visits = match db.get(0, key.as_bytes()).await? {
        Some(stored) => core::str::from_utf8(&stored)?.parse::<u64>()? + 1,
        None => 1,
    };
    db.set(0, key.as_bytes(), visits.to_string().as_bytes()).await?;
    db.resp(format!("hello, {name} (visit {visits})").as_bytes())
}

#[cfg(test)]
mod tests {
    use skelf_sdk::testing::Store;

    #[test]
    fn each_greeting_counts_a_visit() {
        let mut store = Store::new();
        assert_eq!(store.call(super::hello, b"Ada").unwrap(), b"hello, Ada (visit 1)");
        assert_eq!(store.call(super::hello, b"Ada").unwrap(), b"hello, Ada (visit 2)");
    }
}
