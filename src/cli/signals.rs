//! Ctrl-C, SIGTERM and a hangup end the command as they would any other, but remove its temporary files first.

use std::ffi::c_int;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use wavefuse_runtime::remove_temporary_files_and;

/// Starts the thread that waits for them. If it cannot be started, they keep their usual effect.
pub fn watch() {
    let (sender, is_watching) = std::sync::mpsc::channel::<()>();
    _ = std::thread::Builder::new().spawn(move || {
        let signals = Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&it| !is_ignored(it)));
        drop(sender);
        if let Ok(mut signals) = signals
            && let Some(signal) = signals.forever().next()
        {
            remove_temporary_files_and(|| _ = emulate_default_handler(signal));
        }
    });
    _ = is_watching.recv();
}

/// `nohup` and a script's `&` start a command with a signal ignored, and it must stay so.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills in the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
