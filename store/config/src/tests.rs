use alloc::string::ToString;
use alloc::vec::Vec;

use super::*;

const SAMPLE: &str = r#"# Rack 4, Zürich
address = "192.0.2.10/24"
gateway = "192.0.2.1"
nic = "52-54-00-AB-34-56"
port = 9_000
metrics_port = "9100"
snapshot_interval = "1h"
operators = [
  "0101010101010101010101010101010101010101010101010101010101010101",
]
builders = "ABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABAB"

[limits]
memory = "1 GiB"
watchdog = "5ms"
"#;

fn sample() -> Config {
    Config {
        address: Address::Static { ip: Ipv4Addr::new(192, 0, 2, 10), prefix: 24 },
        gateway: Some(Ipv4Addr::new(192, 0, 2, 1)),
        nic: Some([0x52, 0x54, 0, 0xab, 0x34, 0x56]),
        port: 9000,
        metrics_port: Some(9100),
        snapshot_interval_s: 3600,
        operators: [PublicKey([1; 32])].into(),
        builders: [BuilderKey([0xab; 32])].into(),
        limits: Limits { memory_bytes: 1 << 30, watchdog_us: 5000, ..Limits::default() },
        ..Config::default()
    }
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let crlf = SAMPLE.replace('\n', "\r\n");
    let marked = alloc::format!("\u{feff}{crlf}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = crlf.chars().map(|c| c as u8).collect();
    for bytes in [SAMPLE.as_bytes(), crlf.as_bytes(), marked.as_bytes(), &utf16, &latin1] {
        assert_eq!(Config::parse(bytes), Ok(sample()));
    }
}

#[test]
fn an_override_changes_only_what_it_names() {
    let top = b"address = 'dhcp'\nmetrics_port = 0\nlimits.queued = 7";
    let mut expected =
        Config { address: Address::Dhcp, gateway: None, metrics_port: None, ..sample() };
    expected.limits.queued = 7;
    assert_eq!(Config::layered(&[("image", SAMPLE.as_bytes()), ("fw_cfg", top)]), Ok(expected));
    let error =
        Config::layered(&[("image", SAMPLE.as_bytes()), ("fw_cfg", b"\nport = 0")]).unwrap_err();
    assert_eq!(error.to_string(), "fw_cfg, line 2: port: \"0\" is not a number from 1 to 65534");
}

#[test]
fn a_mistake_names_its_line() {
    for (from, to, line, hint) in [
        ("10/24", "10", 2, "with its prefix"),
        ("2.1\"", "3.1\"", 3, "not on the network"),
        ("192.0.2.10/24", "dhcp", 3, "needs a static address"),
        ("port = 9_000", "prot = 9000", 5, "no setting \"prot\""),
        ("port = 9_000", "port = true", 5, "found boolean"),
        ("port = 9_000", "memcached_port = 9100", 6, "must differ"),
        ("\"1h\"", "60", 7, "with its unit"),
        ("\"1h\"", "1h", 7, ""),
        ("  \"01", "  \"", 9, "64 hexadecimal digits"),
        ("watchdog = \"5ms\"", "port = 1", 15, "above [limits]"),
        ("5ms", "5us", 15, "from 100us to 1m"),
        ("port = 9_000", "later = 1\nversion = 2", 6, "only version 1"),
    ] {
        let error =
            Config::parse(SAMPLE.replace(from, to).replace('\n', "\r\n").as_bytes()).unwrap_err();
        assert!(error.line == line && error.message.contains(hint), "{to}: {error}");
    }
}

#[test]
fn whatever_is_accepted_is_written_back_the_same() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut bytes = Vec::from(SAMPLE);
        bytes[rng.usize(..SAMPLE.len())] = SAMPLE.as_bytes()[rng.usize(..SAMPLE.len())];
        fuzz::fuzz(&bytes);
    }
}
