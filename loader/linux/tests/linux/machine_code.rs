//! Faults that safe Rust cannot produce, the watchdog, and the signals of the process around it.
#![allow(unsafe_code)]

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use skelf_loader::{CpuFault, Fault, Registers, Runner, Step, Stop};
use skelf_loader_linux::Linux;

use crate::elf::{DONE, Elf};
use crate::store::{ROOMY, Store, TIGHT};

/// `jmp .`
const SPIN: &[u8] = &[0xeb, 0xfe];
const OVERRUN: Step = Step::Stopped(Fault::Overrun);

fn ending(elf: Elf) -> Step {
    Store::default().run(&elf.load().unwrap(), "f", ROOMY).0
}

#[test]
fn each_cpu_fault_ends_only_its_invocation() {
    let faults: [(&[u8], _); 7] = [
        // xor eax, eax; mov eax, [rax]
        (&[0x31, 0xc0, 0x8b, 0x00], Fault::Cpu(CpuFault::Memory)),
        // mov [rip], eax: its own code
        (&[0x89, 0x05, 0, 0, 0, 0], Fault::Cpu(CpuFault::Memory)),
        // mov [rip + 0x1000], eax: its relocated data
        (&[0x89, 0x05, 0, 0x10, 0, 0], Fault::Cpu(CpuFault::Memory)),
        // ud2
        (&[0x0f, 0x0b], Fault::Cpu(CpuFault::Instruction)),
        // xor ecx, ecx; div ecx
        (&[0x31, 0xc9, 0xf7, 0xf1], Fault::Cpu(CpuFault::Arithmetic)),
        (&[0xcc], Fault::Cpu(CpuFault::Breakpoint)),
        // call .
        (&[0xe8, 0xfb, 0xff, 0xff, 0xff], Fault::StackOverflow),
    ];
    let mut runner = Runner::new(&Linux).unwrap();
    let healthy = Elf::new().code(DONE).load().unwrap();
    for (code, fault) in faults {
        let program = Elf::new().code(code).code(DONE).load().unwrap();
        let mut store = Store::default();
        let ended = store.run_on(&mut runner, &program, "f", ROOMY);
        assert_eq!(ended, (Step::Stopped(fault), fault.to_string()));
        assert_eq!(store.run_on(&mut runner, &healthy, "f", ROOMY), (Step::Done, String::new()));
    }
}

#[test]
fn the_stack_and_the_arena_cannot_be_executed() {
    let memory = Step::Stopped(Fault::Cpu(CpuFault::Memory));
    // jmp rsp
    assert_eq!(ending(Elf::new().code(&[0xff, 0xe4])), memory);
    // jmp [rdi]: the arguments
    assert_eq!(ending(Elf::new().code(&[0xff, 0x27])), memory);
}

#[test]
fn handles_keys_and_exit_codes_are_checked() {
    let put = Elf::new().call("skelf_put").code(DONE);
    assert_eq!(ending(put), Step::Stopped(Fault::Host(Stop::BadHandle)));
    // xor edx, edx: a key of no bytes
    let get = Elf::new().code(&[0x31, 0xd2]).call("skelf_get").code(DONE);
    assert_eq!(ending(get), Step::Stopped(Fault::BadCall));
    // mov eax, 9; ret
    assert_eq!(ending(Elf::new().code(&[0xb8, 9, 0, 0, 0, 0xc3])), Step::Stopped(Fault::BadCall));
}

#[test]
fn a_store_call_has_room_at_every_depth() {
    // Calls the host, takes 512 bytes of stack, and repeats.
    let descend = [0x48, 0x81, 0xec, 0, 2, 0, 0, 0xeb, 0xf1];
    let program = Elf::new().call("skelf_now_ms").code(&descend).load().unwrap();
    let mut store = Store::default();
    store.during_call = Some(Box::new(|| _ = std::hint::black_box(&mut [0u8; 64 << 10])));
    assert_eq!(store.run(&program, "f", ROOMY).0, Step::Stopped(Fault::StackOverflow));
}

#[test]
fn an_endless_loop_is_stopped_on_whichever_thread_the_runner_moves_to() {
    let program = Elf::new().code(SPIN).load().unwrap();
    let mut runner = Runner::new(&Linux).unwrap();
    let mut spin =
        || assert_eq!(Store::default().run_on(&mut runner, &program, "f", TIGHT).0, OVERRUN);
    for _ in 0..3 {
        spin();
        thread::scope(|scope| scope.spawn(&mut spin).join().unwrap());
    }
    // Long enough for the watchdog to fall asleep, if no other test keeps it busy.
    thread::sleep(Duration::from_millis(200));
    spin();
}

#[test]
fn a_stop_waits_for_the_end_of_a_store_call() {
    let program = Elf::new().call("skelf_now_ms").code(&[0xeb, 0xf8]).load().unwrap();
    let edges = Arc::new(AtomicU32::new(0));
    let (mut store, counted) = (Store::default(), Arc::clone(&edges));
    store.during_call = Some(Box::new(move || {
        counted.fetch_add(1, SeqCst);
        (0..1_000_000).for_each(|n| _ = std::hint::black_box(n));
        counted.fetch_add(1, SeqCst);
    }));
    for _ in 0..10 {
        assert_eq!(store.run(&program, "f", TIGHT).0, OVERRUN);
        assert_eq!(edges.load(SeqCst) % 2, 0, "a call was cut off");
    }
}

#[test]
fn a_worker_that_is_not_running_is_not_a_runaway() {
    let elf = (0..60).fold(Elf::new(), |elf, _| elf.call("skelf_now_ms"));
    let mut store = Store::default();
    // A descheduled thread takes no signal either, until it runs again.
    store.during_call = Some(Box::new(|| {
        // SAFETY: the sets are initialised before use, and the thread's mask is put back.
        unsafe {
            let (mut all, mut before) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
            thread::sleep(Duration::from_millis(5));
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        }
    }));
    let bounds = skelf_loader::Bounds { budget_us: 40_000, ..ROOMY };
    assert_eq!(store.run(&elf.code(DONE).load().unwrap(), "f", bounds).0, Step::Done);
}

#[test]
fn a_slice_is_charged_once_for_each_interrupted_store_call_after_the_first() {
    let mut runner = Runner::new(&Linux).unwrap();
    for (calls, expected) in [(1, Step::Done), (3, Step::Done), (3, Step::Done), (8, OVERRUN)] {
        let elf = (0..calls).fold(Elf::new(), |elf, _| elf.call("skelf_now_ms"));
        let (mut store, watch) = (Store::default(), Arc::clone(runner.watch()));
        store.during_call = Some(Box::new(move || {
            for _ in 0..10 {
                let mut registers = Registers { rip: 1, rsp: 2 };
                // SAFETY: this is the runner's thread, in store code, where registers stay as they are.
                unsafe { watch.on_interrupt(&mut registers, ROOMY.budget_us / 4) };
                assert_eq!(registers, Registers { rip: 1, rsp: 2 });
            }
        }));
        let program = elf.code(DONE).load().unwrap();
        assert_eq!(store.run_on(&mut runner, &program, "f", ROOMY).0, expected);
    }
}

/// Runs again in a process of its own for each case, since handlers belong to the whole process.
#[test]
fn signals_that_are_not_an_extensions_reach_the_application() {
    const CASE: &str = "SKELF_SIGNAL_CASE";
    extern "C" fn exit_42(_signal: i32) {
        // SAFETY: _exit may be called from a handler.
        unsafe { libc::_exit(42) }
    }
    let Ok(case) = std::env::var(CASE) else {
        let status = |case| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            child.arg("reach_the_application").env(CASE, case).output().unwrap().status
        };
        assert_eq!(status("handled").code(), Some(42));
        assert_eq!(status("urgent").code(), Some(42));
        assert_eq!(status("unhandled").signal(), Some(libc::SIGILL));
        return;
    };
    let signal = if case == "urgent" { libc::SIGURG } else { libc::SIGILL };
    // SAFETY: the handler only exits, and the limit only keeps a core file from being written.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        if case != "unhandled" {
            libc::signal(signal, exit_42 as *const () as usize);
        }
    }
    let broken = Elf::new().code(&[0x0f, 0x0b]);
    assert_eq!(ending(broken), Step::Stopped(Fault::Cpu(CpuFault::Instruction)));
    // A fault in store code is the application's, even in the middle of a slice.
    let mut store = Store::default();
    // SAFETY: either way, the process ends here.
    store.during_call = Some(Box::new(move || unsafe {
        match signal {
            libc::SIGURG => _ = libc::pthread_kill(libc::pthread_self(), signal),
            _ => std::arch::asm!("ud2"),
        }
    }));
    let _ = store.run(&Elf::new().call("skelf_now_ms").code(DONE).load().unwrap(), "f", ROOMY);
}
