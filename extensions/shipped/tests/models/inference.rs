//! classify.

use fastrand::Rng;
use skelf_sdk::testing::Store;
use skelf_shipped::classify;

use crate::words;

enum Tree {
    Leaf(u32),
    Split(usize, f32, Box<[Tree; 2]>),
}

impl Tree {
    fn random(rng: &mut Rng, depth: u32) -> Self {
        if depth == 0 || rng.u8(..8) == 0 {
            return Self::Leaf(rng.u32(..3));
        }
        let children = [(); 2].map(|()| Self::random(rng, depth - 1));
        Self::Split(rng.usize(..25), coarse(rng), Box::new(children))
    }

    fn class(&self, features: &[f32]) -> u32 {
        match self {
            Self::Leaf(class) => *class,
            Self::Split(at, limit, sides) => {
                sides[usize::from(features[*at] > *limit)].class(features)
            }
        }
    }

    fn flatten(&self, nodes: &mut Vec<[u32; 4]>) -> u32 {
        let position = nodes.len();
        nodes.push([0; 4]);
        nodes[position] = match self {
            Self::Leaf(class) => [25, 0, *class, 0],
            Self::Split(at, limit, sides) => {
                [*at as u32, limit.to_bits(), sides[0].flatten(nodes), sides[1].flatten(nodes)]
            }
        };
        position as u32
    }
}

/// Few enough values that features often equal thresholds.
fn coarse(rng: &mut Rng) -> f32 {
    f32::from(rng.i8(-4..=4)) / 4.0
}

fn args(numbers: &[f32], key: &[u8]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).chain(key.iter().copied()).collect()
}

#[test]
fn logistic_regression_matches_the_standard_librarys_arithmetic() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    for scale in [0.01, 1.0, 10.0, 1e6].repeat(25) {
        let model: Vec<_> = (0..26).map(|_| (rng.f32() - 0.5) * scale).collect();
        let features: Vec<_> = (0..25).map(|_| coarse(&mut rng)).collect();
        store.set(0, "model", args(&model, b""));
        let z = (0..25).fold(model[25] as f64, |z, i| z + model[i] as f64 * features[i] as f64);
        let expected = 1.0 / (1.0 + (-z).exp());
        let reply = store.call(classify::logistic, args(&features, b"model")).unwrap();
        let probability = f64::from(f32::from_le_bytes(reply.try_into().unwrap()));
        assert!(
            (probability - expected).abs() <= expected * 1e-6 + 1e-37,
            "{probability} {expected}"
        );
    }
}

#[test]
fn trees_and_forests_match_a_recursive_model() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let trees: Vec<_> = (0..6).map(|_| Tree::random(&mut rng, 7)).collect();
    for (key, tree) in (0..).zip(&trees) {
        let mut nodes = Vec::new();
        tree.flatten(&mut nodes);
        let bytes: Vec<_> = nodes.iter().flatten().flat_map(|word| word.to_le_bytes()).collect();
        store.set(0, words(&[key]), bytes);
    }
    store.set(0, "forest", words(&[0, 1, 2, 3, 4, 5]));
    for _ in 0..200 {
        let features: Vec<_> = (0..25).map(|_| coarse(&mut rng)).collect();
        let mut votes = [0; 3];
        for (key, tree) in (0..).zip(&trees) {
            let reply = store.call(classify::tree, args(&features, &words(&[key]))).unwrap();
            assert_eq!(reply, tree.class(&features).to_le_bytes());
            votes[tree.class(&features) as usize] += 1;
        }
        let winner =
            votes.iter().position(|count| Some(count) == votes.iter().max()).unwrap() as u32;
        let reply = store.call(classify::forest, args(&features, b"forest")).unwrap();
        assert_eq!(reply, winner.to_le_bytes());
    }
    store.set(0, "cycle", [0; 16]);
    assert!(store.call(classify::tree, args(&[0.0; 25], b"cycle")).is_err());
}
