//! The contract schedule for GPUs: the routes that a group of matrix products can take, best guess first.
//! The runtime times them, beside the libraries.

pub mod blas;
pub(super) mod blocks;
pub(super) mod drain;
pub(super) mod outlet;
pub(super) mod pipeline;
pub(super) mod slab;
pub(super) mod source;
mod statistics;
mod thin;
mod tiles;
pub(super) mod tiling;
pub(super) mod unit;

use outlet::Product;
use tiling::Tiling;
use unit::{SIDE, Unit};
use wavefuse_ir::{Expr, Target};

use super::{Route, Schedule, for_each_alignment};
use crate::formula::{BATCH, COLUMN, DEPTH, Fused, ROW};

/// About as many as the largest chips have compute units.
pub(super) const ENOUGH_WORKGROUPS: i64 = 128;

/// The first of the steps that one of the splits takes, and how many it takes.
pub(super) fn share_of_steps(steps: &Expr, split: &Expr, splits: i64) -> (Expr, Expr) {
    let each = steps.div_ceil(splits);
    let first = split * &each;
    let count = if steps.is_multiple_of(splits) { each } else { (steps - &first).minimum(each) };
    (first, count)
}

#[derive(Clone, Copy)]
enum Form {
    /// So many positions at once of an axis that is short.
    Thin(usize, i64),
    Tiles(Tiling),
}

pub(super) fn schedule(fused: &Fused, target: &'static Target) -> Schedule {
    let products = Product::all(fused);
    let unit = Unit::new(target, Product::operand_dtype(fused, &products));
    // One tiling serves all widths, so it is fitted to that with the most products.
    let parts = fused.by_width();
    let fullest = parts.iter().max_by_key(|part| part.contractions().count()).expect("there is a product");
    let products = Product::all(fullest);
    let tiling = |tile, parts| Tiling::new(fused, &products, unit, tile, parts, target);
    let mut routes: Vec<Route> = Vec::new();
    for (form, mut conditions) in forms(fused, unit, target, tiling) {
        conditions.retain(|condition| !condition.is_non_negative());
        if conditions.iter().any(|condition| condition.high() < 0) {
            continue;
        }
        let name = match form {
            Form::Thin(axis, lines) => format!("{lines}-{}", if axis == ROW { "row" } else { "column" }),
            Form::Tiles(tiling) => tiling.to_string(),
        };
        // Small extents can make two forms the same, which must then be there whenever either is due.
        if let Some(route) = routes.iter_mut().find(|route| route.name == name) {
            route.conditions.retain(|condition| conditions.contains(condition));
            continue;
        }
        let schedule = for_each_alignment(fused, target, |fused| match form {
            Form::Thin(axis, lines) => thin::schedule(fused, axis, lines, target),
            Form::Tiles(tiling) => tiles::schedule(fused, unit, tiling, target),
        });
        routes.push(Route { name, conditions, schedule });
    }
    Schedule::Routes(routes)
}

/// The forms, each with expressions that are not negative where it is worth a try. Every size has one.
fn forms(
    fused: &Fused,
    unit: Unit,
    target: &Target,
    tiling: impl Fn([i64; 2], i64) -> Tiling,
) -> Vec<(Form, Vec<Expr>)> {
    let [batch, rows, columns, depth] = [BATCH, ROW, COLUMN, DEPTH].map(|axis| &fused.extents[axis]);
    let at_most = |extent: &Expr, most: i64| Expr::from(most) - extent;
    let above = |extent: &Expr, least: i64| extent - (least + 1);
    let tiles = |side: i64| batch * rows.div_ceil(side) * columns.div_ceil(side);
    // Plain arithmetic keeps up with memory for a few lines; matrix instructions soon do better.
    let few = if unit.matrix.is_some() { 2 } else { 8 };
    let thin = |axis: usize| Form::Thin(axis, fused.extents[axis].as_constant().unwrap_or(1).clamp(1, 4));
    if columns.high() <= 8 && rows.high() > few {
        return vec![(thin(COLUMN), Vec::new())];
    }
    let one_row = (thin(ROW), vec![at_most(rows, if rows.as_constant().is_some() { few } else { 2 })]);
    let large = (
        Form::Tiles(tiling([128, 128], 1)),
        vec![above(&tiles(128), ENOUGH_WORKGROUPS * 3 / 4), above(rows, 64)],
    );
    let medium = Form::Tiles(tiling([64, 64], 1));
    // Each form costs a kernel for each alignment, so there are fewer where little is known.
    if [columns, depth].iter().any(|extent| extent.as_constant().is_none()) {
        return vec![one_row, large, (medium, vec![above(rows, 1)])];
    }
    let low = tiling([SIDE, 32], 4).split(fused, &(batch * columns.div_ceil(32)));
    let small = tiling([32, 32], 4).split(fused, &tiles(32));
    let small = (Form::Tiles(small), vec![above(rows, SIDE), at_most(&tiles(64), ENOUGH_WORKGROUPS / 2)]);
    if rows.low() <= 64 || tiles(128).low() <= 4 * ENOUGH_WORKGROUPS {
        let low = (Form::Tiles(low), vec![above(rows, 1), at_most(rows, SIDE)]);
        return vec![
            one_row,
            low,
            large,
            small,
            (medium, vec![above(rows, SIDE), above(&tiles(64), ENOUGH_WORKGROUPS / 8)]),
        ];
    }
    let has_room = target.copies_asynchronously() && unit.matrix.is_some() && target.shared_bytes > 192 << 10;
    has_room.then(|| (Form::Tiles(tiling([128, 256], 1)), Vec::new())).into_iter().chain([large]).collect()
}
