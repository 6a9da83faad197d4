//! A machine's files and environment in, with what HIP and the compiler said; causes and cures out.
//!
//! GPUs are found without HIP, so that the ones that HIP misses can be explained. Nothing here reads the
//! real root folder or environment unless it is given [`Machine::this`].

mod access;
mod gpus;
mod hardware;
mod hip;
mod libraries;
mod variables;

pub use gpus::{Gpu, Node};
use serde::Serialize;

use crate::Machine;
use crate::device::hip::Survey;
use crate::error::{Result, RuntimeError};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// It keeps wavefuse from working on an AMD GPU.
    Problem,
    /// It may, or it does for only some of the GPUs.
    Warning,
    /// It is worth knowing.
    Note,
}

/// What a finding is about, for programs that read reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Kind {
    NoDriver,
    NoComputeNode,
    NoDeviceFile,
    NoPermission,
    Container,
    Wsl,
    Hidden,
    Override,
    NoHip,
    HipTooOld,
    Refused,
    NoBlasKernels,
    SmallGtt,
    OldKernel,
    Npu,
    NoCompiler,
}

/// Something that an owner should know.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What it is about.
    pub kind: Kind,
    /// What was seen, without a full stop.
    pub cause: String,
    /// What to do, without a full stop.
    pub cure: String,
}

impl Finding {
    fn new(severity: Severity, kind: Kind, cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { severity, kind, cause: cause.into(), cure: cure.into() }
    }
}

/// What a machine has, and what is wrong with it.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// The release of Linux.
    pub kernel: Option<String>,
    /// Whether there is a sign of an AMD GPU. If not, nothing is a problem.
    pub expects_gpu: bool,
    /// The AMD GPUs that the kernel shows.
    pub gpus: Vec<Gpu>,
    /// The HIP library, if there is a usable one.
    pub hip: Option<Survey>,
    /// The gravest first, and among equals in the order in which to cure them.
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// `compiler_failure` is why code for an AMD GPU cannot be generated here, if it cannot.
    pub fn new(machine: &Machine, hip: Result<Survey>, compiler_failure: Option<String>) -> Self {
        let gpus = gpus::find(machine);
        let seen_by_hip = hip.as_ref().map_or(&[][..], |hip| &hip.gpus);
        let has_hip = !matches!(hip, Err(RuntimeError::NoHip));
        // WSL does not tell whose GPU it passes in, so there an installed HIP is the sign.
        let expects_gpu = !gpus.is_empty() || !seen_by_hip.is_empty() || machine.is_wsl() && has_hip;

        let mut findings = Vec::new();
        let reachable = access::check(machine, &gpus, hip.as_ref().ok(), &mut findings);
        if expects_gpu {
            let visible = variables::check_visibility(machine, reachable, &mut findings);
            let offered = variables::check_overrides(machine, &gpus, &visible, &mut findings);
            hip::check(&hip, &offered, &mut findings);
            if seen_by_hip.iter().any(|gpu| gpu.refusal.is_none()) {
                // One GPU opens, so these concern the others, such as those that a container leaves out.
                findings
                    .iter_mut()
                    .for_each(|finding| finding.severity = finding.severity.max(Severity::Warning));
            }
            findings.extend(compiler_failure.map(libraries::no_compiler));
            findings.extend(hip.iter().flat_map(|hip| libraries::check_blas(machine, hip)));
            findings.extend(gpus.iter().filter_map(|gpu| hardware::check_gtt(machine, gpu)));
            findings.extend(gpus.iter().filter_map(|gpu| hardware::check_kernel(machine, gpu)));
            findings.extend(hardware::check_npu(machine));
        } else if has_hip {
            findings.extend(hip.as_ref().err().map(|error| hip::unusable(Severity::Note, error)));
        }
        findings.sort_by_key(|finding| finding.severity);
        Self { kernel: machine.kernel(), expects_gpu, gpus, hip: hip.ok(), findings }
    }

    /// What to tell a user whose `auto` became the device `chosen`, because opening `hip` gave `refusal`.
    pub fn fallback_warning(&self, refusal: &str, chosen: &str) -> Option<String> {
        let problem = self.findings.iter().find(|finding| finding.severity == Severity::Problem);
        let cause = problem.map_or(refusal, |finding| &finding.cause);
        self.expects_gpu.then(|| {
            format!("warning: wavefuse is using {chosen}, not an AMD GPU: {cause}; run `wavefuse doctor`")
        })
    }
}
