//! Keeps the process alive when a mapped file is cut short, as `cp` does before it writes.
//!
//! To read a page past the end of a mapped file raises SIGBUS, on whichever thread runs the kernel that reads it.
//! The handler puts zeros in the place of the mapping and marks its file as changed. The work then runs to its
//! end, where the file's watch fails it. Any other SIGBUS goes where it went before.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use libc::{SIGBUS, siginfo_t};

use super::mapping;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What the process did on SIGBUS before the handler was installed.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Installs the handler, once in a process.
pub fn install_handler() {
    PREVIOUS.get_or_init(|| {
        // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO calls for.
        unsafe {
            let (mut ours, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
            ours.sa_sigaction = handle as Handler as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(SIGBUS, &ours, &mut previous);
            previous
        }
    });
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, which has an address if its code is BUS_ADRERR.
    let address = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr().addr()) };
    if let Some((range, watch)) = address.and_then(mapping::find) {
        watch.mark_changed();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is a mapping of ours, which the interrupted code is reading and so keeps alive.
        let zeros = unsafe { libc::mmap(range.start as _, range.len(), libc::PROT_READ, flags, -1, 0) };
        if zeros != libc::MAP_FAILED {
            return;
        }
    }
    // SAFETY: these are the arguments with which the kernel called us.
    unsafe { pass_on(signal, info, context) }
}

/// Does what the process would have done without our handler.
///
/// # Safety
/// The arguments must be those of a signal handler that is running.
unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let previous = PREVIOUS.get().filter(|it| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction));
    // SAFETY: an action's flags say which of the two signatures its handler has. `signal` and `raise` may be
    // called in a handler.
    unsafe {
        match previous.map(|it| (ptr::with_exposed_provenance::<()>(it.sa_sigaction), it.sa_flags)) {
            Some((handler, flags)) if flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<*const (), Handler>(handler)(signal, info, context);
            }
            Some((handler, _)) => mem::transmute::<*const (), extern "C" fn(c_int)>(handler)(signal),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
