//! The serial console, on COM1. Hermit has set the port up.

use core::fmt::{self, Write};

use spin::Mutex;

use crate::machine::port;

const DATA: u16 = 0x3f8;
const STATUS: u16 = DATA + 5;
const CAN_SEND: u8 = 1 << 5;
/// A console that nobody drains loses bytes, rather than stopping the server.
const POLLS_MAX: usize = 1_000_000;

/// Prints one line.
macro_rules! say {
    ($($text:tt)*) => { $crate::console::line(format_args!($($text)*)) };
}

pub fn line(text: fmt::Arguments<'_>) {
    static PORT: Mutex<Serial> = Mutex::new(Serial);
    let _ = writeln!(PORT.lock(), "{text}");
}

/// The port itself. Only a crash uses it without the lock.
pub struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let send = |byte: u8| {
            (0..POLLS_MAX).find(|_| port::read::<u8>(STATUS) & CAN_SEND != 0);
            port::write(DATA, byte);
        };
        for byte in text.bytes() {
            if byte == b'\n' {
                send(b'\r');
            }
            send(byte);
        }
        Ok(())
    }
}
