//! A [tile's softmax](super::tile_softmax) that seldom corrects its output, as in FlashAttention-4.
//!
//! After its first steps, a row's maximum seldom rises by much. So the exponentials are taken relative to a *pivot*,
//! which is an earlier maximum, and each lane keeps the maximum of its own keys. A wave takes one of two ways:
//!
//! | Way | When | Work |
//! |---|---|---|
//! | Short | Usually in f16; in bf16, only if no maximum rises | `exp2(logit * scale - pivot * scale)`, by one FMA for each logit. No shuffle, and no correction |
//! | Long | A weight would grow too large, or a pivot is too large for the FMA to cancel | The lanes agree on each row's maximum, move the pivots there, correct, and subtract exactly |

use std::f64::consts::LOG2_E;

use wavefuse_ir::DType;

use super::holds_in_wave;
use super::online_softmax::{across_lanes, constant, raised_max};
use super::tile_logits::Logits;
use super::tile_softmax::{TileSoftmax, with_rows};
use crate::formula::Softmax;
use crate::kernel::{Binary, Comparison, Unary, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::mma::WaveMma;

/// Up to this, rounding `pivot * scale` to f32 changes a weight by under a fortieth of its rounding to 16 bits.
const MAX_SCALED_PIVOT: f64 = 256.0;

#[derive(Clone)]
pub(super) struct LazySoftmax {
    /// Its maxima are the pivots.
    pub state: TileSoftmax,
    /// For each of the lane's rows, the greatest logit of this lane's keys.
    maxima: Vec<Value>,
}

/// A weight may be 2 to this power times the pivot's, which f16 holds with room to spare. Values in bf16 can be so large
/// that weights above 1 would overflow their sum, so there the pivots follow every rise.
fn headroom_bits(mma: WaveMma) -> f64 {
    if mma.dtype == DType::F16 { 8.0 } else { 0.0 }
}

impl LazySoftmax {
    /// From the state before the first key.
    pub fn new(state: TileSoftmax) -> Self {
        Self { maxima: state.rows.iter().map(|row| row.max).collect(), state }
    }

    /// All of it, for a loop to carry.
    pub fn values(&self) -> Vec<Value> {
        [self.maxima.clone(), self.state.values()].concat()
    }

    /// A state of the same shape, from what [`Self::values`] gave.
    pub fn with_values(&self, mut maxima: Vec<Value>) -> Self {
        Self { state: self.state.with_values(maxima.split_off(self.maxima.len())), maxima }
    }

    /// The same state, relative to each row's true maximum.
    pub fn settled(mut self, writer: &mut Writer<'_>, mma: WaveMma, softmax: &Softmax) -> TileSoftmax {
        let maxima = self.whole_maxima(writer, mma);
        self.state.raise(writer, mma, softmax, &maxima);
        self.state
    }

    /// As [`TileSoftmax::update`].
    pub fn update(
        &mut self,
        writer: &mut Writer<'_>,
        mma: WaveMma,
        softmax: &Softmax,
        logits: Logits,
    ) -> Vec<Value> {
        for (max, own) in self.maxima.iter_mut().zip(self.state.by_row(writer, mma, &logits.unscaled)) {
            *max = match logits.gain {
                None => raised_max(writer, *max, &own, &[]),
                Some(gain) => {
                    let unscaled = raised_max(writer, own[0], &own[1..], &[]);
                    let of_step = writer.code.binary(Binary::Mul, unscaled, gain);
                    raised_max(writer, *max, &[of_step], &[])
                }
            };
        }
        let scale = softmax.scale * LOG2_E;
        let [long_factor, minus_scale, zero] = [scale, -scale, 0.0].map(|number| constant(writer, number));
        let code = &mut writer.code;
        let short_factor =
            logits.gain.map_or(long_factor, |gain| code.binary(Binary::Mul, gain, long_factor));
        let short_offsets =
            Vec::from_iter(self.state.rows.iter().map(|row| code.binary(Binary::Mul, row.max, minus_scale)));
        let short =
            [vec![short_factor], short_offsets, logits.unscaled.clone(), self.state.values()].concat();
        let (rows, tiles) = (self.maxima.len(), logits.unscaled.len());

        let is_long = self.needs_long_way(writer, mma, scale);
        writer.code.begin_if();
        let pivots = self.whole_maxima(writer, mma);
        self.state.raise(writer, mma, softmax, &pivots);
        let scaled = logits.scaled(writer);
        let differences = with_rows(writer, mma, &scaled, &pivots, |writer, logits, pivots| {
            writer.code.binary(Binary::Sub, logits, pivots)
        });
        let long = [vec![long_factor], vec![zero; rows], differences, self.state.values()].concat();
        let mut taken = writer.code.end_if(is_long, &Vec::from_iter(long.into_iter().zip(short)));

        self.state = self.state.with_values(taken.split_off(1 + rows + tiles));
        let (factor, (offsets, terms)) = (taken[0], taken[1..].split_at(rows));
        let exponentials = with_rows(writer, mma, terms, offsets, |writer, terms, offsets| {
            let exponents = writer.code.multiply_add(terms, factor, offsets);
            writer.code.unary(Unary::HardwareExp2, exponents)
        });
        self.state.add_to_sums(writer, mma, &exponentials);
        exponentials
    }

    fn whole_maxima(&self, writer: &mut Writer<'_>, mma: WaveMma) -> Vec<Value> {
        self.maxima.iter().map(|&own| across_lanes(writer, mma.row_masks(), Binary::MaxNumber, own)).collect()
    }

    /// The condition that some lane of the wave cannot take the short way. `scale` turns logits into exponents of 2.
    fn needs_long_way(&self, writer: &mut Writer<'_>, mma: WaveMma, scale: f64) -> Value {
        let (mut rises, mut magnitudes) = (Vec::new(), Vec::new());
        for (row, &max) in self.state.rows.iter().zip(&self.maxima) {
            rises.push(writer.code.binary(Binary::Sub, max, row.max));
            magnitudes.push(writer.code.unary(Unary::Abs, row.max));
        }
        let [is_risen, is_large] =
            [(rises, headroom_bits(mma)), (magnitudes, MAX_SCALED_PIVOT)].map(|(all, limit)| {
                let (most, limit) =
                    (raised_max(writer, all[0], &all[1..], &[]), constant(writer, limit / scale));
                writer.code.compare(Comparison::Less, limit, most)
            });
        let own = writer.code.binary(Binary::Or, is_risen, is_large);
        holds_in_wave(&mut writer.code, own)
    }
}
