//! Every shipped extension gives the same bytes at the server and at the client.

use std::collections::BTreeSet;

use skelf_client::{At, Client};
use skelf_qemu_tests::{Server, Tenant, repository};

/// One extension, pushed to two tenants. One calls it at the server, and the other at the client.
struct Twins {
    extension: &'static str,
    sides: [(Client, Tenant<'static>, At); 2],
    succeeded: BTreeSet<String>,
}

impl Twins {
    fn new(extension: &'static str) -> Self {
        let sides = [At::Server, At::Client].map(|at| {
            // The client under test is unoptimised, and the machine may be loaded.
            let tenant = Server::shared().tenant_with("--watchdog 1s");
            tenant.push_shipped(extension);
            (tenant.client(), tenant, at)
        });
        Self { extension, sides, succeeded: BTreeSet::new() }
    }

    fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        for (client, ..) in &mut self.sides {
            client.put(0, key.as_ref(), value.as_ref()).unwrap();
        }
    }

    /// Makes the call on both sides, and returns the reply or the error that they agree on.
    #[track_caller]
    fn call(&mut self, function: &str, args: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
        let name = format!("{}.{function}", self.extension);
        let [server, client] = self.sides.each_mut().map(|(client, _, at)| {
            let result = client.call_with(&name, args.as_ref(), *at);
            result.map_err(|error| format!("{:?}: {}", error.code(), error.message()))
        });
        assert_eq!(server, client, "{name} {}", args.as_ref().escape_ascii());
        if server.is_ok() {
            self.succeeded.insert(function.into());
        }
        server
    }

    /// Checks each line of `script`: `FUNCTION ARGUMENTS => REPLY`, or `... => error: TEXT`.
    #[track_caller]
    fn run(&mut self, script: &str) {
        for line in script.trim().lines() {
            let (call, expected) = line.trim().split_once(" =>").unwrap();
            let (function, args) = call.split_once(' ').unwrap();
            let found = match self.call(function, args) {
                Ok(reply) => String::from_utf8(reply).unwrap().replace('\n', ";"),
                Err(error) => error.replace("Application", "error"),
            };
            assert_eq!(found, expected.trim(), "{line}");
        }
    }

    /// Checks that every function succeeded, and that the two sides really ran in different places.
    fn finish(self) {
        let source = repository("extensions").join(self.extension).join("lib.rs");
        let source = std::fs::read_to_string(source).unwrap();
        let functions = source.lines().filter_map(|line| line.strip_prefix("pub async fn "));
        let functions = functions.map(|rest| rest.split('(').next().unwrap().to_owned());
        assert_eq!(self.succeeded, functions.collect());

        let [server, client] = self.sides.each_ref().map(|(_, tenant, _)| tenant.stats().calls);
        assert!(server.calls > 0 && server.client_commits == 0, "{server:?}");
        assert!(client.calls == 0 && client.client_commits > 0, "{client:?}");
    }
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn halves(halves: &[u32]) -> Vec<u8> {
    halves.iter().flat_map(|half| half.to_le_bytes()).collect()
}

macro_rules! alike {
    ($($extension:ident $steps:expr;)*) => {
        $(
            #[test]
            fn $extension() {
                let (mut twins, steps): (_, fn(&mut Twins)) = (Twins::new(stringify!($extension)), $steps);
                steps(&mut twins);
                twins.finish();
            }
        )*

        #[test]
        fn no_shipped_extension_is_left_out() {
            let folders = std::fs::read_dir(repository("extensions")).unwrap().map(Result::unwrap);
            let shipped = folders.filter(|folder| folder.path().join("lib.rs").exists());
            let shipped: BTreeSet<_> = shipped.map(|folder| folder.file_name()).collect();
            assert_eq!(shipped, [$(stringify!($extension).into()),*].into());
        }
    };
}

alike! {
    aggregate |twins| {
        (1..=4).for_each(|key| twins.put(words(&[key]), [10 * key as u8, 1]));
        twins.put("list", words(&[1, 2, 3, 4, 5, 1]));
        assert_eq!(twins.call("sum", "list"), Ok(words(&[110])));
        assert_eq!(twins.call("multisum", "\x08list"), Ok(words(&[110])));
        twins.run("sum absent => error: no such list");
    };
    basic |twins| {
        let value: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
        twins.call("put", [b"\x03\0key", &value[..]].concat()).unwrap();
        assert!(twins.call("get", "key") == Ok(value));
        twins.run("echo a b => a b\n get absent => error: no such key");
    };
    bcrypt |twins| twins.run("
        set ann $2a$05$CCCCCCCCCCCCCCCCCCCCC. U*U => $2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW
        check ann U*U => 1
        check ann U*V => 0");
    classify |twins| {
        let (half, one) = (0.5f32.to_bits(), 1f32.to_bits());
        let about = |key: &[u8]| [&halves(&[one; 25]), key].concat();
        twins.put("weights", halves(&[(-0.125f32).to_bits(); 26]));
        let reply = twins.call("logistic", about(b"weights")).unwrap();
        let probability = f32::from_le_bytes(reply.try_into().unwrap());
        assert!((probability - 1.0 / (1.0 + 3.25f32.exp())).abs() < 1e-6, "{probability}");
        for (key, threshold) in [(1, half), (2, one), (3, one)] {
            twins.put(words(&[key]), halves(&[3, threshold, 1, 2, 25, 0, 7, 0, 25, 0, 9, 0]));
        }
        twins.put("forest", words(&[1, 2, 3]));
        assert_eq!(twins.call("tree", about(&words(&[1]))), Ok(halves(&[9])));
        assert_eq!(twins.call("forest", about(b"forest")), Ok(halves(&[7])));
    };
    counter |twins| twins.run("
        add n 5 => 5
        add n -7 => -2
        add n x => error: invalid digit found in string
        get n => -2");
    economy |twins| twins.run("
        open 0 200 10 =>
        transfer 1 2 7 => 3 17
        transfer 1 2 7 => error: insufficient funds
        balance 2 => 17
        total 0 200 => 2000");
    friends |twins| twins.run("
        add a b => 1
        add b a => 0
        add b c => 1
        add b d => 1
        count b => 3
        mutual a c => 1
        reach a => 2");
    json_patch |twins| twins.run(r#"
        apply d [{"op":"add","path":"","value":{"a":[1.5,"é"]}}] => {"a":[1.5,"é"]}
        apply d [{"op":"remove","path":"/a"},{"op":"remove","path":"/a"}] => error: operation 1: there is nothing at "/a"
        apply d [{"op":"move","from":"/a/0","path":"/b"}] => {"a":["é"],"b":1.5}
        apply d [ => error: EOF while parsing a list at line 1 column 1"#);
    leaderboard |twins| twins.run("
        add b ann 5 => 5
        add b bob 7 => 7
        add b cat -1 => -1
        add b ann 3 => 8
        rank b bob => 2 7
        remove b bob => 1
        top b 0 9 => ann 8;cat -1;");
    limiter |twins| {
        twins.run("hit k 2 3600000 => allowed 1\n hit k 2 3600000 => allowed 0");
        // The wait depends on when each side asks.
        for (client, _, at) in &mut twins.sides {
            assert!(client.call_with("limiter.hit", b"k 2 3600000", *at).unwrap().starts_with(b"denied "));
        }
    };
    lock |twins| twins.run("
        acquire l 3600000 => 1
        acquire l 3600000 => 0
        renew l 1 3600000 => 1
        release l 1 => 1
        acquire l 3600000 => 2
        release l 1 => 0");
    queue |twins| twins.run("
        push q 3600000 later => 1
        push q 0 right now => 2
        take q 3600000 => 2 right now
        take q 3600000 =>
        ack q 2 => 1
        len q => 1");
    tao |twins| {
        assert_eq!(twins.call("obj_add", words(&[5, 50])), Ok(words(&[1])));
        twins.call("obj_update", words(&[1, 51])).unwrap();
        assert_eq!(twins.call("obj_get", words(&[1])), Ok(words(&[5, 51])));
        assert_eq!(twins.call("obj_delete", words(&[1])), Ok(words(&[1])));
        // More than one node's worth.
        for id2 in 0..80 {
            twins.call("assoc_add", words(&[1, 2, id2, 100 + id2, 7])).unwrap();
        }
        assert_eq!(twins.call("assoc_delete", words(&[1, 2, 40])), Ok(words(&[1])));
        assert_eq!(twins.call("assoc_count", words(&[1, 2])), Ok(words(&[79])));
        let listing = |id2s: &[u64]| Ok(id2s.iter().flat_map(|id2| words(&[*id2, 100 + id2, 8, 7])).collect());
        assert_eq!(twins.call("assoc_get", words(&[1, 2, 3, 40, 41])), listing(&[3, 41]));
        let all: Vec<_> = (0..79).rev().filter(|id2| *id2 != 40).collect();
        assert_eq!(twins.call("assoc_range", words(&[1, 2, 1, 100])), listing(&all));
        assert_eq!(twins.call("assoc_time_range", words(&[1, 2, 141, 138, 9])), listing(&[41, 39, 38]));
    };
    tree |twins| {
        twins.put(words(&[1]), words(&[0, 0, 2, 50, 3]));
        twins.put(words(&[3]), words(&[1, 50, 500, 60, 600]));
        assert_eq!(twins.call("find", words(&[1, 60])), Ok(words(&[600])));
        twins.put("a", "b");
        twins.put("b", "a");
        twins.call("walk", [&halves(&[3, 100_000])[..], b"a"].concat()).unwrap();
    };
}
