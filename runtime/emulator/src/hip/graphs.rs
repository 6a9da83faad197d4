//! HIP's functions that capture a stream's work as a graph, and replay it.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use super::streams::{stream, submit};
use super::{Handle, Handles, Output, Status, call, current_device, output, require};
use crate::device::lock;
use crate::stream::Command;

const GLOBAL: i32 = 0;
const THREAD_LOCAL: i32 = 1;
const RELAXED: i32 = 2;

pub static GRAPHS: Handles<Arc<[Command]>> = Handles::new();
pub static EXECUTABLES: Handles<Arc<[Command]>> = Handles::new();
/// By the handle of the stream.
static CAPTURES: Mutex<BTreeMap<Handle, Capture>> = Mutex::new(BTreeMap::new());

struct Capture {
    ordinal: i32,
    thread: ThreadId,
    mode: i32,
    /// Nothing once a forbidden call has spoiled it.
    commands: Option<Vec<Command>>,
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

/// For calls that allocate or free: they fail, and spoil the captures that forbid them.
pub fn refuse_while_capturing() -> Result<(), Status> {
    let (ordinal, thread) = (current_device()?.ordinal, thread::current().id());
    spoil(|_, capture| match capture.mode {
        GLOBAL => capture.ordinal == ordinal || capture.thread == thread,
        THREAD_LOCAL => capture.thread == thread,
        _ => false,
    })
}

pub fn refuse_to_wait_for(stream: Handle) -> Result<(), Status> {
    spoil(|handle, _| handle == stream)
}

fn spoil(applies: impl Fn(Handle, &Capture) -> bool) -> Result<(), Status> {
    let mut outcome = Ok(());
    for (_, capture) in lock(&CAPTURES).iter_mut().filter(|(handle, capture)| applies(**handle, capture)) {
        (capture.commands, outcome) = (None, Err(Status::StreamCaptureUnsupported));
    }
    outcome
}

pub fn abandon_capture(stream: Handle) {
    lock(&CAPTURES).remove(&stream);
}

pub extern "C" fn stream_begin_capture(handle: Handle, mode: i32) -> i32 {
    call("hipStreamBeginCapture", || {
        let ordinal = stream(handle)?.0.ordinal;
        require(handle != 0, Status::StreamCaptureUnsupported)?;
        require((GLOBAL..=RELAXED).contains(&mode), Status::InvalidValue)?;
        let mut captures = lock(&CAPTURES);
        require(!captures.contains_key(&handle), Status::IllegalState)?;
        let thread = thread::current().id();
        captures.insert(handle, Capture { ordinal, thread, mode, commands: Some(Vec::new()) });
        Ok(())
    })
}

pub extern "C" fn stream_end_capture(handle: Handle, graph: Output<Handle>) -> i32 {
    let end = || {
        let (device, mut captures) = (stream(handle)?.0, lock(&CAPTURES));
        let Capture { thread, mode, .. } = *captures.get(&handle).ok_or(Status::IllegalState)?;
        require(mode == RELAXED || thread == thread::current().id(), Status::StreamCaptureWrongThread)?;
        let commands = captures.remove(&handle).and_then(|capture| capture.commands);
        Ok(GRAPHS.insert(device, commands.ok_or(Status::StreamCaptureInvalidated)?.into()))
    };
    call("hipStreamEndCapture", || output(graph, end))
}

pub extern "C" fn graph_instantiate(
    executable: Output<Handle>,
    graph: Handle,
    _failed_node: *mut c_void,
    _log: *mut c_char,
    _log_bytes: usize,
) -> i32 {
    call("hipGraphInstantiate", || {
        let (device, commands) = GRAPHS.get(graph).or(Err(Status::InvalidValue))?;
        output(executable, || Ok(EXECUTABLES.insert(device, commands)))
    })
}

pub extern "C" fn graph_launch(executable: Handle, handle: Handle) -> i32 {
    call("hipGraphLaunch", || {
        let (device, commands) = EXECUTABLES.get(executable).or(Err(Status::InvalidValue))?;
        require(device.ordinal == stream(handle)?.0.ordinal, Status::InvalidValue)?;
        commands.iter().try_for_each(|command| submit(handle, command.clone()).map(drop))
    })
}

pub extern "C" fn graph_exec_destroy(executable: Handle) -> i32 {
    call("hipGraphExecDestroy", || EXECUTABLES.remove(executable).map(drop).or(Err(Status::InvalidValue)))
}

pub extern "C" fn graph_destroy(graph: Handle) -> i32 {
    call("hipGraphDestroy", || GRAPHS.remove(graph).map(drop).or(Err(Status::InvalidValue)))
}
