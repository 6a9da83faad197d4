//! Writes the kernel of [`SharedPlanes`]: a copy to shared memory, the patches, and a copy to the outputs.

use rustc_hash::FxHashMap;
use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::{Expr, Target};

use super::SharedPlanes;
use crate::formula::patch::MapAxes;
use crate::kernel::{Memory, Value};
use crate::schedule::index::{full_vector, vector_at};
use crate::schedule::map::config::Patch;
use crate::schedule::map::patch::LANES;
use crate::schedule::map::points::{Point, Source};
use crate::schedule::strided_loop::StridedLoop;
use crate::schedule::{Launch, Writer};

/// A round of patches counts as full if no more lanes than this have none.
const MAX_SPARE_LANES: i64 = LANES / 4;

/// A workgroup's consecutive elements of a tensor.
struct Run {
    start: Expr,
    count: Expr,
}

/// A run in shared memory. Its vectors are aligned there as they are in its tensor.
struct SharedRun {
    array: Memory,
    start: Expr,
}

impl SharedPlanes {
    /// The kernel for a patch that is no larger than its own.
    pub fn kernel(&self, axes: &MapAxes<'_>, target: &'static Target, patch: &Patch) -> Launch {
        let (fused, outer) = (axes.fused, &axes.extents[..self.first_axis]);
        let counts = patch.counts(&axes.extents).split_off(self.first_axis);
        let (all_planes, patches_in_plane) = (element_count(outer), element_count(&counts));
        let at_once = planes_at_once(&self.most_planes(axes), &patches_in_plane);
        // A workgroup has no more planes or patches than it has points.
        let few = Expr::from(self.output.capacity + 1);

        let writer = Writer::new(fused, target, LANES, &[]);
        let launch = writer.launch([&all_planes.div_ceil(&at_once)], |writer, [workgroup]| {
            let first_plane = writer.named(&(workgroup * &at_once), &all_planes);
            let planes = writer.named(&(&all_planes - &first_plane).minimum(&at_once), &few);
            let [operand_run, output_run] = [&self.operand, &self.output].map(|tensor| Run {
                start: writer.named(&(&first_plane * &tensor.length), &(&all_planes * &tensor.length)),
                count: writer.named(&(&planes * &tensor.length), &(tensor.capacity + 1).into()),
            });
            let operand = self.copy_in(writer, &operand_run);
            let results = Vec::from_iter(fused.writes.iter().map(|write| {
                let (dtype, width) = (write.ty.dtype, full_vector(write.ty.dtype));
                let length = self.output.capacity + width + LANES;
                SharedRun {
                    array: writer.code.shared(dtype, length as usize),
                    start: &output_run.start % width,
                }
            }));
            writer.code.barrier();

            let patches = writer.named(&(&planes * &patches_in_plane), &few);
            let rounds = (patches - &writer.lane).div_ceil(LANES);
            writer.repeat(&rounds, Vec::new(), |writer, round, nothing| {
                let number = writer.named(&(round * LANES + &writer.lane), &few);
                let plane = writer.named(&(&number / &patches_in_plane), &few);
                let of_plane = unflatten(&writer.named(&(&first_plane + &plane), &all_planes), outer);
                let numbers = [of_plane, unflatten(&(number % &patches_in_plane), &counts)].concat();
                self.evaluate(writer, axes, patch, (&plane, &numbers), &operand, &results);
                nothing
            });
            writer.code.barrier();
            for (number, result) in results.iter().enumerate() {
                copy_out(writer, result, writer.output(number), &output_run);
            }
        });
        Launch { narrowed: 0, ..launch }
    }

    /// Works out the patch with these numbers along the axes, which lies in this one of the workgroup's planes.
    fn evaluate(
        &self,
        writer: &mut Writer<'_>,
        axes: &MapAxes<'_>,
        patch: &Patch,
        (plane, numbers): (&Expr, &[Expr]),
        operand: &SharedRun,
        results: &[SharedRun],
    ) {
        let origin = patch.origin(writer, &axes.extents, numbers);
        let indices = patch.indices(&origin);
        let points = Vec::from_iter(indices.iter().map(|index| Point::new(axes, &self.by_axes, index)));
        let start =
            writer.named(&(&operand.start + plane * &self.operand.length), &self.operand.capacity.into());
        let plane_of_operand = SharedRun { array: operand.array, start };
        let mut source = Staged { read: self.read, plane: plane_of_operand, loaded: FxHashMap::default() };
        Point::evaluate_all(&points, writer, &mut source);

        for (number, result) in results.iter().enumerate() {
            let end = self.output.capacity + full_vector(writer.code.dtype_of(result.array));
            let start = writer.named(&(&result.start + plane * &self.output.length), &end.into());
            for (point, index) in points.iter().zip(&indices) {
                let place = &start + flatten(&index[self.first_axis..], &axes.extents[self.first_axis..]);
                // A patch that was moved back would race with its neighbour for the points that they share. It puts
                // those into a place of the lane's own after the run, which takes no branch.
                let mut is_own = None;
                for axis in self.first_axis..index.len() {
                    let (extent, side) = (&axes.extents[axis], patch.sides[axis]);
                    let step = (&index[axis] - &origin[axis]).high();
                    if step < (-extent.clone() % side).high() {
                        let is_past = writer.is_below(&(&numbers[axis] * side - 1), &index[axis]);
                        is_own = writer.both(is_own, is_past);
                    }
                }
                let place = is_own.map_or(place.clone(), |is_own| {
                    let [own, spare] = [place, &writer.lane + end].map(|place| writer.word(place));
                    let place = writer.code.select(is_own, own, spare);
                    writer.bind(place, &(end + LANES).into())
                });
                let element = point.result(writer, number);
                writer.store(result.array, &place, element);
            }
        }
    }

    /// Copies the operand's run to a shared array, with all loads in flight at once.
    fn copy_in(&self, writer: &mut Writer<'_>, Run { start, count }: &Run) -> SharedRun {
        let (operand, buffer) = (&writer.fused.reads[self.read], Memory::Buffer(self.read));
        let (width, capacity) = (full_vector(operand.dtype), self.operand.capacity);
        let array = writer.code.shared(operand.dtype, capacity as usize);
        let (first, skipped) = (start / width, self.slack[0].div_ceil(width));
        let whole_vectors = operand.elements() / width;
        let end = (start + count).div_ceil(width).minimum(&whole_vectors);
        let end = writer.named(&end, &(&whole_vectors + 1));

        let mut pieces = Vec::new();
        for earlier in (0..capacity / width).step_by(LANES as usize) {
            let number = &writer.lane + earlier;
            let is_in_run = writer.is_below(&(&first + &number), &end);
            let source = writer.named(&(&first + &number).minimum(&end - 1), &whole_vectors);
            pieces.push((number, is_in_run, writer.load(buffer, &vector_at(&source, width))));
        }
        for (number, is_in_run, vector) in pieces {
            writer.when(is_in_run, |writer| {
                writer.store(array, &vector_at(&(&skipped + number), width), vector)
            });
        }
        // The tensor may end in less than a vector.
        if !operand.elements().is_multiple_of(width) {
            let position = whole_vectors * width + &writer.lane;
            let is_in_run = writer.is_below(&position, &(start + count));
            writer.when(is_in_run, |writer| {
                let element = writer.load(buffer, &position);
                writer.store(array, &((&skipped - &first) * width + &position), element);
            });
        }
        SharedRun { array, start: skipped * width + start % width }
    }
}

/// How many planes a workgroup takes, of the `most` that fit. A few more patches than lanes would keep most waves
/// waiting through another round. So it leaves that round out, if the others are then nearly full.
fn planes_at_once(most: &Expr, patches_in_plane: &Expr) -> Expr {
    let in_whole_rounds = most * patches_in_plane / LANES * LANES;
    let fewer = &in_whole_rounds / patches_in_plane;
    let spare_lanes = in_whole_rounds % patches_in_plane;
    let is_nearly_full = (-spare_lanes + MAX_SPARE_LANES + 1).minimum(&fewer).minimum(1).maximum(0);
    (most - is_nearly_full * (most - fewer)).maximum(1)
}

fn copy_out(writer: &mut Writer<'_>, result: &SharedRun, output: Memory, run: &Run) {
    let width = full_vector(writer.code.dtype_of(output));
    let positions = StridedLoop::new(&run.count, &writer.lane, LANES, width, 1).aligned(writer, &run.start);
    positions.for_each(writer, |writer, pieces| {
        for piece in pieces {
            let offset = &run.start + &piece.position;
            // In this form the place is seen to be aligned.
            let elements = writer.load(result.array, &(&offset - &run.start / width * width));
            writer.store(output, &offset, elements);
        }
    });
}

/// Finds one read's elements in a plane in shared memory, and the others' in their buffers.
struct Staged {
    read: usize,
    plane: SharedRun,
    /// The kernel builder does not know that the array stays as it is, so it would load an element again.
    loaded: FxHashMap<Expr, Value>,
}

impl Source for Staged {
    fn vector_around(
        &mut self,
        writer: &mut Writer<'_>,
        read: usize,
        offset: &Expr,
        may_be_outside: bool,
    ) -> (Value, usize) {
        if read != self.read {
            return writer.vector_around(read, offset, may_be_outside);
        }
        let load = || writer.load(self.plane.array, &(&self.plane.start + offset));
        (*self.loaded.entry(offset.clone()).or_insert_with(load), 0)
    }
}
