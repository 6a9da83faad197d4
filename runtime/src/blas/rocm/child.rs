//! Runs [`trial::serve`] in a process of its own, whatever program this code is a part of.
//!
//! HIP does not survive `fork`, and a library has no executable of its own. So the running program is
//! started anew, and a constructor of ours does the work and exits before `main`. If we are in a shared
//! library, such as a Python extension, that is preloaded into the program, whose symbols it may need.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::trial;

/// The variable that holds a child's time limit in seconds, a space, and its request.
const REQUEST: &str = "WAVEFUSE_TRIAL_REQUEST";
/// What tells our lines from the libraries'.
const MARK: &str = "wavefuse trial: ";

/// Constructors run by rising number, and those of applications have 101 and up.
#[used]
#[unsafe(link_section = ".init_array.00100")]
static CONSTRUCTOR: extern "C" fn() = take_over;
static HAS_CONSTRUCTED: AtomicBool = AtomicBool::new(false);

extern "C" fn take_over() {
    HAS_CONSTRUCTED.store(true, Ordering::Relaxed);
    let Ok(request) = env::var(REQUEST) else { return };
    // A privileged program must not load libraries that its caller names.
    if let (false, Some((seconds, request))) = (is_privileged(), request.split_once(' ')) {
        // SAFETY: these set plain properties of this process.
        unsafe {
            // The kernel ignores the limit when it pipes dumps to a program; ROCm's own dumps heed only it.
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::prctl(libc::PR_SET_DUMPABLE, 0_u64);
            // The parent keeps the time, unless it dies first.
            libc::signal(libc::SIGALRM, libc::SIG_DFL);
            libc::alarm(seconds.parse::<u32>().unwrap_or(0).saturating_add(5));
        }
        trial::serve(request, &|message| println!("\n{MARK}{message}"));
    }
    // SAFETY: it ends the process, without the exit handlers of a program that never began.
    unsafe { libc::_exit(0) }
}

fn is_privileged() -> bool {
    // SAFETY: it reads a number that the kernel gave this process.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// What a child did.
#[derive(Default)]
pub struct Outcome {
    /// The last message that it sent.
    pub message: Option<String>,
    /// The last other line that it printed.
    pub last_words: Option<String>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// Whether it was ended for taking too long.
    pub is_late: bool,
}

/// Starts a child with these further variables, and waits for its end. None of its output is shown.
pub fn run(request: &str, variables: &[(&str, &OsStr)], limit_s: u32) -> io::Result<Outcome> {
    let (output, writer) = io::pipe()?;
    let mut child = (command()?.envs(variables.iter().copied()))
        .env(REQUEST, format!("{limit_s} {request}"))
        .stdout(writer.try_clone()?)
        .stderr(writer)
        // Keeps the terminal's signals from it.
        .process_group(0)
        .spawn()?;
    let (sender, lines) = mpsc::sync_channel(0);
    thread::Builder::new().spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
    })?;

    let (mut outcome, deadline) = (Outcome::default(), Instant::now() + Duration::from_secs(limit_s.into()));
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match lines.recv_timeout(left) {
            Ok(line) => match String::from_utf8_lossy(&line).trim() {
                "" => {}
                line => match line.strip_prefix(MARK) {
                    Some(message) => outcome.message = Some(message.into()),
                    None => outcome.last_words = Some(line.chars().take(300).collect()),
                },
            },
            Err(RecvTimeoutError::Timeout) => break,
            // There is no status if the application reaps children itself, or ignores them.
            Err(RecvTimeoutError::Disconnected) => {
                return Ok(Outcome {
                    signal: child.wait().ok().and_then(|status| status.signal()),
                    ..outcome
                });
            }
        }
    }
    _ = child.kill();
    // A process that waits for a stuck GPU may take long to die.
    _ = thread::Builder::new().spawn(move || child.wait());
    Ok(Outcome { is_late: true, ..outcome })
}

/// A command that is sure to reach [`take_over`] if it reaches any code of the program.
fn command() -> io::Result<Command> {
    // The use also keeps a linker from leaving the constructor behind in a static library.
    let constructor = *std::hint::black_box(&CONSTRUCTOR) as usize;
    if is_privileged() || !HAS_CONSTRUCTED.load(Ordering::Relaxed) {
        return Err(io::Error::other("this program is privileged, or does not run constructors"));
    }
    // The link leads to the running program even if its file was replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("wavefuse-trial").stdin(Stdio::null());
    let ours = mapped_file(constructor)?;
    if ours == fs::read_link("/proc/self/exe")? {
        return Ok(command);
    }
    // The loader skips a preload that it cannot open, and `main` would run. So the child also gets the
    // open file, as its input. The path comes first, as the library may find others relative to it.
    let file = File::open(&ours)?;
    if mapped_file(constructor)? != ours {
        return Err(io::Error::other(format!("{} was replaced", ours.display())));
    }
    let is_one_word = !ours.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    let mut preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    preloads.extend([
        " ".into(),
        if is_one_word { ours.into() } else { OsString::new() },
        " /proc/self/fd/0".into(),
    ]);
    command.env("LD_PRELOAD", preloads).stdin(file);
    Ok(command)
}

/// The file at an address. The kernel adds " (deleted)" to the name of one that is gone or replaced.
fn mapped_file(address: usize) -> io::Result<PathBuf> {
    let file = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(OsStr::from_bytes(fields.nth(4)?.trim_ascii_start()).into())
    };
    let maps = fs::read("/proc/self/maps")?;
    maps.split(|&byte| byte == b'\n').find_map(file).ok_or_else(|| io::Error::other("our code is in no file"))
}
