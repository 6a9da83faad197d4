//! Lets the operator library write a function of several steps in ordinary arithmetic.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Rem, Sub};

use super::{Built, without};
use crate::{Builder, DType, Expr, GraphError, MapOp, NodeId, Op, ReduceOp, Scalar, TensorType};

struct Draft {
    builder: Builder,
    /// The first error. The steps after it do nothing.
    error: Option<GraphError>,
}

/// A node inside a formula. Arithmetic on it adds nodes to the graph, as on a tracer in JAX. The operands of each step
/// have one shape and type.
#[derive(Clone, Copy)]
pub struct Tracer<'a> {
    draft: &'a RefCell<Draft>,
    id: NodeId,
}

/// A tracer, or a number that takes the type and shape of the tracer beside it.
pub trait Operand<'a>: Copy {
    /// This, as a tracer.
    fn beside(self, other: Tracer<'a>) -> Tracer<'a>;
}

impl<'a> Operand<'a> for Tracer<'a> {
    fn beside(self, _: Tracer<'a>) -> Tracer<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Tracer<'a>) -> Tracer<'a> {
        let ty = other.ty();
        other.then(|builder, _| builder.fill(Scalar::from_f64(ty.dtype, self), &ty.shape))
    }
}

impl Builder {
    /// Adds what `formula` makes of the operands.
    pub fn formula<const N: usize>(
        &mut self,
        operands: [NodeId; N],
        formula: impl for<'a> FnOnce([Tracer<'a>; N]) -> Tracer<'a>,
    ) -> Built {
        self.formulas(operands, |tracers| [formula(tracers)]).map(|[id]| id)
    }

    /// As [`Self::formula`], with several results.
    pub fn formulas<const N: usize, const M: usize>(
        &mut self,
        operands: [NodeId; N],
        formula: impl for<'a> FnOnce([Tracer<'a>; N]) -> [Tracer<'a>; M],
    ) -> Result<[NodeId; M], GraphError> {
        let draft = RefCell::new(Draft { builder: std::mem::take(self), error: None });
        let ids = formula(operands.map(|id| Tracer { draft: &draft, id })).map(|tracer| tracer.id);
        let Draft { builder, error } = draft.into_inner();
        *self = builder;
        error.map_or(Ok(ids), Err)
    }

    /// As [`Self::formula`] for floats of one type: it works in f32 at least, and rounds at its end.
    pub fn float_formula<const N: usize>(
        &mut self,
        name: &str,
        operands: [NodeId; N],
        formula: impl for<'a> FnOnce([Tracer<'a>; N]) -> Tracer<'a>,
    ) -> Built {
        let dtype = self.ty(operands[0]).dtype;
        if !dtype.is_float() {
            return Err(self.refusal(name, "floats", &operands[..1]));
        }
        self.formula(operands, |tracers| formula(tracers.map(Tracer::widened)).cast(dtype))
    }
}

macro_rules! steps {
    ($($name:ident($($other:ident)?) => $op:ident),*) => {$(
        #[doc = concat!("See [`MapOp::", stringify!($op), "`].")]
        pub fn $name(self $(, $other: impl Operand<'a>)?) -> Self {
            self.map(MapOp::$op, &[$($other.beside(self))?])
        }
    )*};
}

impl<'a> Tracer<'a> {
    steps!(abs() => Abs, round() => Round, sqrt() => Sqrt, rsqrt() => Rsqrt, exp() => Exp, log() => Log,
        floor() => Floor, ceil() => Ceil, expm1() => Expm1,
        log1p() => Log1p, sin() => Sin, cos() => Cos, atan() => Atan, tanh() => Tanh, erf() => Erf,
        pow(other) => Pow, min(other) => Min, max(other) => Max, equal(other) => Equal,
        not_equal(other) => NotEqual, less(other) => Less, less_equal(other) => LessEqual);

    /// What `step` makes of this tracer's node.
    pub fn then(self, step: impl FnOnce(&mut Builder, NodeId) -> Built) -> Self {
        let Draft { builder, error } = &mut *self.draft.borrow_mut();
        if error.is_none() {
            match step(builder, self.id) {
                Ok(id) => return Self { id, ..self },
                Err(failure) => *error = Some(failure),
            }
        }
        self
    }

    /// The node's type.
    pub fn ty(self) -> TensorType {
        self.draft.borrow().builder.ty(self.id).clone()
    }

    /// The value of every element, if the graph says that they are all the same.
    pub fn uniform(self) -> Option<Scalar> {
        match self.draft.borrow().builder.node(self.id).op {
            Op::Fill(value) => Some(value),
            _ => None,
        }
    }

    fn map(self, op: MapOp, others: &[Self]) -> Self {
        let operands: Vec<NodeId> = [self].iter().chain(others).map(|tracer| tracer.id).collect();
        self.then(|builder, _| builder.map(op, &operands))
    }

    /// Converts each element.
    pub fn cast(self, dtype: DType) -> Self {
        self.map(MapOp::Cast(dtype), &[])
    }

    /// In the type that arithmetic on it is done in.
    pub fn widened(self) -> Self {
        self.cast(self.ty().dtype.widened())
    }

    /// This tracer, but `replacement` where `condition` holds.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        condition.map(MapOp::Select, &[replacement.beside(self), self])
    }

    /// Combines the elements along the sorted `axes`.
    pub fn reduce(self, op: ReduceOp, axes: &[usize]) -> Self {
        self.then(|builder, source| builder.apply(Op::Reduce { op, source, axes: axes.to_vec() }))
    }

    /// Repeats a reduction's result along the `axes` of `shape` that it lost.
    pub fn spread(self, axes: &[usize], shape: &[Expr]) -> Self {
        self.then(|builder, source| builder.view(source, shape, None, |index| without(index, axes)))
    }

    /// A function of position and symbols, with this tracer's shape.
    pub fn iota(self, dtype: DType, value: impl FnOnce(&[Expr]) -> Expr) -> Self {
        self.then(|builder, like| builder.iota(dtype, &builder.shape(like), value))
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident => $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> $name<T> for Tracer<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.map(MapOp::$op, &[other.beside(self)])
            }
        }
        impl<'a> $name<Tracer<'a>> for f64 {
            type Output = Tracer<'a>;
            fn $method(self, other: Tracer<'a>) -> Tracer<'a> {
                self.beside(other).$method(other)
            }
        }
    )*};
}
operators!(Add::add => Add, Sub::sub => Sub, Mul::mul => Mul, Div::div => Div, Rem::rem => Rem,
    BitAnd::bitand => And, BitOr::bitor => Or);

impl Neg for Tracer<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(MapOp::Neg, &[])
    }
}
