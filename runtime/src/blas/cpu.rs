//! The `gemm` crate as the CPU's library. It has the wide vectors and the packing that our kernels lack.
//!
//! A result is cut into tiles, which the CPU's threads take as they do a kernel's workgroups, so a batch of
//! small GEMMs spreads as well as one large one. f16 and bf16 go through f32, a block at a time.

use std::cell::RefCell;
use std::ops::AddAssign;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use wavefuse_ir::DType;

use super::{Addresses, Call, Libraries, MatrixLayout, Problem, Provider, Search};
use crate::device::cpu::Cpu;
use crate::device::{Device, Function, Resource};
use crate::error::{Result, RuntimeError};

/// A tile with fewer multiply-adds is not worth waking a thread for.
const MIN_TILE_WORK: u64 = 1 << 18;
/// The sides of tiles are multiples of this, which the crate's register blocks divide.
const TILE_STEP: u64 = 48;
/// The longest side of a block that is converted to f32. Three such blocks fit an L2 cache.
const BLOCK_SIDE: u64 = 240;
const SOLUTION: &str = "tiles";

/// The CPU's library.
pub fn providers(cpu: &Arc<Cpu>) -> Libraries {
    Libraries { providers: vec![Box::new(GemmCrate(cpu.clone()))], ..Libraries::default() }
}

struct GemmCrate(Arc<Cpu>);

impl Provider for GemmCrate {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn build(&self) -> String {
        "0.19".into()
    }

    fn solutions(&self, problem: &Problem, _: Search) -> Result<Vec<String>> {
        Ok(Vec::from_iter(
            (problem.dtype.is_float() && problem.activation.is_none()).then(|| SOLUTION.into()),
        ))
    }

    fn prepare(&self, problem: &Problem, solution: &str) -> Result<Box<dyn Call>> {
        if self.solutions(problem, Search::All)? != [solution] {
            return Err(RuntimeError::Unavailable(format!(
                "the gemm crate has no `{solution}` for this GEMM"
            )));
        }
        Ok(Box::new(Tiled { cpu: self.0.clone(), problem: *problem, tile: tile(problem) }))
    }
}

/// The rows and columns of a tile: the whole result, halved until each thread has two to even out the load.
fn tile(&Problem { dtype, batch, m, n, k, .. }: &Problem) -> [u64; 2] {
    let threads = rayon::current_num_threads() as u64;
    let longest = if dtype.bytes() == 2 { BLOCK_SIDE } else { u64::MAX };
    let [mut rows, mut columns] = [m, n].map(|side| side.min(longest));
    while threads > 1
        && batch * m.div_ceil(rows) * n.div_ceil(columns) < 2 * threads
        && (rows * columns).saturating_mul(k) >= 2 * MIN_TILE_WORK
        && rows.max(columns) > TILE_STEP
    {
        let side = if rows > columns { &mut rows } else { &mut columns };
        *side = side.div_ceil(2).next_multiple_of(TILE_STEP);
    }
    [rows, columns]
}

struct Tiled {
    cpu: Arc<Cpu>,
    problem: Problem,
    tile: [u64; 2],
}

impl Call for Tiled {
    unsafe fn queue(&self, stream: &Resource, addresses: &Addresses) -> Result<()> {
        let Problem { batch, m, n, k, .. } = self.problem;
        let tiles = batch * m.div_ceil(self.tile[0]) * n.div_ceil(self.tile[1]);
        let workgroups = tiles.min((batch * m * n).saturating_mul(k) / MIN_TILE_WORK).max(1);
        let arguments = [&raw const *self as u64, &raw const *addresses as u64, tiles, workgroups];
        let function = Function { handle: run_tiles as *const () as u64, workgroup_size: 1, shared_bytes: 0 };
        // SAFETY: the function has the type of a CPU kernel, and the launch is over when it returns.
        unsafe { self.cpu.launch(stream, function, [workgroups, 1], &arguments) }
    }
}

/// The kernel of [`Tiled::queue`], whose workgroups each take an even share of the tiles.
unsafe extern "C" fn run_tiles(arguments: *const u64, first: i64, end: i64) {
    // SAFETY: these are the arguments of `queue`, whose caller vouches for the addresses.
    unsafe {
        let [call, addresses, tiles, workgroups] = *arguments.cast::<[u64; 4]>();
        let start_of =
            |workgroup: i64| (workgroup as u128 * u128::from(tiles) / u128::from(workgroups)) as u64;
        for number in start_of(first)..start_of(end) {
            let (problem, at) = (*(call as *const Tiled)).part(number, &*(addresses as *const Addresses));
            match problem.dtype {
                DType::F32 => in_place::<f32>(&problem, &at, 1.0),
                DType::F64 => in_place::<f64>(&problem, &at, 1.0),
                _ => through_f32(&problem, &at),
            }
        }
    }
}

/// A tile as a GEMM of its own.
struct Tile {
    dtype: DType,
    result_dtype: DType,
    /// Rows, columns and depth.
    extents: [usize; 3],
    /// From row to row and from column to column, in the left operand, the right one and the result.
    strides: [[usize; 2]; 3],
}

impl Tiled {
    fn part(&self, number: u64, whole: &Addresses) -> (Tile, Addresses) {
        let (Problem { dtype, result_dtype, m, n, k, left, right, .. }, [rows, columns]) =
            (self.problem, self.tile);
        let (down, across) = (m.div_ceil(rows), n.div_ceil(columns));
        let (batch, row, column) =
            (number / (down * across), number / across % down * rows, number % across * columns);
        let steps = |layout: MatrixLayout| {
            if layout.is_transposed { [1, layout.leading] } else { [layout.leading, 1] }
        };
        let (bytes, result_bytes) = (dtype.bytes() as u64, result_dtype.bytes() as u64);
        let addresses = Addresses {
            left: whole.left + (batch * left.batch_stride + row * steps(left)[0]) * bytes,
            right: whole.right + (batch * right.batch_stride + column * steps(right)[1]) * bytes,
            result: whole.result + ((batch * m + row) * n + column) * result_bytes,
            bias: if self.problem.has_bias { whole.bias + column * result_bytes } else { 0 },
            workspace: 0,
        };
        let extents = [rows.min(m - row), columns.min(n - column), k].map(|extent| extent as usize);
        let strides = [steps(left), steps(right), [n, 1]].map(|pair| pair.map(|stride| stride as usize));
        (Tile { dtype, result_dtype, extents, strides }, addresses)
    }
}

/// `result = left @ right`, or with `adds`, `result += left @ right`, on this thread.
unsafe fn multiply<T: Copy + 'static>(
    [m, n, k]: [usize; 3],
    strides: [[usize; 2]; 3],
    [left, right]: [*const T; 2],
    result: *mut T,
    adds: bool,
    one: T,
) {
    let [[left_rows, left_columns], [right_rows, right_columns], [rows, columns]] =
        strides.map(|pair| pair.map(|stride| stride as isize));
    #[rustfmt::skip]
    // SAFETY: the caller gives matrices of these extents and strides.
    unsafe {
        gemm::gemm(
            m, n, k, result, columns, rows, adds, left, left_columns, left_rows, right, right_columns, right_rows,
            one, one, false, false, false, gemm::Parallelism::None,
        )
    };
}

/// Computes a tile whose operands and result are `T`s at these addresses.
unsafe fn in_place<T: Copy + AddAssign + 'static>(tile: &Tile, at: &Addresses, one: T) {
    let ([rows, columns, _], result) = (tile.extents, at.result as *mut T);
    // SAFETY: the caller's promise. No other thread has this tile of the result.
    unsafe {
        multiply(tile.extents, tile.strides, [at.left as _, at.right as _], result, false, one);
        for row in (0..rows).filter(|_| at.bias != 0) {
            let sums = from_raw_parts_mut(result.add(row * tile.strides[2][0]), columns);
            add(sums, from_raw_parts(at.bias as *const T, columns));
        }
    }
}

fn add<T: Copy + AddAssign>(sums: &mut [T], bias: &[T]) {
    sums.iter_mut().zip(bias).for_each(|(sum, &bias)| *sum += bias);
}

/// Computes a tile of 16-bit operands at these addresses, none of whose sides exceeds [`BLOCK_SIDE`].
unsafe fn through_f32(tile: &Tile, at: &Addresses) {
    const SIDE: usize = BLOCK_SIDE as usize;
    thread_local!(static BLOCKS: RefCell<[Vec<f32>; 3]> = RefCell::new([0; 3].map(|_| vec![0.0; SIDE * SIDE])));
    let ([rows, columns, depth], [left, right, [result_rows, _]]) = (tile.extents, tile.strides);
    // SAFETY: the caller's promise, and no block is larger than its vector.
    BLOCKS.with_borrow_mut(|[lefts, rights, sums]| unsafe {
        for start in (0..depth).step_by(SIDE) {
            let count = SIDE.min(depth - start);
            let strides = [
                widen_block(tile.dtype, at.left + 2 * (start * left[1]) as u64, [rows, count], left, lefts),
                widen_block(
                    tile.dtype,
                    at.right + 2 * (start * right[0]) as u64,
                    [count, columns],
                    right,
                    rights,
                ),
                [columns, 1],
            ];
            multiply(
                [rows, columns, count],
                strides,
                [lefts.as_ptr(), rights.as_ptr()],
                sums.as_mut_ptr(),
                start > 0,
                1.0,
            );
        }
        let bias =
            (at.bias != 0).then(|| &mut lefts[..columns]).map(|bias| widen(tile.result_dtype, at.bias, bias));
        for (row, sums) in sums.chunks_mut(columns).take(rows).enumerate() {
            bias.inspect(|bias| add(sums, bias));
            let to = at.result + (row * result_rows * tile.result_dtype.bytes()) as u64;
            match tile.result_dtype {
                DType::F16 => from_raw_parts_mut(to as *mut f16, columns).convert_from_f32_slice(sums),
                DType::BF16 => from_raw_parts_mut(to as *mut bf16, columns).convert_from_f32_slice(sums),
                _ => from_raw_parts_mut(to as *mut f32, columns).copy_from_slice(sums),
            }
        }
    });
}

/// Copies the 16-bit matrix at `from` into `to`, the way round that it lies, and gives its strides there.
unsafe fn widen_block(
    dtype: DType,
    from: u64,
    extents: [usize; 2],
    strides: [usize; 2],
    to: &mut [f32],
) -> [usize; 2] {
    let inner = usize::from(strides[1] == 1);
    for (line, to) in to.chunks_mut(extents[inner]).take(extents[1 - inner]).enumerate() {
        // SAFETY: the caller gives a matrix of these extents and strides.
        unsafe { widen(dtype, from + 2 * (line * strides[1 - inner]) as u64, to) };
    }
    if inner == 1 { [extents[1], 1] } else { [1, extents[0]] }
}

/// Fills `to` from as many elements at `from`.
unsafe fn widen(dtype: DType, from: u64, to: &mut [f32]) -> &[f32] {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F16 => from_raw_parts(from as *const f16, to.len()).convert_to_f32_slice(to),
            // A shift is vectorised, where the crate's conversion tests each element for NaN.
            DType::BF16 => (from_raw_parts(from as *const u16, to.len()).iter().zip(&mut *to))
                .for_each(|(&bits, to)| *to = f32::from_bits(u32::from(bits) << 16)),
            _ => to.copy_from_slice(from_raw_parts(from as *const f32, to.len())),
        }
    }
    to
}
