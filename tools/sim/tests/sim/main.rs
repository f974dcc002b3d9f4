//! The engine and the client library, together in the simulator.

mod containment;
mod delivery;
mod memory;
mod placement;
mod serializability;

use std::sync::Arc;
use std::time::Duration;

use skelf_client::{At, ErrorCode, Options, Reply, Result, TenantKey, request};
use skelf_engine::Code;
use skelf_sim::{Connection, Faults, Setup, Sim, extensions};

const PROBE: &str = include_str!("../../extensions/probe.rs");
const PLACES: [At; 3] = [At::Server, At::Client, At::Auto];

fn probe() -> Arc<Code> {
    extensions::written("probe", PROBE)
}

fn faulty() -> Setup {
    Setup { faults: Faults::each(0.1), ..Setup::default() }
}

/// A server with one tenant, who has `code`, and one client.
fn start(seed: u64, setup: Setup, code: &[Arc<Code>]) -> (Sim, TenantKey, Connection) {
    let mut sim = Sim::new(seed, setup);
    let key = sim.add_tenant(skelf_sim::policy());
    code.iter().for_each(|code| sim.push(&key, code));
    let client = sim.client(&key);
    (sim, key, client)
}

fn plain() -> Options {
    Options::default()
}

fn ordered(at: At) -> Options {
    Options { ordered: true, at, ..plain() }
}

fn within_ms(ms: u64) -> Options {
    Options { timeout: Some(Duration::from_millis(ms)), ..plain() }
}

fn code(result: Result<Reply>) -> ErrorCode {
    result.expect_err("the operation should fail").code()
}

fn value(sim: &mut Sim, client: Connection, key: &[u8]) -> Option<Vec<u8>> {
    let record = sim.execute(client, &request::get(0, key), plain()).unwrap().into_record();
    record.unwrap().map(|record| record.value)
}

fn put(sim: &mut Sim, client: Connection, key: &[u8], value: &[u8]) -> Result<Reply> {
    sim.execute(client, &request::put(0, key, value), plain())
}

fn call(sim: &mut Sim, client: Connection, name: &str, args: &[u8], at: At) -> Result<Vec<u8>> {
    sim.execute(client, &request::call(name, args), at)?.into_bytes()
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(8).map(|word| u64::from_le_bytes(word.try_into().unwrap())).collect()
}

fn number(result: Result<Reply>) -> u64 {
    String::from_utf8(result.unwrap().into_bytes().unwrap()).unwrap().parse().unwrap()
}

/// Arguments for `tree.walk` from the key `k`, which must hold its own name. It yields `yields` times.
fn walk(gets: u32, yields: u32) -> Vec<u8> {
    [&gets.to_le_bytes()[..], &(yields * 2048).to_le_bytes(), b"k"].concat()
}
