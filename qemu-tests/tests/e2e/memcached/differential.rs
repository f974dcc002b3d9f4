//! The same seeded command streams go to real memcached and to Skelf, cut at random places.
//!
//! Replies must match byte for byte, once cas values are hidden and times left are rounded. The
//! streams keep clear of the differences that `docs/memcached.md` lists.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;
use std::time::SystemTime;

use fastrand::Rng;
use skelf_qemu_tests::{Background, Host};

use super::{Text, bound};

const KEYS: [&str; 5] = ["a", "b", "c", "d", "\u{e9}{x}"];
/// These only ever hold numbers of seven digits, which memcached has no cause to pad.
const COUNTERS: [&str; 2] = ["n", "m"];
const NOOP: u8 = 0x0a;

#[rustfmt::skip]
const MISTAKES: &[&str] = &[
    "", "  ", "get", "gat", "gat 1", "gat x a", "bogus", "GET a", "get\ta", "set a 0 0", "set a x 0 1\r\nv",
    "set a x 0 1 noreply\r\nv", "set a 0 0 1 noreply x\r\nv", "set a -1 0 1\r\nv", "set a 0 0 -1", "set a 0 0 1\r\nvvv",
    "set a +1 +0 +1\nv", "cas a 0 0 1\r\nv", "cas a 0 0 1 x\r\nv", "incr n", "incr n x", "incr n -1", "incr n x noreply",
    "incr n 18446744073709551616", "delete", "delete a 1", "delete a 0", "delete a noreply x", "delete noreply", "touch a",
    "touch a x", "flush_all x", "verbosity", "verbosity 0", "verbosity x", "verbosity noreply", "stats x", "stats reset",
    "mg", "mg a Y", "mg a v v", "mg a Tx", "mg a Fx", "mg a Dx", "mg a Jx", "mg a Mxx", "mg a b", "mg a Pa Lb", "ms a", "ms a x",
    "ms a 1 Y\r\nv", "ms a 1 Mx\r\nv", "ms a 1 q\r\nvvv", "ms a 1 Oxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\r\nv", "md", "md a Y", "ma",
    "ma n Mx", "ma n Dx", "me", "me absent", "ms AAE= 1 b k\r\nv", "mg AAE= b k v", "md AAE= b k", "ma c",
];

struct Generator {
    rng: Rng,
    /// A Unix time a whole number of 10,000 s ahead.
    later: u64,
}

impl Generator {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn value(&mut self) -> String {
        let len = self.pick(&[0, 1, 3, 3, 20, 100, 3000]);
        (0..len)
            .map(|at| if at == 0 { 'x' } else { self.pick(&['y', ' ', '\r', '\n', '\0']) })
            .collect()
    }

    fn ttl(&mut self) -> u64 {
        self.pick(&[0, 0, 100_000, 200_000, self.later])
    }

    /// Some of `flags`, in any order.
    fn flags(&mut self, flags: &[&str]) -> String {
        let mut chosen: Vec<_> = flags.iter().copied().filter(|_| self.rng.u8(..3) == 0).collect();
        self.rng.shuffle(&mut chosen);
        chosen.join(" ")
    }

    fn text(&mut self) -> String {
        let (key, counter, value, ttl) =
            (self.pick(&KEYS), self.pick(&COUNTERS), self.value(), self.ttl());
        let (any, len, flags) =
            (self.pick(&[key, key, counter]), value.len(), self.pick(&[0, 7, u32::MAX]));
        let (noreply, touch) = (self.pick(&["", "", " noreply"]), format!("T{ttl}"));
        let past_or_ttl = self.pick(&[ttl as i64, ttl as i64, ttl as i64, -1, 2_600_000]);
        match self.rng.u8(..20) {
            0..4 => {
                let name = self.pick(&["set", "set", "add", "replace", "append", "prepend"]);
                format!("{name} {key} {flags} {past_or_ttl} {len}{noreply}\r\n{value}")
            }
            4 => format!("set {counter} {flags} {ttl} 7{noreply}\r\n5000000"),
            5..8 => format!(
                "{} {any}  {} absent {counter}",
                self.pick(&["get", "gets"]),
                self.pick(&KEYS)
            ),
            8 => format!("{} {past_or_ttl} {any} {key}", self.pick(&["gat", "gats"])),
            9 => format!("touch {any} {past_or_ttl}{noreply}"),
            10 => format!("delete {any}{noreply}"),
            11 => format!("{} {any} {}{noreply}", self.pick(&["incr", "decr"]), self.rng.u8(..)),
            12 => format!(
                "mg {any} {}",
                self.flags(&["v", "c", "f", "k", "s", "t", "q", "u", "Oab", &touch])
            ),
            13 => format!("mg {key} {} t v", self.flags(&["N100000", "R150000", "k"])),
            14 | 15 => {
                let mode = self.pick(&["MS", "ME", "MR", "MA", "MP"]);
                format!(
                    "ms {key} {len} {}\r\n{value}",
                    self.flags(&[mode, "c", "k", "q", "F9", "O1", &touch])
                )
            }
            16 => format!("md {key} {}", self.flags(&["I", "k", "q", "O2", &touch])),
            17 => format!(
                "ma {counter} {} J5000000 {}",
                self.flags(&["N100000", "MD", "D9", "q"]),
                self.flags(&["v", "t", "c", "k"])
            ),
            18 if self.rng.u8(..8) == 0 => format!("flush_all{noreply}"),
            _ => self.pick(MISTAKES).into(),
        }
    }

    fn binary(&mut self) -> Vec<u8> {
        let (key, counter, value, ttl) =
            (self.pick(&KEYS), self.pick(&COUNTERS), self.value(), self.ttl() as u32);
        let any = self.pick(&[key, key, counter]);
        let (opcodes, key, extras, value): (&[u8], _, _, _) = match self.rng.u8(..12) {
            0..3 => (
                &[1, 2, 3, 0x11, 0x12, 0x13],
                key,
                [self.rng.u32(..), ttl].map(u32::to_be_bytes).concat(),
                &*value,
            ),
            3 => (&[0x0e, 0x0f, 0x19, 0x1a], key, Vec::new(), &*value),
            4..8 => (&[0, 9, 0x0c, 0x0d], any, Vec::new(), ""),
            8 => (&[4, 0x14], any, Vec::new(), ""),
            9 => (&[0x1c, 0x1d, 0x1e, 0x23, 0x24], any, ttl.to_be_bytes().into(), ""),
            10 => {
                let ttl = if any == counter { self.pick(&[ttl, u32::MAX]) } else { u32::MAX };
                (
                    &[5, 6, 0x15, 0x16],
                    any,
                    [0, self.rng.u32(..99), 0, 5_000_000, ttl].map(u32::to_be_bytes).concat(),
                    "",
                )
            }
            _ if self.rng.u8(..8) == 0 => (&[8, 0x18], "", Vec::new(), ""),
            _ => (&[0x55], "", Vec::new(), &*value),
        };
        packet(self.pick(opcodes), key, &extras, value, 0)
    }
}

fn packet(opcode: u8, key: &str, extras: &[u8], value: &str, cas: u64) -> Vec<u8> {
    let head = [0x80, opcode, 0, key.len() as u8, extras.len() as u8, 0, 0, 0];
    let body = [extras, key.as_bytes(), value.as_bytes()].concat();
    [&head[..], &(body.len() as u32).to_be_bytes(), b"mine", &cas.to_be_bytes(), &body].concat()
}

/// A connection in each protocol to one server.
struct Pair([Text; 2]);

impl Pair {
    /// Sends in three pieces, and then lets `read` take the replies.
    fn exchange<T>(
        &mut self,
        protocol: usize,
        request: &[u8],
        rng: &mut Rng,
        read: impl FnOnce(&mut dyn Read) -> T,
    ) -> T {
        let stream = &mut self.0[protocol].0;
        let (head, last) = request.split_at(rng.usize(..=request.len()));
        let (first, second) = head.split_at(rng.usize(..=head.len()));
        for piece in [first, second, last] {
            stream.get_mut().write_all(piece).unwrap();
        }
        read(stream)
    }

    fn raw_text(&mut self, request: &str, rng: &mut Rng) -> String {
        self.exchange(0, format!("{request}\r\nmn\r\n").as_bytes(), rng, |stream| {
            let (mut reply, mut buffer) = (Vec::new(), [0; 4096]);
            while !reply.ends_with(b"MN\r\n") {
                let len = stream.read(&mut buffer).unwrap();
                assert!(len > 0, "closed after {request:?}");
                reply.extend(&buffer[..len]);
            }
            String::from_utf8(reply).unwrap()
        })
    }

    fn text(&mut self, request: &str, rng: &mut Rng) -> Vec<String> {
        let tidy = |line: &str| {
            let words = line.split(' ').enumerate().map(|(place, word)| {
                match (word.get(..1), word.get(1..).map(str::parse::<u64>)) {
                    _ if place == 4 && line.starts_with("VALUE") => "CAS".into(),
                    (Some("c"), Some(Ok(1..))) => "cCAS".into(),
                    (Some("t"), Some(Ok(seconds))) => format!("t{}", (seconds + 5000) / 10_000),
                    _ => word.to_string(),
                }
            });
            words.collect::<Vec<_>>().join(" ")
        };
        self.raw_text(request, rng).split("\r\n").map(tidy).collect()
    }

    fn binary(&mut self, request: &[u8], rng: &mut Rng) -> Vec<String> {
        self.exchange(1, &[request, &packet(NOOP, "", &[], "", 0)].concat(), rng, |stream| {
            let (mut replies, mut head) = (Vec::new(), [0; 24]);
            while head[1] != NOOP {
                stream.read_exact(&mut head).unwrap();
                let mut body =
                    vec![0; u32::from_be_bytes(head[8..12].try_into().unwrap()) as usize];
                stream.read_exact(&mut body).unwrap();
                replies.push(format!(
                    "{:x?} cas:{} {}",
                    &head[..16],
                    head[16..] != [0; 8],
                    body.escape_ascii()
                ));
            }
            replies
        })
    }

    /// One command that compares a cas value: the key's own, an older one or a later one.
    fn compare(&mut self, rng: &mut Rng) -> Vec<String> {
        let key = KEYS[rng.usize(..KEYS.len())];
        let head = self.raw_text(&format!("gets {key}"), rng);
        let current =
            head.lines().next().unwrap().split(' ').nth(4).map_or(9, |cas| cas.parse().unwrap());
        let cas = [current, current, current - 1, current + 1][rng.usize(..4)];
        match rng.u8(..8) {
            0 => self.text(&format!("cas {key} 1 0 1 {cas}\r\nv"), rng),
            1 => self.text(
                &format!(
                    "ms {key} 1 C{cas} c M{}\r\nv",
                    rng.choice(['S', 'E', 'R', 'A', 'P']).unwrap()
                ),
                rng,
            ),
            2 => self.text(&format!("ms {key} 1 C{cas} I\r\nv"), rng),
            3 => self.text(&format!("md {key} C{cas} {}", rng.choice(["I", "k"]).unwrap()), rng),
            4 => self.binary(&packet(4, key, &[], "", cas), rng),
            5 => self.binary(&packet(0x0e, key, &[], "v", cas), rng),
            _ => self.binary(&packet(rng.u8(1..=3), key, &[0; 8], "v", cas), rng),
        }
    }
}

#[test]
fn random_command_streams_get_the_replies_that_memcached_gives() {
    let ((_tenant, skelf), port) = (bound(5), skelf_qemu::free_ports(1).unwrap());
    let mut command = Command::new("memcached");
    command.args(["-u", "root", "-l", "127.0.0.1", "-t", "1", "-p", &port.to_string()]);
    let _memcached = Background::start(command);
    let addresses = [SocketAddrV4::new(Ipv4Addr::LOCALHOST, port), skelf];
    let mut servers = addresses.map(|address| Pair([address; 2].map(Text::connect)));

    let later = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 300_000;
    let mut generator = Generator { rng: Rng::with_seed(7), later };
    let (long, huge) = ("k".repeat(251), "x".repeat(1_100_000));
    // The first of these takes cas value 1, so that every later record has room for an older one.
    let mut fixed = vec![
        "set a 0 0 1\r\nv\r\ndelete a".into(),
        format!("set absent 0 0 {}\r\n{huge}", huge.len()),
    ];
    fixed.extend(
        ["get a {}", "set {} 0 0 1\r\nv", "incr {} 1", "delete {}", "mg {}", "ms {} 1\r\nv"]
            .map(|line| line.replace("{}", &long)),
    );
    let rounds = if Host::current().is_appliance() { 400 } else { 1200 };
    for round in 0..rounds {
        let (count, rng) = (generator.rng.usize(1..12), generator.rng.fork());
        let (request, [expected, found]) = match (fixed.get(round), round % 4) {
            (Some(request), _) => (
                request.clone(),
                servers.each_mut().map(|server| server.text(request, &mut rng.clone())),
            ),
            (_, 0) => (
                "a comparison".into(),
                servers.each_mut().map(|server| server.compare(&mut rng.clone())),
            ),
            (_, 1) => {
                let request: Vec<u8> = (0..count).flat_map(|_| generator.binary()).collect();
                (
                    request.escape_ascii().to_string(),
                    servers.each_mut().map(|server| server.binary(&request, &mut rng.clone())),
                )
            }
            _ => {
                let request = (0..count).map(|_| generator.text()).collect::<Vec<_>>().join("\r\n");
                let replies =
                    servers.each_mut().map(|server| server.text(&request, &mut rng.clone()));
                (request, replies)
            }
        };
        let first = expected.iter().zip(&found).position(|(a, b)| a != b).unwrap_or(0);
        let [expected, found] = [&expected[first..], &found[first..]];
        assert!(
            expected == found,
            "round {round}, from reply line {first}\nmemcached: {expected:?}\nSkelf: {found:?}\nafter: {request:?}"
        );
    }
}
