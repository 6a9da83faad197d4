//! How the lanes of a workgroup lie beside each other when each takes a [`Patch`] of the output.

use wavefuse_ir::Target;

use crate::formula::Fused;
use crate::formula::patch::Patch;
use crate::schedule::{WORKGROUP_LANES, power_above, power_below};

/// So many lanes side by side cover a 128-byte cache line with full vectors.
const CACHE_LINE_LANES: i64 = 8;

pub struct PatchConfig {
    pub patch: Patch,
    /// Each axis, with how many of a workgroup's lanes lie along it. Neighbouring lanes differ in the first.
    pub lanes: Vec<(usize, i64)>,
}

impl PatchConfig {
    /// The lanes for a patch of up to `most` points, if the map gains by one.
    pub fn choose(fused: &Fused, target: &Target, most: i64) -> Option<PatchConfig> {
        let patch = Patch::choose(fused, target, most)?;
        let last = patch.sides.len() - 1;
        let (across, first_lanes) = match patch.transposed {
            // Neighbouring lanes write a cache line of an output row, and the rest of the wave takes the next rows.
            Some(axis) => {
                (Some(axis), if patch.sides[last] > 2 { CACHE_LINE_LANES } else { 2 * CACHE_LINE_LANES })
            }
            None => ((0..last).rfind(|&axis| patch.sides[axis] > 1), target.wave_width.into()),
        };
        let mut config = PatchConfig { patch, lanes: Vec::new() };
        config.place_lanes(first_lanes, across);
        Some(config)
    }

    /// Puts up to `first` lanes along the last axis, then as many as it has patches for along `across`, and
    /// the rest wherever there is room.
    fn place_lanes(&mut self, first: i64, across: Option<usize>) {
        let last = self.patch.extents.len() - 1;
        let others = (0..last).rev().filter(|&axis| Some(axis) != across);
        self.lanes = [last].into_iter().chain(across).chain(others).map(|axis| (axis, 1)).collect();
        let turns = [(0, first)].into_iter().chain(across.map(|_| (1, WORKGROUP_LANES)));
        for (place, most) in turns.chain((0..=last).map(|place| (place, WORKGROUP_LANES))) {
            let free = WORKGROUP_LANES / self.lanes.iter().map(|&(_, lanes)| lanes).product::<i64>();
            let (axis, lanes) = self.lanes[place];
            let patches = self.patch.patches(axis).high().min(1 << 20);
            // At least three quarters of the lanes along an axis should have a patch.
            let is_full = |lanes: i64| 4 * patches >= 3 * ((patches + lanes - 1) / lanes * lanes);
            let mut wanted = power_above(patches).min(power_below(most)).min(lanes * free);
            while wanted > lanes.max(CACHE_LINE_LANES) && !is_full(wanted) {
                wanted /= 2;
            }
            self.lanes[place].1 = wanted.max(lanes);
        }
    }
}
