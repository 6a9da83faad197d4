//! The environment's effect on HIP: which GPUs it is shown, and which chips they pose as.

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
        gpus = filter("ROCR_VISIBLE_DEVICES", list, &gpus, findings);
    }
    for name in ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"] {
        match machine.variable(name) {
            None => {}
            Some("") => findings.push(Finding::new(
                Warning,
                Kind::Hidden,
                format!("{name} is set but empty, which some releases of HIP take to hide every GPU"),
                format!("Run `unset {name}`"),
            )),
            Some(list) => return filter(name, list, &gpus, findings),
        }
    }
    gpus
}

fn filter<'a>(name: &str, list: &str, gpus: &[&'a Gpu], findings: &mut Vec<Finding>) -> Vec<&'a Gpu> {
    let position = |entry: &str| match entry.trim().to_ascii_lowercase().strip_prefix("gpu-") {
        Some(id) => gpus.iter().position(|gpu| {
            gpu.node
                .as_ref()
                .is_some_and(|node| !id.is_empty() && format!("{:016x}", node.unique_id).starts_with(id))
        }),
        None => entry.trim().parse().ok().filter(|&index| index < gpus.len()),
    };
    let mut kept = Vec::new();
    // The list ends at the first entry that names no GPU.
    for index in list.split(',').map_while(position) {
        if !kept.contains(&index) {
            kept.push(index);
        }
    }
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
