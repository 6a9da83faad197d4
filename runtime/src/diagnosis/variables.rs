//! The environment's effect on HIP: which GPUs it is shown, and which chips they pose as.

use std::collections::BTreeSet;

use wavefuse_ir::{Target, comma_separated};

use super::Severity::{Note, Problem, Warning};
use super::gpus::chip_name;
use super::{Finding, Gpu, Kind, Machine};

const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

/// A GPU that nothing keeps from HIP.
pub struct Offered<'a> {
    pub gpu: &'a Gpu,
    /// The chip that HIP is told it is.
    pub chip: String,
    /// The variable that makes it pose as that, if it is another.
    pub overridden_by: Option<String>,
}

/// Gives the GPUs that the variables leave. ROCr filters first, and HIP numbers what is left.
pub fn check_visibility<'a>(
    machine: &Machine,
    mut gpus: Vec<&'a Gpu>,
    findings: &mut Vec<Finding>,
) -> Vec<&'a Gpu> {
    if let Some(list) = machine.variable("ROCR_VISIBLE_DEVICES") {
        gpus = keep("ROCR_VISIBLE_DEVICES", list, &gpus, chosen_by_rocr(list, &gpus), findings);
    }
    let names = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    match names.into_iter().find_map(|name| Some((name, machine.variable(name)?))) {
        Some((name, list)) => keep(name, list, &gpus, chosen_by_hip(list, &gpus), findings),
        None => gpus,
    }
}

/// The positions of the GPUs whose id, `GPU-` and 16 hexadecimal digits, starts so.
fn with_id(start: &str, gpus: &[&Gpu]) -> Vec<usize> {
    let id = |gpu: &Gpu| gpu.node.as_ref().map(|node| node.unique_id).filter(|&id| id != 0);
    let fits = |&index: &usize| id(gpus[index]).is_some_and(|id| format!("{id:016x}").starts_with(start));
    (0..gpus.len()).filter(fits).collect()
}

/// As `amd_filter_device.cpp`: spaces and letter case are free, and a bad or repeated entry ends the list.
fn chosen_by_rocr(list: &str, gpus: &[&Gpu]) -> Vec<usize> {
    let position = |entry: &str| match entry.trim().to_ascii_lowercase().strip_prefix("gpu-") {
        Some(start) => <[usize; 1]>::try_from(with_id(start, gpus))
            .ok()
            .filter(|_| !start.is_empty())
            .map(|[index]| index),
        None => entry.trim().parse().ok().filter(|&index| index < gpus.len()),
    };
    let mut seen = BTreeSet::new();
    list.split(',').map_while(position).take_while(|&index| seen.insert(index)).collect()
}

/// As CLR's `rocdevice.cpp`: an entry that is not spelt exactly ends the list, and a repeated one is skipped.
/// Its `flags.cpp` drops quotes, and reads an empty variable as a space, which is such an entry.
fn chosen_by_hip(list: &str, gpus: &[&Gpu]) -> Vec<usize> {
    let position = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(start) => with_id(start, gpus).first().copied(),
        None => (0..gpus.len()).find(|index| index.to_string() == entry),
    };
    let mut seen = BTreeSet::new();
    list.trim_matches('"').split(',').map_while(position).filter(|&index| seen.insert(index)).collect()
}

fn keep<'a>(
    name: &str,
    list: &str,
    gpus: &[&'a Gpu],
    kept: Vec<usize>,
    findings: &mut Vec<Finding>,
) -> Vec<&'a Gpu> {
    let hidden: Vec<_> =
        (0..gpus.len()).filter(|index| !kept.contains(index)).map(|index| gpus[index]).collect();
    if !hidden.is_empty() {
        findings.push(Finding::new(
            if kept.is_empty() { Problem } else { Note },
            Kind::Hidden,
            format!("{name}={list:?} hides {} from HIP", comma_separated(hidden)),
            format!(
                "Run `unset {name}`, or set it to {}",
                Vec::from_iter((0..gpus.len()).map(|n| n.to_string())).join(",")
            ),
        ));
    }
    kept.into_iter().map(|index| gpus[index]).collect()
}

/// ROCr reads the override of every GPU, hidden or not. Gives what HIP is told of the `visible` ones.
pub fn check_overrides<'a>(
    machine: &Machine,
    gpus: &'a [Gpu],
    visible: &[&Gpu],
    findings: &mut Vec<Finding>,
) -> Vec<Offered<'a>> {
    let mut offered = Vec::new();
    for gpu in gpus {
        let (Some(node), Some(silicon)) = (&gpu.node, gpu.chip()) else { continue };
        let names = [format!("{OVERRIDE}_{}", node.number), OVERRIDE.into()];
        let setting = names.into_iter().find_map(|name| Some((machine.variable(&name)?, name)));
        let (chip, overridden_by) = match setting.map(|(value, name)| (posed_chip(value), value, name)) {
            Some((None, value, name)) => {
                let cause =
                    format!("{name}={value:?} is not of the form 11.0.0, which keeps ROCm from starting");
                findings.push(Finding::new(Problem, Kind::Override, cause, format!("Run `unset {name}`")));
                return Vec::new();
            }
            Some((Some(chip), _, name)) if chip != silicon => (chip, Some(name)),
            _ => (silicon.into(), None),
        };
        if visible.iter().any(|other| std::ptr::eq(*other, gpu)) {
            findings.extend(overridden_by.as_ref().map(|name| disagreement(name, gpu, silicon, &chip)));
            offered.push(Offered { gpu, chip, overridden_by });
        }
    }
    offered
}

fn posed_chip(value: &str) -> Option<String> {
    let parts: Vec<u64> =
        value.split('.').map(|part| part.trim_start().parse().ok()).collect::<Option<_>>()?;
    matches!(parts[..], [..64, ..256, ..256]).then(|| chip_name([parts[0], parts[1], parts[2]]))
}

fn disagreement(name: &str, gpu: &Gpu, silicon: &str, posed: &str) -> Finding {
    let family = |chip| Target::named(chip).ok().and_then(|target| target.generic);
    let risk = if family(silicon).is_some() && family(silicon) == family(posed) {
        "code for a relative is not sure to be right on it"
    } else {
        "code for another family can hang it or give wrong numbers"
    };
    let cause = format!("{name} makes {gpu} pose as a {posed}, so wavefuse compiles for that, and {risk}");
    let cure = match Target::named(silicon) {
        Ok(_) => {
            format!("Run `unset {name}`: wavefuse compiles for {silicon} itself, if HIP knows that chip")
        }
        Err(_) => {
            format!("Try `unset {name}`, and keep the override only if the GPU does not open without it")
        }
    };
    Finding::new(Warning, Kind::Override, cause, cure)
}
