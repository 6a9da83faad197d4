//! `wavefuse check`.

use clap::Args;
use serde::Serialize;

use super::difference::{Culprit, Difference, Tolerance, first_kernel_that_differs};
use super::execution::{Execution, arguments};
use super::model_file::Contents;
use super::{Failure, deliver_report, deliver_summary, onnx_tests, progress};
use crate::model::Engine;
use crate::{Error, Graph, Report};

/// Hold a device's results against the reference interpreter's, or against an ONNX test folder's
#[derive(Args)]
#[command(
    after_help = "Inputs that no file has are random. On a difference it names the first kernel that differs, and exits with 1.

Examples:
  wavefuse check mlp.wf --device emu:gfx1152 --dim batch=3
  wavefuse check model.wfp --inputs in.npz --rtol 1e-4 --atol 1e-6
  wavefuse check test_resnet50/ --device hip"
)]
pub struct Check {
    #[command(flatten)]
    pub execution: Execution,
    #[command(flatten)]
    pub tolerance: Tolerance,
}

#[derive(Serialize)]
struct CheckReport {
    #[serde(flatten)]
    report: Report,
    passed: bool,
    outputs: Vec<Output>,
    first_kernel_that_differs: Option<Culprit>,
}

#[derive(Serialize)]
struct Output {
    name: String,
    #[serde(flatten)]
    difference: Difference,
}

pub fn check(Check { execution, tolerance }: &Check) -> Result<(), Failure> {
    if execution.model.path.is_dir() {
        return onnx_tests::check(execution, *tolerance);
    }
    let (contents, tensors) = execution.read_with_random_inputs()?;
    let (graph, options) = match &contents {
        // Its code is for its graph as that is, whatever `--dim` says.
        Contents::Compiled(program) if let Some((graph, options)) = program.source()? => {
            (Graph::new(graph.clone()), options)
        }
        _ => execution.model.source(&contents)?,
    };
    let model = execution.load(&contents, &tensors)?;
    if matches!(model.engine, Engine::Reference { .. }) {
        return Err(Failure::Usage("`reference` is what a device is held against; name another".into()));
    }
    let found = progress::during("running", || model.run(arguments(&model, &tensors)?))?;
    let (report, signature, tolerance) = (model.report(), graph.0.signature(), *tolerance);
    let outputs = signature.outputs.iter().zip(tolerance.compare_outputs(&graph.0, &tensors, &found)?);
    let outputs =
        Vec::from_iter(outputs.map(|(output, difference)| Output { name: output.name.clone(), difference }));
    let lines = outputs
        .iter()
        .map(|Output { name, difference }| format!("  {}: {difference}\n", name.escape_debug()));
    let title = format!(
        "{} on {} ({}) against the reference\n",
        signature.name.escape_debug(),
        report.device,
        report.isa
    );
    deliver_summary([&execution.report], &(title + &String::from_iter(lines)))?;

    let passed = outputs.iter().all(|output| output.difference.wrong_elements == 0);
    let traced = (!passed).then(|| first_kernel_that_differs(&model, &graph, &options, &tensors, tolerance));
    let cause = traced.as_ref().map(|traced| match traced {
        Ok(Some(culprit)) => culprit.to_string(),
        Ok(None) => "each kernel agrees with the rewritten graph, so try --rules none".into(),
        Err(error) => error.to_string(),
    });
    let first_kernel_that_differs = traced.and_then(Result::ok).flatten();
    deliver_report(
        execution.report.as_deref(),
        &CheckReport { report, passed, outputs, first_kernel_that_differs },
    )?;
    cause.map_or(Ok(()), |cause| Err(Error::Run(format!("the outputs differ: {cause}")).into()))
}
