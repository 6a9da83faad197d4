//! Machines as trees of files in a temporary folder, laid out as Linux lays them out.

use std::fs;

use wavefuse_runtime::Machine;
use wavefuse_runtime::RuntimeError;
use wavefuse_runtime::device::hip::{Survey, SurveyedGpu};
use wavefuse_runtime::diagnosis::{Diagnosis, Kind, Severity};

pub const GIB: u64 = 1 << 30;

pub struct Fixture {
    pub machine: Machine,
    pub hip: Result<Survey, RuntimeError>,
    pub compiler_failure: Option<String>,
    _folder: tempfile::TempDir,
}

impl Fixture {
    /// A processor, 32 GiB, and neither a GPU nor HIP.
    pub fn bare() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let machine = Machine { root: folder.path().into(), environment: [].into(), ..Machine::this() };
        let hip = Err(RuntimeError::NoHip);
        let fixture = Self { machine, hip, compiler_failure: None, _folder: folder };
        fixture.write("proc/meminfo", "MemTotal:       33554432 kB\nMemFree:         1000 kB")
    }

    /// A Radeon 860M with nothing wrong.
    pub fn laptop() -> Self {
        Self::bare().gpu(1, 110502, 0xc1).memory(GIB / 2, 24 * GIB).hip_sees(&["gfx1152"])
    }

    pub fn write(self, file: &str, text: &str) -> Self {
        let path = self.machine.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    pub fn remove(self, file: &str) -> Self {
        fs::remove_file(self.machine.root.join(file)).unwrap();
        self
    }

    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.machine.environment.insert(name.into(), value.into());
        self
    }

    pub fn pci(self, address: &str, vendor: &str, class: &str, driver: Option<&str>) -> Self {
        let folder = format!("sys/bus/pci/devices/{address}");
        let fixture =
            self.write(&format!("{folder}/vendor"), vendor).write(&format!("{folder}/class"), class);
        if let Some(driver) = driver {
            let link = fixture.machine.root.join(folder).join("driver");
            std::os::unix::fs::symlink(format!("../../../bus/pci/drivers/{driver}"), link).unwrap();
        }
        fixture
    }

    /// A GPU under amdgpu, with its node and device files.
    pub fn gpu(self, node: u32, version: u32, bus: u32) -> Self {
        let (minor, location) = (127 + node, bus * 256);
        let properties = format!(
            "cpu_cores_count 0\nsimd_count 16\nsimd_per_cu 2\ngfx_target_version {version}\nlocation_id \
             {location}\ndomain 0\ndrm_render_minor {minor}\nunique_id {}",
            0xabcd_0000_0000_0000 + u64::from(node)
        );
        self.pci(&format!("0000:{bus:02x}:00.0"), "0x1002", "0x030000", Some("amdgpu"))
            .write("sys/class/kfd/kfd/topology/nodes/0/properties", "cpu_cores_count 16\nsimd_count 0")
            .write(&format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), &properties)
            .write("dev/kfd", "")
            .write(&format!("dev/dri/renderD{minor}"), "")
    }

    /// The pools of node 1.
    pub fn memory(self, vram_bytes: u64, gtt_bytes: u64) -> Self {
        self.write("sys/class/drm/renderD128/device/mem_info_vram_total", &vram_bytes.to_string())
            .write("sys/class/drm/renderD128/device/mem_info_gtt_total", &gtt_bytes.to_string())
    }

    /// Each is the kernel's first GPU of that chip or else its first of all, unless `@` and an address follow.
    pub fn hip_sees(mut self, chips: &[&str]) -> Self {
        let known = self.diagnose().gpus;
        let seen = |&text: &&str| {
            let same = known
                .iter()
                .find(|gpu| gpu.node.as_ref().is_some_and(|node| node.chip.as_deref() == Some(text)));
            let address = same.or(known.first()).map_or("", |gpu| &gpu.address);
            let (chip, address) = text.split_once('@').unwrap_or((text, address));
            SurveyedGpu {
                address: address.into(),
                integrated: false,
                memory_bytes: GIB,
                chip: chip.into(),
                refusal: None,
            }
        };
        self.hip = Ok(Survey {
            file: "/opt/rocm/lib/libamdhip64.so.6".into(),
            version: "6.3".into(),
            failure: chips.is_empty().then(|| "hipErrorNoDevice (100)".into()),
            gpus: chips.iter().map(seen).collect(),
        });
        self
    }

    pub fn diagnose(&self) -> Diagnosis {
        Diagnosis::new(&self.machine, self.hip.clone(), self.compiler_failure.clone())
    }

    /// The findings must be just these, each with a part of its cause and a part of its cure.
    #[track_caller]
    pub fn finds(&self, expected: &[(Severity, Kind, &str, &str)]) {
        let findings = self.diagnose().findings;
        assert_eq!(findings.len(), expected.len(), "{findings:#?}");
        for (finding, &(severity, kind, cause, cure)) in findings.iter().zip(expected) {
            assert_eq!((finding.severity, finding.kind), (severity, kind), "{findings:#?}");
            assert!(finding.cause.contains(cause) && finding.cure.contains(cure), "{finding:#?}");
        }
    }
}
