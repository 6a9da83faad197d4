//! The functions that programs and the Rust builder call by name, and how arguments reach them.

mod access;
mod arguments;
mod layers;
mod order;
mod table;

use wavefuse_ir::ops::{Function, Literal, Reduction};
use wavefuse_ir::{Builder, DType, GraphError};

pub(crate) use access::field;
pub use access::{index, range};
pub(crate) use arguments::bind;

use crate::untyped::Operands;
use crate::value::{Outcome, fail};
use crate::{Value, number, report};
use arguments::Arguments;
use table::{ALIASES, Builtin, MOVEMENTS, OPERANDS, REDUCTIONS};

/// A value in a call, with the name of its parameter if that was given.
pub type Argument<'a> = (Option<&'a str>, Value);

/// The name of every function, without the other names that some have.
pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    let functions = Function::ALL.iter().map(|function| function.name());
    let reductions = REDUCTIONS.iter().map(|reduction| reduction.name());
    functions.chain(reductions).chain(builtins().map(|builtin| builtin.0))
}

fn builtins<'a>() -> impl Iterator<Item = &'a Builtin> {
    [table::BUILTINS, order::BUILTINS, layers::BUILTINS].into_iter().flatten()
}

pub(crate) fn names_and_aliases<'a>() -> impl Iterator<Item = &'a str> {
    names().chain(ALIASES.iter().map(|(alias, _)| *alias))
}

/// Calls the function of this name.
pub fn call(builder: &mut Builder, name: &str, arguments: Vec<Argument<'_>>) -> Result<Value, GraphError> {
    let name = match ALIASES.iter().find(|(alias, _)| *alias == name) {
        Some((_, name)) => name,
        None if name == "min" && are_peers(&arguments) => "minimum",
        None if name == "max" && are_peers(&arguments) => "maximum",
        None => name,
    };
    if let Some((_, parameters, apply)) = builtins().find(|builtin| builtin.0 == name) {
        return invoke(builder, name, parameters, arguments, |builder, values| {
            apply(&mut Arguments { builder, values })
        });
    }
    if let Some(&function) = Function::ALL.iter().find(|function| function.name() == name) {
        return invoke(builder, name, function.operands(), arguments, |builder, values| {
            elementwise(builder, function, &values)
        });
    }
    let Some(&reduction) = REDUCTIONS.iter().find(|reduction| reduction.name() == name) else {
        return fail(report::unknown("function", name, names_and_aliases()));
    };
    let is_spread = matches!(reduction, Reduction::Variance { .. } | Reduction::Deviation { .. });
    let parameters = ["x", "axis?", "keepdims?", "correction?"];
    invoke(builder, name, &parameters[..3 + usize::from(is_spread)], arguments, |builder, values| {
        table::reduce(&mut Arguments { builder, values }, reduction)
    })
}

/// Calls `function` with a value for each parameter. The result has no type yet if none of the operands has one.
fn invoke(
    builder: &mut Builder,
    name: &str,
    parameters: &[&str],
    arguments: Vec<Argument<'_>>,
    function: impl Fn(&mut Builder, Vec<Value>) -> Outcome<Value>,
) -> Outcome<Value> {
    let values = bind(name, parameters, arguments)?;
    if values.iter().any(|value| matches!(value, Value::DType(_))) {
        return function(builder, values);
    }
    let is_operand = |&place: &usize| match (name, parameters[place].trim_end_matches(['?', '*'])) {
        // These are a condition and a count.
        ("select", "x") | ("split", "parts") => false,
        (_, parameter) => OPERANDS.contains(&parameter),
    };
    let places = Vec::from_iter((0..parameters.len()).filter(is_operand));
    let is_list = match name {
        "concat" | "stack" => true,
        "einsum" => matches!(&values[1], Value::List(list) if list.is_tuple),
        _ => false,
    };
    Operands { places, is_list, only_moves: MOVEMENTS.contains(&name) }.apply(builder, values, &function)
}

/// Whether the second argument of `min` or `max` is a value to compare with, and no axis.
fn are_peers(arguments: &[Argument<'_>]) -> bool {
    match arguments {
        [(None, Value::Number(_)), (None, _)] => true,
        [(None, _), (None, other @ (Value::Tensor(_) | Value::Untyped(_) | Value::Number(_)))] => {
            !matches!(other.literal(), Some(Literal::Integer(_)))
        }
        _ => false,
    }
}

fn elementwise(builder: &mut Builder, function: Function, values: &[Value]) -> Outcome<Value> {
    let numbers = values.iter().map(|value| match value {
        Value::Number(number) => Some(number.clone()),
        _ => None,
    });
    if let Some(numbers) = numbers.collect::<Option<Vec<_>>>()
        && let Some(folded) = number::fold(builder, function, &numbers)?
    {
        return Ok(Value::Number(folded));
    }
    let operands = match function {
        Function::Select => {
            [vec![values[0].tensor_like(builder, DType::Bool)?], Value::tensors(builder, &values[1..])?]
                .concat()
        }
        _ => Value::tensors(builder, values)?,
    };
    let has_float = |value: &Value| {
        value.has_leaf(|leaf| match leaf {
            Value::Untyped(untyped) => untyped.default_dtype.is_float(),
            _ => matches!(leaf.literal(), Some(Literal::Float(_))),
        })
    };
    if function == Function::Divide
        && builder.ty(operands[0]).dtype.is_integer()
        && values.iter().any(has_float)
    {
        return fail(
            "dividing integers drops the fraction; convert the tensor with `as f32`, or write an integer",
        );
    }
    builder.function(function, &operands).map(Value::Tensor)
}
