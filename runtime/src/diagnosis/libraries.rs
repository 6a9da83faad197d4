//! Whether the installed software serves the GPUs: HIP, the BLAS libraries beside it, and our compiler.

use std::collections::BTreeSet;

use super::Severity::{Note, Problem};
use super::variables::Offered;
use super::{Finding, Kind, Machine};
use crate::error::Result;
use crate::hip::Survey;

/// Each library's name, and the variable that moves its kernels.
const BLAS: [(&str, &str); 2] =
    [("rocBLAS", "ROCBLAS_TENSILE_LIBPATH"), ("hipBLASLt", "HIPBLASLT_TENSILE_LIBPATH")];

pub fn check_hip(hip: &Result<Survey>, offered: &[Offered<'_>], findings: &mut Vec<Finding>) {
    let Survey { version, failure, gpus, .. } = match hip {
        Ok(survey) => survey,
        Err(error) => {
            let cure = "Install the HIP runtime of ROCm 6.2 or newer; wavefuse needs no other part of ROCm";
            return findings.push(Finding::new(Problem, Kind::NoHip, error.to_string(), cure));
        }
    };
    // One forbidden file or one empty variable can keep HIP from every GPU, and then its age is not to blame.
    let is_explained = gpus.is_empty()
        && findings.iter().any(|finding| match finding.kind {
            Kind::Hidden => finding.severity != Note,
            kind => kind == Kind::NoPermission,
        });
    let status = failure.as_ref().map(|status| format!(": {status}")).unwrap_or_default();
    for Offered { gpu, chip, overridden_by } in offered {
        if is_explained || gpus.iter().any(|seen| seen.chip == *chip) {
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

/// It looks for files only: a library that has no kernels aborts the process that asks it.
pub fn check_blas(machine: &Machine, hip: &Survey) -> Vec<Finding> {
    let beside = hip.file.rsplit_once('/').map_or("", |(folder, _)| folder);
    let chips: BTreeSet<&str> = hip.gpus.iter().map(|gpu| gpu.chip.as_str()).collect();
    let mut findings = Vec::new();
    for (name, variable) in BLAS {
        let stem = name.to_lowercase();
        if !machine.list(beside).iter().any(|file| file.starts_with(&format!("lib{stem}.so"))) {
            continue;
        }
        let usual = vec![format!("{beside}/{stem}/library"), format!("{beside}/library")];
        let folders = machine.variable(variable).map_or(usual, |folder| vec![folder.into()]);
        for chip in
            chips.iter().filter(|chip| !folders.iter().any(|folder| has_kernels(machine, folder, chip)))
        {
            let cause = format!("{name} has no kernels for {chip} in {}", folders[0]);
            let cure = format!(
                "Nothing for wavefuse, which does not use {name}. Programs that do need a build of it for {chip}"
            );
            findings.push(Finding::new(Note, Kind::NoBlasKernels, cause, cure));
        }
    }
    findings
}

fn has_kernels(machine: &Machine, folder: &str, chip: &str) -> bool {
    let subfolders = [String::new(), chip.into(), format!("{chip}-xnack+"), format!("{chip}-xnack-")];
    let endings = [
        format!("_lazy_{chip}.dat"),
        format!("_lazy_{chip}.dat.zlib"),
        format!("_{chip}.dat"),
        ".dat".into(),
    ];
    subfolders.iter().any(|subfolder| {
        endings.iter().any(|ending| machine.has(&format!("{folder}/{subfolder}/TensileLibrary{ending}")))
    })
}

pub fn no_compiler(cause: String) -> Finding {
    let cure = "Install LLVM 22 and lld, as scripts/setup does, and build wavefuse with its feature `llvm`. Or \
                run .wfp files that `wavefuse compile` made on another machine";
    Finding::new(Problem, Kind::NoCompiler, cause, cure)
}
