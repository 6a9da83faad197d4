//! A softmax that sees its row a piece at a time. Exponentials are taken relative to the greatest logit so
//! far, and only at the end brought to the graph's own shift, which decides what a row of `-inf` gives.

use std::f64::consts::LOG2_E;

use wavefuse_ir::{DType, Expr, MapOp, ReduceOp, Scalar};

use crate::formula::{DEPTH, Softmax, Weighting};
use crate::kernel::{Binary, Comparison, Memory, Unary, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::unit::Unit;
use crate::schedule::index::vector_at;

/// What is known of a row: its greatest logit before the scale, and the sum of the exponentials. The peak
/// starts at the least finite number, so that no `-inf` is ever subtracted; a NaN shows in the total alone.
#[derive(Clone, Copy)]
pub struct Statistics {
    pub peak: Value,
    pub total: Value,
}

/// What a row's sums are multiplied by, and the condition that they were not dropped before.
#[derive(Clone, Copy)]
pub struct Weight {
    factor: Value,
    is_kept: Option<Value>,
}

/// A lane's share of a tile.
pub struct Running {
    /// For each of its rows. The total is of this lane's keys alone.
    rows: Vec<Statistics>,
    /// The values, weighted by the exponentials: each unit's, row by row.
    pub sums: Vec<Value>,
}

fn number(writer: &mut Writer<'_>, value: f64) -> Value {
    writer.constant(Scalar::from_f64(DType::F32, value), 1)
}

/// `exp((logit - peak) * scale)`. One FMA would be shorter, but would not cancel logits that are very large.
fn relative(writer: &mut Writer<'_>, softmax: &Softmax, logit: Value, peak: Value) -> Value {
    let (below, scale) =
        (writer.code.binary(Binary::Sub, logit, peak), number(writer, softmax.scale * LOG2_E));
    let exponent = writer.code.binary(Binary::Mul, below, scale);
    writer.code.unary(Unary::HardwareExp2, exponent)
}

/// For each of a lane's sums in a unit, which of the lane's rows it lies in.
fn row_of_each_sum(writer: &Writer<'_>, unit: Unit) -> Vec<usize> {
    unit.runs(&writer.lane).iter().flat_map(|run| run.elements.clone().map(|_| run.row)).collect()
}

/// A value for each row, as a vector with one for each sum.
fn spread(writer: &mut Writer<'_>, row_of: &[usize], rows: &[Value]) -> Value {
    writer.code.build(&Vec::from_iter(row_of.iter().map(|&row| rows[row])))
}

impl Running {
    /// How many f32 the values of one with so many units have.
    pub fn words(unit: Unit, [down, across]: [i64; 2]) -> i64 {
        down * (2 * unit.rows(&0.into()).len() as i64 + across * unit.sums() as i64)
    }

    pub fn new(writer: &mut Writer<'_>, unit: Unit, [down, across]: [i64; 2]) -> Self {
        let start = Statistics::empty(writer);
        let rows = vec![start; down as usize * unit.rows(&writer.lane).len()];
        Self { rows, sums: vec![unit.zeros(writer); (down * across) as usize] }
    }

    /// All of it, for a loop to carry.
    pub fn values(&self) -> Vec<Value> {
        self.rows.iter().flat_map(|row| [row.peak, row.total]).chain(self.sums.iter().copied()).collect()
    }

    /// One of the same shape, from what [`Self::values`] gave.
    pub fn with_values(&self, mut values: Vec<Value>) -> Self {
        let sums = values.split_off(2 * self.rows.len());
        Self {
            rows: values.chunks(2).map(|pair| Statistics { peak: pair[0], total: pair[1] }).collect(),
            sums,
        }
    }

    /// Takes in the logits of some units, row by row, and gives their exponentials.
    pub fn advance(
        &mut self,
        writer: &mut Writer<'_>,
        unit: Unit,
        softmax: &Softmax,
        logits: &[Value],
    ) -> Vec<Value> {
        let row_of = row_of_each_sum(writer, unit);
        let per_unit = unit.rows(&writer.lane).len();
        let down = self.rows.len() / per_unit;
        let in_row = |writer: &mut Writer<'_>, units: &[Value], row: usize| -> Vec<Value> {
            let own = || (0..row_of.len()).filter(|&element| row_of[element] == row);
            units
                .iter()
                .flat_map(|&unit| own().map(move |element| (unit, element)))
                .map(|(unit, element)| writer.code.extract(unit, element))
                .collect()
        };

        let (mut exponentials, across) = (Vec::new(), self.sums.len() / down);
        let bands = self
            .rows
            .chunks_mut(per_unit)
            .zip(self.sums.chunks_mut(across))
            .zip(logits.chunks(logits.len() / down));
        for ((rows, sums), logits) in bands {
            let (mut peaks, mut decays) = (Vec::new(), Vec::new());
            for (number, row) in rows.iter_mut().enumerate() {
                let own = in_row(writer, logits, number);
                decays.push(row.raise(writer, softmax, &own, unit.row_masks()));
                peaks.push(row.peak);
            }
            let [peak, decay] = [&peaks, &decays].map(|rows| spread(writer, &row_of, rows));
            let band = Vec::from_iter(logits.iter().map(|&logits| relative(writer, softmax, logits, peak)));
            let added = writer.combine_all(ReduceOp::Sum, &band);
            for (number, row) in rows.iter_mut().enumerate() {
                let own = in_row(writer, &[added], number);
                let own = writer.combine_all(ReduceOp::Sum, &own);
                row.total = writer.code.multiply_add(row.total, decays[number], own);
            }
            sums.iter_mut().for_each(|sums| *sums = writer.code.binary(Binary::Mul, *sums, decay));
            exponentials.extend(band);
        }
        exponentials
    }

    /// That of the keys of both.
    pub fn join(writer: &mut Writer<'_>, unit: Unit, softmax: &Softmax, [ours, theirs]: [Self; 2]) -> Self {
        let (row_of, per_unit) = (row_of_each_sum(writer, unit), unit.rows(&writer.lane).len());
        let pairs = ours.rows.iter().zip(&theirs.rows);
        let (rows, decays): (Vec<_>, Vec<_>) =
            pairs.map(|(&ours, &theirs)| Statistics::with_decays(writer, softmax, &[ours, theirs])).unzip();
        let (mut sums, across) = (Vec::new(), ours.sums.len() * per_unit / rows.len());
        for (number, (&ours, &theirs)) in ours.sums.iter().zip(&theirs.sums).enumerate() {
            let band = &decays[number / across * per_unit..][..per_unit];
            let [our_decay, their_decay] = [0, 1]
                .map(|part| spread(writer, &row_of, &Vec::from_iter(band.iter().map(|decays| decays[part]))));
            let decayed = writer.code.binary(Binary::Mul, ours, our_decay);
            sums.push(writer.code.multiply_add(theirs, their_decay, decayed));
        }
        Self { rows, sums }
    }

    /// Applies the weight of each of the lane's rows.
    pub fn weigh(&mut self, writer: &mut Writer<'_>, unit: Unit, weights: &[Weight]) {
        let (runs, bands) = (unit.runs(&writer.lane), weights.chunks(unit.rows(&writer.lane).len()));
        let across = self.sums.len() / bands.len();
        for (sums, weights) in self.sums.chunks_mut(across).zip(bands) {
            for sums in sums {
                let elements = writer.code.elements(*sums);
                let mut weighted = Vec::new();
                for run in &runs {
                    let own = writer.code.build(&elements[run.elements.clone()]);
                    let own = weights[run.row].apply(writer, own);
                    weighted.extend(writer.code.elements(own));
                }
                *sums = writer.code.build(&weighted);
            }
        }
    }

    /// Those of each of the lane's rows, over all of its lanes.
    pub fn statistics(&self, writer: &mut Writer<'_>, unit: Unit) -> Vec<Statistics> {
        self.rows
            .iter()
            .map(|&row| Statistics {
                total: across_lanes(writer, unit.row_masks(), Binary::Add, row.total),
                ..row
            })
            .collect()
    }
}

fn decayed_sum(writer: &mut Writer<'_>, parts: impl Iterator<Item = Value>, decays: &[Value]) -> Value {
    let decayed =
        Vec::from_iter(parts.zip(decays).map(|(part, &decay)| writer.code.binary(Binary::Mul, part, decay)));
    writer.combine_all(ReduceOp::Sum, &decayed)
}

fn across_lanes(writer: &mut Writer<'_>, masks: &[u32], op: Binary, own: Value) -> Value {
    masks.iter().fold(own, |own, &mask| {
        let other = writer.code.shuffle_xor(own, mask);
        writer.code.binary(op, own, other)
    })
}

impl Statistics {
    /// Those of no keys.
    pub fn empty(writer: &mut Writer<'_>) -> Self {
        Self { peak: number(writer, f32::MIN.into()), total: number(writer, 0.0) }
    }

    /// Raises the peak to these logits, and to those of the lanes that `masks` lead to. Gives the factor by
    /// which the sums so far decay.
    fn raise(
        &mut self,
        writer: &mut Writer<'_>,
        softmax: &Softmax,
        logits: &[Value],
        masks: &[u32],
    ) -> Value {
        let own =
            logits.iter().fold(self.peak, |peak, &logit| writer.code.binary(Binary::MaxNumber, peak, logit));
        let peak = across_lanes(writer, masks, Binary::MaxNumber, own);
        relative(writer, softmax, std::mem::replace(&mut self.peak, peak), peak)
    }

    /// Takes in some logits of one row, and gives the decay of the sums so far and their exponentials.
    pub fn advance(
        &mut self,
        writer: &mut Writer<'_>,
        softmax: &Softmax,
        logits: &[Value],
        masks: &[u32],
    ) -> (Value, Vec<Value>) {
        let decay = self.raise(writer, softmax, logits, masks);
        let exponentials =
            Vec::from_iter(logits.iter().map(|&logit| relative(writer, softmax, logit, self.peak)));
        let added = writer.combine_all(ReduceOp::Sum, &exponentials);
        self.total = writer.code.multiply_add(self.total, decay, added);
        (decay, exponentials)
    }

    pub fn load(writer: &mut Writer<'_>, memory: Memory, offset: &Expr) -> Self {
        let pair = writer.load(memory, &(offset + vector_at(&0.into(), 2)));
        Self { peak: writer.code.extract(pair, 0), total: writer.code.extract(pair, 1) }
    }

    pub fn store(self, writer: &mut Writer<'_>, memory: Memory, offset: &Expr) {
        let pair = writer.code.build(&[self.peak, self.total]);
        writer.store(memory, &(offset + vector_at(&0.into(), 2)), pair);
    }

    /// The statistics of a row from those of its parts, and the factor by which each part's sums decay.
    fn with_decays(writer: &mut Writer<'_>, softmax: &Softmax, parts: &[Self]) -> (Self, Vec<Value>) {
        let peak = parts
            .iter()
            .fold(parts[0].peak, |peak, part| writer.code.binary(Binary::MaxNumber, peak, part.peak));
        let decays = Vec::from_iter(parts.iter().map(|part| relative(writer, softmax, part.peak, peak)));
        let total = decayed_sum(writer, parts.iter().map(|part| part.total), &decays);
        (Self { peak, total }, decays)
    }

    /// The statistics and sums of a row, from those of its parts.
    pub fn join(writer: &mut Writer<'_>, softmax: &Softmax, parts: &[(Self, Value)]) -> (Self, Value) {
        let (whole, decays) =
            Self::with_decays(writer, softmax, &Vec::from_iter(parts.iter().map(|part| part.0)));
        (whole, decayed_sum(writer, parts.iter().map(|part| part.1), &decays))
    }

    /// Provides the row's reductions, and gives what turns its sums into those of the graph's weights.
    pub fn settle(self, writer: &mut Writer<'_>, softmax: &Softmax, at: &[Expr]) -> Weight {
        let [zero, scale, infinity, lowest] =
            [0.0, softmax.scale, f64::INFINITY, f64::NEG_INFINITY].map(|value| number(writer, value));
        let code = &mut writer.code;
        let (is_empty, is_number) = (
            code.compare(Comparison::Equal, self.total, zero),
            code.compare(Comparison::Equal, self.total, self.total),
        );
        let is_infinite = code.compare(Comparison::Equal, self.peak, infinity);
        let (stands, peak) =
            (code.binary(Binary::Or, is_number, is_infinite), code.binary(Binary::Mul, self.peak, scale));
        let peak = code.select(stands, peak, self.total);
        let mut peak = code.select(is_empty, lowest, peak);
        let reductions = |op| softmax.reductions.iter().filter(move |(own, _)| *own == op).map(|(_, id)| *id);
        for id in reductions(ReduceOp::Max) {
            writer.provide(id, at, peak);
            // The shift will be made of this rounded one, and must cancel it.
            peak = writer.value(id, at);
        }
        let shift = softmax.shift.map_or(zero, |shift| writer.value(shift, at));
        let exponent = writer.code.binary(Binary::Sub, peak, shift);
        let mut factor = writer.code.map(MapOp::Exp, DType::F32, &[exponent]);
        let total = writer.code.binary(Binary::Mul, self.total, factor);
        reductions(ReduceOp::Sum).for_each(|id| writer.provide(id, at, total));

        let mut is_kept = None;
        for &weighting in &softmax.weightings {
            let keeps = match weighting {
                Weighting::Multiply(other) | Weighting::Divide(other) => {
                    let op =
                        if matches!(weighting, Weighting::Multiply(_)) { Binary::Mul } else { Binary::Div };
                    let other = writer.value(other, at);
                    factor = writer.code.binary(op, factor, other);
                    continue;
                }
                Weighting::Drop(test, is_dropped) => {
                    let test = writer.value(test, at);
                    if is_dropped { writer.code.unary(Unary::Not, test) } else { test }
                }
                Weighting::DropNan => writer.code.compare(Comparison::Equal, factor, factor),
            };
            (factor, is_kept) = (writer.code.select(keeps, factor, zero), writer.both(is_kept, Some(keeps)));
        }
        // With no keys there are no weights to be NaN.
        let has_keys = writer.is_below(&0.into(), &writer.fused.extents[DEPTH]);
        Weight {
            factor: has_keys.map_or(factor, |has_keys| writer.code.select(has_keys, factor, zero)),
            is_kept,
        }
    }
}

impl Weight {
    pub fn apply(self, writer: &mut Writer<'_>, sums: Value) -> Value {
        let zero = number(writer, 0.0);
        let sums = self.is_kept.map_or(sums, |is_kept| writer.code.select(is_kept, sums, zero));
        writer.code.binary(Binary::Mul, sums, self.factor)
    }
}
