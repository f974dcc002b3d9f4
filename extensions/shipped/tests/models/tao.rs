//! tao.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;
use skelf_sdk::testing::Store;
use skelf_shipped::tao;

use crate::words;

fn with_data(numbers: &[u64], data: &[u8]) -> Vec<u8> {
    [&words(numbers), data].concat()
}

fn data(rng: &mut Rng) -> Vec<u8> {
    vec![rng.u8(..); rng.usize(..12)]
}

#[test]
fn objects_match_a_map_and_ids_are_never_reused() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let (mut model, mut last) = (BTreeMap::new(), 0);
    for _ in 0..400 {
        let (id, kind, data) = (rng.u64(..last + 2), rng.u64(..), data(&mut rng));
        match rng.u8(..3) {
            0 => {
                last += 1;
                assert_eq!(
                    store.call(tao::obj_add, with_data(&[kind], &data)).unwrap(),
                    words(&[last])
                );
                model.insert(last, (kind, data));
            }
            1 => {
                let updated = store.call(tao::obj_update, with_data(&[id], &data)).is_ok();
                assert_eq!(updated, model.get_mut(&id).map(|object| object.1 = data).is_some());
            }
            _ => {
                let found = words(&[model.remove(&id).is_some().into()]);
                assert_eq!(store.call(tao::obj_delete, words(&[id])).unwrap(), found);
            }
        }
        let expected = model.get(&id).map(|(kind, data)| with_data(&[*kind], data));
        assert_eq!(store.call(tao::obj_get, words(&[id])).ok(), expected);
    }
}

/// id2, time and data.
type Association = (u64, u64, Vec<u8>);

fn listing<'a>(associations: impl Iterator<Item = &'a Association>) -> Vec<u8> {
    associations
        .flat_map(|(id2, time, data)| with_data(&[*id2, *time, data.len() as u64], data))
        .collect()
}

#[test]
fn association_lists_match_sorted_vectors() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let mut lists = [Vec::<Association>::new(), Vec::new()];
    for _ in 0..1500 {
        let (kind, id2, time) = (rng.u64(..2), rng.u64(..600), rng.u64(..300));
        let list = &mut lists[kind as usize];
        let found = list.iter().position(|old| old.0 == id2).map(|at| list.remove(at)).is_some();
        if rng.u8(..5) == 0 {
            let reply = store.call(tao::assoc_delete, words(&[7, kind, id2])).unwrap();
            assert_eq!(reply, words(&[found.into()]));
        } else {
            let data = data(&mut rng);
            store.call(tao::assoc_add, with_data(&[7, kind, id2, time], &data)).unwrap();
            list.push((id2, time, data));
            list.sort_by_key(|(id2, time, _)| (Reverse(*time), *id2));
        }
        let (a, b, limit) = (rng.u64(..320), rng.u64(..320), rng.usize(..40));
        let (reply, expected) = match rng.u8(..4) {
            0 => (store.call(tao::assoc_count, words(&[7, kind])), words(&[list.len() as u64])),
            1 => (
                store.call(tao::assoc_get, words(&[7, kind, a, id2])),
                listing([a, id2].iter().flat_map(|id2| list.iter().find(|one| one.0 == *id2))),
            ),
            2 => (
                store.call(tao::assoc_range, words(&[7, kind, a, limit as u64])),
                listing(list.iter().skip(a as usize).take(limit)),
            ),
            _ => (
                store.call(tao::assoc_time_range, words(&[7, kind, a, b, limit as u64])),
                listing(list.iter().filter(|one| (b..=a).contains(&one.1)).take(limit)),
            ),
        };
        assert_eq!(reply.unwrap(), expected);
    }
    assert!(lists[0].len() > 256, "the list should span many records");
    let all = store.call(tao::assoc_time_range, words(&[7, 0, u64::MAX, 0, u64::MAX])).unwrap();
    assert_eq!(all, listing(lists[0].iter()));
}
