//! Scans the totals of a team's lanes: by shuffles within a wave, and through shared memory between waves.

use wavefuse_ir::Expr;

use super::{Partial, select};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::accumulator::Accumulator;

/// A lane's place among the neighbouring lanes that scan one row.
pub struct ScanTeam {
    pub lanes: Expr,
    /// The lane's position in its team, and the team's in the workgroup.
    pub member: Expr,
    pub number: Expr,
}

impl ScanTeam {
    /// The total of the members before this one, and of all. The whole workgroup must get here, and must pass a
    /// barrier before it does so again.
    pub fn scan(&self, writer: &mut Writer<'_>, accumulator: Accumulator, own: Partial) -> [Partial; 2] {
        let (wave, nothing) = (writer.wave_width(), accumulator.empty(writer, 1));
        let with_earlier = |writer: &mut Writer<'_>, is_earlier, other: &[Value], before: &[Value]| {
            let joined = accumulator.join(writer, other, before);
            select(writer, is_earlier, joined, before)
        };
        let (mut before, mut total) = (nothing.clone(), accumulator.normalized(writer, own));
        for distance in (0..self.lanes.high().min(wave).ilog2()).map(|bit| 1 << bit) {
            let other = Vec::from_iter(total.iter().map(|&it| writer.code.shuffle_xor(it, distance as u32)));
            let is_earlier = writer.is_below(&0.into(), &(&self.member / distance % 2));
            before = with_earlier(writer, is_earlier, &other, &before);
            let is_in_team = writer.is_below(&distance.into(), &self.lanes);
            total = with_earlier(writer, is_in_team, &other, &total);
        }
        if self.lanes.high() <= wave {
            return [before, total];
        }

        let (lane, waves) = (writer.lane.clone(), (writer.lane.high() + 1) / wave);
        let arrays =
            Vec::from_iter(total.iter().map(|_| writer.code.shared(accumulator.dtype, waves as usize)));
        let is_first = writer.is_below(&(&lane % wave), &1.into());
        writer.when(is_first, |writer| {
            for (&array, &value) in arrays.iter().zip(&total) {
                writer.store(array, &(&lane / wave), value);
            }
        });
        writer.code.barrier();
        // A team that is smaller than a wave runs no round of this loop, and keeps the total that it has.
        let has_whole_waves = writer.is_below(&(wave - 1).into(), &self.lanes);
        let initial = [before, select(writer, has_whole_waves, nothing, &total)].concat();
        let first_wave = &self.number * &self.lanes / wave;
        let both = writer.repeat(&(&self.lanes / wave), initial, |writer, other_wave, both| {
            let (before, total) = both.split_at(arrays.len());
            let slot = &first_wave + &other_wave;
            let other = Vec::from_iter(arrays.iter().map(|&array| writer.load(array, &slot)));
            let is_earlier = writer.is_below(&other_wave, &(&self.member / wave));
            [with_earlier(writer, is_earlier, &other, before), accumulator.join(writer, total, &other)]
                .concat()
        });
        let (before, total) = both.split_at(arrays.len());
        [before.to_vec(), total.to_vec()]
    }
}
