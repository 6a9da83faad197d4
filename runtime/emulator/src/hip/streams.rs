//! HIP's functions for streams and events.

use std::sync::{Arc, Mutex};

use super::{Handle, Handles, Output, Status, call, current_device, output, require};
use crate::device::{Device, lock};
use crate::stream::{Command, Stream, Timestamp};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
/// Blocking, no timing, interprocess, and the three that choose the scope of the event's fence.
const EVENT_FLAGS: u32 = 0xe000_0007;

static STREAMS: Handles<(&'static Device, Arc<Stream>)> = Handles::new();
static EVENTS: Handles<Arc<Event>> = Handles::new();

struct Event {
    device: &'static Device,
    is_timed: bool,
    latest_record: Mutex<Option<(Arc<Stream>, Timestamp)>>,
}

/// The stream with this handle, or the current device's null stream.
pub fn stream(handle: Handle) -> Result<(&'static Device, Arc<Stream>), Status> {
    match handle {
        0 => current_device().map(|device| (device, device.default_stream.clone())),
        _ => STREAMS.get(handle),
    }
}

pub extern "C" fn stream_create_with_flags(handle: Output<Handle>, flags: u32) -> i32 {
    call(|| {
        let device = current_device()?;
        let stream = match flags {
            0 => device.default_stream.clone(),
            STREAM_NON_BLOCKING => device.create_stream(),
            _ => return Err(Status::InvalidValue),
        };
        output(handle, || Ok(STREAMS.insert((device, stream))))
    })
}

pub extern "C" fn stream_synchronize(handle: Handle) -> i32 {
    call(|| stream(handle).and_then(|(device, stream)| stream.wait(device, None)))
}

pub extern "C" fn stream_destroy(handle: Handle) -> i32 {
    call(|| STREAMS.remove(handle).map(|(device, stream)| stream.drain(device)))
}

pub extern "C" fn event_create_with_flags(handle: Output<Handle>, flags: u32) -> i32 {
    call(|| {
        require(flags & !EVENT_FLAGS == 0, Status::InvalidValue)?;
        let is_timed = flags & EVENT_DISABLE_TIMING == 0;
        let event = Event { device: current_device()?, is_timed, latest_record: Mutex::default() };
        output(handle, || Ok(EVENTS.insert(Arc::new(event))))
    })
}

pub extern "C" fn event_record(event: Handle, handle: Handle) -> i32 {
    call(|| {
        let (event, (device, stream)) = (EVENTS.get(event)?, stream(handle)?);
        require(event.device.ordinal == device.ordinal, Status::InvalidHandle)?;
        let timestamp = Timestamp::default();
        stream.push(Command::Record(timestamp.clone()));
        *lock(&event.latest_record) = Some((stream, timestamp));
        Ok(())
    })
}

pub extern "C" fn event_synchronize(event: Handle) -> i32 {
    call(|| {
        let event = EVENTS.get(event)?;
        let record = lock(&event.latest_record).clone();
        record.map_or(Ok(()), |(stream, timestamp)| stream.wait(event.device, Some(&timestamp)))
    })
}

/// The time that the host took to emulate the work between two events, which says nothing of a GPU's.
pub extern "C" fn event_elapsed_time(milliseconds: Output<f32>, start: Handle, stop: Handle) -> i32 {
    let time = |handle| {
        let event = EVENTS.get(handle)?;
        let record = lock(&event.latest_record).clone().filter(|_| event.is_timed);
        record.ok_or(Status::InvalidHandle)?.1.get().copied().ok_or(Status::NotReady)
    };
    call(|| {
        let (start, stop) = (time(start)?, time(stop)?);
        // One of the two differences saturates to zero.
        output(milliseconds, || Ok(((stop - start).as_secs_f32() - (start - stop).as_secs_f32()) * 1e3))
    })
}

pub extern "C" fn event_destroy(event: Handle) -> i32 {
    call(|| EVENTS.remove(event).map(drop))
}
