//! `wavefuse inspect`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use wavefuse_compiler::Explanation;
use wavefuse_compiler::rewrite::MAX_READ_ELEMENTS;
use wavefuse_ir::program::Executable;
use wavefuse_ir::{Bindings, Target, comma_separated};

use super::memory_plan::MemoryPlan;
use super::model_file::{Contents, ModelFile};
use super::origins::{operations, writers};
use super::resources::{self, Resources};
use super::table::{cell, table};
use super::work::{Total, some_of};
use super::{Failure, compile, deliver_report, deliver_summary, inputs, overview, progress};
use crate::program::named_targets;
use crate::{Device, Error, Program, integrity};

/// Show a model's summary, signature, targets, kernels and memory plan, and why no more was fused
#[derive(Args)]
#[command(after_help = "Examples:
  wavefuse inspect mlp.wfp
  wavefuse inspect model.onnx --target gfx1152 --dim batch=1 --json")]
pub struct Inspect {
    #[command(flatten)]
    pub model: ModelFile,
    /// The targets to show [default: all of a .wfp file's, or else that of this machine's best device]
    #[arg(long, value_name = "T[,T...]", value_delimiter = ',')]
    pub target: Vec<String>,
    /// A .safetensors or .npz file of the inputs that decide an ONNX model's shapes; may be repeated
    #[arg(long, value_name = "FILE")]
    pub inputs: Vec<PathBuf>,
    /// Write JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct Inspection {
    name: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    /// Of the weights and constants in the program.
    stored_bytes: usize,
    has_graph: bool,
    targets: Vec<Code>,
}

#[derive(Serialize)]
struct Code {
    isa: String,
    cpu_features: Vec<String>,
    code_bytes: usize,
    /// The launches of a run by kernel, at the memory plan's sizes.
    summary: Vec<Total>,
    kernels: Vec<Kernel>,
    memory: MemoryPlan,
    /// None without the graph, or for another build's program.
    fusion: Option<Fusion>,
}

#[derive(Serialize)]
struct Kernel {
    name: String,
    lanes: u32,
    #[serde(flatten)]
    resources: Resources,
}

#[derive(Serialize)]
struct Fusion {
    groups: Vec<Group>,
    not_fused: Vec<Refusal>,
}

#[derive(Serialize)]
struct Group {
    operations: Vec<String>,
    /// Where they were written.
    origins: Vec<String>,
    /// All that it may run as, by size and route.
    kernels: Vec<String>,
}

#[derive(Serialize)]
struct Refusal {
    groups: [usize; 2],
    reason: String,
}

pub fn inspect(arguments: &Inspect) -> Result<(), Failure> {
    let contents = arguments.model.read_with(|signature| inputs::read_files(&arguments.inputs, signature))?.0;
    let sizes = arguments.model.dimensions(contents.signature())?;
    let program = program(arguments, contents)?;
    let (compiled, signature) = (&program.0.program, &program.0.program.signature);
    let targets = compiled.executables.iter().map(|executable| code(&program, executable, &sizes));
    let inspection = Inspection {
        name: signature.name.clone(),
        inputs: signature.inputs.iter().map(ToString::to_string).collect(),
        outputs: signature.outputs.iter().map(ToString::to_string).collect(),
        stored_bytes: compiled.constants.iter().map(|tensor| tensor.bytes().len()).sum(),
        has_graph: program.0.source.is_some(),
        targets: progress::during("inspecting", || targets.collect::<Result<_, _>>())?,
    };
    let standard_output = Path::new("-");
    Ok(match arguments.json {
        true => deliver_report(Some(standard_output), &inspection),
        false => {
            let first = inspection.targets.first();
            let overview = first.map(|code| overview::text(compiled, &code.memory, &code.summary) + "\n");
            deliver_summary([], &(overview.unwrap_or_default() + &text(&inspection)))
        }
    }?)
}

/// The program with the targets to show.
fn program(Inspect { model, target, .. }: &Inspect, contents: Contents) -> Result<Program, Failure> {
    let Contents::Compiled(mut program) = contents else {
        let names = match &target[..] {
            [] => Device::open("auto")?.targets().take(1).map(String::from).collect(),
            names => names.to_vec(),
        };
        let (graph, options) = model.source(&contents)?;
        return Ok(compile::build(&graph, &named_targets(&names)?, &options)?);
    };
    if model.rules.is_some() || model.no_fuse {
        return Err(Failure::Usage("--rules and --no-fuse are for a model that is not yet compiled".into()));
    }
    if !target.is_empty() {
        let wanted = named_targets(target)?;
        if let Some(absent) = wanted.iter().find(|wanted| !program.targets().any(|held| held == wanted.name))
        {
            let held = comma_separated(program.targets());
            return Err(Error::file(&model.path, format!("it has code for {held}, not for {absent}")).into());
        }
        program.0.program.executables.retain(|code| wanted.iter().any(|wanted| wanted.name == code.isa));
    }
    Ok(program)
}

fn code(program: &Program, executable: &Executable, sizes: &Bindings) -> Result<Code, Error> {
    let Executable { isa, cpu_features, modules, kernels, .. } = executable;
    let target = Target::named(isa).map_err(Error::compiler)?;
    let mut resources: BTreeMap<_, _> =
        modules.iter().flat_map(|module| resources::of_module(module, target.vendor)).collect();
    let kernels = kernels.iter().map(|kernel| Kernel {
        name: kernel.name.clone(),
        lanes: kernel.workgroup_size,
        resources: resources.remove(&kernel.name).unwrap_or_default(),
    });
    // A graph that only a newer release can read leaves the fusion unknown, as another build's program does.
    let source = program.source().ok().flatten();
    let explained = source.map(|(graph, options)| {
        // The compiler reads only the small constants, so the others stay unread here too.
        let read = graph.constants().filter(|tensor| tensor.len() <= MAX_READ_ELEMENTS);
        integrity::using(read, || {
            wavefuse_compiler::explain(graph, target, &options.for_compiler()).map_err(Error::compiler)
        })
    });
    let explained = explained.transpose()?;
    let memory = MemoryPlan::new(&program.0.program.signature, executable, sizes)?;
    Ok(Code {
        isa: isa.clone(),
        cpu_features: cpu_features.clone(),
        code_bytes: modules.iter().map(Vec::len).sum(),
        kernels: kernels.collect(),
        summary: overview::by_kernel(&program.0.program, executable, &memory.sizes)?,
        memory,
        fusion: explained.filter(|it| it.describes(executable)).map(|it| fusion(it, executable)),
    })
}

fn fusion(Explanation { graph, groups, refusals, homes }: Explanation, executable: &Executable) -> Fusion {
    let writers = writers(executable);
    let group = |members: &Vec<_>| {
        let kernels = members.iter().find_map(|member| writers.get(homes.get(member)?));
        let kernels = kernels.into_iter().flatten().map(ToString::to_string).collect();
        let mut origins = Vec::new();
        for origin in members.iter().filter_map(|&member| graph.origin(member)).map(ToString::to_string) {
            if !origins.contains(&origin) {
                origins.push(origin);
            }
        }
        Group { operations: operations(&graph, members), origins, kernels }
    };
    let not_fused = refusals.into_iter().map(|(from, to, reason)| Refusal { groups: [from, to], reason });
    Fusion { groups: groups.iter().map(group).collect(), not_fused: not_fused.collect() }
}

fn text(Inspection { name, inputs, outputs, stored_bytes, has_graph, targets }: &Inspection) -> String {
    let list = |label: &str, items: &[String]| {
        String::from_iter(items.iter().map(|it| format!("  {label:9}{it}\n")))
    };
    let graph = if *has_graph { "and the graph" } else { "but no graph" };
    format!(
        "Signature of {}\n{}{}  stored   {stored_bytes} bytes of weights and constants, {graph}\n  targets  {}\n{}",
        name.escape_debug(),
        list("input", inputs),
        list("output", outputs),
        comma_separated(targets.iter().map(|code| &code.isa)),
        String::from_iter(targets.iter().map(code_text)),
    )
}

fn code_text(Code { isa, cpu_features, code_bytes, kernels, memory, fusion, .. }: &Code) -> String {
    let header =
        ["kernel", "lanes", "vector registers", "scalar registers", "shared memory bytes", "scratch bytes"];
    let rows = kernels.iter().map(|Kernel { name, lanes, resources: it }| {
        let [vector, scalar, shared, scratch] =
            [it.vector_registers, it.scalar_registers, it.shared_bytes, it.scratch_bytes].map(cell);
        [name.clone(), lanes.to_string(), vector, scalar, shared, scratch]
    });
    let spilling =
        Vec::from_iter(kernels.iter().filter(|it| it.resources.scratch_bytes > Some(0)).map(|it| &it.name));
    let spills = match &spilling[..] {
        _ if kernels.iter().all(|it| it.resources.scratch_bytes.is_none()) => String::new(),
        [] => "  no kernel spills\n".into(),
        names => format!("  these spill: {}\n", comma_separated(names)),
    };
    let needs =
        if cpu_features.is_empty() { String::new() } else { format!(" for {}", cpu_features.join(" ")) };
    let fusion = fusion
        .as_ref()
        .map_or("  unknown: that needs the graph, and the build that compiled it\n".into(), fusion_text);
    format!(
        "\nKernels for {isa}: {code_bytes} bytes of code{needs}\n{}{spills}\nMemory plan for {isa}\n{memory}\nFusion for {isa}\n{fusion}",
        table(header, rows)
    )
}

fn fusion_text(Fusion { groups, not_fused }: &Fusion) -> String {
    let lines = groups.iter().enumerate().map(|(number, Group { operations, origins, kernels })| {
        let from =
            if origins.is_empty() { String::new() } else { format!("    from {}\n", some_of(origins)) };
        format!("  group {number}: {}; as {}\n{from}", comma_separated(operations), comma_separated(kernels))
    });
    let refusals = not_fused.iter().map(|Refusal { groups: [from, to], reason }| {
        format!("  groups {from} and {to} are not fused: {reason}\n")
    });
    lines.chain(refusals).collect()
}
