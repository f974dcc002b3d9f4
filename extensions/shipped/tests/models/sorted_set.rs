//! The SDK's sorted set, against a sorted vector.

use skelf_sdk::testing::Store;
use skelf_sdk::{Db, Entry, Result, SortedSet};

async fn compare(set: &SortedSet<'_>, model: &[Entry], rng: &mut fastrand::Rng) -> Result<()> {
    assert_eq!(set.len().await?, model.len() as u64);
    let start = rng.usize(..model.len() + 5);
    let end = start + rng.usize(..300);
    let expected: Vec<_> = model.iter().take(end).skip(start).cloned().collect();
    assert_eq!(set.range(start as u64..end as u64).await?, expected);
    if let Some(entry) = model.get(start) {
        assert_eq!(set.rank(&entry.member).await?, Some(start as u64));
        let below = model.iter().filter(|other| other.score < entry.score).count();
        assert_eq!(set.count_below(entry.score).await?, below as u64);
    }
    Ok(())
}

#[test]
fn a_set_matches_its_model_through_three_levels_and_leaves_nothing_behind() {
    let (mut store, mut rng) = (Store::new(), fastrand::Rng::with_seed(1));
    let mut model = Vec::<Entry>::new();
    let grow = async |db: &Db| {
        let set = SortedSet::new(db, 0, b"set")?;
        for step in 0..4500 {
            let member = rng.u32(..9000).to_string().into_bytes();
            let old = model.iter().position(|entry| entry.member == member);
            let old = old.map(|position| model.remove(position).score);
            if step % 8 == 7 {
                assert_eq!(set.remove(&member).await?, old);
            } else {
                let entry = Entry { score: rng.i64(-200..200), member };
                assert_eq!(set.insert(&entry.member, entry.score).await?, old);
                model.insert(model.binary_search(&entry).unwrap_err(), entry);
            }
            if step % 20 == 0 {
                compare(&set, &model, &mut rng).await?;
            }
        }
        Ok(())
    };
    store.call(grow, "").unwrap();
    assert_eq!(store.get(0, b"\x03setn\0\0\0\0\0\0\0\0").unwrap()[1], 2, "the root's level");

    let drain = async |db: &Db| {
        let set = SortedSet::new(db, 0, b"set")?;
        while !model.is_empty() {
            if rng.bool() {
                assert_eq!(set.pop_first().await?, Some(model.remove(0)));
            } else {
                let entry = model.remove(rng.usize(..model.len()));
                assert_eq!(set.remove(&entry.member).await?, Some(entry.score));
            }
            if model.len().is_multiple_of(20) {
                compare(&set, &model, &mut rng).await?;
            }
        }
        assert_eq!(set.pop_first().await?, None);
        Ok(())
    };
    store.call(drain, "").unwrap();
    assert_eq!(store.keys(0), Vec::<Vec<u8>>::new());
}

#[test]
fn sets_in_one_table_do_not_mix() {
    let call = async |db: &Db| {
        let (a, am) = (SortedSet::new(db, 0, b"a")?, SortedSet::new(db, 0, b"am")?);
        a.insert(b"mx", 1).await?;
        db.resp_text(format!("{:?} {}", am.score(b"x").await?, am.len().await?))
    };
    assert_eq!(Store::new().call_text(call, "").unwrap(), "None 0");
}

#[test]
fn a_node_that_is_its_own_child_is_an_error_and_not_a_loop() {
    let mut store = Store::new();
    let root = [&[1, 1][..], &[0; 8 + 8 + 2 + 8], &1u64.to_le_bytes()].concat();
    store.set(0, b"\0n\0\0\0\0\0\0\0\0", root);
    let call = async |db: &Db| {
        let set = SortedSet::new(db, 0, b"")?;
        assert!(set.first().await.is_err() && set.count_below(0).await.is_err());
        set.insert(b"x", 0).await.map(drop)
    };
    assert!(store.call(call, "").unwrap_err().message().contains("damaged"));
}
