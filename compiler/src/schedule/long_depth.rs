//! Sums a GEMM or an attention whose depth is long in blocks, each of which starts from zero.
//!
//! Equal terms all round the same way, so `n` of them that are added one after another in f32 end up to
//! `n / 50,000,000` off. A GPU's kernel therefore adds up a block, and then the blocks' totals. A BLAS library
//! gets the blocks as a batch, and [`add_parts`] adds them. The CPU's own kernels have a [cascade](super::cascade).

use wavefuse_ir::{DType, Expr, ReduceOp, Scalar, Target, TensorType};

use super::accumulator::Accumulator;
use super::cascade::Merge;
use super::evaluate::point;
use super::index::vector_at;
use super::strided_loop::{Piece, StridedLoop};
use super::{Schedule, WORKGROUP_LANES, Writer};
use crate::formula::{AXES, COLUMN, DEPTH, Domain, Entry, Formula, Fused, ROW, Write};
use crate::kernel::{Memory, Statement, Value};

/// The longest depth that is summed whole. The layers of most models stay within it.
const MAX_WHOLE_DEPTH: i64 = 1 << 14;
/// A block of so many equal terms is at most 4e-5 off, and the contract allows 1e-4.
pub const F32_BLOCK_DEPTH: i64 = 1 << 11;
/// A block of so many equal terms is off by less than the rounding to f16 that follows.
const HALF_BLOCK_DEPTH: i64 = 1 << 13;
/// The results of so many blocks are loaded before the first is added, so that a lane waits for memory once for all.
const PARTS_IN_FLIGHT: i64 = 16;

/// How a long depth is cut up.
#[derive(Clone)]
pub struct LongDepth {
    /// The terms in a block.
    pub block_depth: i64,
    /// It is not negative at the sizes that make the depth long.
    pub is_long: Expr,
}

/// Adds a run of steps to sums that start from zero. It gets the first step and their number.
pub type AddSteps<'s, 'a> = &'s mut dyn FnMut(&mut Writer<'a>, &Expr, &Expr) -> Vec<Value>;

impl LongDepth {
    /// That of a group whose depth can be long, if its sums are held in f32.
    pub fn of(fused: &Fused) -> Option<Self> {
        let block_depth = |[.., sum]: [usize; 3]| match fused.entries[sum].dtype {
            DType::F32 => Some(F32_BLOCK_DEPTH),
            DType::F16 | DType::BF16 => Some(HALF_BLOCK_DEPTH),
            _ => None,
        };
        let block_depth = fused.contractions().filter_map(block_depth).min()?;
        let is_long = &fused.extents[DEPTH] - (MAX_WHOLE_DEPTH + 1);
        (is_long.high() >= 0).then_some(Self { block_depth, is_long })
    }

    /// 1 at the sizes that make the depth long, and 0 at the others.
    fn indicator(&self) -> Expr {
        (&self.is_long + 1).maximum(0).minimum(1)
    }

    /// The scratch tensor for [`Self::through_scratch`], if each lane has so many `words`. It is empty where the
    /// depth is not long.
    pub fn scratch(&self, workgroups: Expr, lanes: i64, words: i64) -> TensorType {
        TensorType::new(DType::F32, [self.indicator() * workgroups, lanes.into(), words.into()])
    }

    /// The sums over `steps`, from `first` on, each of which adds `step_depth` terms to a sum. The totals of the
    /// earlier blocks wait in registers, which suits a lane that has few sums.
    pub fn in_registers<'a>(
        &self,
        writer: &mut Writer<'a>,
        ([first, steps], step_depth): ([&Expr; 2], i64),
        empty: Vec<Value>,
        merge: Merge<'_, 'a>,
        add: AddSteps<'_, 'a>,
    ) -> Vec<Value> {
        let block_steps = (self.block_depth / step_depth).max(1);
        if steps.high() <= block_steps {
            return add(writer, first, steps);
        }
        writer.repeat(&steps.div_ceil(block_steps), empty, |writer, block, totals| {
            let done = block * block_steps;
            let sums = add(writer, &(first + &done), &(steps - &done).minimum(block_steps));
            merge(writer, [&totals, &sums])
        })
    }

    /// As [`Self::in_registers`], for a tile whose sums leave no registers free. The totals of the earlier blocks
    /// wait in the lane's `slot`. A depth that turns out to be short is one block, and never touches that.
    pub fn through_scratch<'a>(
        &self,
        writer: &mut Writer<'a>,
        ([first, steps], step_depth): ([&Expr; 2], i64),
        (slot, empty): (&Slot, Vec<Value>),
        merge: Merge<'_, 'a>,
        add: AddSteps<'_, 'a>,
    ) -> Vec<Value> {
        let long_steps = (self.block_depth / step_depth).max(1);
        if steps.high() <= long_steps {
            return add(writer, first, steps);
        }
        // A short depth must be one block. It has no more steps than terms, so MAX_WHOLE_DEPTH steps always hold it.
        let block_steps = self.indicator() * (long_steps - MAX_WHOLE_DEPTH) + MAX_WHOLE_DEPTH;
        let blocks = steps.div_ceil(&block_steps);
        writer.repeat(&blocks, empty, |writer, block, _| {
            let done = &block * &block_steps;
            let mut sums = add(writer, &(first + &done), &(steps - &done).minimum(&block_steps));
            if let Some(has_earlier) = writer.is_below(&0.into(), &block) {
                writer.code.begin_if();
                writer.code.push(Statement::Boundary);
                let offsets = slot.offsets(writer, &sums);
                let earlier = Vec::from_iter(offsets.iter().map(|offset| writer.load(slot.memory, offset)));
                let totals = merge(writer, [&earlier, &sums]);
                sums = writer.code.end_if(has_earlier, &Vec::from_iter(totals.into_iter().zip(sums)));
            }
            let has_later = writer.is_below(&(&block + 1), &blocks);
            writer.when(has_later, |writer| {
                for (offset, &value) in slot.offsets(writer, &sums).iter().zip(&sums) {
                    writer.store(slot.memory, offset, value);
                }
                // The next block's operands take the place of this one's in shared memory.
                writer.code.barrier();
            });
            sums
        })
    }
}

/// A lane's part of the tensor that [`LongDepth::scratch`] describes. No other lane touches it. Its words lie side
/// by side, so that one address in a register reaches them all.
pub struct Slot {
    memory: Memory,
    start: Expr,
}

impl Slot {
    /// That of this lane of the workgroup with this number, in the last of the kernel's `scratch` tensors.
    pub fn new(writer: &Writer<'_>, scratch: &[TensorType], workgroup: &Expr) -> Self {
        let number = scratch.len() - 1;
        let [_, lanes, words] = &scratch[number].shape[..] else { unreachable!("it holds the totals") };
        Self { memory: writer.scratch(number), start: (workgroup * lanes + &writer.lane) * words }
    }

    /// Where each of the values is kept.
    fn offsets(&self, writer: &Writer<'_>, values: &[Value]) -> Vec<Expr> {
        let (mut offsets, mut words) = (Vec::new(), 0);
        for &value in values {
            let width = writer.code.type_of(value).width as i64;
            offsets.push(&self.start + words + vector_at(&0.into(), width));
            words += width;
        }
        offsets
    }
}

/// Each pair of sums, added.
pub fn add_sums(writer: &mut Writer<'_>, [ours, theirs]: [&[Value]; 2]) -> Vec<Value> {
    ours.iter().zip(theirs).map(|(&a, &b)| writer.combine_all(ReduceOp::Sum, &[a, b])).collect()
}

/// The kernel that adds up the blocks of a GEMM that a library computed. It reads the f32 results of `count` whole
/// blocks and, if it `has_rest`, that of a last block, and writes `result`. One lane takes each element.
pub fn add_parts(
    count: &Expr,
    has_rest: bool,
    result: &TensorType,
    target: &'static Target,
) -> (Fused, Schedule) {
    let elements = result.elements();
    let mut extents: [Expr; AXES] = std::array::from_fn(|_| 1.into());
    (extents[ROW], extents[COLUMN]) = (elements.clone(), count.clone());
    let [element, block] = [ROW, COLUMN].map(|axis| Expr::variable(axis as u32, &extents[axis]));
    let entry = |formula, dtype, variables, level| Entry { formula, dtype, variables, level };
    let (part, last_part, total) = (0, 1, 2);
    let entries = vec![
        entry(
            Formula::Load { read: 0, offset: block * &elements + &element },
            DType::F32,
            1 << ROW | 1 << COLUMN,
            0,
        ),
        match has_rest {
            true => entry(Formula::Load { read: 1, offset: element.clone() }, DType::F32, 1 << ROW, 0),
            false => entry(Formula::Constant(Scalar::zero(DType::F32)), DType::F32, 0, 0),
        },
        entry(Formula::Reduce(ReduceOp::Sum, part), result.dtype, 1 << ROW, 1),
    ];
    let mut reads = vec![TensorType::new(DType::F32, [count, &elements])];
    reads.extend(has_rest.then(|| TensorType::new(DType::F32, [&elements])));
    let fused = Fused {
        domain: Domain::Reduce,
        extents,
        entries,
        reads,
        writes: vec![Write { ty: result.clone(), offset: element, value: total, is_per_row: true }],
        crop: Vec::new(),
        faults: Vec::new(),
        permissions: Default::default(),
        index_width: Default::default(),
    };

    let accumulator = Accumulator::sequential(ReduceOp::Sum, DType::F32);
    let lanes = if target.has_lanes() { WORKGROUP_LANES } else { 1 };
    let writer = Writer::new(&fused, target, lanes, &[]);
    let launch = writer.launch([&elements.div_ceil(lanes)], |writer, [workgroup]| {
        let (element, exists) = writer.clamp(&(workgroup * lanes + &writer.lane), &elements);
        let at = point([(ROW, &element)]);
        let last = writer.value(last_part, &at);
        let start = accumulator.of(writer, last);
        let blocks = StridedLoop::new(count, &0.into(), 1, 1, PARTS_IN_FLIGHT);
        let sum = blocks.vectors(writer, start, &mut |writer, blocks, mut sum| {
            let load =
                |block: &Piece| writer.value(part, &point([(ROW, &element), (COLUMN, &block.position)]));
            for part in Vec::from_iter(blocks.iter().map(load)) {
                let part = accumulator.of(writer, part);
                sum = accumulator.join(writer, &sum, &part);
            }
            sum
        });
        writer.provide(total, &at, sum[0]);
        writer.write_outputs(|_| true, &[(at, exists)]);
    });
    (fused, launch.into())
}
