//! HIP's functions that find, choose and describe devices.

use super::{CURRENT_DEVICE, Output, Status, call, current_device, output, require};
use crate::device::{DEFAULT_HIP_VERSION, Device};

pub const MAX_WORKGROUP_SIZE: u32 = 1024;
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

pub extern "C" fn init(flags: u32) -> i32 {
    call(|| require(flags == 0, Status::InvalidValue).and(current_device().map(drop)))
}

pub extern "C" fn runtime_get_version(version: Output<i32>) -> i32 {
    call(|| output(version, || Ok(current_device().map_or(DEFAULT_HIP_VERSION, Device::hip_version))))
}

pub extern "C" fn get_device_count(count: Output<i32>) -> i32 {
    call(|| output(count, || Ok(Device::all().len() as i32)).and(current_device().map(drop)))
}

pub extern "C" fn set_device(ordinal: i32) -> i32 {
    call(|| device(ordinal).map(|_| CURRENT_DEVICE.set(ordinal)))
}

pub extern "C" fn get_device(ordinal: Output<i32>) -> i32 {
    call(|| output(ordinal, || Ok(current_device()?.ordinal)))
}

fn device(ordinal: i32) -> Result<&'static Device, Status> {
    current_device().and(Device::get(ordinal).ok_or(Status::InvalidDevice))
}

/// Fills `hipDeviceProp_tR0600`. The fields that are not listed are zero.
pub extern "C" fn get_device_properties(properties: Output<[u8; 1472]>, ordinal: i32) -> i32 {
    let fill = || {
        let chip = device(ordinal)?.chip;
        let mut bytes = [0; 1472];
        let mut field = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
        field(0, format!("Emulated {}", chip.name).as_bytes()); // name
        field(288, &(chip.memory_gib << 30).to_ne_bytes()); // totalGlobalMem
        field(296, &u64::from(chip.shared_bytes()).to_ne_bytes()); // sharedMemPerBlock
        field(308, &chip.wave_width().to_ne_bytes()); // warpSize
        field(320, [MAX_WORKGROUP_SIZE.to_ne_bytes(); 4].as_flattened()); // maxThreadsPerBlock, maxThreadsDim
        field(336, MAX_GRID.map(u32::to_ne_bytes).as_flattened()); // maxGridSize
        field(388, &chip.multiprocessors.to_ne_bytes()); // multiProcessorCount
        field(396, &i32::from(chip.is_apu()).to_ne_bytes()); // integrated
        field(400, &1i32.to_ne_bytes()); // canMapHostMemory
        field(1160, chip.architecture_name().as_bytes()); // gcnArchName
        Ok(bytes)
    };
    call(|| output(properties, fill))
}

pub extern "C" fn device_get_attribute(value: Output<i32>, attribute: i32, ordinal: i32) -> i32 {
    let look_up = || {
        let chip = device(ordinal)?.chip;
        Ok(match attribute {
            3 => 1,                     // CanMapHostMemory
            16 => chip.is_apu().into(), // Integrated
            19 => {
                if chip.is_apu() {
                    1 << 20
                } else {
                    4 << 20
                }
            } // L2CacheSize, a typical one
            24 | 65 => 0,               // ManagedMemory, PageableMemoryAccess
            26..=28 | 56 => MAX_WORKGROUP_SIZE as i32, // MaxBlockDim, MaxThreadsPerBlock
            29..=31 => MAX_GRID[attribute as usize - 29] as i32, // MaxGridDim
            63 => chip.multiprocessors, // MultiprocessorCount
            67 => ordinal % 256,        // PciBusId
            74 => chip.shared_bytes() as i32, // MaxSharedMemoryPerBlock
            87 => chip.wave_width(),    // WarpSize
            _ => return Err(Status::InvalidValue),
        })
    };
    call(|| output(value, look_up))
}
