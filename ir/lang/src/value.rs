//! What an expression gives, and how each kind of value stands in for another.

use std::rc::Rc;

use wavefuse_ir::ops::{Built, Literal, Subscript};
use wavefuse_ir::{Builder, DType, Expr, GraphError, NodeId, Tensor, comma_separated};

use crate::{Number, Untyped};

/// The most values in a list, with those of the lists in it.
const MAX_LIST_SIZE: usize = 1 << 20;
/// How deep lists may stand in one another.
const MAX_LIST_DEPTH: usize = 32;

pub(crate) type Outcome<T> = Result<T, GraphError>;

pub(crate) fn fail<T>(message: impl ToString) -> Outcome<T> {
    Err(GraphError::Unsatisfiable(message.to_string()))
}

/// The value of an expression. Only tensors remain in the graph.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Value {
    Tensor(NodeId),
    Untyped(Untyped),
    Number(Number),
    DType(DType),
    Text(Rc<str>),
    List(Rc<List>),
    /// A range, or `...`. The end of an inclusive range is one step of 1 past what was written.
    Subscript {
        subscript: Subscript,
        is_inclusive: bool,
    },
    /// An argument that is left out, or a new axis.
    None,
}

/// A tuple or an array. They differ only as a function's result, where an array is one tensor.
#[derive(Debug)]
pub struct List {
    pub(crate) items: Vec<Value>,
    pub(crate) is_tuple: bool,
    size: usize,
    depth: usize,
}

impl From<Literal> for Value {
    fn from(literal: Literal) -> Self {
        Value::Number(Number::Exact(literal))
    }
}

impl From<Expr> for Value {
    fn from(value: Expr) -> Self {
        Literal::from(value).into()
    }
}

impl Value {
    /// A tuple or an array of the items.
    pub fn list(items: Vec<Value>, is_tuple: bool) -> Result<Value, GraphError> {
        let measures = items.iter().map(|item| match item {
            Value::List(list) => (list.size, list.depth),
            _ => (1, 0),
        });
        let (size, depth) =
            measures.fold((1, 1), |(size, depth), item| (size + item.0, depth.max(item.1 + 1)));
        GraphError::limit("the size of a list", size, MAX_LIST_SIZE)?;
        GraphError::limit("the depth of a list", depth, MAX_LIST_DEPTH)?;
        Ok(Value::List(Rc::new(List { items, is_tuple, size, depth })))
    }

    /// The items of a list; any other value is its own only item.
    pub fn items(&self) -> &[Value] {
        match self {
            Value::List(list) => &list.items,
            other => std::slice::from_ref(other),
        }
    }

    /// The items of a tuple; any other value, an array too, is its own only item.
    pub fn tuple_items(&self) -> &[Value] {
        match self {
            Value::List(list) if list.is_tuple => &list.items,
            other => std::slice::from_ref(other),
        }
    }

    /// How many of a program's steps it is worth: a list counts each value in it.
    pub(crate) fn steps(&self, builder: &Builder) -> usize {
        match self {
            Value::List(list) => list.size,
            Value::Untyped(untyped) => untyped.steps(builder),
            _ => 1,
        }
    }

    /// The value, for an error.
    pub(crate) fn describe(&self, builder: &Builder) -> String {
        match self {
            Value::Tensor(id) => builder.ty(*id).to_string(),
            Value::Untyped(untyped) => untyped.ty(builder).to_string(),
            Value::Number(number) => number.literal().map_or("a float".into(), Literal::to_string),
            Value::DType(dtype) => format!("the type {dtype}"),
            Value::Text(text) => format!("{text:?}"),
            Value::List(list) if list.size > 20 => format!("a list of {} items", list.items.len()),
            Value::List(list) => {
                let items = comma_separated(list.items.iter().map(|item| item.describe(builder)));
                if list.is_tuple { format!("({items})") } else { format!("[{items}]") }
            }
            Value::Subscript { subscript, .. } => format!("`{subscript}`"),
            Value::None => "None".into(),
        }
    }

    pub(crate) fn mismatch<T>(&self, builder: &Builder, expected: &str) -> Outcome<T> {
        fail(format!("expected {expected}, but found {}", self.describe(builder)))
    }

    pub(crate) fn literal(&self) -> Option<&Literal> {
        match self {
            Value::Number(number) => number.literal(),
            _ => None,
        }
    }

    pub(crate) fn dimension(&self, builder: &Builder) -> Outcome<Expr> {
        match (self, self.literal()) {
            (Value::Number(number), _) if let Some(value) = number.dimension() => Ok(value),
            (_, Some(Literal::Integer(value))) => fail(format!("{value} is too large for a dimension")),
            _ => self.mismatch(builder, "an integer or a dimension"),
        }
    }

    /// One dimension, or a list of them.
    pub fn shape(&self, builder: &Builder) -> Outcome<Vec<Expr>> {
        self.items().iter().map(|item| item.dimension(builder)).collect()
    }

    pub(crate) fn integer(&self, builder: &Builder) -> Outcome<i64> {
        match self.literal() {
            Some(Literal::Integer(_)) => Ok(self.dimension(builder)?.constant_term()),
            _ => self.mismatch(builder, "a constant integer"),
        }
    }

    /// A bound or step of a slice, where every number past the axis means the same.
    pub(crate) fn position(&self, builder: &Builder) -> Outcome<Expr> {
        match self.literal() {
            Some(&Literal::Integer(value)) => {
                Ok((value.clamp(i64::MIN.into(), i64::MAX.into()) as i64).into())
            }
            _ => self.dimension(builder),
        }
    }

    fn leaves<'a>(&'a self, found: &mut Vec<&'a Value>) {
        match self {
            Value::List(list) => list.items.iter().for_each(|item| item.leaves(found)),
            leaf => found.push(leaf),
        }
    }

    /// Whether it, or a value in its lists, passes the test.
    pub(crate) fn has_leaf(&self, test: fn(&Value) -> bool) -> bool {
        let mut leaves = Vec::new();
        self.leaves(&mut leaves);
        leaves.into_iter().any(test)
    }

    /// Whether it is a tensor that has a type, or a list with one in it.
    pub(crate) fn has_type(&self) -> bool {
        self.has_leaf(|leaf| matches!(leaf, Value::Tensor(_)))
    }

    /// The type for the numbers among `values`: that of the first tensor, else the one that holds them all.
    pub(crate) fn common_dtype(builder: &Builder, values: &[Value]) -> DType {
        let mut leaves = Vec::new();
        values.iter().for_each(|value| value.leaves(&mut leaves));
        let mut widest = None;
        for leaf in leaves {
            match leaf {
                Value::Tensor(id) => return builder.ty(*id).dtype,
                Value::Untyped(untyped) => widest = widest.max(Some(untyped.default_dtype)),
                Value::Number(number) => widest = widest.max(Some(number.default_dtype())),
                _ => {}
            }
        }
        widest.unwrap_or(DType::F32)
    }

    /// The tensors for values that are operands of one function.
    pub(crate) fn tensors(builder: &mut Builder, values: &[Value]) -> Outcome<Vec<NodeId>> {
        let dtype = Value::common_dtype(builder, values);
        let meets_type = values.iter().any(Value::has_type);
        let tensors = values.iter().map(|value| match value {
            Value::Untyped(untyped) if !meets_type && untyped.default_dtype == dtype => {
                untyped.plain(builder)
            }
            _ => value.tensor_like(builder, dtype),
        });
        tensors.collect()
    }

    /// The tensor that it is, or that its numbers make.
    pub fn tensor(&self, builder: &mut Builder) -> Built {
        Ok(Value::tensors(builder, std::slice::from_ref(self))?[0])
    }

    /// As [`Self::tensor`], where numbers take the type `dtype`. A tensor keeps its own.
    pub fn tensor_like(&self, builder: &mut Builder, dtype: DType) -> Built {
        match self {
            Value::Tensor(id) => Ok(*id),
            Value::Untyped(untyped) => untyped.tensor(builder, dtype),
            Value::Number(number) => number.tensor(builder, dtype),
            Value::List(list) if !list.is_tuple => match self.constant(dtype)? {
                Some(constant) => builder.constant(constant),
                None => {
                    let rows = list.items.iter().map(|item| item.tensor_like(builder, dtype));
                    let rows = rows.collect::<Outcome<Vec<_>>>()?;
                    builder.stack(&rows, 0)
                }
            },
            _ => self.mismatch(builder, "a tensor"),
        }
    }

    /// The shape of an array whose rows are all alike, and whose elements are constants.
    fn constant_shape(&self) -> Option<Vec<usize>> {
        match self {
            Value::List(list) => {
                let mut rows = list.items.iter().map(Value::constant_shape);
                let row = rows.next().unwrap_or(Some(Vec::new()))?;
                rows.all(|other| other.as_ref() == Some(&row)).then(|| [vec![list.items.len()], row].concat())
            }
            _ => {
                self.literal().filter(|literal| !matches!(literal, Literal::Dimension(_))).map(|_| Vec::new())
            }
        }
    }

    fn constant(&self, dtype: DType) -> Outcome<Option<Tensor>> {
        let Some(shape) = self.constant_shape() else { return Ok(None) };
        let (mut tensor, mut leaves) = (Tensor::zeros(dtype, &shape).or_else(fail)?, Vec::new());
        self.leaves(&mut leaves);
        for (position, leaf) in leaves.into_iter().enumerate() {
            if let Value::Number(number) = leaf {
                tensor.set(position, number.literal_for(dtype)?.to_scalar(dtype)?);
            }
        }
        Ok(Some(tensor))
    }
}
