//! The rounds of one step of the [main loop](super::main_loop): which fragments a wave reads, and which it multiplies.

use wavefuse_ir::Expr;

use super::halo::Halo;
use super::loader::TileLoader;
use super::mma::{Fragment, Side};
use super::tiling::Tiling;
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;

/// One of the GEMMs' distinct operands, and one of the wave's MMA tiles along its side.
pub type Place = (usize, i64);

pub struct Rounds<'r> {
    /// How many a step has.
    pub count: i64,
    pub tiling: Tiling,
    pub loaders: &'r [TileLoader],
    /// The tiling's halo, and the first line of the workgroup's windows.
    pub halo: Option<(&'r Halo, Expr)>,
    /// The side of each distinct operand, and each GEMM's two among them.
    pub sides: Vec<Side>,
    pub pairs: Vec<[usize; 2]>,
}

impl Rounds<'_> {
    fn mma_tiles(&self, operand: usize) -> i64 {
        self.tiling.grid.mma_tiles[self.sides[operand] as usize]
    }

    /// The fragments of a round, in the order in which they are read: that in which its MMAs first need them, but
    /// backwards within each group. Reads arrive in order, so one wait then serves a whole group.
    pub fn places(&self, group_size: usize) -> Vec<Place> {
        let of_operand = |operand| (0..self.mma_tiles(operand)).map(move |number| (operand, number));
        let mut places = Vec::from_iter((0..self.sides.len()).flat_map(of_operand));
        let mmas = 0..self.pairs.len() * self.tiling.grid.mma_tiles_per_wave() as usize;
        places
            .sort_by_cached_key(|place| mmas.clone().position(|number| self.factors(number).contains(place)));
        for group in places.chunks_mut(group_size) {
            group.reverse();
        }
        places
    }

    /// The fragments that the accumulator of this number takes. They go GEMM by GEMM, and then row by row.
    fn factors(&self, number: usize) -> [Place; 2] {
        let (number, [down, across]) = (number as i64, self.tiling.grid.mma_tiles);
        let [left, right] = self.pairs[(number / (down * across)) as usize];
        [(left, number / across % down), (right, number % across)]
    }

    /// Reads one fragment, for a round of the step that a stage holds.
    pub fn fragment(
        &self,
        writer: &mut Writer<'_>,
        (operand, number): Place,
        [stage, round]: [&Expr; 2],
    ) -> Fragment {
        let (grid, taps) = (&self.tiling.grid, self.tiling.taps.map_or(1, |taps| taps.count));
        let depth = (round / taps * grid.slices + grid.own_slice(writer)) * self.tiling.mma.depth();
        let (tile, place) = ((grid, number), [stage, &depth]);
        let Some((halo, first)) = &self.halo else {
            return self.loaders[operand].fragment_in_rows(writer, tile, place, &|_, row| row);
        };
        let tap = (round % taps).as_constant().expect("the rounds of a matrix instruction are unrolled");
        if self.sides[operand] != halo.taps.side {
            return self.loaders[1 + tap as usize].fragment_in_rows(writer, tile, place, &|_, row| row);
        }
        let lines = grid.extents()[halo.taps.side as usize];
        let row_of = |writer: &mut Writer<'_>, line: Expr| halo.row(writer, (first, lines), &line, tap);
        self.loaders[0].fragment_in_rows(writer, tile, place, &row_of)
    }

    fn operand_fragments(&self, writer: &mut Writer<'_>, operand: usize, at: [&Expr; 2]) -> Vec<Fragment> {
        (0..self.mma_tiles(operand)).map(|number| self.fragment(writer, (operand, number), at)).collect()
    }

    /// Reads all of a round's fragments, for each distinct operand.
    pub fn fragments(&self, writer: &mut Writer<'_>, at: [&Expr; 2]) -> Vec<Vec<Fragment>> {
        // The windows of a halo come last, as their addresses take longer to work out.
        let mut order = Vec::from_iter(0..self.sides.len());
        order.sort_by_key(|&it| self.tiling.taps.is_some_and(|taps| taps.side == self.sides[it]));
        let mut all = vec![Vec::new(); order.len()];
        for operand in order {
            all[operand] = self.operand_fragments(writer, operand, at);
        }
        all
    }

    /// Adds a whole round to the `sums`, given what [`Self::fragments`] read.
    pub fn multiply(&self, writer: &mut Writer<'_>, fragments: &[Vec<Fragment>], sums: &mut [Value]) {
        let of_each = sums.chunks_mut(self.tiling.grid.mma_tiles_per_wave() as usize);
        for ([left, right], sums) in self.pairs.iter().zip(of_each) {
            self.tiling.mma.multiply_all(writer, [&fragments[*left], &fragments[*right]], sums);
        }
    }

    /// Adds to the accumulator of this `number`, given the fragment at each of some places as a single value.
    pub fn multiply_one(
        &self,
        writer: &mut Writer<'_>,
        (places, fragments): (&[Place], &[Value]),
        number: usize,
        sum: Value,
    ) -> Value {
        let [left, right] = self.factors(number).map(|place| {
            vec![fragments[places.iter().position(|&it| it == place).expect("every fragment is given")]]
        });
        self.tiling.mma.multiply(writer, &left, &right, sum)
    }

    /// Reads a round's fragments, waits once, and multiplies them. Each must be a single value.
    pub fn read_then_multiply(&self, writer: &mut Writer<'_>, at: [&Expr; 2], sums: &mut [Value]) {
        let places = self.places(usize::MAX);
        let fragments = Vec::from_iter(places.iter().map(|&place| self.fragment(writer, place, at)[0]));
        writer.code.push(Statement::Boundary);
        for (number, sum) in sums.iter_mut().enumerate() {
            *sum = self.multiply_one(writer, (&places, &fragments), number, *sum);
        }
    }

    /// Reads and multiplies a round with few registers. It holds the left fragments, and reads each right one only when
    /// the one before has been used.
    pub fn stream(&self, writer: &mut Writer<'_>, at: [&Expr; 2], sums: &mut [Value]) {
        let on_side = |side: Side| (0..self.sides.len()).filter(move |&operand| self.sides[operand] == side);
        let mut lefts = vec![Vec::new(); self.sides.len()];
        for operand in on_side(Side::Left) {
            lefts[operand] = self.operand_fragments(writer, operand, at);
        }
        for operand in on_side(Side::Right) {
            for column in 0..self.mma_tiles(operand) {
                let fragment = self.fragment(writer, (operand, column), at);
                for (number, sum) in sums.iter_mut().enumerate() {
                    let [(left, row), right] = self.factors(number);
                    if right == (operand, column) {
                        *sum = self.tiling.mma.multiply(writer, &lefts[left][row as usize], &fragment, *sum);
                    }
                }
                writer.code.push(Statement::Boundary);
            }
        }
    }
}
