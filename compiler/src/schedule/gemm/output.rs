//! Where a GEMM's sums go. Usually the fused element-wise work of the epilogue is applied to them, and the outputs
//! are written.
//!
//! In split-K, several workgroups share the depth of each sum. Each stores its part to a scratch tensor of the shape
//! `[split, batch, row, column]`, and a second launch adds the parts in order and applies the epilogue. No atomics
//! are used, so every run gives the same bits. With symbolic sizes, a run works out how many splits it has. If that
//! is one, the same kernel applies the epilogue itself, and there is no second launch.

use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{Expr, ReduceOp, Scalar, Target, TensorType};

use super::FusedGemm;
use crate::formula::{BATCH, COLUMN, Fused, ROW};
use crate::kernel::{Memory, Value};
use crate::schedule::evaluate::point;
use crate::schedule::index::{element_of, fitting_width, vector_at, width_of};
use crate::schedule::{Launch, Schedule, Writer, power_within};

/// The lanes in a workgroup of the second launch. Its results are few, so small workgroups reach more compute units.
const SECOND_LAUNCH_LANES: i64 = 128;
/// A lane of the second launch reads many parts of its vector at once, into at most this many registers.
const REGISTERS_FOR_PARTS: f64 = 64.0;
/// It reads more parts than this in several rounds. A symbolic number is usually small, so its rounds are shorter.
const MAX_PARTS_IN_ROUND: i64 = 32;
const SYMBOLIC_PARTS_IN_ROUND: i64 = 8;
/// Its widest vector is a full one of f32.
const MAX_PART_WIDTH: i64 = 4;

/// A vector of the result, before the epilogue.
#[derive(Clone)]
pub struct ResultVector {
    pub at: Vec<Expr>,
    /// The condition that it lies inside the result.
    pub exists: Option<Value>,
    /// One for each sibling GEMM.
    pub sums: Vec<Value>,
}

/// Where the sums of the sibling GEMMs of one width go.
pub struct GemmOutput<'a> {
    /// The group, as the GEMMs of this width see it.
    pub fused: &'a Fused,
    pub gemms: Vec<FusedGemm>,
    /// The workgroups that share each sum.
    splits: Expr,
    /// The number of its first GEMM's scratch tensor.
    first_scratch: usize,
}

impl<'a> GemmOutput<'a> {
    /// One for each of [`Fused::by_width`].
    pub fn for_widths(widths: &'a [Fused], splits: impl Into<Expr>) -> Vec<Self> {
        let (mut outputs, mut first_scratch, splits) = (Vec::new(), 0, splits.into());
        for fused in widths {
            let output = Self { fused, gemms: FusedGemm::all(fused), splits: splits.clone(), first_scratch };
            first_scratch += output.gemms.len();
            outputs.push(output);
        }
        outputs
    }

    /// The tensors that hold the parts of split-K, one for each GEMM.
    pub fn scratch(outputs: &[Self]) -> Vec<TensorType> {
        let mut scratch = Vec::new();
        for output in outputs.iter().filter(|output| output.splits.high() > 1) {
            let dtypes = output.gemms.iter().map(|gemm| output.fused.entries[gemm.formula].dtype.widened());
            scratch.extend(dtypes.map(|dtype| TensorType::new(dtype, output.scratch_shape())));
        }
        scratch
    }

    /// Writes a branch for each output, so that siblings of different widths share a launch. The outputs own
    /// consecutive ranges of `position`, whose lengths are `counts`. `body` gets the position within the range.
    pub fn dispatch(
        writer: &mut Writer<'a>,
        outputs: &[Self],
        counts: &[Expr],
        position: &Expr,
        body: impl Fn(&mut Writer<'a>, &Self, Expr),
    ) {
        let mut first = Expr::from(0);
        for (output, count) in outputs.iter().zip(counts) {
            let is_from_first = writer.is_below(&(&first - 1), position);
            let is_before_end = writer.is_below(position, &(&first + count));
            let is_own = writer.both(is_from_first, is_before_end);
            writer.when(is_own, |writer| {
                let own = writer.named(&(position - &first), count);
                writer.fused = output.fused;
                // A workgroup takes one branch, so all branches can use the same shared memory.
                writer.code.forget_shared();
                body(writer, output, own);
            });
            first = first + count;
        }
    }

    fn scratch_shape(&self) -> Vec<Expr> {
        let parts = &self.splits * (&self.splits - 1).minimum(1);
        [&[parts], &self.fused.extents[BATCH..=COLUMN]].concat()
    }

    /// The scratch tensor of a GEMM, and the offset in it of one split's part of the sums at a point.
    fn part_place(&self, writer: &Writer<'_>, gemm: usize, split: &Expr, at: &[Expr]) -> (Memory, Expr) {
        let index = [std::slice::from_ref(split), &at[BATCH..=COLUMN]].concat();
        (writer.scratch(self.first_scratch + gemm), flatten(&index, &self.scratch_shape()))
    }

    /// Stores the sums of one split: through the epilogue if it is the only one, and else to the scratch tensors.
    pub fn store(&self, writer: &mut Writer<'_>, split: &Expr, vectors: Vec<ResultVector>) {
        if self.splits.low() <= 1 {
            let is_alone = writer.is_below(&self.splits, &2.into());
            writer.when(is_alone, |writer| self.apply_epilogue(writer, vectors.clone()));
        }
        if self.splits.high() > 1 {
            let is_shared = writer.is_below(&1.into(), &self.splits);
            writer.when(is_shared, |writer| self.store_parts(writer, split, vectors));
        }
    }

    fn store_parts(&self, writer: &mut Writer<'_>, split: &Expr, vectors: Vec<ResultVector>) {
        for ResultVector { at, exists, sums } in vectors {
            writer.when(exists, |writer| {
                for (gemm, sum) in sums.into_iter().enumerate() {
                    let (memory, offset) = self.part_place(writer, gemm, split, &at);
                    writer.store(memory, &offset, sum);
                }
            });
        }
    }

    /// Evaluates the formulas that follow the GEMMs, and writes the outputs.
    pub fn apply_epilogue(&self, writer: &mut Writer<'_>, vectors: Vec<ResultVector>) {
        if self.fused.crop.is_empty() {
            return self.write_outputs(writer, vectors);
        }
        for vector in vectors {
            self.write_cropped(writer, vector);
        }
    }

    /// Writes the part of a vector that the outputs have.
    fn write_cropped(&self, writer: &mut Writer<'_>, vector: ResultVector) {
        let margins = Vec::from_iter(self.fused.crop.iter().map(|margin| margin.at(&vector.at)));
        if width_of(&margins) == 1 {
            let is_inside = writer.is_inside(&margins);
            let exists = writer.both(vector.exists, is_inside);
            let vector = ResultVector { exists: None, ..vector };
            return writer.when(exists, |writer| self.write_outputs(writer, vec![vector]));
        }
        for element in 0..width_of(&vector.at) {
            let at = vector.at.iter().map(|coordinate| element_of(coordinate, element)).collect();
            let sums = vector.sums.iter().map(|&sum| writer.code.extract(sum, element)).collect();
            self.write_cropped(writer, ResultVector { at, exists: vector.exists, sums });
        }
    }

    fn write_outputs(&self, writer: &mut Writer<'_>, vectors: Vec<ResultVector>) {
        for ResultVector { at, sums, .. } in &vectors {
            for (gemm, &sum) in self.gemms.iter().zip(sums) {
                writer.provide(gemm.formula, at, sum);
            }
        }
        let points = Vec::from_iter(vectors.into_iter().map(|vector| (vector.at, vector.exists)));
        writer.write_outputs(|write| self.fused.owns(write), &points);
    }

    fn parts_in_round(&self) -> i64 {
        self.splits.as_constant().map_or(SYMBOLIC_PARTS_IN_ROUND, |splits| splits.min(MAX_PARTS_IN_ROUND))
    }

    /// For each GEMM, the sum of all splits' parts at a point.
    fn add_parts(&self, writer: &mut Writer<'_>, at: &[Expr]) -> Vec<Value> {
        let (turns, width) = (self.parts_in_round(), width_of(at));
        let zero =
            |gemm: &FusedGemm| writer.constant(Scalar::zero(self.fused.entries[gemm.formula].dtype), width);
        let zeros = Vec::from_iter(self.gemms.iter().map(zero));
        writer.repeat(&self.splits.div_ceil(turns), zeros.clone(), |writer, round, mut sums| {
            for (gemm, sum) in sums.iter_mut().enumerate() {
                let mut parts = vec![*sum];
                for turn in 0..turns {
                    let (split, exists) = writer.clamp(&(&round * turns + turn), &self.splits);
                    let (memory, offset) = self.part_place(writer, gemm, &split, at);
                    let part = writer.load(memory, &offset);
                    parts.push(exists.map_or(part, |exists| writer.code.select(exists, part, zeros[gemm])));
                }
                *sum = writer.combine_all(ReduceOp::Sum, &parts);
            }
            sums
        })
    }

    /// The whole schedule: `launch`, which works out the sums, and with split-K a second launch, in which each lane adds
    /// the parts of one vector. `scratch` starts with [`Self::scratch`].
    pub fn with_split_k_sum(
        outputs: &[Self],
        launch: Launch,
        target: &'static Target,
        scratch: Vec<TensorType>,
    ) -> Schedule {
        if outputs[0].splits.high() == 1 {
            return Schedule::Launches { launches: vec![launch], scratch };
        }
        let width = |output @ Self { fused, gemms, .. }: &Self| {
            let parts = output.parts_in_round() * gemms.len() as i64;
            fitting_width(
                power_within(REGISTERS_FOR_PARTS / parts as f64, MAX_PART_WIDTH),
                &fused.extents[COLUMN],
            )
        };
        let shape_in_vectors = |output: &Self| {
            let [batch, rows, columns, ..] = output.fused.extents.clone();
            [batch, rows, columns / width(output)]
        };
        let workgroups =
            |output: &Self| element_count(&shape_in_vectors(output)).div_ceil(SECOND_LAUNCH_LANES);
        let counts = Vec::from_iter(outputs.iter().map(workgroups));
        let writer = Writer::new(outputs[0].fused, target, SECOND_LAUNCH_LANES, &scratch);
        let second = writer.launch([&counts.iter().cloned().sum()], |writer, [workgroup]| {
            Self::dispatch(writer, outputs, &counts, &workgroup, |writer, output, workgroup| {
                let shape = shape_in_vectors(output);
                let (position, exists) =
                    writer.clamp(&(workgroup * SECOND_LAUNCH_LANES + &writer.lane), &element_count(&shape));
                let index = unflatten(&position, &shape);
                let column = vector_at(&index[2], width(output));
                let at = point([(BATCH, &index[0]), (ROW, &index[1]), (COLUMN, &column)]);
                writer.when(exists, |writer| {
                    let sums = output.add_parts(writer, &at);
                    output.apply_epilogue(writer, vec![ResultVector { at, exists: None, sums }]);
                });
            });
        });
        let in_order = |launches| Schedule::Launches { launches, scratch: scratch.clone() };
        let is_split = &outputs[0].splits - 2;
        Schedule::choose(
            is_split,
            || in_order(vec![launch.clone(), second]),
            || in_order(vec![launch.clone()]),
        )
    }
}
