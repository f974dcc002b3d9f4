//! ACPI's fixed hardware: the timer and the power button (ACPI 6.5, sections 4.8 and 5.2.9).
#![allow(unsafe_code)]

use super::{clock, port};

const HEADER_BYTES: usize = 36;
const POWER_BUTTON: u16 = 1 << 8;
const SCI_ENABLED: u16 = 1;

/// What the FADT says. A port of 0 is absent.
#[derive(Clone, Copy, Default)]
pub struct Acpi {
    smi_port: u16,
    smi_enable: u8,
    status_port: u16,
    enable_port: u16,
    control_port: u16,
    timer_port: u16,
}

impl Acpi {
    /// # Safety
    /// `rsdp` must be the firmware's root pointer, and the firmware's page tables still in use.
    pub unsafe fn find(rsdp: u64) -> Self {
        // SAFETY: addresses come only from the firmware's tables, which it maps one to one.
        let bytes = |at: u64, len| unsafe { core::slice::from_raw_parts(at as *const u8, len) };
        let table = |at| bytes(at, number(bytes(at + 4, 4)) as usize);
        let (at, width) = if bytes(rsdp, 20)[15] >= 2 { (24, 8) } else { (16, 4) };
        let entries = table(number(bytes(rsdp + at, width)))[HEADER_BYTES..].chunks_exact(width);
        let mut tables = entries.map(|entry| table(number(entry)));
        let Some(fadt) = tables.find(|table| table.starts_with(b"FACP") && table.len() >= 92)
        else {
            return Self::default();
        };
        let port = |at: usize| number(&fadt[at..at + 4]) as u16;
        Self {
            smi_port: port(48),
            smi_enable: fadt[52],
            status_port: port(56),
            enable_port: port(56) + u16::from(fadt[88] / 2),
            control_port: port(64),
            timer_port: port(76),
        }
    }

    /// The port of the 3.579545 MHz timer.
    pub fn timer_port(&self) -> Option<u16> {
        Some(self.timer_port).filter(|&port| port != 0)
    }

    /// Takes the power button over from the firmware, which would cut the power at once.
    pub fn claim_power_button(&self) {
        if self.status_port == 0 || self.control_port == 0 {
            return;
        }
        let ours = || port::read::<u16>(self.control_port) & SCI_ENABLED != 0;
        if !ours() && self.smi_port != 0 {
            port::write(self.smi_port, self.smi_enable);
            let deadline_ns = clock::now_ns() + 1_000_000_000;
            while !ours() && clock::now_ns() < deadline_ns {}
        }
        port::write(self.status_port, POWER_BUTTON);
        port::write(self.enable_port, POWER_BUTTON);
    }

    /// Whether the button was pressed since the last call. Its interrupt stays masked.
    pub fn power_button_pressed(&self) -> bool {
        let pressed =
            self.status_port != 0 && port::read::<u16>(self.status_port) & POWER_BUTTON != 0;
        if pressed {
            port::write(self.status_port, POWER_BUTTON);
        }
        pressed
    }
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
