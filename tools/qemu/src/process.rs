//! A child process that cannot outlive its parent.
#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc;

/// A child that is killed when this value is dropped, or when this process dies in any way.
///
/// It has a process group of its own, so Ctrl-C reaches only the parent, which can then shut the
/// child down in good order.
#[derive(Debug)]
pub struct TiedChild {
    child: Child,
    _keeper: mpsc::Sender<()>,
}

impl TiedChild {
    /// Starts `command`.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let parent = std::process::id();
        let tie = move || {
            // SAFETY: both are plain system calls without pointer arguments.
            let (status, parent_now) =
                unsafe { (libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL), libc::getppid()) };
            match status {
                0 if parent_now.cast_unsigned() == parent => Ok(()),
                0 => Err(io::Error::from_raw_os_error(libc::ESRCH)),
                _ => Err(io::Error::last_os_error()),
            }
        };
        // SAFETY: `tie` makes only async-signal-safe calls and does not allocate.
        unsafe { command.process_group(0).pre_exec(tie) };

        // Linux sends the death signal when the forking *thread* ends, so a thread that lives as
        // long as this value does the forking.
        let (keeper, dropped) = mpsc::channel::<()>();
        let (report, spawned) = mpsc::channel();
        std::thread::Builder::new().name("child keeper".into()).spawn(move || {
            let child = command.spawn();
            // `command` holds the child's ends of any pipes open.
            drop(command);
            let _ = report.send(child);
            let _ = dropped.recv();
        })?;
        let child = spawned.recv().map_err(io::Error::other)??;
        Ok(Self { child, _keeper: keeper })
    }

    /// Sends a signal, such as `libc::SIGTERM`, unless the child has already ended.
    pub fn signal(&mut self, signal: i32) -> io::Result<()> {
        if self.child.try_wait()?.is_some() {
            return Ok(());
        }
        // SAFETY: no pointers. The child has not been reaped, so its id is still its own.
        match unsafe { libc::kill(self.child.id().cast_signed(), signal) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Deref for TiedChild {
    type Target = Child;
    fn deref(&self) -> &Child {
        &self.child
    }
}

impl DerefMut for TiedChild {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for TiedChild {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::process::Stdio;

    #[test]
    fn a_child_outlives_the_thread_that_started_it_but_not_its_handle() {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = std::thread::spawn(|| TiedChild::spawn(cat)).join().unwrap().unwrap();
        let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        input.write_all(b"x").unwrap();
        output.read_exact(&mut [0]).unwrap();
        drop(child);
        assert_eq!(output.read(&mut [0]).unwrap(), 0);
    }
}
