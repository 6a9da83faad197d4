//! The attached devices, and the state of each.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::calls::{Calls, Failure};
use crate::chip::Chip;
use crate::dispatch::{Launch, Outcome};
use crate::memory::{AddressSpace, MEMORY, Origin, Region};
use crate::stream::Stream;
use crate::{Counters, Fault, Profile, ProfileFormat, Settings, pages, views};

/// HIP has no way to unplug a device, so they live as long as the process.
static DEVICES: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());

pub struct Device {
    pub ordinal: i32,
    pub chip: &'static Chip,
    pub settings: Mutex<Settings>,
    pub calls: Mutex<Calls>,
    pub counters: Mutex<Counters>,
    /// Those of the launches since somebody asked for them, if anybody is waiting.
    pub profiles: Mutex<Option<Vec<Profile>>>,
    pub fault: Mutex<Option<Fault>>,
    /// The null stream, which the blocking streams share because HIP orders them with it.
    pub default_stream: Arc<Stream>,
    streams: Mutex<Vec<Weak<Stream>>>,
}

impl Device {
    pub fn attach(chip: &'static Chip, settings: Settings, failures: Vec<Failure>) -> i32 {
        let mut devices = lock(&DEVICES);
        let ordinal = devices.len() as i32;
        let default_stream = Arc::new(Stream::default());
        devices.push(Box::leak(Box::new(Device {
            ordinal,
            chip,
            settings: Mutex::new(settings),
            calls: Mutex::new(Calls { failures, ..Calls::default() }),
            counters: Mutex::default(),
            profiles: Mutex::default(),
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

    pub fn settings(&self) -> Settings {
        *lock(&self.settings)
    }

    /// What its kernels can reach now.
    pub fn memory(&self) -> AddressSpace {
        lock(&MEMORY).filtered(|region| region.is_visible_to(self.ordinal) && region.is_usable())
    }

    /// Bus 0 is the host's own.
    pub fn pci_bus(&self) -> i32 {
        self.ordinal % 255 + 1
    }

    /// What is left of its own memory.
    pub fn free_bytes(&self) -> u64 {
        self.room(&lock(&MEMORY), Origin::Device)
    }

    fn room(&self, memory: &AddressSpace, origin: Origin) -> u64 {
        let (settings, used) = (self.settings(), |origin| memory.bytes(self.ordinal, origin));
        match origin {
            Origin::Device => settings.memory_bytes.saturating_sub(used(origin)),
            _ => settings.pinned_bytes.saturating_sub(used(Origin::Host) + used(Origin::Registered)),
        }
    }

    /// The address of new memory, if there is room.
    pub fn allocate(&self, bytes: usize, origin: Origin) -> Option<u64> {
        let mut memory = lock(&MEMORY);
        if bytes as u64 > self.room(&memory, origin) {
            return None;
        }
        let host_visible = origin == Origin::Host || self.chip.is_apu();
        Some(memory.insert(Region::allocate(self.ordinal, bytes, origin, host_visible)?))
    }

    /// Lets kernels reach the host's own memory, and gives its device address, unless the driver would refuse.
    pub fn register(&self, memory: &mut AddressSpace, host: Range<u64>) -> Option<u64> {
        let (settings, start, bytes) = (self.settings(), host.start, host.end - host.start);
        let is_writable = pages::are_writable(pages::rounded_out(host))?;
        if (settings.refuses_read_only && !is_writable) || bytes > self.room(memory, Origin::Registered) {
            return None;
        }
        let is_distinct = settings.distinct_addresses;
        Some(memory.insert(Region::register(self.ordinal, start, bytes as usize, is_writable, is_distinct)?))
    }

    /// Runs a kernel to its end or its first fault, and adds what it executed to the device's counters.
    pub fn run(&self, launch: &Launch) -> Result<Counters, Box<Fault>> {
        let (settings, mut memory) = (self.settings(), self.memory());
        let launch = views::separate(launch, &mut memory);
        let is_profiled = settings.printed_profile.is_some() || lock(&self.profiles).is_some();
        let Outcome { counters, profile, fault } = launch.run(&memory, &settings, is_profiled);
        *lock(&self.counters) += counters;
        if let Some(profile) = profile {
            match settings.printed_profile {
                Some(ProfileFormat::Text) => eprintln!("{profile}"),
                Some(ProfileFormat::Json) => eprintln!("{}", serde_json::json!(profile)),
                None => {}
            }
            if let Some(profiles) = &mut *lock(&self.profiles) {
                profiles.push(profile);
            }
        }
        fault.map_or(Ok(counters), Err)
    }

    /// Waits for the device that owns a region, which need not be the current one, and then removes it.
    pub fn release(region: &Region) -> bool {
        Device::get(region.owner).inspect(|owner| owner.drain());
        lock(&MEMORY).remove(region)
    }

    pub fn create_stream(&self) -> Arc<Stream> {
        let stream = Arc::new(Stream::default());
        let mut streams = lock(&self.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        stream
    }

    pub fn streams(&self) -> Vec<Arc<Stream>> {
        lock(&self.streams).iter().filter_map(Weak::upgrade).collect()
    }

    /// Does the work of every stream. A failure stays with its stream until that is waited for.
    pub fn drain(&self) {
        self.streams().iter().for_each(|stream| stream.drain(self));
    }
}

/// Locks a mutex even after a panic, which was already reported as a failed call.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
