//! Matches a call's arguments to a function's parameters, and reads each as the kind that it should be.

use wavefuse_ir::ops::{Built, Literal};
use wavefuse_ir::{Builder, DType, Expr, NodeId, comma_separated};

use super::Argument;
use crate::Value;
use crate::value::{Outcome, fail};

/// Other libraries' names for a parameter, and ours.
const LABELS: &[(&str, &str)] = &[
    ("axes", "axis"),
    ("dim", "axis"),
    ("dims", "axis"),
    ("keepdim", "keepdims"),
    ("keep_dims", "keepdims"),
    ("ddof", "correction"),
    ("epsilon", "eps"),
    ("min", "low"),
    ("max", "high"),
    ("fill", "value"),
    ("stop", "end"),
    ("kernel_size", "size"),
    ("is_causal", "causal"),
    ("attn_mask", "mask"),
];

/// One value for each parameter. A name ends in `?` if its argument may be left out, which gives `None`,
/// and in `*` if it also gathers the arguments after it into a list. A type goes to `dtype` wherever it is.
pub(crate) fn bind(function: &str, parameters: &[&str], arguments: Vec<Argument<'_>>) -> Outcome<Vec<Value>> {
    let names = || parameters.iter().map(|parameter| parameter.trim_end_matches(['?', '*']));
    let place = |label: &str| names().position(|name| name == label);
    let refuse = |problem: String| fail(format!("`{function}({})` {problem}", comma_separated(names())));

    let mut given: Vec<Vec<Value>> = vec![Vec::new(); parameters.len()];
    let (count, mut next) = (arguments.len(), 0);
    for (label, value) in arguments {
        let named = match label {
            Some(label) => {
                let ours =
                    LABELS.iter().find(|(theirs, _)| *theirs == label).and_then(|(_, ours)| place(ours));
                let Some(position) = place(label).or(ours) else {
                    return refuse(format!("has no parameter `{label}`"));
                };
                Some(position)
            }
            None => matches!(value, Value::DType(_)).then(|| place("dtype")).flatten(),
        };
        let position = named.unwrap_or(next);
        let Some(parameter) = parameters.get(position) else {
            return refuse(format!("cannot take {count} arguments"));
        };
        let gathers = named.is_none() && parameter.contains('*');
        if !gathers && !given[position].is_empty() {
            return refuse(format!("got `{}` twice", parameter.trim_end_matches(['?', '*'])));
        }
        given[position].push(value);
        next += usize::from(!gathers && position == next && label.is_none());
    }
    let complete = |((mut values, parameter), name): ((Vec<Value>, &&str), &str)| match values.len() {
        0 if parameter.contains('?') => Ok(Value::None),
        0 => refuse(format!("needs an argument for `{name}`")).map(|_| Value::None),
        1 => Ok(values.remove(0)),
        _ => Value::list(values, true),
    };
    given.into_iter().zip(parameters).zip(names()).map(complete).collect()
}

/// The values of a library function's parameters.
pub(super) struct Arguments<'a> {
    pub builder: &'a mut Builder,
    pub values: Vec<Value>,
}

impl Arguments<'_> {
    /// What `read` makes of an argument, unless it was left out.
    pub fn optional<T>(
        &mut self,
        position: usize,
        read: fn(&mut Self, usize) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        let is_given = !matches!(self.values.get(position), None | Some(Value::None));
        is_given.then(|| read(self, position)).transpose()
    }

    pub fn tensor(&mut self, position: usize) -> Built {
        self.values[position].tensor(self.builder)
    }

    /// An argument whose numbers take the type of `other`.
    pub fn tensor_beside(&mut self, position: usize, other: NodeId) -> Built {
        let dtype = self.builder.ty(other).dtype;
        self.values[position].tensor_like(self.builder, dtype)
    }

    pub fn tensors(&mut self, position: usize) -> Outcome<Vec<NodeId>> {
        match &self.values[position] {
            Value::List(list) => Value::tensors(self.builder, &list.items),
            other => other.mismatch(self.builder, "a list of tensors, as in `[a, b]`"),
        }
    }

    pub fn integer(&mut self, position: usize) -> Outcome<i64> {
        self.values[position].integer(self.builder)
    }

    pub fn integer_or(&mut self, position: usize, default: i64) -> Outcome<i64> {
        Ok(self.optional(position, Self::integer)?.unwrap_or(default))
    }

    /// One integer, or a list of them.
    pub fn integers(&mut self, position: usize) -> Outcome<Vec<i64>> {
        self.values[position].items().iter().map(|item| item.integer(self.builder)).collect()
    }

    /// Axes of `x`, which default to all of them.
    pub fn axes_or_all(&mut self, position: usize, x: NodeId) -> Outcome<Vec<i64>> {
        let all = 0..self.builder.ty(x).rank() as i64;
        Ok(self.optional(position, Self::integers)?.unwrap_or_else(|| all.collect()))
    }

    pub fn axes_or_last(&mut self, position: usize) -> Outcome<Vec<i64>> {
        Ok(self.optional(position, Self::integers)?.unwrap_or(vec![-1]))
    }

    pub fn dimension(&mut self, position: usize) -> Outcome<Expr> {
        self.values[position].dimension(self.builder)
    }

    pub fn shape(&mut self, position: usize) -> Outcome<Vec<Expr>> {
        self.values[position].shape(self.builder)
    }

    pub fn flag(&mut self, position: usize) -> Outcome<bool> {
        match self.values[position].literal() {
            Some(&Literal::Bool(flag)) => Ok(flag),
            _ => self.values[position].mismatch(self.builder, "`true` or `false`"),
        }
    }

    pub fn flag_or(&mut self, position: usize, default: bool) -> Outcome<bool> {
        Ok(self.optional(position, Self::flag)?.unwrap_or(default))
    }

    /// A word that chooses among a few. Any other kind of value is the empty word.
    pub fn text_or<'a>(&'a self, position: usize, default: &'a str) -> &'a str {
        match &self.values[position] {
            Value::None => default,
            Value::Text(text) => text,
            _ => "",
        }
    }

    /// Padding for one axis: a pair, or one number for both sides.
    pub fn before_and_after(&self, amounts: &Value) -> Outcome<(Expr, Expr)> {
        match amounts.items() {
            [both] => Ok((both.dimension(self.builder)?, both.dimension(self.builder)?)),
            [before, after] => Ok((before.dimension(self.builder)?, after.dimension(self.builder)?)),
            _ => amounts.mismatch(self.builder, "amounts as `(before, after)`"),
        }
    }

    pub fn constant(&mut self, position: usize, dtype: DType) -> Outcome<Literal> {
        match &self.values[position] {
            Value::Number(number) => number.literal_for(dtype).cloned(),
            other => other.mismatch(self.builder, "a constant with no type, such as `0.5`"),
        }
    }

    pub fn float(&mut self, position: usize) -> Outcome<f64> {
        Ok(self.constant(position, DType::F64)?.to_scalar(DType::F64)?.to_f64())
    }

    pub fn dtype(&mut self, position: usize) -> Outcome<DType> {
        match self.values[position] {
            Value::DType(dtype) => Ok(dtype),
            ref other => other.mismatch(self.builder, "a type, such as `f32`"),
        }
    }
}
