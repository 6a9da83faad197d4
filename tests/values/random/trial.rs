//! Runs one random graph on a device. All that decides the outcome is in the graph's text.

use std::fmt;

use serde::{Deserialize, Serialize};
use wavefuse::{Graph, Options, RuleSet};
use wavefuse_ir::Bindings;

use crate::harness::{Data, LIBRARY_GELU, Reference, Rig, parse};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Default,
    /// With the rules that may regroup freely, and their wider bounds.
    Reassociate,
    /// With only the exact rules.
    Exact,
    /// With no rules and no fusion.
    Plain,
    /// With its weights as constants of the graph.
    Stored,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub data: Data,
    pub mode: Mode,
    /// The sizes of each run of the one program.
    pub runs: Vec<Bindings>,
}

impl Setup {
    pub fn line(&self) -> String {
        format!("// {}", serde_json::to_string(self).unwrap())
    }
}

/// What was compared.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tally {
    pub graphs: usize,
    /// Those with no element that was checked, or with more that were not.
    pub vacuous_graphs: usize,
    pub runs: usize,
    /// Those in which the interpreter meets an index outside its axis, and so has no results.
    pub failing_runs: usize,
    pub elements: usize,
    /// Those that rounding could change altogether, so that any value passes.
    pub uncertain_elements: usize,
}

impl Tally {
    /// Whether so many graphs showed nothing that the generator or the bounds must be at fault. About one in 20
    /// does. The limit is one in 10, and three standard deviations more, which a short run may have by chance.
    pub fn is_vacuous(&self) -> bool {
        let (graphs, share) = (self.graphs as f64, 0.1);
        self.vacuous_graphs as f64 > graphs * share + 3.0 * (graphs * share * (1.0 - share)).sqrt()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.graphs += other.graphs;
        self.vacuous_graphs += other.vacuous_graphs;
        self.runs += other.runs;
        self.failing_runs += other.failing_runs;
        self.elements += other.elements;
        self.uncertain_elements += other.uncertain_elements;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { graphs, vacuous_graphs, runs, failing_runs, elements, uncertain_elements } = self;
        write!(f, "{graphs} graphs passed in {runs} runs, of which {failing_runs} have a bad index; ")?;
        write!(f, "of {elements} elements, {uncertain_elements} were too uncertain to check; ")?;
        write!(f, "{vacuous_graphs} graphs showed little or nothing")
    }
}

pub fn check(on: &Rig, text: &str) -> Result<Tally, String> {
    let setup: Setup = serde_json::from_str(&text.lines().next().unwrap()["// ".len()..]).unwrap();
    let rig = match setup.mode {
        Mode::Default | Mode::Stored => on.clone(),
        Mode::Reassociate => on.clone().with(Options::default().rules(RuleSet::Reassociate)),
        Mode::Exact => on.clone().with(Options::default().rules(RuleSet::Exact)),
        Mode::Plain => on.clone().plain(),
    };
    match check_against(&rig, &setup, text, text, rig.rules()) {
        // A route by a library's GELU is held to that library's formula, as docs/numerics.md says.
        Err(difference) if setup.mode == Mode::Reassociate && difference.contains("+gelu") => {
            check_against(&rig, &setup, text, &format!("{text}{LIBRARY_GELU}"), rig.rules())
        }
        verdict => verdict,
    }
}

/// Compiles `text`, and compares its results with the interpreter's for `meaning`, within the bounds of `rules`.
pub fn check_against(
    rig: &Rig,
    setup: &Setup,
    text: &str,
    meaning: &str,
    rules: RuleSet,
) -> Result<Tally, String> {
    let source = parse(meaning);
    let references = Vec::from_iter(setup.runs.iter().map(|sizes| {
        // An input keeps its elements when others are shrunk away.
        let inputs = source.signature().inputs.iter().map(|input| {
            let number = input.name[1..].parse().unwrap_or(0);
            setup.data.tensor(number, input.ty.dtype, &input.ty.bound_shape(sizes))
        });
        Reference::arbitrary(&source, inputs.collect(), rules)
    }));
    let (mut graph, mut weights) = (Graph::parse(text, None).unwrap(), references[0].weights());
    if setup.mode == Mode::Stored {
        graph = graph.with_weights(&std::mem::take(&mut weights)).map_err(|error| error.to_string())?;
    }
    let model = rig.load(&graph, &weights);
    let mut tally = Tally { graphs: 1, ..Tally::default() };
    for (sizes, reference) in setup.runs.iter().zip(&references) {
        reference.check(&model, true).map_err(|difference| format!("with {sizes:?}, {difference}"))?;
        let counts = reference.element_counts();
        let [elements, uncertain_elements] = counts.unwrap_or_default();
        let failing_runs = counts.is_none().into();
        tally += Tally { runs: 1, failing_runs, elements, uncertain_elements, ..Tally::default() };
    }
    tally.vacuous_graphs = usize::from(2 * tally.uncertain_elements >= tally.elements);
    Ok(tally)
}
