//! Whether the installed software serves the GPUs: the BLAS libraries beside HIP, and our compiler.

use std::collections::BTreeSet;

use super::Severity::{Note, Problem};
use super::{Finding, Kind, Machine};
use crate::hip::Survey;

/// Each library's name, and the variable that moves its kernels.
const BLAS: [(&str, &str); 2] =
    [("rocBLAS", "ROCBLAS_TENSILE_LIBPATH"), ("hipBLASLt", "HIPBLASLT_TENSILE_LIBPATH")];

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
