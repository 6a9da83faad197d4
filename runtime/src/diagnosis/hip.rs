//! Whether there is a usable HIP, and whether it sees and opens each GPU that nothing keeps from it.

use super::Severity::Problem;
use super::variables::Offered;
use super::{Finding, Kind, Severity};
use crate::device::hip::Survey;
use crate::error::{Result, RuntimeError};

pub fn unusable(severity: Severity, error: &RuntimeError) -> Finding {
    let cure = "Install the HIP runtime of ROCm 6.2 or newer. wavefuse needs no other part of ROCm";
    Finding::new(severity, Kind::NoHip, error.to_string(), cure)
}

pub fn check(hip: &Result<Survey>, offered: &[Offered<'_>], findings: &mut Vec<Finding>) {
    let Survey { version, failure, gpus, .. } = match hip {
        Ok(survey) => survey,
        Err(error) => return findings.push(unusable(Problem, error)),
    };
    // One forbidden file keeps HIP from every GPU, and then its age is not to blame.
    let is_explained = gpus.is_empty() && findings.iter().any(|finding| finding.kind == Kind::NoPermission);
    let status = failure.as_ref().map(|status| format!(": {status}")).unwrap_or_default();
    for Offered { gpu, chip, overridden_by } in offered {
        if is_explained || gpus.iter().any(|seen| seen.address == gpu.address) {
            continue;
        }
        findings.push(match overridden_by {
            Some(name) => {
                let cause = format!("HIP {version} does not see {gpu}, which {name} calls a {chip}{status}");
                Finding::new(Problem, Kind::Override, cause, format!("Run `unset {name}`"))
            }
            None => {
                let cause = format!("the kernel sees {gpu}, but HIP {version} does not{status}");
                let cure = "HIP leaves out chips that it does not know. Install a newer ROCm, or point ROCM_PATH at one";
                Finding::new(Problem, Kind::HipTooOld, cause, cure)
            }
        });
    }
    findings.extend(gpus.iter().enumerate().filter_map(|(ordinal, gpu)| {
        let cause = format!("hip:{ordinal} does not open: {}", gpu.refusal.as_ref()?);
        let cure = "Choose another GPU with `--device hip:N`, or see docs/chips.md for what each chip needs";
        Some(Finding::new(Problem, Kind::Refused, cause, cure))
    }));
    if gpus.is_empty() && findings.iter().all(|finding| finding.severity != Problem) {
        let cure =
            "Cure the warnings, if there are any. With AMD_LOG_LEVEL=3 in the environment, HIP says more";
        findings.push(Finding::new(
            Problem,
            Kind::Refused,
            format!("HIP {version} finds no GPU{status}"),
            cure,
        ));
    }
}
