//! What sixteen tenants keep of their throughput while another calls an endless loop.

use anyhow::{Result, ensure};
use skelf_client::{At, ErrorCode, Options, ReplyView, Request, request};

use super::Group;
use crate::load::{Dialect, Native, Port, Ycsb, run_all};
use crate::measure::{IN_FLIGHT, Unmetered, compare_rates, interleave, throughput};
use crate::plan::Plan;
use crate::report::{Report, Target};
use crate::servers::Skelf;
use crate::workload::{Data, Op, Verb};

pub const GROUP: Group =
    Group { rows: &["beside_spinning_tenant", "beside_yielding_tenant"], full: false, run };

const OTHERS: u16 = 16;

/// Calls one endless function, and accepts the errors that this should bring.
pub struct Runaway(pub &'static str);

impl Dialect for Runaway {
    fn request(&mut self, _: Op) -> (Request<'_>, Options) {
        (request::call(self.0, &[]), At::Server.into())
    }

    fn check(&mut self, _: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        let code = reply.err().map(|error| error.code());
        ensure!(
            matches!(code, Some(ErrorCode::Fault | ErrorCode::Throttled)),
            "an endless loop ended with {code:?}"
        );
        Ok(None)
    }
}

/// The others' port, beside a rogue with as many calls in flight as all of them together.
struct Beside<'a, P> {
    others: &'a mut P,
    rogue: Native<skelf_sockets::Socket, Runaway>,
    free: Vec<u32>,
    polls: u32,
}

impl<P: Port> Port for Beside<'_, P> {
    fn send(&mut self, op: Op, ticket: u32) -> Result<()> {
        self.others.send(op, ticket)
    }

    fn flush(&mut self) -> Result<()> {
        self.others.flush()
    }

    fn poll(&mut self, ended: &mut Vec<u32>) -> Result<()> {
        // The rogue shares the generator's core, and its empty polls are no doing of the server's.
        self.polls += 1;
        if self.polls.is_multiple_of(16) {
            self.rogue.poll(&mut self.free)?;
            self.free.drain(..).try_for_each(|ticket| self.rogue.send(Op::default(), ticket))?;
            self.rogue.flush()?;
        }
        self.others.poll(ended)
    }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let records = plan.records.min(1_000_000);
    let (data, skelf) = (Data::new(records, OTHERS), Skelf::serve(plan, records)?);
    let tenants = skelf.add_tenants(OTHERS, &[])?;
    skelf.push(&tenants.names, "extensions/basic")?;
    let (others, script) =
        (&mut skelf.port(&tenants.keys, Ycsb::new(data, true))?, &mut data.ycsb(5));
    run_all(others, data.fill(Verb::Put))?;
    for (name, function) in GROUP
        .rows
        .iter()
        .zip(["runaway.spin", "runaway.polite"])
        .filter(|(name, _)| plan.wants(name))
    {
        let [beside, alone] = interleave(plan, |side| {
            if side == 1 {
                return throughput(&Unmetered, others, script, IN_FLIGHT, plan.round());
            }
            // A new tenant each round, so that no round profits from an earlier one's throttling.
            let tenant = skelf.add_tenants(1, &[])?;
            skelf.push(&tenant.names, "bench/extensions/runaway.rs")?;
            let (rogue, free) =
                (skelf.port(&tenant.keys, Runaway(function))?, (0..IN_FLIGHT as u32).collect());
            let round = throughput(
                &Unmetered,
                &mut Beside { others, rogue, free, polls: 0 },
                script,
                IN_FLIGHT,
                plan.round(),
            );
            let stats = skelf
                .manage(&skelf_control::Request::Stats { tenant: Some(tenant.names[0].clone()) })?;
            let ran = matches!(stats, skelf_control::Response::Stats(stats) if stats.tenants[0].calls.cpu_ns > 0);
            ensure!(ran, "the endless loop never ran");
            skelf.remove(&tenant.names[0])?;
            round
        })?;
        report.add(compare_rates(
            name,
            Target::AtLeast(0.9),
            ("Beside it", &beside),
            ("alone", &alone),
        ));
    }
    Ok(())
}
