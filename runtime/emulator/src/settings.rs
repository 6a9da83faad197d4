//! How a virtual GPU and its HIP behave where real machines differ, and the text that chooses it.

use std::num::NonZero;

use crate::calls::Failure;
use crate::chip::Chip;
use crate::hip::{self, Status};

pub const DEFAULT_HIP_VERSION: i32 = 71_500_000;

/// What [`configure`](crate::configure) changes. Each field names its form in [`attach`](crate::attach).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `hip=6.3`. It is `major * 10^7 + minor * 10^5 + patch`, and 7.15 by default. Before 6.4, code objects
    /// for generic ISAs are refused.
    pub hip_version: i32,
    /// `memory=512MiB`. What `hipMalloc` can give in all: a card's memory, or an APU's carve-out.
    pub memory_bytes: u64,
    /// `pinned=1GiB`. What `hipHostMalloc` and `hipHostRegister` can hold in all.
    pub pinned_bytes: u64,
    /// `addresses=distinct`. Registered memory gets a device address other than the host's, as it does when
    /// the driver has no shared virtual memory.
    pub distinct_addresses: bool,
    /// `read-only=refused`. Pages that the host cannot write cannot be registered.
    pub refuses_read_only: bool,
    /// `instructions=1000`. How many a wave may execute before it counts as a runaway loop; 2^30 by default.
    pub instruction_limit: u64,
    /// `profile=on` or `profile=json`. Each launch prints its [`Profile`](crate::Profile) on standard error.
    pub printed_profile: Option<ProfileFormat>,
    /// `sample=4`. Only so many workgroups of each launch run, and the counts are scaled to the whole grid. It is
    /// for profiles at sizes that would take long. What the other workgroups would write is left as it was.
    pub sampled_workgroups: Option<NonZero<u64>>,
}

/// How a profile is printed. Either way it takes one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileFormat {
    /// All but the single loads, for people.
    Text,
    /// All of it, for programs.
    Json,
}

impl Settings {
    pub(crate) fn of(chip: &Chip) -> Settings {
        Settings {
            hip_version: DEFAULT_HIP_VERSION,
            memory_bytes: chip.memory_gib << 30,
            pinned_bytes: chip.memory_gib.max(64) << 30,
            distinct_addresses: false,
            refuses_read_only: false,
            instruction_limit: 1 << 30,
            printed_profile: None,
            sampled_workgroups: None,
        }
    }

    /// Takes one `name=value` in any letter case, or nothing if that is no setting.
    pub(crate) fn apply(&mut self, setting: &str, failures: &mut Vec<Failure>) -> Option<()> {
        match setting.to_ascii_lowercase().split_once('=')? {
            ("hip", value) => self.hip_version = version(value)?,
            ("memory", value) => self.memory_bytes = size(value)?,
            ("pinned", value) => self.pinned_bytes = size(value)?,
            ("addresses", "distinct") => self.distinct_addresses = true,
            ("read-only", "refused") => self.refuses_read_only = true,
            ("instructions", value) => self.instruction_limit = value.parse().ok()?,
            ("profile", "on") => self.printed_profile = Some(ProfileFormat::Text),
            ("profile", "json") => self.printed_profile = Some(ProfileFormat::Json),
            ("sample", value) => self.sampled_workgroups = Some(value.parse().ok()?),
            ("fail", value) => failures.push(failure(value)?),
            _ => return None,
        }
        Some(())
    }
}

fn version(text: &str) -> Option<i32> {
    let part = |text: &str| text.parse::<u8>().ok().filter(|&part| part < 100).map(i32::from);
    let (major, minor) = text.split_once('.')?;
    Some(part(major)? * 10_000_000 + part(minor)? * 100_000)
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = [("kib", 1 << 10), ("mib", 1 << 20), ("gib", 1 << 30), ("", 1)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    number.parse::<u64>().ok()?.checked_mul(unit)
}

/// `hipMalloc` for every call, or `hipMalloc@2` for the second.
fn failure(text: &str) -> Option<Failure> {
    let (name, calls) = match text.split_once('@') {
        Some((name, nth)) => (name, nth.parse().ok().filter(|&nth| nth > 0).map(|nth| nth..=nth)?),
        None => (text, 1..=u64::MAX),
    };
    let status = if name.ends_with("malloc") { Status::OutOfMemory } else { Status::Unknown };
    Some(Failure::new(hip::function_named(name)?, calls, status as i32))
}
