//! The [online softmax](super::online_softmax) of a tile of queries, as one lane sees it.
//!
//! The scores and the output are both accumulators of MMAs, so a lane has the same rows of each: one or two in every
//! row of its wave's MMA tiles, which is the wave's part of a [band](crate::schedule::gemm::wave_grid).
//! The few lanes that share a row agree on its maximum in every step, by
//! shuffles. Each sums only its own exponentials, and those sums are added once, at the end.
//! A long loop in 16 bits spares most of that work by a [lazy softmax](super::lazy_softmax).

use wavefuse_ir::ReduceOp;

use super::online_softmax::{Normalizer, Statistics, across_lanes, exp_relative, raised_max};
use crate::formula::Softmax;
use crate::kernel::{Binary, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::mma::WaveMma;

/// What a lane carries through FlashAttention's main loop.
#[derive(Clone)]
pub struct TileSoftmax {
    /// For each of the lane's rows, band by band. The sum is of this lane's keys alone.
    pub(super) rows: Vec<Statistics>,
    /// The values so far, weighted by the exponentials: the accumulator of each MMA tile, band by band.
    pub output: Vec<Value>,
}

/// For each element of a lane's accumulator, which of the lane's rows in the band it lies in.
fn row_of_each_element(writer: &Writer<'_>, mma: WaveMma) -> Vec<usize> {
    let segments = mma.segments(&writer.lane);
    segments.iter().flat_map(|segment| segment.elements.clone().map(|_| segment.row)).collect()
}

/// A value for each row, as a vector in the shape of an accumulator.
fn broadcast_rows(writer: &mut Writer<'_>, row_of: &[usize], rows: &[Value]) -> Value {
    writer.code.build(&Vec::from_iter(row_of.iter().map(|&row| rows[row])))
}

/// What `combine` makes of each accumulator and of the values for its rows. Both go band by band.
pub(super) fn with_rows(
    writer: &mut Writer<'_>,
    mma: WaveMma,
    accumulators: &[Value],
    rows: &[Value],
    combine: impl Fn(&mut Writer<'_>, Value, Value) -> Value,
) -> Vec<Value> {
    let (row_of, bands) = (row_of_each_element(writer, mma), rows.chunks(mma.rows(&writer.lane).len()));
    let mut results = Vec::new();
    for (accumulators, rows) in accumulators.chunks(accumulators.len() / bands.len()).zip(bands) {
        let rows = broadcast_rows(writer, &row_of, rows);
        results.extend(accumulators.iter().map(|&accumulator| combine(writer, accumulator, rows)));
    }
    results
}

/// The elements of some accumulators that lie in one row.
fn elements_in_row(
    writer: &mut Writer<'_>,
    row_of: &[usize],
    accumulators: &[Value],
    row: usize,
) -> Vec<Value> {
    let mut elements = Vec::new();
    for &accumulator in accumulators {
        for element in (0..row_of.len()).filter(|&element| row_of[element] == row) {
            elements.push(writer.code.extract(accumulator, element));
        }
    }
    elements
}

impl TileSoftmax {
    /// How many f32 a lane holds, for a wave tile of so many MMA tiles.
    pub fn words(mma: WaveMma, [bands, across]: [i64; 2]) -> i64 {
        let rows_in_band = mma.rows(&0.into()).len() as i64;
        bands * (Statistics::WORDS * rows_in_band + across * mma.sums() as i64)
    }

    /// The state before the first key.
    pub fn new(writer: &mut Writer<'_>, mma: WaveMma, [bands, across]: [i64; 2]) -> Self {
        let start = Statistics::empty(writer);
        let rows = vec![start; bands as usize * mma.rows(&writer.lane).len()];
        Self { rows, output: vec![mma.zeros(writer); (bands * across) as usize] }
    }

    /// All of it, for a loop to carry.
    pub fn values(&self) -> Vec<Value> {
        self.rows.iter().flat_map(|row| [row.max, row.sum]).chain(self.output.iter().copied()).collect()
    }

    /// A state of the same shape, from what [`Self::values`] gave.
    pub fn with_values(&self, mut values: Vec<Value>) -> Self {
        let output = values.split_off(2 * self.rows.len());
        let rows = values.chunks(2).map(|pair| Statistics { max: pair[0], sum: pair[1] }).collect();
        Self { rows, output }
    }

    /// Takes in one step's logits, band by band, and corrects the output so far. Gives the logits' exponentials.
    pub fn update(
        &mut self,
        writer: &mut Writer<'_>,
        mma: WaveMma,
        softmax: &Softmax,
        logits: &[Value],
    ) -> Vec<Value> {
        let mut maxima = Vec::new();
        for (row, own) in self.rows.iter().zip(self.by_row(writer, mma, logits)) {
            maxima.push(raised_max(writer, row.max, &own, mma.row_masks()));
        }
        self.raise(writer, mma, softmax, &maxima);
        let exponentials = with_rows(writer, mma, logits, &maxima, |writer, logits, maxima| {
            exp_relative(writer, softmax, logits, maxima)
        });
        self.add_to_sums(writer, mma, &exponentials);
        exponentials
    }

    /// The elements of some accumulators, which go band by band, that lie in each of the lane's rows.
    pub(super) fn by_row(
        &self,
        writer: &mut Writer<'_>,
        mma: WaveMma,
        accumulators: &[Value],
    ) -> Vec<Vec<Value>> {
        let (row_of, rows_in_band) = (row_of_each_element(writer, mma), mma.rows(&writer.lane).len());
        let mut rows = Vec::new();
        for band in accumulators.chunks(accumulators.len() * rows_in_band / self.rows.len()) {
            rows.extend((0..rows_in_band).map(|row| elements_in_row(writer, &row_of, band, row)));
        }
        rows
    }

    pub(super) fn add_to_sums(&mut self, writer: &mut Writer<'_>, mma: WaveMma, exponentials: &[Value]) {
        let bands = exponentials.chunks(exponentials.len() * mma.rows(&writer.lane).len() / self.rows.len());
        let added = Vec::from_iter(bands.map(|band| writer.combine_all(ReduceOp::Sum, band)));
        let by_row = self.by_row(writer, mma, &added);
        for (row, own) in self.rows.iter_mut().zip(by_row) {
            let own = writer.combine_all(ReduceOp::Sum, &own);
            row.sum = writer.code.binary(Binary::Add, row.sum, own);
        }
    }

    /// Makes the sums and the output relative to a new maximum for each row.
    pub(super) fn raise(
        &mut self,
        writer: &mut Writer<'_>,
        mma: WaveMma,
        softmax: &Softmax,
        maxima: &[Value],
    ) {
        let mut corrections = Vec::new();
        for (row, &max) in self.rows.iter_mut().zip(maxima) {
            let correction = exp_relative(writer, softmax, row.max, max);
            row.max = max;
            row.sum = writer.code.binary(Binary::Mul, row.sum, correction);
            corrections.push(correction);
        }
        self.output = with_rows(writer, mma, &self.output, &corrections, |writer, output, factors| {
            writer.code.binary(Binary::Mul, output, factors)
        });
    }

    /// The state after the keys of both.
    pub fn join(writer: &mut Writer<'_>, mma: WaveMma, softmax: &Softmax, [ours, theirs]: [Self; 2]) -> Self {
        let (row_of, rows_in_band) = (row_of_each_element(writer, mma), mma.rows(&writer.lane).len());
        let pairs = ours.rows.iter().zip(&theirs.rows);
        let (rows, corrections): (Vec<_>, Vec<_>) =
            pairs.map(|(&ours, &theirs)| Statistics::merge(writer, softmax, &[ours, theirs])).unzip();
        let (mut output, across) = (Vec::new(), ours.output.len() * rows_in_band / rows.len());
        for (number, (&ours, &theirs)) in ours.output.iter().zip(&theirs.output).enumerate() {
            let of_band = &corrections[number / across * rows_in_band..][..rows_in_band];
            let [our_correction, their_correction] = [0, 1].map(|part| {
                broadcast_rows(writer, &row_of, &Vec::from_iter(of_band.iter().map(|both| both[part])))
            });
            let corrected = writer.code.binary(Binary::Mul, ours, our_correction);
            output.push(writer.code.multiply_add(theirs, their_correction, corrected));
        }
        Self { rows, output }
    }

    /// Applies the normaliser of each of the lane's rows to the output.
    pub fn normalize(&mut self, writer: &mut Writer<'_>, mma: WaveMma, normalizers: &[Normalizer]) {
        let (segments, bands) =
            (mma.segments(&writer.lane), normalizers.chunks(mma.rows(&writer.lane).len()));
        let across = self.output.len() / bands.len();
        for (output, normalizers) in self.output.chunks_mut(across).zip(bands) {
            for accumulator in output {
                let elements = writer.code.elements(*accumulator);
                let mut normalized = Vec::new();
                for segment in &segments {
                    let own = writer.code.build(&elements[segment.elements.clone()]);
                    let own = normalizers[segment.row].apply(writer, own);
                    normalized.extend(writer.code.elements(own));
                }
                *accumulator = writer.code.build(&normalized);
            }
        }
    }

    /// The statistics of each of the lane's rows, with the sums of all the lanes that share it.
    pub fn whole_rows(&self, writer: &mut Writer<'_>, mma: WaveMma) -> Vec<Statistics> {
        let mut rows = self.rows.clone();
        for row in &mut rows {
            row.sum = across_lanes(writer, mma.row_masks(), Binary::Add, row.sum);
        }
        rows
    }
}
