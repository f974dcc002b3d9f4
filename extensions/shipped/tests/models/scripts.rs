//! limiter, lock, leaderboard and queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;
use skelf_sdk::testing::Store;
use skelf_shipped::{leaderboard, limiter, lock, queue};

fn flag(flag: bool) -> String {
    u8::from(flag).to_string()
}

#[test]
fn the_limiter_matches_a_full_history_and_forgets_idle_keys() {
    let (mut store, mut rng, mut allowed) = (Store::new(), Rng::with_seed(1), Vec::new());
    for _ in 0..1000 {
        store.advance_ms(rng.u64(..25));
        let now = store.now_ms();
        let within = |hits: &[u64], at: u64| hits.iter().filter(|hit| **hit + 100 > at).count();
        let expected = if within(&allowed, now) < 5 {
            allowed.push(now);
            format!("allowed {}", 5 - within(&allowed, now))
        } else {
            format!("denied {}", (1..).find(|wait| within(&allowed, now + wait) < 5).unwrap())
        };
        assert_eq!(store.call_text(limiter::hit, "key 5 100").unwrap(), expected);
    }
    assert_eq!(store.keys(6).len(), 1);
    store.advance_ms(100);
    assert!(store.keys(6).is_empty());
}

#[test]
fn a_lock_has_one_holder_and_its_tokens_only_rise() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let (mut token, mut until) = (0u64, 0);
    for _ in 0..1000 {
        store.advance_ms(rng.u64(..20));
        let (now, lease, mine) =
            (store.now_ms(), rng.u64(1..60), token.saturating_sub(rng.u64(..2)));
        let holds = now < until && mine == token;
        match rng.u8(..3) {
            0 if now < until => assert_eq!(store.call_text(lock::acquire, "l 10").unwrap(), "0"),
            0 => {
                (token, until) = (token + 1, now + lease);
                let reply = store.call_text(lock::acquire, format!("l {lease}")).unwrap();
                assert_eq!(reply, token.to_string());
            }
            1 => {
                let reply = store.call_text(lock::renew, format!("l {mine} {lease}")).unwrap();
                assert_eq!(reply, flag(holds));
                until = if holds { now + lease } else { until };
            }
            _ => {
                assert_eq!(
                    store.call_text(lock::release, format!("l {mine}")).unwrap(),
                    flag(holds)
                );
                until = if holds { 0 } else { until };
            }
        }
    }
}

#[test]
fn the_leaderboard_matches_sorting_everyone() {
    let (mut store, mut rng, mut scores) = (Store::new(), Rng::with_seed(1), BTreeMap::new());
    for _ in 0..600 {
        let (player, points) = (format!("p{}", rng.u8(..150)), rng.i64(-10..10));
        if rng.u8(..6) == 0 {
            let reply = store.call_text(leaderboard::remove, format!("b {player}")).unwrap();
            assert_eq!(reply, flag(scores.remove(&player).is_some()));
        } else {
            *scores.entry(player.clone()).or_insert(0) += points;
            let reply = store.call_text(leaderboard::add, format!("b {player} {points}")).unwrap();
            assert_eq!(reply, scores[&player].to_string());
        }
        let mut order: Vec<_> = scores.iter().collect();
        order.sort_by_key(|(_, score)| Reverse(**score));
        let rank = order.iter().position(|(name, _)| **name == player);
        let expected = rank.map(|rank| format!("{} {}", rank + 1, order[rank].1));
        assert_eq!(store.call_text(leaderboard::rank, format!("b {player}")).ok(), expected);
        let skip = rng.usize(..140);
        let lines =
            order.iter().skip(skip).take(5).map(|(name, score)| format!("{name} {score}\n"));
        let top = store.call_text(leaderboard::top, format!("b {skip} 5")).unwrap();
        assert_eq!(top, lines.collect::<String>());
    }
}

#[test]
fn the_queue_gives_out_the_longest_due_job_until_it_is_acknowledged() {
    let (mut store, mut rng) = (Store::new(), Rng::with_seed(1));
    let (mut due, mut last) = (BTreeMap::new(), 0);
    for _ in 0..1000 {
        store.advance_ms(rng.u64(..10));
        let (now, delay) = (store.now_ms(), rng.u64(..1500));
        match rng.u8(..4) {
            0 => {
                last += 1;
                due.insert(last, now + delay);
                let reply = store.call_text(queue::push, format!("q {delay} job number {last}"));
                assert_eq!(reply.unwrap(), last.to_string());
            }
            1 => {
                let id = rng.u64(..last + 2);
                let reply = store.call_text(queue::ack, format!("q {id}")).unwrap();
                assert_eq!(reply, flag(due.remove(&id).is_some()));
            }
            _ => {
                let next = due.iter_mut().filter(|job| *job.1 <= now).min_by_key(|job| *job.1);
                let expected = next.map_or(String::new(), |(id, time)| {
                    *time = now + delay;
                    format!("{id} job number {id}")
                });
                assert_eq!(store.call_text(queue::take, format!("q {delay}")).unwrap(), expected);
            }
        }
        assert_eq!(store.call_text(queue::len, "q").unwrap(), due.len().to_string());
    }
}
