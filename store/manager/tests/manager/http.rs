use std::io::Write;
use std::process::{Command, Stdio};

use skelf_engine::{Outbox, Peer, Worker};
use skelf_loader::Runner;
use skelf_manager::Http;
use skelf_wire::stream::{Next, OUTPUT_PAUSE_BYTES};

use crate::rig::*;

/// Sends the request a byte at a time, and gives the head and the body.
fn fetch(rig: &Rig, request: &str) -> (String, String) {
    let (mut http, mut response, mut arrived) = (Http::default(), Vec::new(), 0);
    loop {
        let mut output = Vec::new();
        let progress = http.advance(&rig.manager, &request.as_bytes()[..arrived], &mut output);
        assert!(output.len() < 2 * OUTPUT_PAUSE_BYTES);
        response.append(&mut output);
        match progress.next {
            Next::Input => arrived += 1,
            Next::Close => break,
            _ => arrived = 0,
        }
    }
    let response = String::from_utf8(response).unwrap();
    let (head, mut rest) = response.split_once("\r\n\r\n").unwrap();
    let mut body = String::new();
    while head.contains("chunked") && rest != "0\r\n\r\n" {
        let (len, after) = rest.split_once("\r\n").unwrap();
        let (chunk, after) = after.split_at(usize::from_str_radix(len, 16).unwrap());
        (body, rest) = (body + chunk, after.strip_prefix("\r\n").unwrap());
    }
    (head.into(), if head.contains("chunked") { body } else { rest.into() })
}

struct Nowhere;

impl Outbox for Nowhere {
    fn send(&mut self, _: Peer, _: &[u8]) -> bool {
        true
    }
}

#[test]
fn promtool_accepts_the_metrics_of_tenants_with_awkward_names() {
    let mut rig = Rig::new();
    let mut worker = Worker::new(
        rig.manager.store().clone(),
        0,
        Runner::new(&skelf_loader_linux::Linux).unwrap(),
    );
    for name in [r#"a"} 1 \n"#, "back\\", "# HELP é{,}=", "日本"] {
        let tenant = rig.add(name, &[]);
        rig.ok(skelf_control::Request::Push {
            tenant: name.into(),
            name: "9-_".into(),
            artifact: artifact(0),
        });
        let call = worker.submit(&tenant, "test", b"9-_.f", b"").unwrap();
        while call.take().is_none() {
            worker.run(&mut Nowhere);
        }
    }
    while !worker.rest() {
        worker.run(&mut Nowhere);
    }
    (0..100).for_each(|number| drop(rig.add(&format!("tenant {number}"), &[])));

    let (head, body) = fetch(&rig, "GET /metrics?x=1 HTTP/1.1\r\nHost: x\r\n\r\n");
    assert!(head.starts_with("HTTP/1.1 200") && body.len() > 2 * OUTPUT_PAUSE_BYTES);
    assert_eq!(fetch(&rig, "GET /metrics HTTP/1.0\r\n\r\n").1, body);
    for line in [
        r#"skelf_function_calls_total{tenant="a\"} 1 \\n",function="9-_.f"} 1"#,
        r#"skelf_tenant_latency_seconds_bucket{tenant="back\\",le="+Inf"} 1"#,
        r#"skelf_tenant_latency_seconds_bucket{tenant="tenant 99",le="0.000004"} 0"#,
        r#"skelf_worker_steals_total{worker="1"} 0"#,
        "skelf_tenants 104",
    ] {
        assert!(body.lines().any(|known| known == line), "{line}");
    }
    let promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn();
    let mut promtool = promtool.expect("promtool, from Debian's prometheus package, is installed");
    promtool.stdin.take().unwrap().write_all(body.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[test]
fn each_request_gets_its_status_and_readiness_ends_with_a_shutdown() {
    let mut rig = Rig::new();
    let status = |rig: &Rig, request: &str| fetch(rig, request).0[9..12].to_string();
    assert_eq!(fetch(&rig, "GET /ready HTTP/1.1\r\n\r\n").1, "ready\n");
    assert_eq!(fetch(&rig, "HEAD /ready HTTP/1.1\r\n\r\n").1, "");
    assert_eq!(status(&rig, "GET / HTTP/1.1\r\n\r\n"), "404");
    assert_eq!(status(&rig, "POST /ready HTTP/1.1\r\n\r\n"), "405");
    assert_eq!(status(&rig, "\u{16}\u{3}\u{1}"), "400");
    assert_eq!(status(&rig, &format!("GET / HTTP/1.1\r\n{}", "a: b\r\n".repeat(99))), "431");
    rig.manager.shut_down();
    assert_eq!(status(&rig, "GET /ready HTTP/1.1\r\n\r\n"), "503");
}

#[test]
fn a_damaged_request_is_never_awaited_without_bound() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut request =
            format!("GET /metrics HTTP/1.1\r\nHost: {}\r\n\r\n", "x".repeat(rng.usize(..3) * 5000))
                .into_bytes();
        request[rng.usize(..33)] = rng.u8(..);
        skelf_manager::fuzz(&request);
    }
}
