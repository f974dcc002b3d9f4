//! Automatic placement against the better of the two fixed ones, with one core on each side.

use anyhow::{Result, ensure};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use skelf_client::{At, Options, ReplyView, Request, TenantKey, request};

use super::Group;
use crate::load::{Dialect, run_all};
use crate::measure::{IN_FLIGHT, Throughput, Unmetered, compare_rates, faster, interleave};
use crate::measure::{describe, median_rate, throughput};
use crate::plan::Plan;
use crate::plot::Figure;
use crate::report::{Report, Row, Target};
use crate::servers::Skelf;
use crate::workload::{Data, Op, VALUE_BYTES, Verb, key};

pub const GROUP: Group =
    Group { rows: &["placement_sweep", "placement_bcrypt", "placement_mix"], full: false, run };

const SIDES: [(&str, At); 3] = [("Auto", At::Auto), ("server", At::Server), ("client", At::Client)];
const CYCLES: [u32; 5] = [0, 1000, 5000, 20_000, 100_000];
const CHAINED_RECORDS: u32 = 16_384;
const USERS: u32 = 64;
const OBJECTS: u64 = 512;
const FRIENDS: u64 = 8;
const TREES: u64 = 64;
const TREE_DEPTH: u32 = 10;

/// A put or a call, made beforehand.
enum Item {
    Put(Vec<u8>, Vec<u8>),
    Call(&'static str, Vec<u8>),
}

/// Makes the item that an operation names. An item must get the same reply wherever it runs.
struct Items {
    items: Vec<Item>,
    replies: Vec<Option<Vec<u8>>>,
    options: Options,
}

impl Dialect for Items {
    fn request(&mut self, op: Op) -> (Request<'_>, Options) {
        match &self.items[op.item as usize] {
            Item::Put(key, value) => (request::put(0, key, value), self.options),
            Item::Call(name, args) => (request::call(name, args), self.options),
        }
    }

    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        let body = reply?.body;
        let first = self.replies[op.item as usize].get_or_insert_with(|| body.to_vec());
        ensure!(first == body, "one call got two different replies");
        Ok(None)
    }
}

struct Bench<'a> {
    plan: &'a Plan,
    skelf: Skelf,
    keys: Vec<TenantKey>,
}

impl Bench<'_> {
    /// A new client, which has made each of `items` once, in order, at the server.
    fn port(&self, items: Vec<Item>) -> Result<crate::load::Native<skelf_sockets::Socket, Items>> {
        let (count, options) = (items.len(), Options { ordered: true, ..At::Server.into() });
        let mut port =
            self.skelf.port(&self.keys, Items { items, replies: vec![None; count], options })?;
        run_all(&mut port, (0..count as u32).map(|item| Op { item, ..Op::default() }))?;
        Ok(port)
    }

    /// The rounds of each of [`SIDES`].
    fn measure(&self, items: Vec<Item>, plan: &Plan) -> Result<[Vec<Throughput>; 3]> {
        let count = items.len() as u32;
        let script = &mut Data::new(count, 1).script(count, |_| Verb::Custom(0));
        let port = &mut self.port(items)?;
        interleave(plan, |side| {
            port.dialect.options = SIDES[side].1.into();
            throughput(&Unmetered, port, script, IN_FLIGHT, plan.round())
        })
    }

    fn sweep(&self, report: &mut Report) -> Result<()> {
        let link = |record: u32| {
            let mut value = key((record * 4099 + 1) % CHAINED_RECORDS).to_vec();
            value.resize(VALUE_BYTES, 0);
            Item::Put(key(record).into(), value)
        };
        self.port((0..CHAINED_RECORDS).map(link).collect())?;
        let mut rows = Vec::new();
        for gets in 2..=4u32 {
            let (name, title) =
                (format!("placement_{gets}_gets"), format!("{gets} dependent gets, then compute"));
            let mut figure = Figure::new(&name, &title, "cycles of compute", "K calls/s").log_x();
            for cycles in CYCLES {
                let head = [gets.to_le_bytes(), cycles.to_le_bytes()].concat();
                let walk = |record| Item::Call("tree.walk", [&head[..], &key(record)].concat());
                let sides = self.measure((0..1024).map(walk).collect(), &self.plan.finer(3, 8))?;
                for ((side, _), rounds) in SIDES.iter().zip(&sides) {
                    figure.point(side, cycles.into(), median_rate(rounds) / 1000.0);
                }
                let mut row = against_the_better("placement_sweep", 0.95, &sides);
                row.note =
                    format!("The worst point, {gets} gets and {cycles} cycles. {}", row.note);
                rows.push(row);
            }
            report.add_figure(figure);
        }
        rows.into_iter()
            .min_by(|a, b| a.median.total_cmp(&b.median))
            .into_iter()
            .for_each(|row| report.add(row));
        Ok(())
    }

    fn bcrypt(&self) -> Result<Row> {
        let call = |name, setting| {
            let call =
                |user| Item::Call(name, format!("user{user} {setting}password{user}").into());
            (0..USERS).map(call).collect()
        };
        self.port(call("bcrypt.set", "$2b$04$abcdefghijklmnopqrstuu "))?;
        Ok(against_the_better(
            "placement_bcrypt",
            1.7,
            &self.measure(call("bcrypt.check", ""), self.plan)?,
        ))
    }

    /// Equal parts of TAO's reads, a decision tree and a random forest.
    fn mix(&self) -> Result<Row> {
        let random = &mut SmallRng::seed_from_u64(1);
        let mut data = vec![Item::Put(b"forest".into(), words(&Vec::from_iter(0..TREES)))];
        data.extend((0..TREES).map(|tree| Item::Put(words(&[tree]), decision_tree(random))));
        for id in 1..=OBJECTS {
            data.push(Item::Call("tao.obj_add", [&words(&[1])[..], &[0; VALUE_BYTES]].concat()));
            let friend = |time| Item::Call("tao.assoc_add", words(&[id, 1, id + time, time]));
            data.extend((1..=FRIENDS).map(friend));
        }
        self.port(data)?;
        let call = |turn: u64| {
            let (id, features) = (random.random_range(1..=OBJECTS), random.random::<[f32; 25]>());
            let with =
                |model: &[u8]| [features.map(f32::to_le_bytes).as_flattened(), model].concat();
            match (turn % 3, turn / 3 % 3) {
                (0, 0) => Item::Call("tao.obj_get", words(&[id])),
                (0, 1) => Item::Call("tao.assoc_count", words(&[id, 1])),
                (0, _) => Item::Call("tao.assoc_range", words(&[id, 1, 0, FRIENDS])),
                (1, _) => Item::Call("classify.tree", with(&words(&[0]))),
                _ => Item::Call("classify.forest", with(b"forest")),
            }
        };
        Ok(against_the_better(
            "placement_mix",
            1.0,
            &self.measure((0..4096).map(call).collect(), self.plan)?,
        ))
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A full tree with random splits, in the layout that `classify` reads.
fn decision_tree(random: &mut SmallRng) -> Vec<u8> {
    let branches = (1u32 << TREE_DEPTH) - 1;
    let node = |at: u32| match at < branches {
        true => {
            [random.random_range(0..25), random.random::<f32>().to_bits(), 2 * at + 1, 2 * at + 2]
        }
        false => [25, 0, random.random_range(0..2), 0],
    };
    (0..=2 * branches).flat_map(node).flat_map(u32::to_le_bytes).collect()
}

fn against_the_better(name: &str, target: f64, sides: &[Vec<Throughput>; 3]) -> Row {
    let [auto, server, client] = [0, 1, 2].map(|side| (SIDES[side].0, &sides[side][..]));
    let note = [auto, server, client].map(describe).join("; ");
    Row { note, ..compare_rates(name, Target::AtLeast(target), auto, faster(server, client)) }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let skelf = Skelf::serve(plan, 0)?;
    let tenants = skelf.add_tenants(1, &[])?;
    for name in ["tree", "bcrypt", "tao", "classify"] {
        skelf.push(&tenants.names, &format!("extensions/{name}"))?;
    }
    let bench = Bench { plan, skelf, keys: tenants.keys };
    if plan.wants("placement_sweep") {
        bench.sweep(report)?;
    }
    if plan.wants("placement_bcrypt") {
        report.add(bench.bcrypt()?);
    }
    if plan.wants("placement_mix") {
        report.add(bench.mix()?);
    }
    Ok(())
}
