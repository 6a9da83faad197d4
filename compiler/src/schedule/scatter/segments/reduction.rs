//! Reduces each segment, and combines the result with the output.
//!
//! A segment may be as long as the list. So earlier launches combine each aligned *block* of updates that lies within
//! one segment, then each such block of blocks, and so on. A segment takes the few items at its ends from each *level*:
//!
//! ```text
//! level 2                 ├───────────────┤
//! level 1         ├───┼───┤               ├───┤
//! level 0     ├┼┼┼┤                           ├┼┤      the updates themselves; here a block has 4 items
//! ```

use std::ops::Range;

use wavefuse_ir::{Expr, ReduceOp, TensorType};

use super::Segments;
use crate::kernel::Value;
use crate::schedule::accumulator::Accumulator;
use crate::schedule::scatter::lists::{Lists, Part};
use crate::schedule::sort::record::select;
use crate::schedule::words::MAX_COUNT;
use crate::schedule::{Launch, Writer, unroll_limit};

/// The items in a block. A lane takes up to twice as many in turn from each level, and each level costs a launch.
const BLOCK: i64 = 32;
/// A range of up to so many items takes no blocks, as its ends can be nearly that long anyway. Where all segments are
/// short, the launches for the blocks then have nothing to wait for.
const SHORT_RANGE: i64 = 3 * BLOCK;
/// A level with fewer blocks would spare less time than its launch takes.
const MIN_BLOCKS: i64 = 4;
/// With slices up to this long, a few lanes' long segments decide the time, so their loads must overlap. With longer
/// ones, more resident lanes are worth more. Fitted on an NVIDIA H100.
const MAX_SHORT_SLICE: i64 = 512;
const RESIDENT_WORKGROUPS: u32 = 4;
/// The levels above the first share a kernel, to which these are arguments: the updates that one of its blocks spans,
/// and where the blocks of the level below start.
const LEVEL_SYMBOLS: [&str; 2] = ["#span", "#below"];

/// Gives the partial result of each of some items.
type Items<'a> = &'a dyn Fn(&mut Writer<'_>, &[Expr]) -> Vec<Vec<Value>>;

pub struct Reduction<'a> {
    segments: &'a Segments<'a>,
    lists: &'a Lists<'a>,
    accumulator: Accumulator,
    /// The numbers of the scratch tensors with the blocks' partial results.
    partials: Range<usize>,
}

impl<'a> Reduction<'a> {
    /// The tensors for the blocks of all levels.
    pub fn scratch(lists: &Lists<'_>, op: ReduceOp) -> Vec<TensorType> {
        let accumulator = lists.accumulator(op);
        let shape = [&lists.updates / (BLOCK - 1), lists.count() * lists.rows()];
        vec![TensorType::new(accumulator.dtype, &shape); accumulator.ops().len()]
    }

    pub fn new(segments: &'a Segments<'a>, op: ReduceOp) -> Self {
        let (lists, partials) = (segments.lists, segments.bounds + 1..segments.scratch.len());
        Self { segments, lists, accumulator: lists.accumulator(op), partials }
    }

    /// One for each level of blocks, and one for the segments.
    pub fn launches(&self) -> Vec<Launch> {
        let (updates, mut launches) = (&self.lists.updates, Vec::new());
        let (mut span, mut below, mut levels, mut upper) = (BLOCK, Expr::from(0), Expr::from(0), None);
        while span * MIN_BLOCKS <= updates.high() {
            let is_needed = (updates / (span * MIN_BLOCKS)).minimum(1);
            let launch = if span == BLOCK {
                self.combine_blocks(&span.into(), None)
            } else {
                let [any_span, any_below] = LEVEL_SYMBOLS.map(|name| Expr::symbol(name).minimum(MAX_COUNT));
                let kernel = upper.get_or_insert_with(|| self.combine_blocks(&any_span, Some(&any_below)));
                let launch = kernel.with_arguments(LEVEL_SYMBOLS, [span.into(), below.clone()]);
                below = below + updates / (span / BLOCK);
                launch
            };
            launches.push(launch.only_if(&is_needed));
            (span, levels) = (span * BLOCK, levels + is_needed);
        }
        launches.push(self.combine_segments(&levels));
        launches
    }

    /// The partial results of the updates at some places of the sorted list.
    fn updates_at(&self, writer: &mut Writer<'_>, part: &Part, places: &[Expr]) -> Vec<Vec<Value>> {
        let updates = self.segments.updates_at(writer, part, places);
        updates.into_iter().map(|update| self.accumulator.of(writer, update)).collect()
    }

    fn block_offset(&self, part: &Part, block: &Expr) -> Expr {
        block * self.lists.count() * self.lists.rows() + &part.row
    }

    /// The partial results of some blocks, which are numbered through all levels.
    fn blocks_at(&self, writer: &mut Writer<'_>, part: &Part, blocks: &[Expr]) -> Vec<Vec<Value>> {
        let tensors = Vec::from_iter(self.partials.clone().map(|number| writer.scratch(number)));
        let load = |block| {
            tensors.iter().map(|&tensor| writer.load(tensor, &self.block_offset(part, block))).collect()
        };
        blocks.iter().map(load).collect()
    }

    /// Joins the items `0..count` to a total, several in each round so that their loads overlap.
    fn join(&self, writer: &mut Writer<'_>, total: Vec<Value>, count: &Expr, items: Items<'_>) -> Vec<Value> {
        let unroll =
            if self.accumulator.is_scaled() { 1 } else { unroll_limit(self.lists.fused, self.lists.width()) };
        if self.lists.rows().high() <= MAX_SHORT_SLICE {
            writer.keep_loads_together(RESIDENT_WORKGROUPS);
        }
        let empty = self.accumulator.empty(writer, self.lists.width() as usize);
        let total = writer.repeat(&count.div_ceil(unroll), total, |writer, round, mut total| {
            // The last item stands in for those past it, so that the last round's loads overlap too.
            let numbers = Vec::from_iter((0..unroll).map(|item| &round * unroll + item));
            let clamped = Vec::from_iter(numbers.iter().map(|number| number.minimum(count - 1)));
            for (item, (number, mut partial)) in numbers.iter().zip(items(writer, &clamped)).enumerate() {
                if let Some(exists) = writer.is_below(number, count).filter(|_| item > 0) {
                    partial = select(&mut writer.code, exists, &partial, &empty);
                }
                total = self.accumulator.join(writer, &total, &partial);
            }
            total
        });
        self.accumulator.normalized(writer, total)
    }

    /// The kernel that combines each block of a level that lies within one long segment. A block spans so many
    /// updates. Its items are those, or else the blocks that start at `below`.
    fn combine_blocks(&self, span: &Expr, below: Option<&Expr>) -> Launch {
        let updates = &self.lists.updates;
        self.lists.for_each_part(&(updates / span), self.segments.scratch, |writer, part| {
            let block = &part.item;
            let first = writer.named(&(block * span), updates);
            let [start, end] = self.segments.bounds_around(writer, &part.list, &first);
            let block_end = writer.word((block + 1) * span);
            let is_within = writer.code.compute([start, end, block_end], |[start, end, block_end]| {
                !end.below(block_end) & (end - start).above(SHORT_RANGE)
            });
            writer.when(Some(is_within), |writer| {
                let empty = self.accumulator.empty(writer, self.lists.width() as usize);
                let total = self.join(writer, empty, &BLOCK.into(), &|writer, numbers| {
                    let first = block * BLOCK + below.cloned().unwrap_or(0.into());
                    let items = Vec::from_iter(
                        numbers.iter().map(|number| writer.named(&(&first + number), updates)),
                    );
                    if below.is_some() {
                        self.blocks_at(writer, &part, &items)
                    } else {
                        self.updates_at(writer, &part, &items)
                    }
                });
                let own_level = below.map_or(0.into(), |below| below + updates / (span / BLOCK));
                for (number, value) in self.partials.clone().zip(total) {
                    writer.store(
                        writer.scratch(number),
                        &self.block_offset(&part, &(&own_level + block)),
                        value,
                    );
                }
            });
        })
    }

    /// The kernel that combines each segment with the output. There are so many `levels` of blocks.
    fn combine_segments(&self, levels: &Expr) -> Launch {
        self.segments.apply(|writer, part, range, old| {
            let total = self.total_of_segment(writer, part, range, levels);
            let old = self.accumulator.of(writer, old);
            let total = self.accumulator.join(writer, &old, &total);
            let result = self.accumulator.result(writer, &total);
            writer.cast(result, self.lists.fused.writes[0].ty.dtype)
        })
    }

    /// The partial result of the updates in a range of the sorted list, from the ends that it has on each level.
    fn total_of_segment(
        &self,
        writer: &mut Writer<'_>,
        part: &Part,
        range: [Value; 2],
        levels: &Expr,
    ) -> Vec<Value> {
        let updates = &self.lists.updates;
        let empty = self.accumulator.empty(writer, self.lists.width() as usize);
        let from_updates = |writer: &mut Writer<'_>, places: &[Expr]| self.updates_at(writer, part, places);
        let (blocks, of_updates) = self.join_ends(writer, range, empty, levels, &from_updates);

        let has_blocks = writer.code.compute(blocks, |[start, end]| start.below(end));
        writer.code.begin_if();
        // Beside the range and the total, each level gets the number of its first block, and how many it has.
        let lowest_level = [writer.word(0), writer.word(updates / BLOCK)];
        let initial = [&lowest_level[..], &blocks, &of_updates].concat();
        let last = writer.repeat(levels, initial, |writer, level, carried| {
            let [first, count, start, end, ref total @ ..] = carried[..] else {
                unreachable!("all are carried")
            };
            let first_block = writer.bind(first, updates);
            let from_blocks = |writer: &mut Writer<'_>, blocks: &[Expr]| {
                let numbers = Vec::from_iter(blocks.iter().map(|block| &first_block + block));
                self.blocks_at(writer, part, &numbers)
            };
            let above = levels - level - 1;
            let (range, total) = self.join_ends(writer, [start, end], total.to_vec(), &above, &from_blocks);
            let next_first = writer.code.compute([first, count], |[first, count]| first + count);
            let next_count = writer.code.compute([count], |[count]| count / BLOCK);
            [&[next_first, next_count][..], &range, &total].concat()
        });
        let of_all = last[last.len() - of_updates.len()..].iter().copied();
        writer.code.end_if(has_blocks, &Vec::from_iter(of_all.zip(of_updates)))
    }

    /// Joins those items of a range to a total that lie in no whole block of it, or all if no levels lie above. Gives
    /// the start and end of the whole blocks, and the total.
    fn join_ends(
        &self,
        writer: &mut Writer<'_>,
        [start, end]: [Value; 2],
        total: Vec<Value>,
        levels_above: &Expr,
        items: Items<'_>,
    ) -> ([Value; 2], Vec<Value>) {
        let (levels_above, code) = (writer.word(levels_above), &mut writer.code);
        let first_block = code.compute([start], |[start]| (start + (BLOCK - 1)) / BLOCK);
        let blocks = code.compute([first_block, start, end, levels_above], |[first, start, end, levels]| {
            (end / BLOCK - first).unless(levels.equals(0) | !(end - start).above(SHORT_RANGE), 0)
        });
        let count = code.compute([start, end, blocks], |[start, end, blocks]| end - start - blocks * BLOCK);
        let count = writer.bind(count, &(BLOCK * MIN_BLOCKS).into());
        let total = self.join(writer, total, &count, &|writer, numbers| {
            let item = |number: &Expr| {
                let number = writer.word(number);
                let item = writer.code.compute(
                    [start, number, first_block, blocks],
                    |[start, number, first, blocks]| {
                        let item = start + number;
                        (item + blocks * BLOCK).unless(item.below(first * BLOCK), item)
                    },
                );
                writer.bind(item, &self.lists.updates)
            };
            let places = Vec::from_iter(numbers.iter().map(item));
            items(writer, &places)
        });
        let end_block = writer.code.compute([first_block, blocks], |[first, blocks]| first + blocks);
        ([first_block, end_block], total)
    }
}
