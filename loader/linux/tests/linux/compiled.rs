//! Extensions from the real builder and SDK.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::LazyLock;

use skelf_builder::{Builder, Source};
use skelf_loader::{Artifact, Bounds, Fault, Program, Runner, Step, Stop, public_key};
use skelf_loader_linux::Linux;

use crate::elf::{DONE, Elf};
use crate::store::{ROOMY, Store, TIGHT};

static GUEST: LazyLock<Program> = LazyLock::new(|| {
    let source = Source::single("guest", include_str!("guest.rs")).unwrap();
    let built = Builder::new().and_then(|builder| builder.build(&source, &[1; 32]));
    let bytes = built.unwrap_or_else(|error| panic!("{error}"));
    Program::load(&Artifact::verify(&bytes, &[public_key(&[1; 32])]).unwrap(), &Linux).unwrap()
});

thread_local! {
    /// This thread's calls of the allocator, and the bytes that it holds.
    static ALLOCATED: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and leaves the work to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED
            .with(|all| all.update(|(calls, bytes)| (calls + 1, bytes + layout.size() as isize)));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATED.with(|all| all.update(|(calls, bytes)| (calls, bytes - layout.size() as isize)));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

fn ending(function: &str, args: &str) -> Step {
    Store::new(args).run(&GUEST, function, ROOMY).0
}

#[test]
fn a_panic_gives_its_file_line_and_message_cut_at_a_character() {
    let expected = "the extension panicked at guest.rs:9: bad éé";
    assert_eq!(
        Store::new("ab").run(&GUEST, "panics", ROOMY),
        (Step::Stopped(Fault::Panic), expected.into())
    );
    let (_, long) = Store::new([0; 5000]).run(&GUEST, "panics", ROOMY);
    assert!(long.len() < 1100 && long.ends_with('é'), "{long}");
}

#[test]
fn an_application_error_is_its_text() {
    let failed = Store::new("300").run(&GUEST, "fails", ROOMY);
    assert_eq!(failed, (Step::Failed, "number too large to fit in target type".into()));
}

#[test]
fn each_misbehaviour_has_its_own_fault() {
    assert_eq!(ending("recurses", ""), Step::Stopped(Fault::StackOverflow));
    assert_eq!(
        ending("recurses", "in frames larger than the guard"),
        Step::Stopped(Fault::StackOverflow)
    );
    assert_eq!(ending("floods", ""), Step::Stopped(Fault::Host(Stop::ReplyTooLarge)));
    for args in ["100 1000000 1000000", "1000000 5 5", "1000000000000 1 1"] {
        assert_eq!(ending("allocates", args), Step::Stopped(Fault::ArenaExhausted));
    }
    for always_yield in [false, true] {
        let mut store = Store::default();
        store.always_yield = always_yield;
        assert_eq!(store.run(&GUEST, "sleeps", ROOMY).0, Step::Stopped(Fault::NeverWakes));
    }
    for _ in 0..20 {
        assert_eq!(Store::new("a").run(&GUEST, "spins", TIGHT).0, Step::Stopped(Fault::Overrun));
    }
}

#[test]
fn freed_memory_is_used_again() {
    let bounds = Bounds { arena_bytes: 512 << 10, ..ROOMY };
    for args in ["1 100000 9", "2048 5000 9", "2049 5000 9", "100000 200 3"] {
        assert_eq!(Store::new(args).run(&GUEST, "allocates", bounds), (Step::Done, String::new()));
    }
}

#[test]
fn small_blocks_of_strict_alignment_are_aligned_apart_and_used_again() {
    let bounds = Bounds { arena_bytes: 128 << 10, ..ROOMY };
    assert_eq!(Store::default().run(&GUEST, "aligns", bounds), (Step::Done, String::new()));
}

#[test]
fn interleaved_invocations_keep_their_own_state() {
    let mut runner = Runner::new(&Linux).unwrap();
    let function = GUEST.function("computes").unwrap();
    let mut calls = [(); 3].map(|()| (runner.start(&GUEST, function, ROOMY), Store::default()));
    for round in 0..=2001 {
        for (invocation, store) in &mut calls {
            store.always_yield = true;
            let expected = if round < 2000 { Step::Yielded } else { Step::Done };
            assert_eq!(runner.poll(&GUEST, invocation, store), expected);
        }
    }
    for (_, store) in calls {
        assert_eq!(String::from_utf8(store.reply).unwrap(), "true 1 1.0 2000");
    }
}

#[test]
fn reads_wait_once_for_each_round_trip_and_survive_later_writes() {
    let odd = |len: usize| {
        let bytes: &[u8] = vec![b'x'; len + 2].leak();
        &bytes[1 - bytes.as_ptr().addr() % 2..][..len]
    };
    let mut store = Store::default();
    store.args = odd(2000);
    store.records = [("a", odd(2)), ("b", b"B"), ("c", b"")].map(|(k, v)| (k.into(), v)).into();
    store.remote = ["a", "b", "absent", "c"].map(Vec::from).into();

    assert_eq!(store.run(&GUEST, "reads", ROOMY), (Step::Done, String::new()));
    assert_eq!(store.pauses, [Step::Waiting; 2]);
    assert_eq!(
        str::from_utf8(&store.reply).unwrap(),
        r#"ReadBuf("xx") [Some(ReadBuf("B")), None, Some(ReadBuf(""))] [true, true] 2000"#
    );
    assert_eq!(store.logs, ["7 Some(9000) true"]);
    assert_eq!(Vec::from_iter(store.records.into_values()), [&[0, 1, 0][..], b""]);
    assert!(store.drafts.is_empty());
}

#[test]
fn an_arena_holds_nothing_of_an_earlier_invocation() {
    let mut runner = Runner::new(&Linux).unwrap();
    for size in [16u32, 2048, 100_000] {
        let args = format!("{size} 20 20");
        assert_eq!(Store::new(args).run_on(&mut runner, &GUEST, "allocates", ROOMY).0, Step::Done);
        // Replies with blocks as the arena gives them: resp(arena_alloc(size, 1), size).
        let mut elf = Elf::new();
        for _ in 0..8 {
            elf = elf.code(&[0xbf]).code(&size.to_le_bytes()).code(&[0xbe, 1, 0, 0, 0]);
            elf = elf.call("skelf_arena_alloc").code(&[0x48, 0x89, 0xc7, 0xbe]);
            elf = elf.code(&size.to_le_bytes()).call("skelf_resp");
        }
        let (program, mut store) = (elf.code(DONE).load().unwrap(), Store::default());
        assert_eq!(store.run_on(&mut runner, &program, "f", ROOMY).0, Step::Done);
        assert!(store.reply == vec![0; 8 * size as usize], "old bytes in a block of {size}");
    }
}

#[test]
fn once_warm_neither_calls_nor_faults_allocate() {
    let mut runner = Runner::new(&Linux).unwrap();
    let calls = [
        ("allocates", "30000 40 8"),
        ("panics", "a"),
        ("fails", ""),
        ("recurses", ""),
        ("sleeps", ""),
    ];
    let mut calls = calls.map(|(name, args)| (GUEST.function(name).unwrap(), Store::new(args)));
    let mut round = || {
        for (function, store) in &mut calls {
            let mut invocation = runner.start(&GUEST, *function, ROOMY);
            assert_ne!(runner.poll(&GUEST, &mut invocation, store), Step::Yielded);
            runner.recycle(invocation);
        }
    };
    round();
    let before = ALLOCATED.get();
    (0..500).for_each(|_| round());
    assert_eq!(ALLOCATED.get(), before);
}
