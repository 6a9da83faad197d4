//! The attached devices, and the state of each.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::chip::Chip;
use crate::memory::AddressSpace;
use crate::stream::Stream;
use crate::{Counters, Fault};

pub const DEFAULT_HIP_VERSION: i32 = 70_100_000;

/// HIP has no way to unplug a device, so they live as long as the process.
static DEVICES: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Settings {
    pub hip_version: i32,
    pub instruction_limit: u64,
}

pub struct Device {
    pub ordinal: i32,
    pub chip: &'static Chip,
    pub settings: Mutex<Settings>,
    pub memory: Mutex<AddressSpace>,
    pub counters: Mutex<Counters>,
    pub fault: Mutex<Option<Fault>>,
    /// The null stream, which the blocking streams share because HIP orders them with it.
    pub default_stream: Arc<Stream>,
    streams: Mutex<Vec<Weak<Stream>>>,
}

impl Device {
    pub fn attach(chip: &'static Chip) -> i32 {
        let mut devices = lock(&DEVICES);
        let ordinal = devices.len() as i32;
        let default_stream = Arc::new(Stream::default());
        devices.push(Box::leak(Box::new(Device {
            ordinal,
            chip,
            settings: Mutex::new(Settings { hip_version: DEFAULT_HIP_VERSION, instruction_limit: 1 << 30 }),
            memory: Mutex::default(),
            counters: Mutex::default(),
            fault: Mutex::default(),
            streams: Mutex::new(vec![Arc::downgrade(&default_stream)]),
            default_stream,
        })));
        ordinal
    }

    pub fn get(ordinal: i32) -> Option<&'static Device> {
        lock(&DEVICES).get(usize::try_from(ordinal).ok()?).copied()
    }

    pub fn all() -> Vec<&'static Device> {
        lock(&DEVICES).clone()
    }

    pub fn hip_version(&self) -> i32 {
        lock(&self.settings).hip_version
    }

    pub fn create_stream(&self) -> Arc<Stream> {
        let stream = Arc::new(Stream::default());
        let mut streams = lock(&self.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        stream
    }

    /// Does the work of every stream. A failure stays with its stream until that is waited for.
    pub fn drain(&self) {
        let streams: Vec<_> = lock(&self.streams).iter().filter_map(Weak::upgrade).collect();
        streams.iter().for_each(|stream| stream.drain(self));
    }
}

/// Locks a mutex even after a panic, which was already reported as a failed call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
