//! The table against a model of a driver, on addresses that are never touched.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::RuntimeError;

#[derive(Default)]
struct Driver {
    /// The end and the device offset of each registration, by its start.
    registered: Mutex<BTreeMap<usize, (usize, u64)>>,
    scatters: bool,
    is_stuck: AtomicBool,
    calls: AtomicUsize,
}

fn refusal() -> RuntimeError {
    RuntimeError::Driver { call: "a call", cause: "refused".into() }
}

impl HostMemory for Driver {
    unsafe fn register(&self, pages: Range<usize>, access: Access) -> Result<Access> {
        assert!(pages.start.is_multiple_of(page_bytes()) && pages.end.is_multiple_of(page_bytes()));
        let mut registered = lock(&self.registered);
        if registered.iter().any(|(&start, &(end, _))| overlap(&(start..end), &pages)) {
            return Err(refusal());
        }
        let number = self.calls.fetch_add(1, Ordering::Relaxed) as u64 + 1;
        registered.insert(pages.start, (pages.end, if self.scatters { number << 32 } else { 0 }));
        Ok(access)
    }

    unsafe fn unregister(&self, start: usize) -> Result<()> {
        if self.is_stuck.load(Ordering::Relaxed) {
            return Err(refusal());
        }
        lock(&self.registered).remove(&start).expect("a registration starts there");
        Ok(())
    }

    fn device_address(&self, host: usize) -> Option<u64> {
        let registered = lock(&self.registered);
        let (_, &(end, offset)) = registered.range(..=host).next_back()?;
        (host < end).then_some(host as u64 + offset)
    }

    fn allocate(self: Arc<Self>, _bytes: usize) -> Result<Resource> {
        Err(refusal())
    }
}

struct Rig(Arc<Driver>, HostAccess, Arc<Mutex<Table>>);

impl Rig {
    fn new(scatters: bool) -> Self {
        let driver = Arc::new(Driver { scatters, ..Driver::default() });
        Self(driver.clone(), HostAccess::new(driver, 0), Arc::default())
    }

    fn pinning(&self) -> Pinning<'_> {
        Pinning { host: &self.1, table: self.2.clone() }
    }

    /// Here and in `pages`, positions count tenths of a page.
    fn lease(&self, tenths: Range<usize>, access: Access) -> std::result::Result<Resource, String> {
        // SAFETY: nothing touches the addresses.
        unsafe { self.pinning().lease(address(tenths.start)..address(tenths.end), access) }
    }

    fn pages(&self) -> Vec<[usize; 2]> {
        let registered = lock(&self.0.registered);
        registered.iter().map(|(&start, &(end, _))| [start, end].map(|at| at * 10 / page_bytes())).collect()
    }
}

fn address(tenths: usize) -> usize {
    tenths * page_bytes() / 10
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_byte_of_a_lease_stays_mapped_and_nothing_else_is_left(
        scatters: bool,
        foreign in prop::option::of((0..12_usize, 1..4_usize)),
        steps in prop::collection::vec((0..120_usize, 1..50_usize, prop::option::of(0..9_usize)), 1..30),
    ) {
        let (rig, mut leases) = (Rig::new(scatters), Vec::new());
        if let Some((first, count)) = foreign {
            // SAFETY: nothing touches the addresses.
            unsafe { rig.0.register(first * page_bytes()..(first + count) * page_bytes(), Access::Write) }.unwrap();
        }
        let before = rig.pages();
        for (start, length, ended) in steps {
            match rig.lease(start..start + length, Access::Write) {
                Ok(lease) => leases.push((start, length, lease)),
                Err(cause) => prop_assert!(scatters, "{cause}"),
            }
            if let Some(position) = ended.filter(|&position| position < leases.len()) {
                leases.remove(position);
            }
            for (start, length, lease) in &leases {
                for host in (*start..start + length).map(address) {
                    prop_assert_eq!(rig.0.device_address(host), Some(lease.handle + (host - address(*start)) as u64));
                }
            }
        }
        drop(leases);
        prop_assert_eq!(rig.pages(), before);
    }
}

#[test]
fn a_neighbour_keeps_only_the_page_that_it_shares() {
    let rig = Rig::new(false);
    let leases = (rig.lease(5..45, Access::Read), rig.lease(45..47, Access::Read));
    assert_eq!(rig.pages(), [[0, 10], [10, 40], [40, 50]]);
    drop(leases.0);
    assert_eq!(rig.pages(), [[40, 50]]);
}

#[test]
fn pages_that_may_have_been_freed_are_not_used_again() {
    let rig = Rig::new(true);
    let (large, neighbour) = (rig.lease(5..45, Access::Read), rig.lease(45..47, Access::Read).unwrap());
    assert_eq!(rig.pages(), [[0, 50]]);
    drop(large);
    assert!(rig.lease(10..20, Access::Read).err().unwrap().contains("may have been freed"));
    drop(neighbour);
    assert!(rig.lease(10..20, Access::Read).is_ok());
}

#[test]
fn a_registration_that_could_not_be_ended_is_not_used_and_is_ended_later() {
    let rig = Rig::new(false);
    rig.0.is_stuck.store(true, Ordering::Relaxed);
    drop(rig.lease(0..10, Access::Read).unwrap());
    assert!(rig.lease(0..10, Access::Read).is_err());
    rig.0.is_stuck.store(false, Ordering::Relaxed);
    drop(rig.lease(0..10, Access::Read).unwrap());
    assert!(rig.pages().is_empty());
}

#[test]
fn a_page_for_reading_is_not_written() {
    let rig = Rig::new(false);
    let _input = rig.lease(0..2, Access::Read).unwrap();
    assert!(rig.lease(2..4, Access::Write).err().unwrap().contains("reading only"));
}
