//! What the loader refuses, whoever signed it.

use skelf_loader::{LoadError, Program};

use crate::elf::{CODE, DATA, DONE, Elf, Header, PT_LOAD, SLOTS};

const RELATIVE: u64 = 8;

fn refusal(change: impl FnOnce(&mut Elf)) -> LoadError {
    let mut elf = Elf::new().code(DONE);
    change(&mut elf);
    Program::check(&elf.bytes()).unwrap_err()
}

fn malformed(change: impl FnOnce(&mut Elf)) -> &'static str {
    match refusal(change) {
        LoadError::Malformed(why) => why,
        other => panic!("refused for another reason: {other}"),
    }
}

#[test]
fn the_unchanged_example_loads() {
    let mut elf = Elf::new().code(DONE);
    elf.relocations.push([SLOTS, RELATIVE, CODE]);
    assert_eq!(elf.load().unwrap().mapped_bytes(), 0x3000);
}

#[test]
fn another_abi_version_is_refused() {
    assert_eq!(refusal(|elf| elf.abi_version = 99), LoadError::AbiVersion(99));
    assert_eq!(refusal(|elf| elf.entry = 0), LoadError::MissingExport("skelf_entry"));
}

#[test]
fn nothing_stays_writable() {
    assert_eq!(refusal(|elf| elf.headers.truncate(4)), LoadError::WritableData);
    assert_eq!(refusal(|elf| elf.headers[2].len += 8), LoadError::WritableData);
    assert_eq!(refusal(|elf| elf.headers[1].flags = 7), LoadError::WritableCode);
}

#[test]
fn thread_locals_constructors_and_libraries_are_refused() {
    let tls = |elf: &mut Elf| elf.headers.push(Header { kind: 7, ..elf.headers[2] });
    assert_eq!(refusal(tls), LoadError::ThreadLocal);
    for tag in [12, 13, 25, 26, 32] {
        assert_eq!(refusal(|elf| elf.tags.push([tag, CODE])), LoadError::Constructor);
    }
    assert_eq!(refusal(|elf| elf.tags.push([1, 1])), LoadError::Library);
}

#[test]
fn only_listed_imports_are_linked() {
    assert_eq!(refusal(|elf| elf.imports.push("write")), LoadError::Import("write".into()));
}

#[test]
fn segments_stay_in_bounds_and_apart() {
    assert!(malformed(|elf| elf.headers[1].file_len = 0x4000).contains("out of bounds"));
    assert!(malformed(|elf| elf.headers[0].len = 0x1001).contains("share a page"));
    assert!(malformed(|elf| elf.headers[0].flags = 5).contains("one code segment"));
    for len in [1 << 30, u64::MAX] {
        let far = Header { kind: PT_LOAD, flags: 4, address: 0x3000, file_len: 0, len };
        assert_eq!(refusal(|elf| elf.headers.push(far)), LoadError::TooLarge);
    }
}

#[test]
fn relocations_write_only_within_the_data_and_point_only_within_the_image() {
    for address in [0, CODE, DATA + 0x2f9, 0x10_0000, u64::MAX] {
        assert!(malformed(|elf| elf.relocations.push([address, RELATIVE, 0])).contains("outside"));
    }
    for target in [0x10_0000, u64::MAX] {
        assert!(
            malformed(|elf| elf.relocations.push([SLOTS, RELATIVE, target])).contains("points")
        );
    }
    let indirect = 37;
    assert_eq!(
        refusal(|elf| elf.relocations.push([SLOTS, indirect, CODE])),
        LoadError::Relocation(37)
    );
}

#[test]
fn system_instructions_are_refused_even_where_unreachable() {
    let instructions: &[(&str, &[u8])] = &[
        ("syscall", &[0x0f, 0x05]),
        ("sysenter", &[0x0f, 0x34]),
        ("int", &[0xcd, 0x80]),
        ("hlt", &[0xf4]),
        ("cli", &[0xfa]),
        ("iretq", &[0x48, 0xcf]),
        ("popfq", &[0x9d]),
        ("std", &[0xfd]),
        ("in", &[0xec]),
        ("outsb", &[0x6e]),
        ("wrmsr", &[0x0f, 0x30]),
        ("rdtsc", &[0x0f, 0x31]),
        ("rdtscp", &[0x0f, 0x01, 0xf9]),
        ("rdpmc", &[0x0f, 0x33]),
        ("cpuid", &[0x0f, 0xa2]),
        ("rdrand", &[0x0f, 0xc7, 0xf0]),
        ("rdpkru", &[0x0f, 0x01, 0xee]),
        ("wrpkru", &[0x0f, 0x01, 0xef]),
        ("xrstor", &[0x0f, 0xae, 0x28]),
        ("ldmxcsr", &[0x0f, 0xae, 0x10]),
        ("clflush", &[0x0f, 0xae, 0x38]),
        ("wrgsbase", &[0xf3, 0x48, 0x0f, 0xae, 0xd8]),
        ("vmcall", &[0x0f, 0x01, 0xc1]),
        ("sidt", &[0x0f, 0x01, 0x08]),
        ("jmp", &[0xff, 0x28]),             // far
        ("mov", &[0x0f, 0x22, 0xd8]),       // to cr3
        ("mov", &[0x8e, 0xd0]),             // to ss
        ("mov", &[0x65, 0x48, 0x8b, 0x00]), // through gs
        ("invalid", &[0x06]),
    ];
    for (name, bytes) in instructions {
        let expected = LoadError::Instruction { address: CODE + 3, name: (*name).into() };
        assert_eq!(refusal(|elf| elf.code.extend(*bytes)), expected);
    }
}

#[test]
fn a_jump_must_land_on_an_instruction() {
    // mov eax, 0; jmp back into its operand
    let inside = [0xb8, 0, 0, 0, 0, 0xeb, 0xfa];
    assert_eq!(refusal(|elf| elf.code = inside.into()), LoadError::Jump(CODE + 1));
    assert_eq!(refusal(|elf| elf.code = vec![0xeb, 0xf0]), LoadError::Jump(CODE - 14));
    assert_eq!(refusal(|elf| elf.entry += 1), LoadError::Jump(CODE + 1));
    assert_eq!(refusal(|elf| elf.entry = DATA), LoadError::Jump(DATA));
}
