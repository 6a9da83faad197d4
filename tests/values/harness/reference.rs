//! A run's inputs and right results, worked out once for all devices, and the comparison with them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use wavefuse::{Error, Tensor};
use wavefuse_ir::interpret::InterpretError;
use wavefuse_ir::{Bindings, Graph, Scalar};

use super::tolerance::{Bounded, bounded_outputs};
use super::{Ending, Recipe};

pub struct Reference {
    /// Weights too.
    pub inputs: Vec<Tensor>,
    outputs: Result<Vec<Bounded>, InterpretError>,
    ending: Ending,
}

impl Reference {
    pub fn of(recipe: &Recipe, text: &str, graph: &Graph, bindings: &Bindings) -> Arc<Self> {
        type Slot = Arc<OnceLock<Arc<Reference>>>;
        static KNOWN: Mutex<BTreeMap<String, Slot>> = Mutex::new(BTreeMap::new());
        // There may be any number of arbitrary cases, so those are not kept.
        let slot = match recipe.ending {
            Ending::Any => Slot::default(),
            _ => KNOWN.lock().unwrap().entry(format!("{recipe:?}{text}{bindings:?}")).or_default().clone(),
        };
        let reference = slot.get_or_init(|| {
            let reference = Self::new(recipe, graph, bindings);
            if let Err(flaw) = reference.check_itself(recipe) {
                panic!("with {bindings:?}, {flaw}\n{text}");
            }
            Arc::new(reference)
        });
        reference.clone()
    }

    fn new(recipe: &Recipe, graph: &Graph, bindings: &Bindings) -> Self {
        let inputs = graph.signature().inputs.iter().enumerate().map(|(number, input)| {
            let (dtype, shape) = (input.ty.dtype, input.ty.bound_shape(bindings));
            match recipe.given.iter().find(|(name, _)| *name == input.name) {
                Some((_, elements)) => Tensor::from_fn(dtype, &shape, |at| {
                    Scalar::from_f64(dtype, elements[at % elements.len()])
                })
                .unwrap(),
                None => recipe.data.tensor(number, dtype, &shape),
            }
        });
        let inputs: Vec<Tensor> = inputs.collect();
        Self { outputs: bounded_outputs(graph, &inputs, recipe.is_regrouped), inputs, ending: recipe.ending }
    }

    /// Finds a case that does not test what it says, or whose tolerances would let anything pass.
    fn check_itself(&self, recipe: &Recipe) -> Result<(), String> {
        let outputs = match (&self.outputs, recipe.ending) {
            (_, Ending::Any) | (Err(InterpretError::IndexOutOfRange { .. }), Ending::Failure) => {
                return Ok(());
            }
            (Err(error), _) => return Err(format!("the interpreter fails: {error}")),
            (Ok(_), Ending::Failure) => return Err("the interpreter does not fail".into()),
            (Ok(outputs), Ending::Results) => outputs,
        };
        for (number, output) in outputs.iter().enumerate() {
            let count = output.value.len();
            if count >= 8 && 2 * (0..count).filter(|&at| output.radius(at).is_infinite()).count() > count {
                return Err(format!("most of output {number} has no bound on its error"));
            }
        }
        let values = Vec::from_iter(outputs.iter().map(|output| &output.value));
        recipe.stated.iter().zip(values).try_for_each(|(stated, value)| {
            let is_right = |at: usize| is_same(Scalar::from_f64(value.dtype(), stated[at]), value.get(at));
            match stated.len() == value.len() && (0..value.len()).all(is_right) {
                true => Ok(()),
                false => Err(format!("the interpreter gives {value:?}, not {stated:?}")),
            }
        })
    }

    /// The first difference, if there is one.
    pub fn compare(&self, outputs: &Result<Vec<Tensor>, Error>) -> Result<(), String> {
        let (expected, found) = match (&self.outputs, outputs) {
            (Ok(expected), Ok(found)) => (expected, found),
            (Err(InterpretError::Bind(_)), Err(Error::Input(_))) => return Ok(()),
            (Err(InterpretError::IndexOutOfRange { .. }), Err(Error::Run(cause)))
                if cause.contains("out of range") =>
            {
                return Ok(());
            }
            // A device need not check an index whose element nothing reads.
            (Err(InterpretError::IndexOutOfRange { .. }), Ok(_)) if self.ending == Ending::Any => {
                return Ok(());
            }
            (Err(error), Ok(_)) => return Err(format!("the run gave results, but {error}")),
            (_, Err(error)) => return Err(format!("the run failed: {error}")),
        };
        assert_eq!(expected.len(), found.len());
        for (number, (expected, found)) in expected.iter().zip(found).enumerate() {
            if (expected.value.dtype(), expected.value.shape()) != (found.dtype(), found.shape()) {
                return Err(format!("output {number} is {found:?}, not {:?}", expected.value));
            }
            let is_right = |at: usize| {
                let (right, found, radius) = (expected.value.get(at), found.get(at), expected.radius(at));
                let is_near = radius > 0.0 && (right.to_f64() - found.to_f64()).abs() <= radius;
                is_same(right, found) || is_near || radius.is_infinite()
            };
            let mut wrong = (0..found.len()).filter(|&at| !is_right(at));
            if let Some(at) = wrong.next() {
                let alike = self.inputs.iter().filter(|input| input.shape() == found.shape());
                return Err(format!(
                    "output {number} ({:?}) has {} at {at}, not {} ± {:e}, and {} more are wrong; inputs there: [{}]",
                    found.view(),
                    found.get(at),
                    expected.value.get(at),
                    expected.radius(at),
                    wrong.count(),
                    wavefuse_ir::comma_separated(alike.map(|input| input.get(at))),
                ));
            }
        }
        Ok(())
    }
}

fn is_same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to_f64().is_nan() && b.to_f64().is_nan())
}

#[test]
fn tolerances_catch_small_mistakes() {
    for (dtype, right, wrong) in [
        ("f32", "x / 3", "x * (1.0 / 3)"),
        ("f32", "x * 0", "x - x"),
        ("f32", "exp(x)", "exp(x) * 1.000001"),
        ("f32", "gelu(x)", "gelu_tanh(x)"),
        ("f32", "softmax(x)", "softmax(x * 1.0001)"),
        ("f16", "layer_norm(x)", "layer_norm(x, eps = 0.01)"),
        ("bf16", "sum(x, 1)", "sum(x[.., 1..], 1)"),
        ("f16", "x @ x.T", "x[.., ..150] @ x[.., ..150].T + x[.., 150..] @ x[.., 150..].T"),
    ] {
        let graph = |body| super::parse(&format!("pub fn f(x: {dtype}[30, 300]) {{ {body} }}"));
        let reference = Reference::new(&Recipe::default(), &graph(right), &Bindings::new());
        let compare = |body| {
            let outputs = wavefuse_ir::interpret::interpret(&graph(body), &[reference.inputs[0].view()]);
            reference.compare(&Ok(outputs.unwrap()))
        };
        assert!(compare(right).is_ok() && compare(wrong).is_err(), "`{wrong}` passes for `{right}`");
    }
}
