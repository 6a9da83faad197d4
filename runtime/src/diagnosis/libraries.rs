//! Whether the installed software serves the GPUs: the BLAS libraries beside HIP, and our compiler.

use std::collections::BTreeSet;

use super::Severity::{Note, Problem};
use super::{Finding, Kind, Machine};
use crate::blas::rocm::files::{self, Installation};
use crate::device::hip::Survey;

/// It looks for files only: a library that has no kernels aborts the process that asks it.
pub fn check_blas(machine: &Machine, hip: &Survey) -> Vec<Finding> {
    let chips: BTreeSet<&str> = hip.gpus.iter().map(|gpu| gpu.chip.as_str()).collect();
    let mut findings = Vec::new();
    for chip in chips {
        for Installation { library, kernels, .. } in files::find(machine, &hip.file, chip) {
            let Err(folder) = kernels else { continue };
            let cause = format!("{library} has no kernels for {chip} in {folder}");
            let cure = format!(
                "None is needed: wavefuse does not use it, and has its own. A build for {chip} may be faster"
            );
            findings.push(Finding::new(Note, Kind::NoBlasKernels, cause, cure));
        }
    }
    findings
}

pub fn no_compiler(cause: String) -> Finding {
    let cure = "Install LLVM 22 and lld, as scripts/setup does, and build wavefuse with its feature `llvm`. Or \
                run .wfp files that `wavefuse compile` made on another machine";
    Finding::new(Problem, Kind::NoCompiler, cause, cure)
}
