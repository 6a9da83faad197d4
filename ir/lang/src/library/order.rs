//! The library's running totals and sorts.

use wavefuse_ir::ReduceOp;

use super::arguments::Arguments;
use super::table::{Builtin, method, terms};
use crate::Value;
use crate::value::Outcome;

const SCAN: &[&str] = &["x", "axis", "exclusive?", "reverse?"];
const SORT: &[&str] = &["x", "axis?", "descending?"];

#[rustfmt::skip]
pub(super) const BUILTINS: &[Builtin] = &[
    ("cumsum", SCAN, |a| scan(a, ReduceOp::Sum)),
    ("cumprod", SCAN, |a| scan(a, ReduceOp::Product)),
    ("cummin", SCAN, |a| scan(a, ReduceOp::Min)),
    ("cummax", SCAN, |a| scan(a, ReduceOp::Max)),
    ("sort", SORT,
        method!(a => x = a.tensor(0), axis = a.integer_or(1, -1), down = a.flag_or(2, false); sort(x, axis, down))),
    ("argsort", SORT,
        method!(a => x = a.tensor(0), axis = a.integer_or(1, -1), down = a.flag_or(2, false); argsort(x, axis, down))),
    ("topk", &["x", "k", "axis?", "largest?"], top_k),
];

fn scan(a: &mut Arguments<'_>, op: ReduceOp) -> Outcome<Value> {
    let x = if matches!(op, ReduceOp::Sum | ReduceOp::Product) { terms(a)? } else { a.tensor(0)? };
    let (axis, is_exclusive, is_reversed) = (a.integer(1)?, a.flag_or(2, false)?, a.flag_or(3, false)?);
    a.builder.scan(op, x, axis, is_exclusive, is_reversed).map(Value::Tensor)
}

fn top_k(a: &mut Arguments<'_>) -> Outcome<Value> {
    let (x, count, axis, largest) =
        (a.tensor(0)?, a.dimension(1)?, a.integer_or(2, -1)?, a.flag_or(3, true)?);
    Value::list(a.builder.top_k(x, &count, axis, largest)?.map(Value::Tensor).into(), true)
}
