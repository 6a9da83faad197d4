//! The caller's own memory on a device: registration, its pages, and what faults.

use memmap2::{Mmap, MmapMut};
use wavefuse_emulator::{Cause, Live, live};

use emulator_test_support::{Gpu, Handle, NULL_STREAM, compile, hip, linear};

const PAGE: u64 = 4096;

/// Copies 16 bytes with one load and one store.
const COPY: &str = r#"
define amdgpu_kernel void @test(ptr addrspace(1) %to, ptr addrspace(1) %from) {
  %value = load volatile <4 x i32>, ptr addrspace(1) %from, align 4
  store <4 x i32> %value, ptr addrspace(1) %to, align 4
  ret void
}"#;

struct Rig {
    gpu: Gpu,
    kernel: Handle,
    scratch: u64,
}

impl Rig {
    fn new(settings: &str) -> Rig {
        let gpu = Gpu::new(&format!("gfx1152{settings}"));
        Rig { kernel: gpu.kernel(&compile("gfx1152", 32, COPY)), scratch: gpu.upload(&[7u32; 4]), gpu }
    }

    fn copy(&self, to: u64, from: u64) -> Result<(), i32> {
        self.gpu.try_run(self.kernel, linear(1, 1), &[to, from]).map_err(|(status, _)| status)
    }

    fn read(&self, from: u64) -> Result<Vec<u32>, i32> {
        self.copy(self.scratch, from).map(|()| self.gpu.download(self.scratch, 4))
    }
}

/// Four pages of words that count from 0, and their address. Registrations are the process's, so a test
/// must undo its own before the pages go to another.
fn pages() -> (MmapMut, u64) {
    let mut map = MmapMut::map_anon(4 * PAGE as usize).unwrap();
    (0u32..).zip(bytemuck::cast_slice_mut(&mut map[..])).for_each(|(index, word)| *word = index);
    let start = map.as_mut_ptr() as u64;
    (map, start)
}

fn register(host: u64, bytes: u64) -> i32 {
    hip!(hipHostRegister(host, bytes as usize, 10u32))
}

fn unregister(host: u64) -> i32 {
    hip!(hipHostUnregister(host))
}

fn device_address(host: u64) -> Result<u64, i32> {
    let mut address = 0u64;
    Some(hip!(hipHostGetDevicePointer(&raw mut address, host, 0u32)))
        .filter(|&status| status != 0)
        .map_or(Ok(address), Err)
}

#[test]
fn kernels_reach_the_registered_pages_in_place_and_no_others() {
    let (rig, (map, start)) = (Rig::new(""), pages());
    assert_eq!((rig.read(start + PAGE), device_address(start + PAGE)), (Err(700), Err(1)));
    assert_eq!(register(start + PAGE + 100, 8), 0);
    assert_eq!([104, 108].map(|at| device_address(start + PAGE + at)), [Ok(start + PAGE + 104), Err(1)]);
    assert_eq!(rig.copy(start + PAGE, start + 2 * PAGE - 16), Ok(()));
    assert_eq!(bytemuck::cast_slice::<u8, u32>(&map)[1023..1029], [1023, 2044, 2045, 2046, 2047, 1028]);
    assert_eq!([rig.read(start + PAGE - 4), rig.read(start + 2 * PAGE - 12)], [Err(700), Err(700)]);
    assert_eq!((unregister(start + PAGE + 100), rig.read(start + PAGE)), (0, Err(700)));
}

#[test]
fn the_books_are_kept_by_the_byte_and_for_the_whole_process() {
    let (gpu, (_map, start)) = (Gpu::new("gfx1032"), pages());
    assert_eq!([register(start, 0), register(0, 8), register(start, u64::MAX), register(PAGE, 8)], [1; 4]);
    assert_eq!(hip!(hipHostRegister(start, 8usize, 16u32)), 1);
    assert_eq!([register(start + 8, 8), register(start + 16, 8)], [0, 0]);
    let held = live(gpu.ordinal).unwrap();
    assert_eq!((held.registrations, held.registered_bytes), (2, 16));
    Gpu::new("mi300a");
    assert_eq!(
        [register(start + 8, 8), register(start, 9), register(start + 23, 1), register(start, PAGE)],
        [712; 4]
    );
    assert_eq!([start, start + 9, start + 8, start + 8, start + 16].map(unregister), [713, 713, 0, 713, 0]);
    assert_eq!(live(gpu.ordinal).unwrap(), Live::default());
}

#[test]
fn an_access_crosses_adjoining_registrations_only_at_the_hosts_addresses() {
    for (settings, expected) in [("", Ok(vec![1022, 1023, 1024, 1025])), (":addresses=distinct", Err(700))] {
        let (rig, (_map, start)) = (Rig::new(settings), pages());
        assert_eq!([register(start, PAGE), register(start + PAGE, PAGE)], [0, 0]);
        assert_eq!(rig.read(device_address(start + PAGE - 8).unwrap()), expected);
        assert_eq!([unregister(start), unregister(start + PAGE)], [0, 0]);
    }
}

#[test]
fn a_distinct_address_is_the_only_one_that_kernels_know() {
    let (rig, (_map, start)) = (Rig::new(":addresses=distinct"), pages());
    assert_eq!(register(start + 20, 100), 0);
    let address = device_address(start + 24).unwrap();
    assert_eq!(
        (address % PAGE, rig.read(address), rig.read(start + 24)),
        (24, Ok(vec![6, 7, 8, 9]), Err(700))
    );
    assert_eq!([rig.gpu.download::<u32>(address, 1), rig.gpu.download(start + 24, 1)], [[6], [6]]);
    assert_eq!([unregister(address - 4), unregister(start + 20)], [713, 0]);
}

#[test]
fn read_only_pages_fault_on_a_write_or_are_refused() {
    let (rig, (map, start)) = (Rig::new(""), pages());
    let _map: Mmap = map.make_read_only().unwrap();
    assert_eq!(register(start, PAGE), 0);
    let (status, fault) = rig.gpu.try_run(rig.kernel, linear(1, 1), &[start, rig.scratch]).unwrap_err();
    assert_eq!((status, fault.cause), (700, Cause::ReadOnly { address: start }));
    assert_eq!(
        [hip!(hipMemsetAsync(start, 9, 4usize, NULL_STREAM)), hip!(hipStreamSynchronize(NULL_STREAM))],
        [0, 700]
    );
    assert_eq!((rig.read(start), unregister(start)), (Ok(vec![0, 1, 2, 3]), 0));
    Gpu::new("gfx1152:read-only=refused");
    assert_eq!(register(start, PAGE), 1);
}

#[test]
fn a_copy_that_starts_in_a_registration_must_end_in_it_and_waits_its_turn() {
    let (gpu, (map, start)) = (Gpu::new("gfx1032"), pages());
    let source = gpu.upload(&[9u8; 64]);
    assert_eq!(register(start, 32), 0);
    assert_eq!([33usize, 32].map(|bytes| hip!(hipMemcpyAsync(start, source, bytes, 2, NULL_STREAM))), [1, 0]);
    assert_eq!((map[0], unregister(start)), (0, 0));
    assert_eq!(map[31..33], [9, 8]);
}

#[test]
fn a_carve_out_limits_allocations_but_not_registrations() {
    let rig = Rig::new(":memory=512MiB:pinned=7GiB");
    let large = memmap2::MmapOptions::new().len(8 << 30).no_reserve_swap().map_anon().unwrap();
    let (start, mut address) = (large.as_ptr() as u64, 0u64);
    assert_eq!([hip!(hipMalloc(&raw mut address, 513usize << 20)), register(start, 8 << 30)], [2, 1]);
    assert_eq!((register(start, 6 << 30), rig.read(start + (6 << 30) - 16)), (0, Ok(vec![0; 4])));
    assert_eq!([hip!(hipHostMalloc(&raw mut address, 2usize << 30, 0u32)), unregister(start)], [2, 0]);
}

#[test]
fn an_allocation_on_an_apu_ends_at_its_last_byte() {
    let rig = Rig::new("");
    assert_eq!(rig.copy(rig.gpu.allocate(15), rig.scratch), Err(700));
}
