//! Runs a function's code on a graph builder. Calls are inlined and loops unrolled, within a budget.

mod call;

use std::collections::{BTreeMap, HashMap};

use proc_macro2::Span;
use wavefuse_ir::ops::{Literal, Subscript};
use wavefuse_ir::origin::{Origin, Position};
use wavefuse_ir::{Builder, DType, GraphError, NodeId};

pub(crate) use call::graph;

use crate::lines::Lines;
use crate::number::CONSTANTS;
use crate::report::{Mistake, unknown};
use crate::syntax::{Code, Function, Items, Pattern, Step};
use crate::value::{Outcome, fail};
use crate::{Value, library};

/// The most steps that a program may take, with its calls inlined and its loops unrolled.
const MAX_STEPS: usize = 1 << 22;

type Evaluated<T = Value> = Result<T, Mistake>;

/// How many steps have been taken.
#[derive(Default)]
pub(crate) struct Budget(usize);

impl Budget {
    fn spend(&mut self, steps: usize, span: Span) -> Evaluated<()> {
        self.afford(steps, span).map(|()| self.0 += steps)
    }

    /// Fails unless so many steps are left.
    fn afford(&self, steps: usize, span: Span) -> Evaluated<()> {
        let what = "with its calls and loops written out, the number of the program's steps";
        GraphError::limit(what, self.0.saturating_add(steps), MAX_STEPS).at(span)
    }
}

struct Evaluator<'a> {
    items: &'a Items,
    builder: Builder,
    budget: &'a mut Budget,
    /// The names of the functions that are running, the outermost first.
    running: Vec<&'a str>,
    /// Earlier calls on tensors, so that a call costs once however many paths lead to it.
    results: HashMap<(&'a str, Vec<DType>, Vec<NodeId>), Value>,
    /// None if the graph is built only to check the function, and needs no origins.
    lines: Option<Lines<'a>>,
    /// The step that the outermost function has reached.
    outermost: Option<Position>,
}

/// One call of a function.
struct Frame<'a> {
    function: &'a Function,
    /// Its symbols and type parameters.
    names: BTreeMap<&'a str, Value>,
    variables: Vec<Value>,
}

/// Gives an error of the library its place in the program.
trait At<T> {
    fn at(self, span: Span) -> Evaluated<T>;
}

impl<T> At<T> for Outcome<T> {
    fn at(self, span: Span) -> Evaluated<T> {
        self.map_err(|error| match &error {
            GraphError::Operands { expected, .. } if expected.ends_with("of one type") => {
                Mistake::at(span, format!("{error}; `as` converts a tensor"))
            }
            _ => Mistake::at(span, error),
        })
    }
}

fn take(stack: &mut Vec<Value>, count: usize) -> Vec<Value> {
    stack.split_off(stack.len() - count)
}

fn pop(stack: &mut Vec<Value>) -> Value {
    stack.pop().expect("the parser puts operands before their step")
}

impl<'a> Evaluator<'a> {
    fn value(&mut self, code: &'a Code, frame: &mut Frame<'a>) -> Evaluated {
        Ok(pop(&mut self.run(code, frame)?))
    }

    /// Makes a token the origin of the nodes that follow.
    fn reach(&mut self, span: Span) {
        let Some(position) = self.lines.as_ref().map(|lines| lines.position(span)) else { return };
        if self.running.len() <= 1 {
            self.outermost = Some(position.clone());
        }
        let caller = self.outermost.clone().filter(|_| self.running.len() > 1);
        self.builder.set_origin(Some(Origin { position, caller }));
    }

    /// The stack that `code` leaves.
    fn run(&mut self, code: &'a Code, frame: &mut Frame<'a>) -> Evaluated<Vec<Value>> {
        let mut stack = Vec::new();
        for (step, span) in code {
            if !matches!(step, Step::Push(_) | Step::Load(_) | Step::Store(_)) {
                self.reach(*span);
            }
            let result = self.step(step, *span, &mut stack, frame)?;
            // Whatever makes or takes a list may do work for each value in it.
            self.budget.spend(result.as_ref().map_or(1, |value| value.steps(&self.builder)), *span)?;
            self.builder.check_effort().at(*span)?;
            stack.extend(result);
        }
        Ok(stack)
    }

    fn step(
        &mut self,
        step: &'a Step,
        span: Span,
        stack: &mut Vec<Value>,
        frame: &mut Frame<'a>,
    ) -> Evaluated<Option<Value>> {
        let builder = &mut self.builder;
        Ok(Some(match step {
            Step::Push(value) => value.clone(),
            Step::Load(variable) => frame.variables[*variable].clone(),
            Step::Lookup(name) => self.lookup(name, span, frame)?,
            Step::Operator { function, symbol, arity } => {
                let operands = take(stack, *arity).into_iter().map(|operand| (None, operand)).collect();
                let as_written = |error| match error {
                    GraphError::Operands { expected, found, .. } => {
                        GraphError::Operands { operator: symbol.to_string(), expected, found }
                    }
                    other => other,
                };
                library::call(builder, function, operands).map_err(as_written).at(span)?
            }
            Step::Call { name, labels, type_arguments, is_method } => {
                let values = take(stack, labels.len());
                let types = take(stack, *type_arguments);
                let receiver = is_method.then(|| (None, pop(stack)));
                let arguments = receiver.into_iter().chain(labels.iter().map(Option::as_deref).zip(values));
                self.call_by_name(name, *is_method, types, arguments.collect(), span)?
            }
            Step::List { length, is_tuple } => Value::list(take(stack, *length), *is_tuple).at(span)?,
            Step::Range { is_inclusive } => {
                let [step, end, start] = [pop(stack), pop(stack), pop(stack)];
                library::range(builder, [start, end, step], *is_inclusive).at(span)?
            }
            Step::Index(count) => {
                let subscripts = take(stack, *count);
                library::index(builder, &pop(stack), &subscripts).at(span)?
            }
            Step::Field(name) => library::field(builder, &pop(stack), name).at(span)?,
            Step::Expect(ty) => self.conform(pop(stack), ty, "this variable", span, frame)?,
            Step::Store(pattern) => return self.store(pattern, pop(stack), frame).at(span).map(|()| None),
            Step::For(pattern, body) => {
                let items = self.iterate(pop(stack)).at(span)?;
                self.budget.afford(items.size_hint().0.saturating_mul(1 + body.len()), span)?;
                for item in items {
                    self.budget.spend(1, span)?;
                    self.store(pattern, item, frame).at(span)?;
                    self.run(body, frame)?;
                }
                return Ok(None);
            }
        }))
    }

    fn lookup(&mut self, name: &str, span: Span, frame: &Frame<'a>) -> Evaluated {
        if let Some(value) = frame.names.get(name) {
            return Ok(value.clone());
        }
        if let Some(constant) = self.items.get(name, true) {
            return self.call(constant, &[], Vec::new(), span);
        }
        let number = CONSTANTS
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, value)| Literal::Float(value).into());
        let none = (name == "None").then_some(Value::None);
        DType::from_name(name).map(Value::DType).or(number).or(none).ok_or_else(|| {
            let variables = frame.function.variables.iter().map(String::as_str);
            let known = variables.chain(frame.names.keys().copied()).chain(self.items.names(true));
            let dtypes = DType::ALL.iter().map(|dtype| dtype.name());
            let builtin =
                CONSTANTS.iter().map(|(name, _)| *name).chain(dtypes).chain(["true", "false", "None"]);
            Mistake::at(span, unknown("name", name, known.chain(builtin)))
        })
    }

    fn store(&self, pattern: &Pattern, value: Value, frame: &mut Frame<'a>) -> Outcome<()> {
        match (pattern, &value) {
            (Pattern::Variable(variable), _) => frame.variables[*variable] = value,
            (Pattern::Items(patterns), Value::List(list)) if patterns.len() == list.items.len() => {
                for (pattern, item) in patterns.iter().zip(&list.items) {
                    self.store(pattern, item.clone(), frame)?;
                }
            }
            (Pattern::Items(patterns), _) => {
                value.mismatch(&self.builder, &format!("{} values", patterns.len()))?
            }
        }
        Ok(())
    }

    fn iterate(&self, value: Value) -> Outcome<Box<dyn Iterator<Item = Value>>> {
        match value {
            Value::List(list) => Ok(Box::new((0..list.items.len()).map(move |at| list.items[at].clone()))),
            Value::Subscript {
                subscript: Subscript::Range { start: Some(start), end: Some(end), step: step @ 1.. },
                ..
            } => {
                let (Some(start), Some(end)) = (start.as_constant(), end.as_constant()) else {
                    return fail(format!("a loop is unrolled, so `{start}..{end}` must be constant"));
                };
                Ok(Box::new((start..end).step_by(step as usize).map(|at| Literal::Integer(at.into()).into())))
            }
            _ => value.mismatch(&self.builder, "a list, or a rising range with both ends"),
        }
    }
}
