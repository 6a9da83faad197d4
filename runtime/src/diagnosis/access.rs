//! Whether this process can reach each GPU: the kernel's driver, the device files and their permissions.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use super::Severity::{Note, Problem};
use super::{Finding, Gpu, Kind, Machine};
use crate::device::hip::Survey;

const PASS_IN: &str = "Start the container with `--device /dev/kfd --device /dev/dri`";

/// Gives the GPUs whose files open, which are the ones that ROCm numbers.
pub fn check<'a>(
    machine: &Machine,
    gpus: &'a [Gpu],
    hip: Option<&Survey>,
    findings: &mut Vec<Finding>,
) -> Vec<&'a Gpu> {
    if machine.is_wsl() && gpus.is_empty() {
        findings.extend(wsl(machine, hip));
    }
    let has_nodes = gpus.iter().any(|gpu| gpu.node.is_some());
    let closed_to_all = has_nodes.then(|| device_file(machine, "/dev/kfd")).flatten();
    findings.extend(closed_to_all.clone());
    let mut reachable = Vec::new();
    for gpu in gpus {
        let obstacle = match &gpu.node {
            Some(node) => device_file(machine, &format!("/dev/dri/{}", node.render_node)),
            None => Some(no_node(machine, gpu)),
        };
        match obstacle {
            Some(finding) => findings.push(finding),
            None if closed_to_all.is_none() => reachable.push(gpu),
            None => {}
        }
    }
    reachable
}

fn wsl(machine: &Machine, hip: Option<&Survey>) -> Option<Finding> {
    let (severity, state) = match hip {
        Some(hip) if !hip.gpus.is_empty() => return None,
        Some(_) => (Problem, "it finds none"),
        None => (Note, "there is no usable HIP"),
    };
    if machine.is_container() && !machine.has("/dev/dxg") {
        let cure = "For an AMD GPU, start the container with `--device /dev/dxg`, and mount /usr/lib/wsl/lib/libdxcore.so \
                    and the ROCm for WSL in it";
        return Some(Finding::new(
            severity,
            Kind::Container,
            "this container under WSL was not given /dev/dxg",
            cure,
        ));
    }
    let cause = format!("this is WSL, where only HIP can find an AMD GPU, and {state}");
    let cure = "For an AMD GPU, install AMD's Windows driver and its ROCm for WSL, which supports fewer chips \
                than ROCm on Linux does";
    Some(Finding::new(severity, Kind::Wsl, cause, cure))
}

fn no_node(machine: &Machine, gpu: &Gpu) -> Finding {
    let no_driver = |cause, cure: &str| {
        let place = if machine.is_container() { ". Do this on the container's host" } else { "" };
        Finding::new(Problem, Kind::NoDriver, cause, format!("{cure}{place}"))
    };
    match gpu.driver.as_deref() {
        Some("amdgpu") if machine.is_container() => {
            let cause = format!("this container cannot read the compute node of {gpu}");
            Finding::new(Problem, Kind::Container, cause, PASS_IN)
        }
        Some("amdgpu") => Finding::new(
            Problem,
            Kind::NoComputeNode,
            format!("amdgpu drives {gpu}, but shows this process no compute node for it"),
            "See `sudo dmesg | grep -i kfd`. The kernel needs CONFIG_HSA_AMD and support for the chip, and a \
             batch job must have been given the GPU",
        ),
        Some(other) => no_driver(
            format!("{gpu} belongs to the driver {other}, not to amdgpu"),
            &format!("Release it from {other} and bind it to amdgpu, if amdgpu supports the chip"),
        ),
        None if machine.has("/sys/module/amdgpu") => no_driver(
            format!("the driver amdgpu is loaded, but has not taken {gpu}"),
            "See `sudo dmesg | grep amdgpu`. A new chip needs a new kernel and new firmware files",
        ),
        None => no_driver(
            format!("the driver amdgpu is not loaded for {gpu}"),
            "Run `sudo modprobe amdgpu`, and remove any `nomodeset` or blacklisting of amdgpu from the kernel's \
             command line and /etc/modprobe.d",
        ),
    }
}

fn device_file(machine: &Machine, file: &str) -> Option<Finding> {
    let error = (machine.open)(&machine.path(file)).err()?;
    // A device cgroup refuses with EPERM, and a file's mode with EACCES.
    let is_withheld = error.kind() == ErrorKind::NotFound || error.raw_os_error() == Some(libc::EPERM);
    let (kind, cause, cure) = match error.kind() {
        _ if is_withheld && machine.is_container() => {
            (Kind::Container, format!("this container was not given {file}"), PASS_IN)
        }
        ErrorKind::NotFound => (
            Kind::NoDeviceFile,
            format!("{file} does not exist, though the kernel has the GPU"),
            "Run `sudo udevadm trigger`, or reboot. A sandbox must pass in /dev/kfd and /dev/dri",
        ),
        _ if is_withheld => (
            Kind::NoPermission,
            format!("a device rule forbids this process {file}"),
            "Ask the batch scheduler for a GPU, or allow the device in the service's unit",
        ),
        ErrorKind::PermissionDenied => return Some(missing_group(machine, file)),
        _ => (
            Kind::NoDriver,
            format!("{file} does not open: {error}"),
            "See `sudo dmesg | grep -i 'amdgpu\\|kfd'`",
        ),
    };
    Some(Finding::new(Problem, kind, cause, cure))
}

fn missing_group(machine: &Machine, file: &str) -> Finding {
    let id = machine.path(file).metadata().map_or(0, |metadata| metadata.gid()).to_string();
    let groups = machine.read("/etc/group").unwrap_or_default();
    let entry = groups.lines().find_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
        [name, _, number, members] if number == id => Some((name, members)),
        _ => None,
    });
    let (group, members) = entry.unwrap_or((&id, ""));
    let cure = if machine.is_container() {
        format!("Start the container with `--group-add {id}`, or under Podman `--group-add keep-groups`")
    } else if group == "root" {
        format!("Give {file} to the group render, with mode 0660, in a udev rule; then join that group")
    } else if members.split(',').any(|member| Some(member) == machine.variable("USER")) {
        format!("You are listed in {group}: log out and in again for that to take effect")
    } else {
        format!("Run `sudo usermod -aG {group} $USER`, then log out and in again")
    };
    let cause = format!("this user may not open {file}, which belongs to the group {group}");
    Finding::new(Problem, Kind::NoPermission, cause, cure)
}
