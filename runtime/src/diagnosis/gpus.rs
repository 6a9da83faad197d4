//! The kernel's compute topology (KFD) and PCI bus in; the AMD GPUs out.

use serde::Serialize;

use super::Machine;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const PCI: &str = "/sys/bus/pci/devices";
const VENDOR: &str = "0x1002";
/// Display controllers, and the processing accelerators that Instinct cards are from the MI300 on.
const CLASSES: [&str; 2] = ["0x03", "0x12"];

/// An AMD GPU, or a partition of one, as the kernel shows it. No override changes this.
#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// Its PCI address.
    pub address: String,
    /// The kernel driver that has it.
    pub driver: Option<String>,
    /// Its place in the compute topology, without which HIP cannot use it.
    pub node: Option<Node>,
}

/// A GPU in the kernel's compute topology.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// Its number, in a count that includes the CPUs.
    pub number: u32,
    /// Such as `gfx1152`. Old kernels do not tell.
    pub chip: Option<String>,
    /// Its compute units.
    pub compute_units: u64,
    /// Its file in `/dev/dri`.
    pub render_node: String,
    /// Its own memory, which on an APU is the firmware's carve-out.
    pub vram_bytes: Option<u64>,
    /// How much of the system's memory it may allocate.
    pub gtt_bytes: Option<u64>,
    /// A serial number, which a report should not give away.
    #[serde(skip)]
    pub(super) unique_id: u64,
}

impl Gpu {
    pub(super) fn chip(&self) -> Option<&str> {
        self.node.as_ref()?.chip.as_deref()
    }
}

impl std::fmt::Display for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} at {}", self.chip().unwrap_or("AMD GPU"), self.address)
    }
}

pub fn chip_name([major, minor, step]: [u64; 3]) -> String {
    format!("gfx{major}{minor:x}{step:x}")
}

/// Those with a node, in the order of their nodes, and then the rest.
pub fn find(machine: &Machine) -> Vec<Gpu> {
    let mut numbers: Vec<u32> = machine.list(NODES).iter().filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    let mut gpus: Vec<Gpu> = numbers.into_iter().filter_map(|number| in_topology(machine, number)).collect();
    // A partition's node has the partition's number where the PCI function would be.
    let same_slot = |a: &str, b: &str| a.split('.').next() == b.split('.').next();
    let mut others = machine.list(PCI);
    others.retain(|address| !gpus.iter().any(|gpu| same_slot(&gpu.address, address)));
    gpus.extend(others.into_iter().filter_map(|address| on_bus(machine, address)));
    gpus
}

fn in_topology(machine: &Machine, number: u32) -> Option<Gpu> {
    let properties = machine.numbers(&format!("{NODES}/{number}/properties"));
    let get = |name: &str| properties.get(name).copied().unwrap_or(0);
    if get("simd_count") == 0 {
        return None;
    }
    let (version, location) = (get("gfx_target_version"), get("location_id"));
    let render_node = format!("renderD{}", get("drm_render_minor"));
    let memory = |pool| {
        machine.read(&format!("/sys/class/drm/{render_node}/device/mem_info_{pool}_total"))?.parse().ok()
    };
    let node = Node {
        number,
        chip: (version != 0).then(|| chip_name([version / 10_000, version / 100 % 100, version % 100])),
        compute_units: get("simd_count") / get("simd_per_cu").max(1),
        vram_bytes: memory("vram"),
        gtt_bytes: memory("gtt"),
        unique_id: get("unique_id"),
        render_node,
    };
    // Some kernels put a partition's number in the top bits, which HIP drops too.
    let address = format!(
        "{:04x}:{:02x}:{:02x}.{}",
        get("domain"),
        location >> 8 & 255,
        location >> 3 & 31,
        location & 7
    );
    Some(Gpu { address, driver: Some("amdgpu".into()), node: Some(node) })
}

fn on_bus(machine: &Machine, address: String) -> Option<Gpu> {
    let file = |name| format!("{PCI}/{address}/{name}");
    machine.read(&file("vendor")).filter(|vendor| vendor == VENDOR)?;
    machine.read(&file("class")).filter(|class| CLASSES.iter().any(|prefix| class.starts_with(prefix)))?;
    let link = machine.path(&file("driver")).read_link().ok();
    let driver = link.and_then(|link| Some(link.file_name()?.to_string_lossy().into_owned()));
    Some(Gpu { address, driver, node: None })
}
