//! Figure 15: TAO's two commonest reads, from the client, in the extension, and one in each.

use anyhow::{Result, ensure};
use rand::Rng;
use skelf_client::{At, Options, ReplyView, Request, request};
use skelf_wire::{Codec, Found, Record};

use super::sweep::Sweep;
use super::{TENANTS, serve};
use crate::load::{Dialect, run_all};
use crate::plan::Plan;
use crate::report::Report;
use crate::rows::Group;
use crate::workload::{Data, Op, Verb, value};

pub const GROUP: Group = Group { rows: &["figure_15"], full: true, run };

const SIDES: [&str; 3] = ["native", "extension", "combined"];
/// For each side, whether `obj_get` and `assoc_range` are calls.
const CALLS: [[bool; 2]; 3] = [[false, false], [true, true], [false, true]];

/// The `tao` extension's tables. A client that does without the extension must know its layout.
const OBJECTS: u64 = 3;
const ASSOCIATIONS: u64 = 4;
const LISTS: u64 = 5;
/// In a list of a few associations, what comes before the entries, and the length of each.
const LIST_HEAD_BYTES: usize = 10;
const ENTRY_BYTES: usize = 18;

/// The type of every object and association.
const KIND: u64 = 1;
/// Each object has an association made at each of these times, newest first.
const TIMES: [u8; 4] = [4, 3, 2, 1];
/// An object, its list, and two records for each association.
const RECORDS_PER_OBJECT: u32 = 2 + 2 * TIMES.len() as u32;

/// A get is `obj_get`, an aggregate `assoc_range`, and `Custom(time)` adds an association.
#[derive(Default)]
struct Tao {
    calls: [bool; 2],
    keys: [[u8; 24]; TIMES.len()],
    bytes: Vec<u8>,
}

fn friend(id: u64, time: u8) -> u64 {
    id + u64::from(time)
}

impl Tao {
    fn words(&mut self, words: &[u64]) -> &[u8] {
        words.iter().for_each(|word| self.bytes.extend(word.to_le_bytes()));
        &self.bytes
    }
}

impl Dialect for Tao {
    fn request(&mut self, op: Op) -> (Request<'_>, Options) {
        self.bytes.clear();
        let id = u64::from(op.item);
        let request = match (op.verb, self.calls) {
            (Verb::Get, [true, _]) => request::call("tao.obj_get", self.words(&[id])),
            (Verb::Get, _) => request::get(OBJECTS, self.words(&[id])),
            (Verb::Aggregate, [_, true]) => {
                request::call("tao.assoc_range", self.words(&[id, KIND, 0, TIMES.len() as u64]))
            }
            (Verb::Aggregate, _) => {
                // The root node of the sorted set that these 16 bytes name.
                self.bytes.push(16);
                self.words(&[id, KIND]);
                self.bytes.push(b'n');
                request::get(LISTS, self.words(&[0]))
            }
            (Verb::Members, _) => {
                for (key, time) in self.keys.iter_mut().zip(TIMES) {
                    let words = [id, KIND, friend(id, time)].map(u64::to_le_bytes);
                    key.copy_from_slice(words.as_flattened());
                }
                request::multiget(&mut self.bytes, ASSOCIATIONS, &self.keys)
            }
            (Verb::Custom(time), _) => {
                let args = self.words(&[id, KIND, friend(id, time), time.into()]);
                request::call("tao.assoc_add", args)
            }
            (Verb::Put | Verb::PutList, _) => {
                self.words(&[id, KIND]);
                self.bytes.extend(value(op.item));
                let (key, object) = self.bytes.split_at(8);
                request::put(OBJECTS, key, object)
            }
        };
        (request, At::Server.into())
    }

    fn check(&mut self, op: Op, reply: skelf_client::Result<ReplyView<'_>>) -> Result<Option<Op>> {
        let (body, id) = (reply?.body, u64::from(op.item));
        let stored =
            || Option::<Record<'_>>::parse(body).map(|found| found.map_or(&[][..], |r| r.value));
        let right = match (op.verb, self.calls) {
            (Verb::Get, [is_call, _]) => {
                let object = if is_call { body } else { stored()? };
                object.strip_prefix(&KIND.to_le_bytes()) == Some(&value(op.item))
            }
            (Verb::Aggregate, [_, true]) => {
                let list =
                    TIMES.map(|time| [friend(id, time), time.into(), 0].map(u64::to_le_bytes));
                body == list.as_flattened().as_flattened()
            }
            (Verb::Aggregate, _) => {
                let entries = stored()?.get(LIST_HEAD_BYTES..).unwrap_or_default();
                let friends =
                    entries.chunks(ENTRY_BYTES).flat_map(|entry| entry.last_chunk().copied());
                ensure!(
                    friends.eq(TIMES.map(|time| friend(id, time).to_be_bytes())),
                    "a wrong list"
                );
                return Ok(Some(Op { verb: Verb::Members, ..op }));
            }
            (Verb::Members, _) => {
                let found = Found::parse(body)?.records.iter().flatten();
                found.map(|record| record.value).eq(TIMES.map(|time| u64::from(time).to_le_bytes()))
            }
            (Verb::Custom(_) | Verb::Put | Verb::PutList, _) => true,
        };
        ensure!(right, "a wrong reply");
        Ok(None)
    }
}

fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let objects = Data::new((plan.records / RECORDS_PER_OBJECT).max(TENANTS.into()), TENANTS);
    let (skelf, keys) = serve(plan, TENANTS, &["extensions/tao"])?;
    let mut port = skelf.port(&keys, Tao::default())?;
    for verb in TIMES.map(Verb::Custom).into_iter().chain([Verb::Put]) {
        run_all(&mut port, objects.fill(verb))?;
    }
    let script = objects.script(objects.records, |random| {
        if random.random_ratio(60, 100) { Verb::Get } else { Verb::Aggregate }
    });
    Sweep { plan, port, script, choose: |tao, side| tao.calls = CALLS[side] }
        .against_load(SIDES, "figure_15", "Figure 15: TAO against load")?
        .add_to(report);
    Ok(())
}
