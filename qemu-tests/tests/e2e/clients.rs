//! The client library against a real server: placement, the async client and restarts.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use skelf_client::{AsyncClient, At, Client, Config, Credential, ErrorCode, Options, request};
use skelf_qemu_tests::{PATIENCE, Server};

const PLACES: [At; 3] = [At::Server, At::Client, At::Auto];

/// The smallest executor: it parks the thread until the future is woken.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Arc::new(Unpark(thread::current())).into(), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

fn patient() -> Config {
    Config { timeout: PATIENCE / 2, connect_timeout: PATIENCE / 2, ..Config::default() }
}

/// Makes transfers with 24 in flight, and audits between them, each at a random place.
fn trade(client: &mut Client, seed: u64) {
    let (mut random, mut tickets) = (fastrand::Rng::with_seed(seed), VecDeque::new());
    for turn in 0..300 {
        let (from, step, at) = (random.u64(..20), random.u64(1..20), PLACES[random.usize(..3)]);
        let args = format!("{from} {} {}", (from + step) % 20, random.u64(1..80));
        let transfer = request::call("economy.transfer", args.as_bytes());
        tickets.push_back(client.submit(&transfer, at.into()).unwrap());
        if turn % 50 == 49 {
            assert_eq!(client.call_with("economy.total", b"0 20", at).unwrap(), b"2000");
        }
        while tickets.len() > if turn == 299 { 0 } else { 24 } {
            if let Err(error) = client.wait(tickets.pop_front().unwrap()) {
                assert_eq!(
                    (error.code(), error.message()),
                    (ErrorCode::Application, "insufficient funds")
                );
            }
        }
    }
}

#[test]
fn the_closed_economy_keeps_its_total_under_mixed_placement() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("economy");
    let mut clients: Vec<Client> = (0..3).map(|_| tenant.client()).collect();
    clients[0].call("economy.open", b"0 20 100").unwrap();
    thread::scope(|scope| {
        for (seed, client) in (0..).zip(&mut clients) {
            scope.spawn(move || trade(client, seed));
        }
    });
    let accounts: Vec<_> = (0..20u64).map(u64::to_le_bytes).collect();
    let keys: Vec<&[u8]> = accounts.iter().map(|key| &key[..]).collect();
    let records = clients[0].multiget(2, &keys).unwrap().into_iter().flatten();
    let balances: Vec<_> =
        records.map(|record| u64::from_le_bytes(record.value.try_into().unwrap())).collect();
    assert_eq!(balances.iter().sum::<u64>(), 2000);
    assert!(balances.iter().any(|&balance| balance != 100));
    assert!(clients.iter().all(|client| client.counters().client_calls > 0));
    assert!(clients.iter().any(|client| client.counters().conflicts > 0));
}

#[test]
fn a_client_that_has_not_pinned_its_server_runs_none_of_its_code() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    let unpinned = Credential { server_key: None, ..tenant.credential().clone() };
    let mut client = Client::connect_with(&unpinned, patient()).unwrap();
    let refused = client.call_with("counter.add", b"n 1", At::Client).unwrap_err();
    assert_eq!(refused.code(), ErrorCode::Rejected);
    assert_eq!(client.call("counter.add", b"n 1").unwrap(), b"1");
}

#[test]
fn the_async_client_serves_many_threads_and_a_long_pipeline() {
    let tenant = Server::shared().tenant();
    tenant.push_shipped("counter");
    let client = block_on(AsyncClient::connect_with(tenant.credential(), patient())).unwrap();
    thread::scope(|scope| {
        for at in PLACES {
            let client = client.clone();
            // The future moves to another thread, as work-stealing executors need.
            let adds = async move {
                for _ in 0..20 {
                    client.call_with("counter.add", b"n 1", at).await.unwrap();
                }
            };
            scope.spawn(|| block_on(adds));
        }
    });
    block_on(async {
        assert_eq!(client.get(0, b"n").await.unwrap().unwrap().value, b"60");
        // More than may be under way, so submitting has to wait. Dropped results still take effect.
        let ordered = Options { ordered: true, ..Options::default() };
        for turn in 0..5000u32 {
            drop(
                client
                    .submit(&request::put(1, b"last", &turn.to_le_bytes()), ordered)
                    .await
                    .unwrap(),
            );
        }
        let last = client.execute(&request::get(1, b"last"), ordered).await.unwrap();
        assert_eq!(last.into_record().unwrap().unwrap().value, 4999u32.to_le_bytes());

        let version = client.multiput(1, &[(b"a", b"1"), (b"b", &[2; 5000])]).await.unwrap();
        assert!(client.compare_and_set(1, b"a", version, b"3").await.unwrap() > version);
        let stale = client.compare_and_set(1, b"a", version, b"4").await;
        assert_eq!(stale.unwrap_err().code(), ErrorCode::Conflict);
        assert!(client.delete(1, b"b").await.unwrap());
    });
}

#[test]
fn clients_carry_on_after_a_restart() {
    let mut server = Server::start(Default::default());
    let (mut blocking, asynchronous) = {
        let tenant = server.existing("default");
        tenant.push_shipped("counter");
        (
            tenant.client(),
            block_on(AsyncClient::connect_with(tenant.credential(), patient())).unwrap(),
        )
    };
    assert_eq!(blocking.call_with("counter.add", b"n 1", At::Client).unwrap(), b"1");
    server.shutdown();
    // This one is submitted while the server is down, and is sent once it is back.
    let read = block_on(asynchronous.submit(&request::get(0, b"n"), Options::default())).unwrap();
    server.restart();
    assert_eq!(block_on(read).unwrap().into_record().unwrap().unwrap().value, b"1");
    assert_eq!(blocking.call_with("counter.add", b"n 1", At::Client).unwrap(), b"2");
    assert_eq!(block_on(asynchronous.call("counter.add", b"n 1")).unwrap(), b"3");
    assert_eq!(
        (blocking.counters().connections_lost, asynchronous.counters().connections_lost),
        (1, 1)
    );
}
