//! The local library against `skelf serve`: from Rust, from C, and under an unchanged program.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use skelf_local::{Credential, Error, Local, MAX_VALUE_BYTES, Store};
use skelf_qemu::TiedChild;
use skelf_qemu_tests::{
    Host, Options, Outcome, PATIENCE, Server, Tenant, repository, scratch, wait_until,
};
use tempfile::TempDir;

fn start() -> Server {
    Server::start(Options { host: Host::Linux, ..Options::default() })
}

static SERVER: LazyLock<Server> = LazyLock::new(start);

/// The libraries as a user installs them, and the two C programs, built as a user builds them.
static PREFIX: LazyLock<TempDir> = LazyLock::new(|| {
    const SCRIPT: &str = r#"set -e
        tools/local/install "$1" "$2"
        export PKG_CONFIG_PATH="$1/lib/pkgconfig"
        cd qemu-tests/tests/e2e/local
        cc -Wall -Werror client.c -o "$1/client" $(pkg-config --cflags --libs skelf) -Wl,-rpath,"$1/lib"
        cc -Wall -Werror unchanged.c -o "$1/unchanged" -lmemcached"#;
    let (prefix, built) = (scratch(), std::env::current_exe().unwrap().with_file_name(""));
    Outcome::of(
        Command::new("sh")
            .args(["-c", SCRIPT, "sh"])
            .args([prefix.path(), &built])
            .current_dir(repository("")),
    )
    .ok();
    prefix
});

fn connect(credential: &Credential) -> Result<Local, Error> {
    Local::connect_with_timeout(credential, PATIENCE)
}

fn get(local: &mut Local, key: &[u8]) -> Option<Vec<u8>> {
    let mut value = b"stale".to_vec();
    local.get(key, &mut value).unwrap().map(|_| value)
}

fn credential_file(tenant: &Tenant) -> PathBuf {
    tenant.write("credential.toml", tenant.credential().to_text())
}

fn program(name: &str, credential: &Path) -> Command {
    let mut command = Command::new(PREFIX.path().join(name));
    command.env("SKELF_CREDENTIAL", credential);
    command
}

#[test]
fn local_and_remote_clients_work_on_the_same_records() {
    for flags in ["--local", "--local --evict", "--local --durable"] {
        let tenant = SERVER.tenant_with(flags);
        let (mut local, mut remote) = (connect(tenant.credential()).unwrap(), tenant.client());
        for length in [0, 1, 5000, 65_536, 70_000, MAX_VALUE_BYTES] {
            let value: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
            let version = local.set(b"out", &value).unwrap();
            let seen = remote.get(0, b"out").unwrap().unwrap();
            assert!(seen.value == value && seen.version == version, "{flags} {length}");
            remote.put(0, b"in", &value).unwrap();
            assert!(get(&mut local, b"in") == Some(value), "{flags} {length}");
        }
        // Enough gets for a cache to be sent hints, whose replies no later call may mistake for its own.
        for round in 1..=300 {
            assert!(local.get_into(b"in", &mut []).unwrap().is_some());
            if round % 100 == 0 {
                assert_eq!(local.increment(b"count", 100, Some((100, 0))), Ok(round));
            }
        }
        assert_eq!(local.set(b"out", &vec![0; MAX_VALUE_BYTES + 1]), Err(Error::TooLarge));
        assert_eq!(local.store(Store::Append, b"out", b"x", 0, 0), Err(Error::TooLarge));
        assert_eq!(local.store(Store::Append, b"absent", b"x", 0, 0), Err(Error::NotFound));
        assert_eq!(local.store(Store::IfVersion(0), b"out", b"", 0, 0), Err(Error::Exists));
        assert_eq!(local.store(Store::Replace, b"absent", b"", 0, 0), Err(Error::NotFound));
        local.store(Store::Set, b"brief", b"", 0, 1).unwrap();
        local.touch(b"brief", 40 * 86_400).unwrap();
        assert_eq!(get(&mut local, b"brief"), None);
        local.flush(0).unwrap();
        assert_eq!((get(&mut local, b"in"), remote.get(0, b"in").unwrap()), (None, None));
    }
}

#[test]
fn a_full_tenant_refuses_the_write_and_keeps_its_records() {
    let tenant = SERVER.tenant_with("--local --memory 1M");
    let mut local = connect(tenant.credential()).unwrap();
    let refusal = (0..100u8).find_map(|key| local.set(&[key], &[key; 50_000]).err());
    assert_eq!((refusal, get(&mut local, &[1])), (Some(Error::Full), Some(vec![1; 50_000])));
}

#[test]
fn only_a_live_key_of_a_local_tenant_maps_its_heap() {
    let refusal = |credential: &Credential| connect(credential).err().unwrap().to_string();
    let (tenant, other) =
        (SERVER.tenant_with("--local --connections 2"), SERVER.tenant_with("--local"));
    assert!(refusal(SERVER.tenant().credential()).contains("--local"));
    let borrowed =
        Credential { tenant_id: other.credential().tenant_id, ..tenant.credential().clone() };
    assert!(refusal(&borrowed).contains("refused the key"));

    let mut clients = [(); 2].map(|()| connect(tenant.credential()).unwrap());
    assert!(refusal(tenant.credential()).contains("limit of connections"));
    clients[0].set(b"secret", b"mine").unwrap();
    let mut neighbour = connect(other.credential()).unwrap();
    assert_eq!(get(&mut neighbour, b"secret"), None);

    tenant
        .skelf(["tenant", "key", "revoke", &tenant.name, &tenant.credential().key_id.to_string()])
        .ok();
    SERVER.skelf(["tenant", "remove", &other.name]).ok();
    for local in [&mut clients[1], &mut neighbour] {
        wait_until("the client is shut out", || {
            matches!(local.get_into(b"secret", &mut []), Err(Error::Denied(_)))
        });
    }
}

#[test]
fn a_client_never_reads_a_dead_servers_heap_and_returns_after_a_restart() {
    let mut server = start();
    server.skelf(["tenant", "add", "shop", "--local"]).ok();
    let credential = server.existing("shop").credential().clone();
    let mut local = connect(&credential).unwrap();
    local.set(b"key", b"saved").unwrap();
    server.skelf(["snapshot"]).ok();
    local.set(b"key", b"lost with the server").unwrap();
    server.kill();
    assert!(matches!(local.get_into(b"key", &mut []), Err(Error::Unreachable(_))));
    server.restart();
    assert_eq!(get(&mut local, b"key").unwrap(), b"saved");
    local.set(b"key", b"new").unwrap();
    server.shutdown();
}

#[test]
fn the_c_library_installs_and_works_across_a_fork() {
    let tenant = SERVER.tenant_with("--local");
    Outcome::of(program("client", &credential_file(&tenant)).arg("tour")).ok();
    assert_eq!(tenant.skelf(["get", "c"]).ok(), "from C");
}

#[test]
fn a_get_makes_no_system_call() {
    let tenant = SERVER.tenant_with("--local");
    Outcome::of(program("client", &credential_file(&tenant)).arg("silent")).ok();
}

#[test]
fn an_unchanged_libmemcached_program_is_served_through_ld_preload() {
    let tenant = SERVER.tenant_with("--local");
    let mut unchanged = program("unchanged", &credential_file(&tenant));
    assert!(!unchanged.output().unwrap().status.success());
    Outcome::of(unchanged.env("LD_PRELOAD", PREFIX.path().join("lib/libskelf-preload.so"))).ok();
    assert_eq!(
        [tenant.skelf(["get", "a"]).ok(), tenant.skelf(["get", "shop.a"]).ok()],
        ["two", "prefixed"]
    );
}

#[test]
fn a_stray_write_always_faults_and_a_stray_read_does_where_there_are_protection_keys() {
    let tenant = SERVER.tenant_with("--local");
    let stray = |role| program("client", &credential_file(&tenant)).arg(role).output().unwrap();
    assert_eq!(stray("stray-write").status.signal(), Some(libc::SIGSEGV));
    let (read, has_keys) =
        (stray("stray-read"), std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" ospke"));
    let expected = if has_keys {
        (Some(libc::SIGSEGV), "protected")
    } else {
        (None, skelf_local::WITHOUT_PROTECTION_KEYS)
    };
    assert_eq!((read.status.signal(), String::from_utf8_lossy(&read.stdout).trim()), expected);
}

/// A process that writes until it is killed; see `churn` in `client.c`.
struct Churner {
    child: TiedChild,
    shown: std::fs::File,
    name: String,
}

impl Churner {
    fn start(credential: &Path, number: u32) -> Churner {
        let (name, path) = (number.to_string(), credential.with_file_name(number.to_string()));
        std::fs::write(&path, [0; 16]).unwrap();
        let mut command = program("client", credential);
        command.args(["churn", &name]).arg(&path);
        let churner = Churner {
            child: TiedChild::spawn(command).unwrap(),
            shown: std::fs::File::open(path).unwrap(),
            name,
        };
        let deadline = Instant::now() + PATIENCE;
        while churner.shown(0) == 0 {
            assert!(Instant::now() < deadline, "the client never got going");
            std::thread::sleep(Duration::from_micros(300));
        }
        churner
    }

    fn shown(&self, word: u64) -> u64 {
        let mut bytes = [0; 8];
        self.shown.read_exact_at(&mut bytes, 8 * word).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// Kills it, checks that no acknowledged increment is lost, and says whether it died inside a call.
    fn kill(mut self, local: &mut Local) -> bool {
        self.child.signal(libc::SIGKILL).unwrap();
        assert_eq!(self.child.wait().unwrap().signal(), Some(libc::SIGKILL));
        let stored: u64 =
            String::from_utf8(get(local, self.name.as_bytes()).unwrap()).unwrap().parse().unwrap();
        assert!(
            (self.shown(0)..=self.shown(0) + 1).contains(&stored),
            "{stored} after {}",
            self.shown(0)
        );
        self.shown(1) == 1
    }
}

/// Runs `mischief` while a checker finds every churned value whole, and its own writes served.
fn while_checking(tenant: &Tenant, mischief: impl FnOnce() + Send) {
    let (mut local, mut remote) = (connect(tenant.credential()).unwrap(), tenant.client());
    let mut rounds = 0;
    std::thread::scope(|scope| {
        let mischief = scope.spawn(mischief);
        while !mischief.is_finished() || rounds < 8 {
            let key = [b'k', b'0' + (rounds % 8) as u8];
            let mapped = get(&mut local, &key);
            let sent = (rounds % 7 == 0)
                .then(|| remote.get(0, &key).unwrap())
                .flatten()
                .map(|record| record.value);
            for value in mapped.into_iter().chain(sent) {
                assert!(
                    value == vec![value[0]; 1 + usize::from(value[0]).pow(2) * 3],
                    "a torn value"
                );
            }
            rounds += 1;
            assert_eq!(local.increment(b"rounds", 1, Some((1, 0))), Ok(rounds));
            std::thread::sleep(Duration::from_micros(500));
        }
    });
}

#[test]
fn a_thousand_clients_killed_inside_calls_leave_nothing_torn_or_lost() {
    const KILLERS: u32 = 4;
    let server = start();
    let tenant = server.tenant_with("--local");
    let (credential, file) = (tenant.credential(), &credential_file(&tenant));
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count();
    let before = descriptors();
    let kill = |killer: u32| {
        let (mut local, mut rng) =
            (connect(credential).unwrap(), fastrand::Rng::with_seed(killer.into()));
        let mut numbers = (killer..).step_by(KILLERS as usize);
        for _ in 0..1000 / KILLERS {
            numbers.find(|number| {
                let churner = Churner::start(file, *number);
                std::thread::sleep(Duration::from_micros(rng.u64(..1500)));
                churner.kill(&mut local)
            });
        }
    };
    while_checking(&tenant, || {
        std::thread::scope(|scope| {
            (0..KILLERS).for_each(|killer| drop(scope.spawn(move || kill(killer))))
        })
    });
    wait_until("the server has let go of every client", || descriptors() <= before);
}

#[test]
fn clients_that_are_stopped_or_scribble_on_their_rings_harm_nobody() {
    let tenant = SERVER.tenant_with("--local");
    let (credential, file) = (tenant.credential(), &credential_file(&tenant));
    let scribbler = SERVER.tenant_with("--local");
    let (scribbler, scribbled) = (credential_file(&scribbler), AtomicBool::new(false));
    while_checking(&tenant, || {
        let stop = |number| {
            let mut churner = Churner::start(file, number);
            churner.child.signal(libc::SIGSTOP).unwrap();
            churner
        };
        let stopped: Vec<_> = (0..20).map(stop).collect();
        scribbled.store(
            program("client", &scribbler).arg("scribble").status().unwrap().success(),
            Relaxed,
        );
        let mut local = connect(credential).unwrap();
        local.set(b"k0", &[0]).unwrap();
        assert!(
            stopped
                .into_iter()
                .map(|churner| churner.kill(&mut local))
                .filter(|inside| *inside)
                .count()
                > 0
        );
    });
    assert!(scribbled.load(Relaxed));
}
