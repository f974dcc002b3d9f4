//! basic, aggregate, counter, economy, friends, tree and bcrypt.

use std::collections::BTreeMap;

use fastrand::Rng;
use skelf_sdk::testing::Store;
use skelf_shipped::{aggregate, basic, bcrypt, counter, economy, friends, tree};

use crate::words;

#[test]
fn basic_gets_what_it_put() {
    let mut store = Store::new();
    store.call(basic::put, b"\x03\0keyvalue").unwrap();
    assert_eq!(store.get(0, "key").unwrap(), b"value");
    assert_eq!(store.call_text(basic::get, "key").unwrap(), "value");
    assert_eq!(store.call_text(basic::echo, "key").unwrap(), "key");
    assert_eq!(store.call(basic::get, "other").unwrap_err().message(), "no such key");
    assert_eq!(store.call(basic::put, b"\x04\0key").unwrap_err().message(), "the key is cut short");
}

#[test]
fn aggregate_adds_the_first_bytes_of_the_records_that_exist() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let firsts: Vec<u8> = (0..50).map(|_| rng.u8(..)).collect();
    (0..50).for_each(|key| store.set(0, words(&[key]), [firsts[key as usize], 99]));
    for len in 0..20 {
        let keys: Vec<u64> = (0..len).map(|_| rng.u64(..60)).collect();
        store.set(0, "list", words(&keys));
        let sum = keys.iter().flat_map(|key| firsts.get(*key as usize)).map(|b| *b as u64).sum();
        assert_eq!(store.call(aggregate::sum, "list").unwrap(), words(&[sum]));
        assert_eq!(store.call(aggregate::multisum, "\x08list").unwrap(), words(&[sum]));
    }
}

#[test]
fn a_counter_is_the_sum_of_its_additions_and_never_wraps() {
    let (mut store, mut rng, mut sum) = (Store::new(), Rng::with_seed(1), 0);
    for _ in 0..50 {
        let amount = rng.i64(-10..100);
        sum += amount;
        assert_eq!(store.call_text(counter::add, format!("n {amount}")).unwrap(), sum.to_string());
    }
    assert!(store.call(counter::add, format!("n {}", i64::MAX)).is_err());
    assert_eq!(store.call_text(counter::get, "n").unwrap(), sum.to_string());
}

#[test]
fn the_economy_matches_a_ledger_and_keeps_its_total() {
    let (mut store, mut rng, mut ledger) = (Store::new(), Rng::with_seed(1), [100u64; 8]);
    store.call(economy::open, "0 8 100").unwrap();
    assert!(store.call(economy::open, "7 2 100").is_err());
    for _ in 0..500 {
        let (from, to, amount) = (rng.usize(..9), rng.usize(..9), rng.u64(..150));
        let allowed = from != to && from.max(to) < 8 && ledger[from] >= amount;
        let expected = allowed.then(|| {
            ledger[from] -= amount;
            ledger[to] += amount;
            format!("{} {}", ledger[from], ledger[to])
        });
        assert_eq!(
            store.call_text(economy::transfer, format!("{from} {to} {amount}")).ok(),
            expected
        );
        assert_eq!(store.call_text(economy::total, "0 8").unwrap(), "800");
    }
    assert_eq!(store.call_text(economy::balance, "3").unwrap(), ledger[3].to_string());
}

#[test]
fn friends_matches_an_adjacency_matrix() {
    const PEOPLE: usize = 40;
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let mut knows = [[false; PEOPLE]; PEOPLE];
    for _ in 0..300 {
        let (a, b) = (rng.usize(..PEOPLE), rng.usize(..PEOPLE));
        let expected = (a != b).then(|| u8::from(!knows[a][b]).to_string());
        assert_eq!(store.call_text(friends::add, format!("{a} {b}")).ok(), expected);
        (knows[a][b], knows[b][a]) = (a != b, a != b);

        let (a, b) = (rng.usize(..PEOPLE), rng.usize(..PEOPLE));
        let count =
            |test: &dyn Fn(usize) -> bool| (0..PEOPLE).filter(|c| test(*c)).count().to_string();
        let far = |c: usize| {
            c != a && !knows[a][c] && (0..PEOPLE).any(|via| knows[a][via] && knows[via][c])
        };
        assert_eq!(
            store.call_text(friends::count, a.to_string()).unwrap(),
            count(&|c| knows[a][c])
        );
        assert_eq!(store.call_text(friends::reach, a.to_string()).unwrap(), count(&far));
        let mutual = store.call_text(friends::mutual, format!("{a} {b}")).unwrap();
        assert_eq!(mutual, count(&|c| knows[a][c] && knows[b][c]));
    }
}

#[test]
fn a_search_finds_exactly_what_a_map_holds() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let model: BTreeMap<_, _> = (0..200).map(|_| (rng.u64(5..400), rng.u64(..))).collect();
    let mut level: Vec<_> = model.iter().map(|(key, value)| [*key, *value]).collect();
    let (mut id, mut leaf) = (0, 1);
    while level.len() > 1 {
        let write = |pairs: &[[u64; 2]]| {
            id += 1;
            store.set(0, words(&[id]), words(&[&[leaf], pairs.as_flattened()].concat()));
            [pairs[0][0], id]
        };
        (level, leaf) = (level.chunks(4).map(write).collect(), 0);
    }
    for target in 0..410 {
        let expected = model.get(&target).map(|value| words(&[*value]));
        assert_eq!(store.call(tree::find, words(&[id, target])).ok(), expected);
    }
    store.set(0, words(&[id]), words(&[0, 0, id]));
    assert!(store.call(tree::find, words(&[id, 1])).unwrap_err().message().contains("too deep"));
}

#[test]
fn a_walk_follows_its_chain_and_does_all_of_its_steps() {
    let mut store = Store::new();
    (0..10u8).for_each(|key| store.set(0, [key], [(key + 3) % 10, 99]));
    for (gets, cycles) in [(0u32, 0u32), (1, 3), (2, 2048), (4, 10_000)] {
        let mut hash = u128::from(256 + gets * 3 % 10);
        for _ in 0..cycles / 4 {
            let rotated = (hash << 29 | hash >> 35) % (1 << 64);
            hash = rotated * 0x9e37_79b9_7f4a_7c15 % (1 << 64);
        }
        let args = [&gets.to_le_bytes()[..], &cycles.to_le_bytes(), &[0]].concat();
        assert_eq!(store.call(tree::walk, args).unwrap(), words(&[hash as u64]));
    }
}

/// The vectors are Openwall's, from John the Ripper.
#[test]
fn bcrypt_gives_the_published_hashes() {
    let long = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789\
                chars after 72 are ignored";
    let mut store = Store::new();
    for (password, hash) in [
        (long, "$2a$05$abcdefghijklmnopqrstuu5s2v8.iXieOjg/.AySBTTZIIVFJeBui"),
        ("", "$2a$05$CCCCCCCCCCCCCCCCCCCCC.7uG0VCzI2bS7j6ymqJi9CdcdxiRTWNy"),
        ("U*U*U", "$2a$05$XXXXXXXXXXXXXXXXXXXXXOAcXxm9kjPGEMsLznoKqmqw7tc8WCx4a"),
        ("U*U", "$2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW"),
    ] {
        let args = format!("ann {} {password}", &hash[..29]);
        assert_eq!(store.call_text(bcrypt::set, args).unwrap(), hash);
    }
    assert_eq!(store.call_text(bcrypt::check, "ann U*U").unwrap(), "1");
    assert_eq!(store.call_text(bcrypt::check, "ann U*U*").unwrap(), "0");
    for setting in
        ["$2b$04$short", "$2b$03$CCCCCCCCCCCCCCCCCCCCC.", "$2b$04$CCCCCCCCCCCCCCCCCCCCC!"]
    {
        assert!(store.call(bcrypt::set, format!("ann {setting} x")).is_err());
    }
}
