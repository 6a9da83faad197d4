//! Tensors that are made of numbers with no type, and so have none yet: `W[:, None]`, `W / sum(W)`, `if c { 0.1 } else { 0.2 }`.
//!
//! A function of such operands is built twice. Once is in the default type, f32 or i64, which is the result if it never
//! meets another, and which errors show. Once is in 64 bits, from which it takes the type that it meets with one
//! rounding. Nodes that no output needs are dropped when the graph is finished.

use std::collections::{BTreeSet, HashMap};

use wavefuse_ir::interpret::interpret;
use wavefuse_ir::ops::{Built, Literal};
use wavefuse_ir::{Builder, DType, MapOp, Node, NodeId, Op, Scalar, Tensor, TensorType};

use crate::number::literal_of;
use crate::value::{Outcome, fail};
use crate::{Number, Value};

/// Arithmetic on constants is done as the graph is built if no tensor in it is larger than this, which holds a filter,
/// a stencil or a table of coefficients.
const MAX_FOLDED_ELEMENTS: i64 = 4096;
/// The most elements in all tensors of one such step, which keeps it to milliseconds.
const MAX_FOLDED_WORK: i64 = 1 << 19;
/// To copy and evaluate a node takes about as long as so many elements.
const WORK_OF_A_NODE: i64 = 64;
/// To work out so many elements of a constant takes about as long as one step of a program.
const ELEMENTS_IN_A_STEP: usize = 4;

/// A tensor that takes the type of the tensor that it meets, as a number does.
#[derive(Clone, Copy, Debug)]
pub struct Untyped {
    /// In f64, or for integers in the first of i64, u64 and f64 that holds them.
    wide: NodeId,
    /// In the default type, if that holds it.
    plain: Option<NodeId>,
    pub(crate) default_dtype: DType,
    /// Whether `wide` only moves constants about. If not, it has arithmetic that is left to the device.
    is_literal: bool,
}

/// The arguments of a function that have one type, which its result has too.
pub(crate) struct Operands {
    /// Their places among all arguments. The others take their type from the first.
    pub places: Vec<usize>,
    /// Whether the first is a list of operands, as for `concat`.
    pub is_list: bool,
    /// Whether the function only moves elements, so that it gives the same in every type.
    pub only_moves: bool,
}

impl Untyped {
    /// The type that it has if it meets no other.
    pub fn ty(&self, builder: &Builder) -> TensorType {
        TensorType::new(self.default_dtype, &builder.ty(self.wide).shape)
    }

    /// How many of a program's steps it is worth, as it may be folded or converted element by element.
    pub(crate) fn steps(&self, builder: &Builder) -> usize {
        let Op::Const(tensor) = &builder.node(self.wide).op else { return 1 };
        1 + tensor.len() / ELEMENTS_IN_A_STEP
    }

    /// The tensor that it is with no type in sight.
    pub(crate) fn plain(&self, builder: &mut Builder) -> Built {
        self.plain.map_or_else(|| self.tensor(builder, self.default_dtype), Ok)
    }

    /// The tensor of this type. As for a number, a float may be rounded, and any other change of value is an error.
    pub(crate) fn tensor(&self, builder: &mut Builder, dtype: DType) -> Built {
        match self.plain {
            _ if dtype == builder.ty(self.wide).dtype => Ok(self.wide),
            _ if self.is_literal => converted(builder, self.wide, dtype),
            _ if !dtype.is_float() => {
                fail(format!("{} is not {dtype}; `as` converts a tensor", self.ty(builder)))
            }
            // A device is slow at f64, so what is left to it is worked out in f32, like a float that depends on a symbol.
            plain => builder.cast(plain.unwrap_or(self.wide), dtype),
        }
    }
}

impl Value {
    /// What `view` makes of this tensor, where that only moves elements. If this has no type yet, nor has the result.
    pub fn moved(
        &self,
        builder: &mut Builder,
        view: impl Fn(&mut Builder, NodeId) -> Built,
    ) -> Outcome<Value> {
        let operands = Operands { places: vec![0], is_list: false, only_moves: true };
        operands.apply(builder, vec![self.clone()], &|builder, values| {
            let x = values[0].tensor(builder)?;
            view(builder, x).map(Value::Tensor)
        })
    }
}

type Function<'a> = &'a dyn Fn(&mut Builder, Vec<Value>) -> Outcome<Value>;

impl Operands {
    /// Calls the function. If none of these operands has a type, nor has the result.
    pub(crate) fn apply(
        &self,
        builder: &mut Builder,
        values: Vec<Value>,
        function: Function<'_>,
    ) -> Outcome<Value> {
        let operands = Vec::from_iter(self.places.iter().map(|&place| values[place].clone()));
        let has = |test: fn(&Value) -> bool| operands.iter().any(|operand| operand.has_leaf(test));
        if operands.is_empty() || operands.iter().any(Value::has_type) {
            return function(builder, values);
        }
        let default_dtype = Value::common_dtype(builder, &operands);
        let wide_dtypes: &[DType] = match default_dtype {
            DType::F32 => &[DType::F64],
            // Arithmetic on integers loses nothing in i64. It stays there, so no cut quotient can pass for a float.
            DType::I64 if self.only_moves && !has(|leaf| matches!(leaf, Value::Number(Number::Cut(..)))) => {
                &[DType::I64, DType::U64, DType::F64]
            }
            _ => &[],
        };
        let plain = function(builder, values.clone());
        let is_final = match plain {
            Ok(Value::Number(_)) => true,
            Ok(_) => false,
            // Arithmetic on single numbers was done at full precision.
            Err(_) => !self.only_moves && operands.iter().all(|operand| matches!(operand, Value::Number(_))),
        };
        let in_type = |builder: &mut Builder, dtype| {
            let values = self.with_type(builder, &values, dtype)?;
            function(builder, values)
        };
        let mut attempts = wide_dtypes.iter().filter(|_| !is_final);
        let Some((wide_dtype, wide)) =
            attempts.find_map(|&dtype| Some((dtype, in_type(builder, dtype).ok()?)))
        else {
            return plain;
        };

        let are_literal = !has(|leaf| {
            matches!(
                leaf,
                Value::Number(Number::Deferred(..)) | Value::Untyped(Untyped { is_literal: false, .. })
            )
        });
        let mut results = Vec::new();
        for (position, result) in wide.tuple_items().iter().enumerate() {
            // The function gave no tensor, but its shape.
            let &Value::Tensor(node) = result else { return Ok(wide) };
            let own = |results: &Outcome<Value>| match results.as_ref().ok()?.tuple_items()[position] {
                Value::Tensor(id) => Some(id),
                _ => None,
            };
            let literal = match (are_literal, self.only_moves) {
                (true, true) => Some(node),
                (true, false) => folded(builder, node),
                (false, _) => None,
            };
            // Constants that meet a run's data are rounded to the default type once, from their full precision.
            let plain = if literal.is_some() { own(&plain) } else { own(&in_type(builder, default_dtype)) };
            results.push(match builder.ty(node).dtype == wide_dtype {
                // An array of integers gave its type to the whole floats beside it, as in `pad([1, 2], 1, 0.0)`.
                true if let Some(plain) = plain.filter(|&plain| builder.ty(plain).dtype != default_dtype) => {
                    Value::Tensor(plain)
                }
                true => Value::Untyped(Untyped {
                    wide: literal.unwrap_or(node),
                    plain,
                    default_dtype,
                    is_literal: literal.is_some(),
                }),
                // Comparisons and positions have types of their own.
                false => Value::Tensor(literal.or(plain).unwrap_or(node)),
            });
        }
        if matches!(wide, Value::List(_)) { Value::list(results, true) } else { Ok(results.remove(0)) }
    }

    /// The arguments, with the first operand as a tensor of this type.
    fn with_type(&self, builder: &mut Builder, values: &[Value], dtype: DType) -> Outcome<Vec<Value>> {
        let mut values = values.to_vec();
        let first = &mut values[self.places[0]];
        *first = match &*first {
            Value::List(list) if self.is_list && !list.items.is_empty() => {
                let mut items = list.items.clone();
                items[0] = Value::Tensor(items[0].tensor_like(builder, dtype)?);
                Value::list(items, list.is_tuple)?
            }
            operand => Value::Tensor(operand.tensor_like(builder, dtype)?),
        };
        Ok(values)
    }
}

/// The node and those that it depends on by way of `operands`, in order. `None` if that refuses one.
fn ancestors(
    last: NodeId,
    mut operands: impl FnMut(NodeId) -> Option<Vec<NodeId>>,
) -> Option<BTreeSet<NodeId>> {
    let (mut pending, mut found) = (vec![last], BTreeSet::new());
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(operands(id)?);
        }
    }
    Some(found)
}

/// A constant with the node's value, if that is small and depends on no input or symbol.
fn folded(builder: &mut Builder, result: NodeId) -> Option<NodeId> {
    if matches!(builder.node(result).op, Op::Fill(_)) {
        return Some(result);
    }
    let mut work = 0;
    let nodes = ancestors(result, |id| {
        let node = builder.node(id);
        let elements =
            node.ty.elements().as_constant().filter(|&elements| elements <= MAX_FOLDED_ELEMENTS)?;
        work += WORK_OF_A_NODE + elements;
        (work <= MAX_FOLDED_WORK && !matches!(node.op, Op::Input(_)) && node.symbols().is_empty())
            .then(|| node.op.operands())
    })?;
    let (mut part, mut copies) = (Builder::default(), HashMap::new());
    for id in nodes {
        let Node { op, ty } = builder.node(id);
        let copy = Node { op: op.with_operands(|operand| copies[&operand]), ty: ty.clone() };
        copies.insert(id, part.add(copy).ok()?);
    }
    // An index outside its axis is left to fail the run.
    let value = interpret(&part.finish_open([("value", copies[&result])]), &[]).ok()?.remove(0);
    builder.constant(value).ok()
}

/// The same movement of the same constants, with each of them converted to `dtype`.
fn converted(builder: &mut Builder, result: NodeId, dtype: DType) -> Built {
    let moved_operands = |id: NodeId| {
        Some(match &builder.node(id).op {
            Op::View { source, .. } | Op::Gather { source, .. } => vec![*source],
            Op::Map(MapOp::Select, operands) => operands[1..].to_vec(),
            _ => Vec::new(),
        })
    };
    let convert = |value: Scalar| literal_of(value).to_scalar(dtype);
    let mut copies: HashMap<NodeId, NodeId> = HashMap::new();
    for id in ancestors(result, moved_operands).expect("no node is refused") {
        let Node { op, ty } = builder.node(id).clone();
        let copy = match op {
            Op::Fill(value) => builder.fill(convert(value)?, &ty.shape),
            Op::Const(wide) => {
                let mut tensor = Tensor::zeros(dtype, wide.shape()).or_else(fail)?;
                for position in 0..wide.len() {
                    tensor.set(position, convert(wide.get(position))?);
                }
                builder.constant(tensor)
            }
            Op::Iota(dimension) if !dimension.has_variables() => {
                let number = builder.literal(&Literal::Dimension(dimension), dtype)?;
                builder.broadcast(number, &ty.shape)
            }
            Op::View { source, index, fill } => {
                builder.view(copies[&source], &ty.shape, fill.map(convert).transpose()?, |_| index)
            }
            Op::Gather { source, indices, axis } => {
                builder.apply(Op::Gather { source: copies[&source], indices, axis })
            }
            Op::Map(MapOp::Select, operands) => {
                builder.map(MapOp::Select, &[operands[0], copies[&operands[1]], copies[&operands[2]]])
            }
            _ => builder.cast(id, dtype),
        };
        copies.insert(id, copy?);
    }
    Ok(copies[&result])
}
