//! How the lanes of a workgroup lie beside each other when each takes a [`Patch`] of the output.

use wavefuse_ir::Target;

use crate::formula::Fused;
use crate::formula::patch::Patch;
use crate::schedule::{WORKGROUP_LANES, power_above, power_below};

pub struct Shape {
    pub patch: Patch,
    /// Each axis, with how many of a workgroup's lanes lie along it. Neighbouring lanes differ in the first.
    pub lanes: Vec<(usize, i64)>,
}

impl Shape {
    /// The lanes for a patch of up to `most` points, if the map gains by one.
    pub fn choose(fused: &Fused, target: &Target, most: i64) -> Option<Shape> {
        let patch = Patch::choose(fused, target, most)?;
        let last = patch.sides.len() - 1;
        let (across, first_lanes) = match patch.transposed {
            // A cache line of each output row; the other lanes of the wave take neighbouring rows.
            Some(axis) => (Some(axis), if patch.sides[last] > 2 { 8 } else { 16 }),
            None => ((0..last).rfind(|&axis| patch.sides[axis] > 1), target.wave_width.into()),
        };
        let mut shape = Shape { patch, lanes: Vec::new() };
        shape.place_lanes(first_lanes, across);
        Some(shape)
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
            // The last workgroup along an axis should not be mostly idle.
            let is_full = |lanes: i64| 4 * patches >= 3 * ((patches + lanes - 1) / lanes * lanes);
            let mut wanted = power_above(patches).min(power_below(most)).min(lanes * free);
            while wanted > lanes.max(8) && !is_full(wanted) {
                wanted /= 2;
            }
            self.lanes[place].1 = wanted.max(lanes);
        }
    }
}
