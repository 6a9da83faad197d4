//! Each way in which a machine keeps its GPU from us, on a tree of files.

mod fixture;

use std::io::Error;
use std::os::unix::fs::MetadataExt;

use fixture::{Fixture, GIB};
use wavefuse_runtime::RuntimeError;
use wavefuse_runtime::diagnosis::Kind::*;
use wavefuse_runtime::diagnosis::Severity::{Note, Problem, Warning};

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

fn blind_laptop() -> Fixture {
    Fixture::laptop().hip_sees(&[])
}

#[test]
fn a_machine_with_no_amd_gpu_has_no_findings_and_no_warning() {
    let mut machine = Fixture::bare()
        .pci("0000:01:00.0", "0x10de", "0x030000", Some("nvidia"))
        .pci("0000:02:00.1", "0x1002", "0x040300", Some("snd_hda_intel"))
        .write(".dockerenv", "")
        .set("CUDA_VISIBLE_DEVICES", "");
    machine.compiler_failure = Some("no lld".into());
    machine.finds(&[]);
    assert_eq!(machine.diagnose().fallback_warning("no HIP", "cpu"), None);
    machine.hip_sees(&[]).finds(&[]);
}

#[test]
fn gpus_are_listed_once_in_the_order_of_their_nodes() {
    let machine = Fixture::bare().gpu(10, 90012, 3).gpu(2, 90010, 0xc1).gpu(3, 120001, 4);
    let gpus = machine.pci("0000:05:00.0", "0x1002", "0x120000", None).diagnose().gpus;
    let names = Vec::from_iter(gpus.iter().map(ToString::to_string)).join(", ");
    let expected = "the gfx90a at 0000:c1:00.0, the gfx1201 at 0000:04:00.0, the gfx90c at 0000:03:00.0, \
                    the AMD GPU at 0000:05:00.0";
    assert_eq!((&*names, gpus[0].node.as_ref().unwrap().compute_units), (expected, 8));
    Fixture::laptop().finds(&[]);
}

#[test]
fn a_gpu_without_a_compute_node_is_explained_by_its_driver() {
    let card = |driver| Fixture::bare().pci("0000:03:00.0", "0x1002", "0x030000", driver).hip_sees(&[]);
    card(None).finds(&[(Problem, NoDriver, "not loaded", "modprobe amdgpu")]);
    card(None).write("sys/module/amdgpu/refcnt", "0").finds(&[(
        Problem,
        NoDriver,
        "has not taken",
        "firmware",
    )]);
    card(None).write(".dockerenv", "").finds(&[(Problem, NoDriver, "not loaded", "container's host")]);
    card(Some("vfio-pci")).finds(&[(Problem, NoDriver, "driver vfio-pci", "bind it to amdgpu")]);
    card(Some("amdgpu")).finds(&[(Problem, NoComputeNode, "0000:03:00.0", "CONFIG_HSA_AMD")]);
    card(Some("amdgpu")).set("container", "podman").finds(&[(
        Problem,
        Container,
        "compute node",
        "--device",
    )]);
}

#[test]
fn a_missing_device_file_is_named() {
    for file in ["dev/kfd", "dev/dri/renderD128"] {
        blind_laptop().remove(file).finds(&[(Problem, NoDeviceFile, file, "udevadm")]);
        let container = blind_laptop().remove(file).write("run/.containerenv", "");
        container.finds(&[(Problem, Container, file, "--device /dev/kfd --device /dev/dri")]);
    }
}

#[test]
fn a_gpu_that_a_container_leaves_out_is_no_problem_while_another_opens() {
    let machine = Fixture::laptop().gpu(2, 110000, 3).remove("dev/dri/renderD129").write(".dockerenv", "");
    machine.finds(&[(Warning, Container, "renderD129", "--device")]);
}

#[test]
fn a_forbidden_file_names_its_own_group() {
    let forbidden = |name: &str, members: &str| {
        let mut fixture = blind_laptop().set("USER", "ann");
        fixture.machine.open =
            |path| if path.ends_with("kfd") { Err(Error::from_raw_os_error(libc::EACCES)) } else { Ok(()) };
        let id = fixture.machine.root.join("dev/kfd").metadata().unwrap().gid();
        fixture.write("etc/group", &format!("render:x:{}:ann\n{name}:x:{id}:{members}", id + 1))
    };
    forbidden("video", "anne").finds(&[(Problem, NoPermission, "the group video", "usermod -aG video")]);
    forbidden("video", "bo,ann").finds(&[(Problem, NoPermission, "/dev/kfd", "You are listed in video")]);
    forbidden("root", "").finds(&[(Problem, NoPermission, "the group root", "udev rule")]);
    forbidden("video", "").write(".dockerenv", "").finds(&[(Problem, NoPermission, "video", "--group-add")]);
}

#[test]
fn a_device_rule_is_not_blamed_on_a_group() {
    let mut job = blind_laptop();
    job.machine.open =
        |path| if path.ends_with("kfd") { Ok(()) } else { Err(Error::from_raw_os_error(libc::EPERM)) };
    job.finds(&[(Problem, NoPermission, "device rule", "scheduler")]);
    job.write(".dockerenv", "").finds(&[(Problem, Container, "renderD128", "--device")]);
}

#[test]
fn under_wsl_only_hip_can_tell() {
    let wsl = || Fixture::bare().write("dev/dxg", "");
    wsl().finds(&[(Note, Wsl, "no usable HIP", "ROCm for WSL")]);
    assert_eq!(wsl().diagnose().fallback_warning("no HIP", "cpu"), None);
    wsl().hip_sees(&[]).finds(&[(Problem, Wsl, "finds none", "ROCm for WSL")]);
    wsl().hip_sees(&["gfx1100"]).finds(&[]);
    let container = Fixture::bare().write("proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2");
    container.write(".dockerenv", "").hip_sees(&[]).finds(&[(
        Problem,
        Container,
        "/dev/dxg",
        "--device /dev/dxg",
    )]);
}

#[test]
fn a_variable_that_hides_every_gpu_is_a_problem() {
    let (rocr, hip, cuda) = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES");
    for (name, value) in [(rocr, ""), (rocr, "1,0"), (rocr, "GPU-12"), (hip, "-1"), (hip, "all"), (cuda, "1")]
    {
        blind_laptop().set(name, value).finds(&[(
            Problem,
            Hidden,
            "hides the gfx1152",
            &format!("unset {name}"),
        )]);
    }
    for (name, value) in [(rocr, "0"), (rocr, "GPU-ABCD000000000001"), (hip, "0,0,7"), (cuda, "0")] {
        Fixture::laptop().set(name, value).finds(&[]);
    }
    Fixture::laptop().set(hip, "0").set(cuda, "1").finds(&[]);
    blind_laptop().set(hip, "").set(cuda, "0").finds(&[(
        Problem,
        Hidden,
        "HIP_VISIBLE_DEVICES=\"\" hides",
        hip,
    )]);
    blind_laptop().set(cuda, "").finds(&[(Problem, Hidden, "hides", cuda)]);
}

#[test]
fn each_runtime_reads_its_list_in_its_own_way() {
    let pair =
        |name, value| Fixture::laptop().gpu(2, 110000, 3).hip_sees(&["gfx1152", "gfx1100"]).set(name, value);
    let (rocr, hip) = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES");
    for (name, value) in [(rocr, "0, 1"), (hip, "0,0,1"), (hip, "\"1,0\""), (hip, "GPU-abcd,1")] {
        pair(name, value).finds(&[]);
    }
    for (name, value) in [(hip, "0, 1"), (hip, "0,01"), (rocr, "0,0,1"), (rocr, "0,GPU-abcd")] {
        pair(name, value).finds(&[(Note, Hidden, "hides the gfx1100", "0,1")]);
    }
}

#[test]
fn gpus_are_matched_by_their_pci_address() {
    let twins = || Fixture::bare().gpu(1, 110000, 3).gpu(2, 110000, 4);
    twins().hip_sees(&["gfx1100@0000:04:00.0", "gfx1100@0000:03:00.0"]).finds(&[]);
    twins().hip_sees(&["gfx1100@0000:04:00.0"]).finds(&[(Warning, HipTooOld, "at 0000:03:00.0", "ROCm")]);
    // An override makes the APU look like the card that HIP does see.
    let posing = Fixture::laptop().gpu(2, 110000, 3).set(OVERRIDE, "11.0.0").hip_sees(&["gfx1100"]);
    posing.finds(&[
        (Warning, Override, "pose as", "unset"),
        (Warning, Override, "does not see the gfx1152", "unset"),
    ]);
    // A partition's number is no part of its address.
    let properties = format!(
        "simd_count 152\ngfx_target_version 90402\ndrm_render_minor 128\nlocation_id {}",
        1 << 28 | 0x300
    );
    let partitioned =
        Fixture::bare().gpu(1, 90402, 3).write("sys/class/kfd/kfd/topology/nodes/2/properties", &properties);
    partitioned.hip_sees(&["gfx942@0000:03:00.0"; 2]).finds(&[]);
}

#[test]
fn an_apu_needs_a_recent_kernel() {
    let on = |fixture: Fixture, release| fixture.write("proc/sys/kernel/osrelease", release);
    on(Fixture::laptop(), "6.8.0-51-generic").finds(&[(
        Warning,
        OldKernel,
        "only from its carve-out",
        "6.10",
    )]);
    on(Fixture::laptop(), "6.8.0-51-generic").write("sys/module/amdttm/refcnt", "1").finds(&[]);
    on(Fixture::laptop(), "6.10.0").finds(&[]);
    on(Fixture::bare().gpu(1, 110000, 3).hip_sees(&["gfx1100"]), "5.15.0").finds(&[]);
    let halo = || Fixture::bare().gpu(1, 110501, 3).hip_sees(&["gfx1151"]);
    for release in ["6.18.3-arch1-1", "6.17.0-14-generic", "6.14.0-37-generic"] {
        on(halo(), release).finds(&[(Warning, OldKernel, "unstable", "6.18.4")]);
    }
    for release in ["6.18.4", "7.0.0-rc1", "6.17.0-19-generic", "6.14.0-1018-oem", "unknown"] {
        on(halo(), release).finds(&[]);
    }
}

#[test]
fn an_unusable_hip_is_told_of_even_with_no_gpu() {
    let mut machine = Fixture::bare();
    machine.hip = Err(RuntimeError::Unavailable("HIP 5.7 is too old".into()));
    machine.finds(&[(Note, NoHip, "too old", "6.2")]);
    let warning = machine.write("dev/dxg", "").diagnose().fallback_warning("", "cpu");
    assert!(warning.unwrap().contains("too old"));
}

#[test]
fn hip_numbers_the_gpus_that_rocr_leaves() {
    let second = || Fixture::laptop().gpu(2, 110000, 3).set("ROCR_VISIBLE_DEVICES", "1");
    let first_is_hidden = (Note, Hidden, "hides the gfx1152", "set it to 0,1");
    second().set("HIP_VISIBLE_DEVICES", "0").hip_sees(&["gfx1100"]).finds(&[first_is_hidden]);
    let none = second().set("HIP_VISIBLE_DEVICES", "1").hip_sees(&[]);
    none.finds(&[(Problem, Hidden, "hides the gfx1100", "unset HIP_"), first_is_hidden]);
}

#[test]
fn an_override_is_compared_with_the_silicon() {
    let posing = |value, chips: &[&str]| Fixture::laptop().set(OVERRIDE, value).hip_sees(chips);
    posing("11.5.2", &["gfx1152"]).finds(&[]);
    posing("11.0.0", &["gfx1100"]).finds(&[(Warning, Override, "a relative", "compiles for gfx1152 itself")]);
    posing("9.0.10", &["gfx90a"]).finds(&[(Warning, Override, "another family", "unset")]);
    let unknown = [(Problem, Override, "calls a gfx1199", "unset"), (Warning, Override, "pose as", "unset")];
    posing("11.9.9", &[]).finds(&unknown);
    for malformed in ["", "11.0", "gfx1100", "11.0.0 ", "11.0.0.0", "64.0.0", "9.0.c"] {
        posing(malformed, &[]).finds(&[(Problem, Override, "not of the form", "unset")]);
    }
    posing("11.0.0", &["gfx1152"]).set("HSA_OVERRIDE_GFX_VERSION_1", "11.5.2").finds(&[]);
    Fixture::laptop().set("HSA_OVERRIDE_GFX_VERSION_2", "10.3.0").finds(&[]);
}

#[test]
fn hip_may_be_missing_too_old_or_of_no_use() {
    Fixture::bare().gpu(1, 110000, 3).finds(&[(Problem, NoHip, "no HIP library", "6.2 or newer")]);
    let cause = "the kernel sees the gfx1152 at 0000:c1:00.0, but HIP 6.3 does not";
    blind_laptop().finds(&[(Problem, HipTooOld, cause, "newer ROCm")]);
    Fixture::laptop().gpu(2, 110000, 3).hip_sees(&["gfx1100"]).finds(&[(
        Warning,
        HipTooOld,
        cause,
        "newer ROCm",
    )]);
    let mut polaris = Fixture::bare().gpu(1, 80003, 3).hip_sees(&["gfx803"]);
    polaris.hip.as_mut().unwrap().gpus[0].refusal = Some("no target".into());
    polaris.finds(&[(Problem, Refused, "hip:0 does not open: no target", "chips.md")]);
}

#[test]
fn blas_without_kernels_is_only_a_note() {
    let with = |library: &str, file: &str| {
        let kernels = format!("opt/rocm/lib/{library}/library/{file}");
        Fixture::laptop().write(&format!("opt/rocm/lib/lib{library}.so.1"), "").write(&kernels, "")
    };
    for (library, name) in [("rocblas", "rocBLAS"), ("hipblaslt", "hipBLASLt")] {
        let cause = format!("{name} has no kernels for gfx1152");
        with(library, "TensileLibrary_lazy_gfx1151.dat").finds(&[(
            Note,
            NoBlasKernels,
            &cause,
            "does not use",
        )]);
        with(library, "TensileLibrary_lazy_gfx1152.dat").finds(&[]);
        with(library, "gfx1152/TensileLibrary_lazy_gfx1152.dat.zlib").finds(&[]);
        let as_on_debian = format!("opt/rocm/lib/{library}/5.1.0/library/TensileLibrary_lazy_gfx1152.dat");
        with(library, "README").write(&as_on_debian, "").finds(&[]);
    }
    let moved = with("rocblas", "TensileLibrary_gfx1152.dat").set("ROCBLAS_TENSILE_LIBPATH", "/mine");
    moved.finds(&[(Note, NoBlasKernels, "in /mine", "gfx1152")]);
    moved.write("mine/TensileLibrary.dat", "").finds(&[]);
}

#[test]
fn a_small_gtt_limit_matters_only_on_an_apu() {
    let laptop = |vram_bytes, gtt_bytes| Fixture::laptop().memory(vram_bytes, gtt_bytes);
    laptop(GIB / 2, 3 * GIB).finds(&[(
        Warning,
        SmallGtt,
        "3.0 GiB of the system's 32.0",
        "`ttm.pages_limit=6291456`",
    )]);
    let packaged = laptop(GIB / 2, 16 * GIB).write("sys/module/amdttm/refcnt", "1");
    packaged.finds(&[(Note, SmallGtt, "16.0 GiB", "`amdttm.pages_limit")]);
    laptop(96 * GIB, 16 * GIB).finds(&[]);
    Fixture::bare().gpu(1, 100302, 3).memory(8 * GIB, 3 * GIB).hip_sees(&["gfx1032"]).finds(&[]);
}

#[test]
fn an_npu_is_no_gpu() {
    let with = |vendor| Fixture::laptop().write("sys/class/accel/accel0/device/vendor", vendor);
    let ryzen = with("0x1022").pci("0000:c2:00.1", "0x1022", "0x118000", Some("amdxdna"));
    ryzen.finds(&[(Note, Npu, "/dev/accel/accel0", "does not use it")]);
    assert_eq!(ryzen.diagnose().gpus.len(), 1);
    with("0x8086").finds(&[]);
}

#[test]
fn a_missing_compiler_is_a_problem_even_if_the_gpu_opens() {
    let mut laptop = Fixture::laptop();
    laptop.compiler_failure = Some("no ld.lld".into());
    laptop.finds(&[(Problem, NoCompiler, "no ld.lld", "LLVM 22 and lld")]);
}

#[test]
fn falling_back_from_an_amd_gpu_gives_the_first_cause() {
    let warning = |fixture: Fixture| fixture.diagnose().fallback_warning("HIP's own words", "cpu").unwrap();
    assert_eq!(
        warning(Fixture::bare().gpu(1, 110502, 3).remove("dev/kfd").write(".dockerenv", "")),
        "warning: wavefuse is using cpu, not an AMD GPU: this container was not given /dev/kfd; run `wavefuse doctor`"
    );
    assert!(warning(Fixture::laptop()).contains("HIP's own words"));
}

#[test]
fn damaged_files_are_passed_over() {
    let nodes = "sys/class/kfd/kfd/topology/nodes";
    let machine = Fixture::laptop().write(&format!("{nodes}/2/properties"), "simd_count\n\nsimd_count x");
    machine.write(&format!("{nodes}/other"), "").write("proc/meminfo", "MemTotal: 0 kB").finds(&[]);
}
