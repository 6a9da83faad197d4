//! The workgroups of a launch that run: all, or with the setting `sample` a few that are spread evenly over the grid.

use std::num::NonZero;

#[derive(Clone, Copy)]
pub struct Sample {
    pub count: u64,
    in_grid: u64,
}

impl Sample {
    pub fn of(in_grid: u64, most: Option<NonZero<u64>>) -> Sample {
        Sample { count: most.map_or(in_grid, |most| most.get().min(in_grid)), in_grid }
    }

    /// Where the workgroup with this number in the sample is.
    pub fn index_in_grid(self, number: u64) -> u64 {
        self.scale(number)
    }

    /// What the whole grid would count, where the sample has counted `amount`.
    pub fn scale(self, amount: u64) -> u64 {
        let scaled = u128::from(amount) * u128::from(self.in_grid) / u128::from(self.count.max(1));
        scaled.try_into().unwrap_or(u64::MAX)
    }
}
