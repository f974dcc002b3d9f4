//! Interrupts and faults. Every vector switches stacks, so the red zone and an overflowed stack
//! are both safe. Handlers neither lock nor allocate.
#![allow(unsafe_code)]

use alloc::boxed::Box;

use spin::Once;
use x86_64::VirtAddr;
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::segmentation::{CS, SS, Segment};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::{Entry, HandlerFunc};
use x86_64::structures::tss::TaskStateSegment;

use super::{apic, cores};
use crate::{memory, watchdog};

const EXCEPTIONS: u64 = 32;
const ENTRY_BYTES: u64 = 16;
const STACK_BYTES: usize = 32 << 10;
/// The vector that Hermit gave the APIC for spurious interrupts, which take no acknowledgement.
const SPURIOUS: u64 = 127;
/// The NMI, the double fault and the machine check can arrive inside any other handler.
const UNMASKABLE: [u64; 3] = [2, 8, 18];

/// The interrupts that the kernel asks for.
#[derive(Clone, Copy)]
pub enum Vector {
    /// From a device or another core: ends this core's sleep.
    Wake = 0x90,
    /// This core's timer.
    Timer = 0xa0,
    /// From the watchdog: stop the running extension.
    Stop = 0xb0,
    /// Page tables changed.
    Flush = 0xc0,
}

/// The interrupted code's registers. It resumes with whatever a handler leaves here.
#[repr(C)]
pub struct Frame {
    r15_to_r8: [u64; 8],
    pub rbp: u64,
    rdi_to_rax: [u64; 6],
    pub vector: u64,
    pub error_code: u64,
    pub rip: u64,
    cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    ss: u64,
}

core::arch::global_asm!(include_str!("interrupts.s"), dispatch = sym dispatch, options(att_syntax));

unsafe extern "C" {
    fn skelf_interrupt_entries();
}

extern "C" fn dispatch(frame: &mut Frame) {
    match frame.vector {
        vector if UNMASKABLE.contains(&vector) => crate::crash::fault(frame),
        ..EXCEPTIONS => return watchdog::on_fault(frame),
        SPURIOUS => return,
        vector if vector == Vector::Timer as u64 => {
            watchdog::on_timer(frame);
            cores::on_timer();
        }
        vector if vector == Vector::Stop as u64 => watchdog::on_stop(frame),
        vector if vector == Vector::Flush as u64 => cores::on_flush(),
        _ => cores::on_wake(),
    }
    apic::end_of_interrupt();
}

/// Replaces Hermit's descriptor tables on the running core. Interrupts must be off.
pub fn install() {
    static TABLE: Once<[Entry<HandlerFunc>; 256]> = Once::new();
    let mut tss = TaskStateSegment::new();
    for index in 0..3 {
        let stack = memory::stack(STACK_BYTES).expect("memory for an interrupt stack");
        tss.interrupt_stack_table[index] = VirtAddr::new(stack.end as u64);
    }
    let gdt: &mut GlobalDescriptorTable = Box::leak(Box::default());
    let code = gdt.append(Descriptor::kernel_code_segment());
    let data = gdt.append(Descriptor::kernel_data_segment());
    let task = gdt.append(Descriptor::tss_segment(Box::leak(Box::new(tss))));
    gdt.load();
    // SAFETY: the selectors name entries of the table just loaded, which lives for good.
    unsafe {
        CS::set_reg(code);
        SS::set_reg(data);
        load_tss(task);
    }
    let table = TABLE.call_once(|| core::array::from_fn(|vector| gate(vector as u64)));
    let limit = size_of_val(table) as u16 - 1;
    // SAFETY: the table is static and has a gate for every vector.
    unsafe { lidt(&DescriptorTablePointer { limit, base: VirtAddr::from_ptr(table) }) };
}

fn gate(vector: u64) -> Entry<HandlerFunc> {
    let stack = if UNMASKABLE.contains(&vector) { 2 } else { u16::from(vector < EXCEPTIONS) };
    let address = skelf_interrupt_entries as *const () as u64 + vector * ENTRY_BYTES;
    let mut gate = Entry::missing();
    // SAFETY: the address is this vector's entry, and `install` gives every core three stacks.
    unsafe { gate.set_handler_addr(VirtAddr::new(address)).set_stack_index(stack) };
    gate
}
