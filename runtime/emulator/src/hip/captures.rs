//! HIP's functions that capture a stream's work as a graph, and what other calls may not do meanwhile.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::graphs::new_graph;
use super::streams::stream;
use super::{Handle, Output, Status, call, current_device, output, require};
use crate::device::lock;
use crate::stream::Command;

/// The first and the last mode of capture. The thread-local one lies between.
const GLOBAL: i32 = 0;
const RELAXED: i32 = 2;

/// By the handle of the stream.
static CAPTURES: Mutex<BTreeMap<Handle, Capture>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// Which captures forbid this thread to allocate, free and wait.
    static THREAD_MODE: Cell<i32> = const { Cell::new(GLOBAL) };
}

struct Capture {
    ordinal: i32,
    thread: ThreadId,
    mode: i32,
    /// Whether the null stream waits for its stream.
    is_blocking: bool,
    /// Nothing once a forbidden call has spoiled it.
    commands: Option<Vec<Command>>,
    /// As in HIP, a spoiled capture outlasts its end: the stream refuses work until another one begins.
    has_ended: bool,
}

/// Keeps the command if the stream is being captured, and else gives it back.
pub fn capture(stream: Handle, command: Command) -> Result<Option<Command>, Status> {
    let mut captures = lock(&CAPTURES);
    let Some(capture) = captures.get_mut(&stream) else { return Ok(Some(command)) };
    let commands = capture.commands.as_mut().ok_or(Status::StreamCaptureInvalidated)?;
    // A captured event only orders streams, and gets no time.
    commands.extend(Some(command).filter(|command| !matches!(command, Command::Record(_))));
    Ok(None)
}

/// For calls that allocate, free or wait: they fail, and spoil the captures that forbid them.
pub fn refuse_while_capturing() -> Result<(), Status> {
    let (ordinal, thread) = (current_device()?.ordinal, thread::current().id());
    spoil(Status::StreamCaptureUnsupported, |_, capture| match (THREAD_MODE.get(), capture.mode) {
        _ if capture.has_ended => false,
        (RELAXED, _) | (_, RELAXED) => false,
        (GLOBAL, GLOBAL) => capture.ordinal == ordinal || capture.thread == thread,
        _ => capture.thread == thread,
    })
}

/// For calls that involve the whole device: they spoil the captures of every thread, in every mode.
pub fn refuse_beside_any_capture(status: Status) -> Result<(), Status> {
    let ordinal = current_device()?.ordinal;
    spoil(status, |_, capture| capture.ordinal == ordinal && !capture.has_ended)
}

pub fn refuse_to_wait_for(stream: Handle) -> Result<(), Status> {
    spoil(Status::StreamCaptureUnsupported, |handle, _| handle == stream)?;
    if stream == 0 { Ok(()) } else { refuse_while_capturing() }
}

fn spoil(status: Status, applies: impl Fn(Handle, &Capture) -> bool) -> Result<(), Status> {
    let mut outcome = Ok(());
    for (_, capture) in lock(&CAPTURES).iter_mut().filter(|(handle, capture)| applies(**handle, capture)) {
        (capture.commands, outcome) = (None, Err(status));
    }
    outcome
}

pub fn abandon_capture(stream: Handle) {
    lock(&CAPTURES).remove(&stream);
}

pub extern "C" fn stream_begin_capture(handle: Handle, mode: i32) -> i32 {
    call("hipStreamBeginCapture", || {
        let (device, stream) = stream(handle)?;
        let (ordinal, is_blocking) = (device.ordinal, Arc::ptr_eq(&stream, &device.default_stream));
        require(handle != 0, Status::StreamCaptureUnsupported)?;
        require((GLOBAL..=RELAXED).contains(&mode), Status::InvalidValue)?;
        let mut captures = lock(&CAPTURES);
        require(captures.get(&handle).is_none_or(|capture| capture.has_ended), Status::IllegalState)?;
        let thread = thread::current().id();
        captures.insert(
            handle,
            Capture { ordinal, thread, mode, is_blocking, commands: Some(Vec::new()), has_ended: false },
        );
        Ok(())
    })
}

/// It is in no log of calls and is never made to fail, as it only swaps a variable of the thread.
pub extern "C" fn thread_exchange_stream_capture_mode(mode: Option<&mut i32>) -> i32 {
    let Some(mode) = mode.filter(|mode| (GLOBAL..=RELAXED).contains(&**mode)) else {
        return Status::InvalidValue as i32;
    };
    *mode = THREAD_MODE.replace(*mode);
    Status::Success as i32
}

pub extern "C" fn stream_is_capturing(handle: Handle, status: Output<i32>) -> i32 {
    const NONE: i32 = 0;
    const ACTIVE: i32 = 1;
    const INVALIDATED: i32 = 2;
    let look_up = || {
        let (ordinal, captures) = (stream(handle)?.0.ordinal, lock(&CAPTURES));
        let blocks = |capture: &Capture| {
            capture.ordinal == ordinal && capture.is_blocking && capture.commands.is_some()
        };
        require(handle != 0 || !captures.values().any(blocks), Status::StreamCaptureImplicit)?;
        Ok(captures
            .get(&handle)
            .map_or(NONE, |capture| if capture.commands.is_some() { ACTIVE } else { INVALIDATED }))
    };
    call("hipStreamIsCapturing", || output(status, look_up))
}

pub extern "C" fn stream_end_capture(handle: Handle, graph: Output<Handle>) -> i32 {
    let end = || {
        let (device, mut captures) = (stream(handle)?.0, lock(&CAPTURES));
        let capture = captures.get_mut(&handle).ok_or(Status::IllegalState)?;
        let is_own = capture.thread == thread::current().id() && !capture.has_ended;
        require(capture.mode == RELAXED || is_own, Status::StreamCaptureWrongThread)?;
        capture.has_ended = true;
        let commands = capture.commands.take().ok_or(Status::StreamCaptureInvalidated)?;
        captures.remove(&handle);
        Ok(new_graph(device, commands))
    };
    call("hipStreamEndCapture", || output(graph, end))
}
