//! What survives a shutdown, a power cut and an upgrade.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use skelf_client::{Admin, Client, Config, Credential, Meta};
use skelf_control::Request;
use skelf_qemu_tests::{Host, Options, Outcome, Server, Tenant, repository, wait_until};

const MAGIC: &[u8] = b"\x01skelf data disk";
const ACCOUNTS: u64 = 200;

/// A server on each kind of disk that the host under test has.
fn on_each_disk(test: impl Fn(Server)) {
    let disks: &[_] =
        if Host::current().is_appliance() { &["--disk virtio", "--disk nvme"] } else { &[""] };
    disks.iter().for_each(|flags| test(Server::start(Options::default().flags(flags))));
}

fn add<'a>(server: &'a Server, name: &str, flags: &str) -> Tenant<'a> {
    server.skelf(["tenant", "add", name].into_iter().chain(flags.split_whitespace())).ok();
    patient(server, name)
}

/// A tenant whose calls outlast any stall of a busy emulator.
fn patient<'a>(server: &'a Server, name: &str) -> Tenant<'a> {
    let limits = ["--watchdog", "2s", "--call-cpu", "60s", "--call-elapsed", "100s"];
    server.skelf(["tenant", "set", name].into_iter().chain(limits)).ok();
    server.existing(name)
}

/// The file that holds a stopped server's data, and where in it the data begins.
fn data_file(server: &Server) -> (File, u64) {
    let path: PathBuf = match server.options.host.is_appliance() {
        true => server.data_path(),
        false => server.data_path().join("skelf.data"),
    };
    let file = File::options().read(true).write(true).open(path).unwrap();
    let starts_here = |&at: &u64| read(&file, at, MAGIC.len()) == MAGIC;
    let start = (0..16).map(|mib| mib << 20).find(starts_here).expect("a superblock");
    (file, start)
}

fn read(file: &File, at: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let len = file.read_at(&mut bytes, at).unwrap();
    bytes[..len].into()
}

#[test]
fn records_extensions_keys_and_limits_survive_a_shutdown() {
    on_each_disk(|mut server| {
        let tenant = add(&server, "kept", "--memory 24M");
        tenant.push_shipped("counter");
        let (mut client, large) = (tenant.client(), vec![7; 1 << 20]);
        client.call("counter.add", b"n 41").unwrap();
        client.put(u64::MAX, b"large", &large).unwrap();
        client
            .put_with(
                0,
                b"lease",
                b"mine",
                Meta { flags: 9, expiry: skelf_wire::Ttl::AfterMs(86_400_000) },
            )
            .unwrap();
        let lease = client.get(0, b"lease").unwrap().unwrap();
        let deleted = client.put(0, b"deleted", b"").unwrap();
        client.delete(0, b"deleted").unwrap();
        drop(tenant);
        add(&server, "cache", "--evict").skelf(["put", "k", "stale"]).ok();
        add(&server, "warm", "--evict --keep").skelf(["put", "k", "v"]).ok();
        add(&server, "removed", "");
        server.skelf(["tenant", "remove", "removed"]).ok();

        server.shutdown();
        server.restart();
        // The same client, with the same key, finds the same server.
        assert_eq!(client.get(0, b"lease").unwrap(), Some(lease));
        assert!(client.get(u64::MAX, b"large").unwrap().unwrap().value == large);
        assert_eq!(client.call("counter.add", b"n 1").unwrap(), b"42");
        assert!(client.compare_and_set(0, b"deleted", 0, b"").unwrap() > deleted);
        assert_eq!(server.existing("kept").stats().memory_limit_bytes, 24 << 20);
        server.existing("cache").skelf(["get", "k"]).fails_with("no such key");
        assert_eq!(server.existing("warm").skelf(["get", "k"]).ok(), "v");
        assert!(!server.skelf(["tenant", "list"]).ok().contains("removed"));
    });
}

#[test]
fn snapshots_are_taken_on_the_interval() {
    let config = Some("snapshot_interval = \"1s\"".into());
    let mut server = Server::start(Options { config, ..Options::default() });
    let (file, start) = data_file(&server);
    // The second is written only once the snapshot of the first is complete.
    for value in ["the first value", "the second value"] {
        server.skelf(["put", value, value]).ok();
        wait_until("the value is on the disk", || {
            read(&file, start, 2 << 20)
                .windows(value.len())
                .any(|window| window == value.as_bytes())
        });
    }
    server.kill();
    server.restart();
    assert_eq!(server.skelf(["get", "the first value"]).ok(), "the first value");
}

/// Calls `operation` until `stop`, through errors.
fn keep_calling(
    credential: &Credential,
    stop: &AtomicBool,
    mut operation: impl FnMut(&mut Client),
) {
    let timeout = Duration::from_secs(2);
    while !stop.load(SeqCst) {
        if let Ok(mut client) = Client::connect_with(
            credential,
            Config { timeout, connect_timeout: timeout, ..Config::default() },
        ) {
            while !stop.load(SeqCst) {
                operation(&mut client);
            }
        }
    }
}

#[test]
fn a_power_cut_during_snapshots_keeps_the_total_and_every_durable_write() {
    on_each_disk(|mut server| {
        let [bank, ledger] = [("bank", ""), ("ledger", "--durable")].map(|(name, flags)| {
            let tenant = add(&server, name, flags);
            tenant.push_shipped("economy");
            let mut client = tenant.client();
            client.call("economy.open", format!("0 {ACCOUNTS} 1000").as_bytes()).unwrap();
            // Ballast makes a snapshot last, and spreads the accounts over many of its steps.
            let keys: Vec<_> = (0..3000u32).map(u32::to_le_bytes).collect();
            for keys in keys.chunks(200) {
                client
                    .multiput(
                        9,
                        &keys.iter().map(|key| (&key[..], &[1; 500][..])).collect::<Vec<_>>(),
                    )
                    .unwrap();
            }
            tenant.credential().clone()
        });
        server.skelf(["snapshot"]).ok();
        let (mut rng, acknowledged) =
            (fastrand::Rng::with_seed(1), std::sync::Mutex::new(Vec::new()));

        for life in 0..3u64 {
            let (stop, progress) = (&AtomicBool::new(false), &[(); 4].map(|()| AtomicU64::new(0)));
            let mut admin: Admin =
                skelf::operator_admin(server.home(), Duration::from_secs(3)).unwrap();
            std::thread::scope(|scope| {
                for (credential, progress) in [&bank, &ledger].into_iter().zip(progress) {
                    let mut rng = rng.fork();
                    scope.spawn(move || {
                        keep_calling(credential, stop, |client| {
                            let transfer = format!(
                                "{} {} {}",
                                rng.u64(..ACCOUNTS),
                                rng.u64(..ACCOUNTS),
                                rng.u64(1..50)
                            );
                            progress.fetch_add(
                                client.call("economy.transfer", transfer.as_bytes()).is_ok().into(),
                                SeqCst,
                            );
                        });
                    });
                }
                scope.spawn(|| {
                    keep_calling(&ledger, stop, |client| {
                        let key = format!("{life} {}", progress[2].load(SeqCst));
                        if client.put(0, key.as_bytes(), b"written").is_ok() {
                            acknowledged.lock().unwrap().push(key);
                            progress[2].fetch_add(1, SeqCst);
                        }
                    });
                });
                scope.spawn(move || {
                    while !stop.load(SeqCst) {
                        progress[3]
                            .fetch_add(admin.request(&Request::Snapshot).is_ok().into(), SeqCst);
                    }
                });
                let has_run = || {
                    progress
                        .iter()
                        .zip([20, 5, 5, 2])
                        .all(|(done, wanted)| done.load(SeqCst) >= wanted)
                };
                let waited = std::panic::catch_unwind(|| wait_until("the load has run", has_run));
                std::thread::sleep(Duration::from_millis(rng.u64(..300)));
                server.process.signal(libc::SIGKILL);
                stop.store(true, SeqCst);
                waited.unwrap();
            });
            server.kill();
            server.restart();

            for name in ["bank", "ledger"] {
                let total = server
                    .existing(name)
                    .skelf(["call", "economy.total", &format!("0 {ACCOUNTS}")])
                    .ok();
                assert_eq!(total.trim(), (ACCOUNTS * 1000).to_string(), "{name}, life {life}");
            }
            let mut client = server.existing("ledger").client();
            for keys in acknowledged.lock().unwrap().chunks(200) {
                let found = client
                    .multiget(0, &keys.iter().map(String::as_bytes).collect::<Vec<_>>())
                    .unwrap();
                assert!(found.iter().all(Option::is_some), "life {life} lost one of {keys:?}");
            }
        }
    });
}

#[test]
fn a_damaged_or_newer_disk_stops_the_boot_and_is_not_written() {
    let mut server = Server::start(Options::default());
    server.skelf(["put", "key", "a value to be damaged"]).ok();
    server.shutdown();
    let (file, start) = data_file(&server);
    let good = read(&file, start, 4 << 20);
    let value = good.windows(10).position(|window| window == b"be damaged").unwrap();
    for (at, cause) in [
        (value, "tenant \"default\": its snapshot on the data disk is damaged"),
        (0, "has format 2"),
    ] {
        let mut bad = good.clone();
        bad[at] += 1;
        file.write_all_at(&bad, start).unwrap();
        let output = server.try_restart().expect_err("it served");
        assert!(output.contains(cause), "{output}");
        assert!(read(&file, start, 4 << 20) == bad);
    }
    file.write_all_at(&good, start).unwrap();
    server.restart();
    assert_eq!(server.skelf(["get", "key"]).ok(), "a value to be damaged");
}

#[test]
fn a_second_server_on_the_same_files_is_refused() {
    let server = Server::start(Options { host: Host::Linux, ..Options::default() });
    let other = skelf_qemu_tests::scratch();
    std::os::unix::fs::symlink(server.data_path(), other.path().join("data")).unwrap();
    let port = skelf_qemu::free_ports(2).unwrap().to_string();
    let mut second = skelf_qemu_tests::command(other.path());
    Outcome::of(second.args(["serve", "--workers", "1", "--port", &port]))
        .fails_with("another server");
}

/// `fixtures/README.md` says what the fixture holds.
#[test]
fn a_disk_of_format_1_boots() {
    let config = Some(include_str!("../../fixtures/format-1.toml").into());
    let packed = repository("qemu-tests/fixtures/format-1.data.gz");
    let fixture = Outcome::of(std::process::Command::new("gzip").arg("-dc").arg(packed)).bytes();
    let mut server = Server::start(Options { config, ..Options::default() });
    server.shutdown();
    let (file, start) = data_file(&server);
    file.write_all_at(&fixture, start).unwrap();
    server.restart();

    let (plain, ledger) = (patient(&server, "plain"), patient(&server, "ledger"));
    let mut client = plain.client();
    let lease = client.get(u64::MAX, b"lease").unwrap().unwrap();
    assert_eq!(
        (&lease.value[..], lease.flags, lease.expires_at_ms),
        (&b"mine"[..], 7, 99_000_000_000_000)
    );
    assert_eq!(plain.stats().memory_limit_bytes, 8 << 20);
    assert_eq!(client.call("greet.hello", b"").unwrap(), b"second");
    plain.skelf(["rollback", "greet"]).ok();
    assert_eq!(client.call("greet.hello", b"").unwrap(), b"first");
    // Of these 42, 40 are in the snapshot and 2 in the log.
    assert_eq!(ledger.client().call("counter.add", b"n 0").unwrap(), b"42");
    ledger.skelf(["get", "deleted"]).fails_with("no such key");
}
