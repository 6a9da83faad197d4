//! FlashAttention's main loop. The queries are loaded once, and each step takes a tile of keys and one of values
//! from a GEMM's [pipeline](crate::schedule::gemm::pipeline):
//!
//! 1. `S = Q @ K.T` gives the scores, in accumulators.
//! 2. The graph's element-wise work, such as a mask or a bias, turns them into [logits](super::tile_logits).
//! 3. The [online softmax](super::tile_softmax) turns those into exponentials `P`, and corrects the output `O`.
//! 4. `O += P @ V`. With a matrix instruction `P` is [chained](crate::schedule::gemm::chaining) in registers. Without
//!    one, a lane needs whole rows of it, so it goes through shared memory.

use wavefuse_ir::Expr;

use super::flash::Flash;
use super::fragments::RightOperand;
use super::lazy_softmax::LazySoftmax;
use super::tile::Tile;
use super::tile_logits::TileLogits;
use super::tile_softmax::TileSoftmax;
use crate::formula::{COLUMN, DEPTH, INNER, ROW};
use crate::kernel::{Statement, Value};
use crate::schedule::Writer;
use crate::schedule::gemm::loader::{OperandTile, Span, TileLoader, can_copy_directly};
use crate::schedule::gemm::mma::{Fragment, MMA_SIDE, Side};
use crate::schedule::gemm::pipeline::Pipeline;
use crate::schedule::gemm::shared_tile::SharedTile;
use crate::schedule::long_depth::{LongDepth, Slot};

/// A tile's queries.
struct Queries {
    loader: TileLoader,
    /// If the tile keeps them in registers: the fragments for each round of the first GEMM.
    kept: Vec<Vec<Fragment>>,
}

impl Flash<'_> {
    /// Takes a tile through its split's share of the keys.
    pub(super) fn main_loop(
        &self,
        writer: &mut Writer<'_>,
        [batch, row, column]: [&Expr; 3],
        split: &Expr,
        long: Option<(LongDepth, Slot)>,
    ) -> TileSoftmax {
        let Tile { mma, grid, head_length, is_async, stages, .. } = self.tile;
        let (softmax, step_keys, [height, width]) =
            (self.attention.softmax, self.tile.step_keys(), grid.extents());
        let [[query, key], [_, value]] = self.attention.gemms.map(|gemm| gemm.operands);
        let lanes = grid.lanes(writer.code.target().wave_width);
        let logits = TileLogits::new(writer, self, batch, &(row * height));
        let (first, steps) = self.splits.steps(writer, split, &logits.keys.live, step_keys);

        let span = |axis, number: &Expr, length| Span { axis, number: number.clone(), length };
        let head = span(INNER, &0.into(), head_length);
        let operand = |formula, side, lines, depth| OperandTile {
            formula,
            side,
            batch: batch.clone(),
            lines,
            depth,
            is_chained: false,
            taps: None,
        };
        let queries =
            self.load_queries(writer, operand(query, Side::Left, span(ROW, row, height), head.clone()));
        let shared_weights =
            mma.matrix.is_none().then(|| SharedTile::new(writer, mma.dtype, [1, height, step_keys], false));

        let start = TileSoftmax::new(writer, mma, grid.mma_tiles);
        let lazy = self.tile.corrects_lazily(self.attention).then(|| LazySoftmax::new(start.clone()));
        let add_steps = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
            let along_keys = span(DEPTH, first, step_keys);
            let operands = vec![
                OperandTile {
                    is_chained: true,
                    ..operand(key, Side::Right, along_keys.clone(), head.clone())
                },
                OperandTile {
                    is_chained: mma.chains_values(),
                    ..operand(value, Side::Right, span(COLUMN, column, width), along_keys)
                },
            ];
            let pipeline = Pipeline::new(writer, operands, mma, lanes, is_async, stages);
            let (keys, values) = (&pipeline.loaders[0], &pipeline.loaders[1]);
            let initial = lazy.as_ref().map_or_else(|| start.values(), LazySoftmax::values);
            let end = pipeline.run(writer, steps, initial, |writer, [step, stage], carried| {
                let scores = self.scores(writer, &queries, (keys, stage));
                let logits = logits.of_step(writer, scores, &((first + step) * step_keys));
                let (shared, values) = (shared_weights.as_ref(), (values, stage));
                match &lazy {
                    Some(lazy) => {
                        let mut lazy = lazy.with_values(carried);
                        let weights = lazy.update(writer, mma, softmax, logits);
                        self.add_values(writer, &mut lazy.state.output, (&weights, shared), values);
                        lazy.values()
                    }
                    None => {
                        let (mut state, logits) = (start.with_values(carried), logits.scaled(writer));
                        let weights = state.update(writer, mma, softmax, &logits);
                        self.add_values(writer, &mut state.output, (&weights, shared), values);
                        state.values()
                    }
                }
            });
            match &lazy {
                Some(lazy) => lazy.with_values(end).settled(writer, mma, softmax).values(),
                None => end,
            }
        };
        let merge = |writer: &mut Writer<'_>, both: [&[Value]; 2]| {
            TileSoftmax::join(writer, mma, softmax, both.map(|values| start.with_values(values.to_vec())))
                .values()
        };
        let end = match &long {
            Some((long, slot)) => {
                // The bounds of a block's steps must follow from the keys, or its offsets would not be known to fit 32 bits.
                let limit = self.attention.fused.extents[DEPTH].div_ceil(step_keys) + 1;
                let mut add_block = |writer: &mut Writer<'_>, first: &Expr, steps: &Expr| {
                    let [first, steps] = [first.clone(), steps.maximum(0)]
                        .map(|step| if step.has_variables() { writer.named(&step, &limit) } else { step });
                    add_steps(writer, &first, &steps)
                };
                let steps = ([&first, &steps], step_keys);
                long.through_scratch(writer, steps, (slot, start.values()), &merge, &mut add_block)
            }
            None => add_steps(writer, &first, &steps),
        };
        if is_async {
            // If there was no step, the queries may still be on their way to memory that the epilogue takes.
            writer.code.push(Statement::AwaitCopies(0));
        }
        start.with_values(end)
    }

    /// Brings the queries to shared memory. If they stay there, the first step's barrier waits for them. If the tile
    /// keeps their fragments in registers, they leave that memory to the keys.
    fn load_queries(&self, writer: &mut Writer<'_>, queries: OperandTile) -> Queries {
        let Tile { query_mma: mma, grid, head_length, keeps_queries, is_async, .. } = self.tile;
        let (lanes, only) = (grid.lanes(writer.code.target().wave_width), &Expr::from(0));
        let is_copied =
            is_async && !keeps_queries && can_copy_directly(writer.fused, queries.formula, [ROW, INNER], mma);
        let loader = TileLoader::new(writer, queries, mma, lanes, 1);
        if is_copied {
            loader.start_copy(writer, only, only);
        } else {
            let loaded = loader.load(writer, only);
            loader.store(writer, only, only, &mut loaded.into_iter());
        }
        let mut kept = Vec::new();
        if keeps_queries {
            writer.code.barrier();
            for depth in (0..head_length).step_by(mma.depth() as usize) {
                kept.push(loader.fragments(writer, &grid, [only, &depth.into()]));
            }
            writer.code.release_shared();
        }
        Queries { loader, kept }
    }

    /// The first GEMM: the accumulators of the scores for this wave's slice of the keys in a stage, band by band.
    fn scores(
        &self,
        writer: &mut Writer<'_>,
        queries: &Queries,
        (keys, stage): (&TileLoader, &Expr),
    ) -> Vec<Value> {
        let Tile { mma, query_mma, grid, head_length, wave_keys, .. } = self.tile;
        let (start, tiles) =
            ([stage.clone(), grid.own_slice(writer) * wave_keys, 0.into()], wave_keys / MMA_SIDE);
        let keys = RightOperand { mma, loader: keys, start, tiles: tiles as usize };
        let mut scores = vec![mma.zeros(writer); (grid.mma_tiles[0] * tiles) as usize];
        let read = |writer: &mut Writer<'_>, depth: Expr| {
            queries.loader.fragments(writer, &grid, [&0.into(), &depth])
        };
        if mma.matrix.is_some() {
            let rounds = Vec::from_iter((0..head_length / mma.depth()).map(Expr::from));
            let left = |writer: &mut Writer<'_>, round: usize| match queries.kept.get(round) {
                Some(kept) => kept.clone(),
                None => read(writer, &rounds[round] * mma.depth()),
            };
            keys.multiply(writer, &rounds, left, &mut scores);
            return scores;
        }
        // A round is a lot of code, so they stay a loop. A fragment of narrow queries lasts for several.
        let parts = query_mma.depth() / mma.depth();
        writer.repeat(&(head_length / query_mma.depth()).into(), scores, |writer, number, mut scores| {
            let stored = read(writer, &number * query_mma.depth());
            let left = |writer: &mut Writer<'_>, part: usize| match parts {
                1 => stored.clone(),
                _ => {
                    stored.iter().map(|band| widened_part(writer, band, part, mma.depth() as usize)).collect()
                }
            };
            keys.multiply(
                writer,
                &Vec::from_iter((0..parts).map(|part| &number * parts + part)),
                left,
                &mut scores,
            );
            scores
        })
    }

    /// The second GEMM: adds the values in a stage to the `output`, by their `weights`. Those become its left
    /// operand by way of the `shared` tile if there is one, and else in registers.
    fn add_values(
        &self,
        writer: &mut Writer<'_>,
        output: &mut Vec<Value>,
        (weights, shared): (&[Value], Option<&SharedTile>),
        (values, stage): (&TileLoader, &Expr),
    ) {
        let Tile { mma, grid, wave_keys, .. } = self.tile;
        let ([bands, tiles], first_key) = (grid.mma_tiles, grid.own_slice(writer) * wave_keys);
        let start = [stage.clone(), 0.into(), first_key.clone()];
        let values = RightOperand { mma, loader: values, start, tiles: tiles as usize };
        let (by_band, rounds) = (weights.chunks(weights.len() / bands as usize), wave_keys / mma.depth());
        let Some(shared) = shared else {
            let chained = Vec::from_iter(by_band.map(|band| mma.chain(writer, band)));
            let left =
                |_: &mut Writer<'_>, round: usize| chained.iter().map(|band| band[round].clone()).collect();
            return values.multiply(writer, &Vec::from_iter((0..rounds).map(Expr::from)), left, output);
        };
        let rows = Vec::from_iter((0..bands).map(|band| grid.first_line(writer, Side::Left, band)));
        for (weights, row) in by_band.zip(&rows) {
            for (&weights, number) in weights.iter().zip(0..) {
                mma.store(writer, shared, &[0.into(), row.clone(), &first_key + number * MMA_SIDE], weights);
            }
        }
        writer.code.barrier();
        *output = writer.repeat(&rounds.into(), output.clone(), |writer, round, mut output| {
            let depth = &first_key + &round * mma.depth();
            let left = |writer: &mut Writer<'_>, _| {
                let read = |row| mma.fragment(writer, (shared, false), Side::Left, [&0.into(), row, &depth]);
                rows.iter().map(read).collect()
            };
            values.multiply(writer, &[round], left, &mut output);
            output
        });
    }
}

/// Of each vector of a fragment, the `part` that has so many elements, widened.
fn widened_part(writer: &mut Writer<'_>, fragment: &Fragment, part: usize, elements: usize) -> Fragment {
    let mut widened = Fragment::new();
    for &stored in fragment {
        let whole = writer.code.widen(stored);
        let own = &writer.code.elements(whole)[part * elements..][..elements];
        widened.push(writer.code.build(own));
    }
    widened
}
