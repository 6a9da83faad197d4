//! The size of a [team](super::combine::Team), where it follows the sizes that a run binds. It is then an argument of
//! the launch, so that one kernel serves short and long rows, and few and many.

use wavefuse_ir::Expr;

/// The lanes of a team, as a power of two that the host works out.
#[derive(Clone, Debug)]
pub struct TeamSize {
    pub least: i64,
    /// For the least size and each double of it: 1 if that is too small, and else 0.
    is_outgrown: Vec<Expr>,
}

impl TeamSize {
    /// The least size from `least` to `most` at which no lane has more than `per_lane` of the `pieces`.
    pub fn for_pieces(pieces: &Expr, per_lane: i64, [least, most]: [i64; 2]) -> Self {
        let is_outgrown = |bits: u32| (pieces - (per_lane << bits)).maximum(0).minimum(1);
        Self { least, is_outgrown: (least.ilog2()..most.ilog2()).map(is_outgrown).collect() }
    }

    pub fn lanes(&self) -> Expr {
        let added =
            self.is_outgrown.iter().enumerate().map(|(k, is_outgrown)| is_outgrown * (self.least << k));
        added.sum::<Expr>() + self.least
    }

    /// The teams in a workgroup of so many lanes.
    pub fn teams(&self, workgroup_lanes: i64) -> Expr {
        let most = workgroup_lanes / self.least;
        let lost =
            self.is_outgrown.iter().enumerate().map(|(k, is_outgrown)| is_outgrown * (most >> (k + 1)));
        -lost.sum::<Expr>() + most
    }

    /// The base-2 logarithm of the lanes.
    pub fn bits(&self) -> Expr {
        self.is_outgrown.iter().cloned().sum::<Expr>() + i64::from(self.least.ilog2())
    }
}
