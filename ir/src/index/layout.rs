//! Row-major layouts: from an index to a position in memory, and back.

use super::Expr;

/// The index of any element of `shape`: variable `k` for axis `k`.
pub fn axes(shape: &[Expr]) -> Vec<Expr> {
    shape.iter().zip(0..).map(|(extent, axis)| Expr::variable(axis, extent)).collect()
}

/// The product of the extents.
pub fn element_count(shape: &[Expr]) -> Expr {
    shape.iter().fold(1.into(), |count: Expr, extent| count * extent)
}

/// The position of `index` in `shape`.
pub fn flatten(index: &[Expr], shape: &[Expr]) -> Expr {
    index.iter().zip(shape).fold(0.into(), |position: Expr, (at, extent)| position * extent + at).recombined()
}

/// The index in `shape` of a position that lies inside it.
pub fn unflatten(position: &Expr, shape: &[Expr]) -> Vec<Expr> {
    let outermost = shape.iter().position(|extent| extent.as_constant() != Some(1));
    let mut rest = position.clone();
    let mut index = vec![Expr::from(0); shape.len()];
    for (axis, extent) in shape.iter().enumerate().rev() {
        if Some(axis) == outermost {
            index[axis] = rest;
            break;
        }
        index[axis] = &rest % extent;
        rest = rest / extent;
    }
    index
}
