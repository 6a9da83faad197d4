//! `wavefuse doctor`: this machine in, a report that its owner can act on or send us out.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;
use serde::Serialize;
use wavefuse_ir::text::printable;
use wavefuse_runtime::Machine;
use wavefuse_runtime::blas::rocm::{self, Tried};
use wavefuse_runtime::device::hip::{Hip, Survey};
use wavefuse_runtime::diagnosis::{Diagnosis, Finding, Gpu, Severity};

use super::self_check::{self, Check};
use super::{Failure, deliver_report, deliver_summary};
use crate::{Device, Error, Graph, Options, Program};

/// Find what keeps wavefuse from an AMD GPU, and check a device's results
#[derive(Args)]
#[command(after_help = "Examples:
  wavefuse doctor
  wavefuse doctor --device hip:1 --json")]
pub struct Doctor {
    /// The device to check: auto, hip[:N], cuda[:N], cpu, reference or emu:CHIP
    #[arg(long, value_name = "D", default_value = "auto")]
    pub device: String,
    /// Write the report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct Report {
    wavefuse: &'static str,
    #[serde(flatten)]
    diagnosis: Diagnosis,
    libraries: Vec<Tried>,
    self_check: SelfCheck,
}

#[derive(Serialize)]
struct SelfCheck {
    device: String,
    passed: bool,
    checks: Vec<Check>,
}

pub fn doctor(Doctor { json, device }: &Doctor) -> Result<(), Failure> {
    let (wavefuse, standard_output) = (env!("CARGO_PKG_VERSION"), Path::new("-"));
    let print = |text: String| if *json { Ok(()) } else { deliver_summary([], &text) };
    let diagnosis = Diagnosis::new(&Machine::this(), Survey::take(), compiler_failure());
    // A fault on a GPU can abort the process, so the findings go out before any kernel runs.
    print(format!("wavefuse {wavefuse}{}", diagnosis_text(&diagnosis)))?;
    let libraries = diagnosis.hip.as_ref().map(try_libraries).unwrap_or_default();
    print(libraries.iter().map(library_text).collect())?;

    // The findings take the place of the warning with which `auto` would send the user here.
    let is_auto = device.trim().eq_ignore_ascii_case("auto");
    let opened = if is_auto { Device::auto(|_, _| {}) } else { Device::open(device) };
    let (device, checks) = match opened {
        Ok(device) => (device.to_string(), self_check::run(&device)),
        Err(error) => (printable(device), vec![Check::new("opening the device".into(), Err(error))]),
    };
    let passed = checks.iter().all(|check| check.passed);
    let self_check = SelfCheck { device, passed, checks };
    print(self_check_text(&self_check, diagnosis.expects_gpu))?;
    deliver_report(json.then_some(standard_output), &Report { wavefuse, diagnosis, libraries, self_check })?;
    if passed { Ok(()) } else { Err(Error::Run("the self-check failed".into()).into()) }
}

/// Compiling for any AMD chip needs both LLVM and lld.
fn compiler_failure() -> Option<String> {
    let graph = Graph::parse("pub fn negate(x: f32[1]) { -x }", None);
    let program = graph.and_then(|graph| Program::compile(&graph, &["gfx942"], &Options::default()));
    program.err().map(|error| error.to_string())
}

/// Tries rocBLAS and hipBLASLt on the first GPU of each chip.
fn try_libraries(Survey { gpus, .. }: &Survey) -> Vec<Tried> {
    let (mut chips, verdicts) = (BTreeSet::new(), crate::device::verdicts());
    let firsts = (0..).zip(gpus).filter(|(_, gpu)| chips.insert(&gpu.chip));
    firsts
        .filter_map(|(ordinal, _)| Hip::open(ordinal).ok())
        .flat_map(|hip| rocm::retry(&hip, verdicts.as_deref()))
        .collect()
}

fn library_text(Tried { library, device, version, cause, .. }: &Tried) -> String {
    match (version, cause) {
        (Some(version), _) => format!("\n{library} {version} passed its trial on {device}.\n"),
        (_, cause) => {
            format!(
                "\n{library} is not used on {device}, as {}.\n",
                printable(cause.as_deref().unwrap_or_default())
            )
        }
    }
}

fn diagnosis_text(Diagnosis { kernel, expects_gpu, gpus, hip, findings }: &Diagnosis) -> String {
    let mut lines = vec![kernel.as_ref().map(|release| format!(" on Linux {release}")).unwrap_or_default()];
    if !expects_gpu {
        lines.push("No AMD GPU was found. wavefuse also runs on the CPU and on NVIDIA GPUs.".into());
    }
    lines.extend(gpus.iter().map(gpu_text));
    if let Some(Survey { file, version, gpus, .. }) = hip {
        lines.push(format!("HIP {version}: {}", printable(file)));
        lines.extend(
            gpus.iter().enumerate().map(|(ordinal, gpu)| format!("  hip:{ordinal} is a {}", gpu.chip)),
        );
    }
    lines.extend(findings.iter().map(|Finding { severity, cause, cure, .. }| {
        let label = match severity {
            Severity::Problem => "problem",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        format!("\n{label}: {}.\n  cure: {}.", printable(cause), printable(cure))
    }));
    lines.join("\n") + "\n"
}

fn gpu_text(gpu: &Gpu) -> String {
    let mut facts = vec![gpu.to_string(), format!("driver {}", gpu.driver.as_deref().unwrap_or("none"))];
    if let Some(node) = &gpu.node {
        facts.push(format!("{} compute units", node.compute_units));
        let pools = [("VRAM", node.vram_bytes), ("GTT", node.gtt_bytes)];
        facts.extend(pools.iter().filter_map(|&(pool, bytes)| Some(format!("{pool} {} MiB", bytes? >> 20))));
    }
    format!("GPU: {}", facts.join(", "))
}

fn self_check_text(SelfCheck { device, checks, .. }: &SelfCheck, expects_gpu: bool) -> String {
    let caveat = if expects_gpu && !device.starts_with("hip") { ", which is not the AMD GPU" } else { "" };
    let lines = checks.iter().map(|Check { name, passed, detail }| {
        format!("  {}  {name}: {detail}\n", if *passed { "passed" } else { "FAILED" })
    });
    format!("\nSelf-check on {device}{caveat}\n{}", String::from_iter(lines))
}
