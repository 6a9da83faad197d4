//! The routes by which a BLAS library computes a fused GEMM: a kernel that writes out each operand that is no plain
//! strided matrix (for a convolution, im2col), the library's calls, and a kernel for the epilogue.
//!
//! The kernels are cut from the group's own formulas, so every route has the same mathematics.

mod blocks;
mod cut;
mod epilogue;
mod key;
mod operand;
mod padding;

use std::collections::HashMap;

use blocks::Blocks;
use epilogue::Absorbed;
pub use key::key;
use operand::{LEFT, RIGHT, Side};
use wavefuse_ir::index::{element_count, flatten, unflatten};
use wavefuse_ir::program::{BufferId, Gemm, GemmShape, Operand};
use wavefuse_ir::{DType, Expr, Target, TensorType};

use crate::formula::{AXES, BATCH, COLUMN, DEPTH, Domain, Formula, FormulaId, Fused, ROW, Write};
use crate::schedule::long_depth::LongDepth;
use crate::schedule::{Schedule, schedule};

/// A windowed operand can be far larger than the tensor that it shows, and the blocks of a long depth than their
/// sum. Past this, there is no route that stores them.
const MAX_TEMPORARY_BYTES: i64 = 1 << 30;

/// One route. Its buffers are numbered: the group's reads, writes and faults, then its temporaries.
pub struct LibraryRoute {
    pub name: String,
    pub conditions: Vec<Expr>,
    pub temporaries: Vec<TensorType>,
    pub parts: Vec<Part>,
}

pub enum Part {
    Kernel { fused: Box<Fused>, schedule: Schedule, reads: Vec<BufferId>, writes: Vec<BufferId> },
    Gemm(Box<Gemm>),
}

/// The shape of the group's first contraction, which its siblings share.
pub fn shape(fused: &Fused) -> GemmShape {
    let [left, ..] = fused.contractions().next().expect("the group has a contraction");
    let [batch, m, n, k] = [BATCH, ROW, COLUMN, DEPTH].map(|axis| fused.extents[axis].clone());
    GemmShape { dtype: fused.entries[left].dtype, batch, m, n, k }
}

/// The group's library routes, the one with the fewest steps first.
pub fn routes(fused: &Fused, target: &'static Target) -> Vec<LibraryRoute> {
    let has_library = |[left, right, sum]: [FormulaId; 3]| {
        let [left, _] = fused.narrowed([left, right]);
        let types = [left, sum].map(|id| fused.entries[id].dtype);
        types[0].is_float() || (types == [DType::I8, DType::I32] && target.has_lanes())
    };
    if fused.domain != Domain::Contract || fused.has_statistics() || !fused.contractions().all(has_library) {
        return Vec::new();
    }
    // The map that would be the epilogue has no depth to go along for a repair, and stores at all of its points.
    let has_repair = fused.entries.iter().any(|entry| matches!(entry.formula, Formula::Repaired { .. }));
    if has_repair || !fused.crop.is_empty() {
        return Vec::new();
    }
    let widths = fused.by_width();
    if widths.iter().flat_map(|width| &width.extents).any(|extent| extent.high() < 1) {
        return Vec::new();
    }
    // A library adds up a whole depth in an order of its own, so it gets a long one only in blocks.
    let long = LongDepth::of(fused);
    let is_short = long.as_ref().map_or(0.into(), |long| -long.is_long.clone() - 1);
    let mut routes = Vec::new();
    if is_short.high() >= 0
        && let Some((name, calls)) = epilogue::absorb(&widths, target)
    {
        routes.push(Builder::build(&widths, target, name, |builder, width| {
            builder.require(is_short.clone());
            for &(write, absorbed) in &calls[width] {
                let gemm = builder.gemm(absorbed, builder.output(write));
                builder.call(gemm);
            }
        }));
    } else if is_short.high() >= 0
        && let Some(sums) = widths.iter().map(epilogue::rounded_sums).collect::<Option<Vec<_>>>()
    {
        routes.push(Builder::build(&widths, target, "library+bias".into(), |builder, width| {
            builder.require(is_short.clone());
            builder.call_with_epilogue(&sums[width], |builder, gemm, _| builder.call(gemm));
        }));
    }
    let paddings = [None].into_iter().chain(padding::aligned_extents(fused, target).map(Some));
    for padded in paddings {
        let name = if padded.is_some() { "library/padded" } else { "library" };
        if is_short.high() >= 0 {
            routes.push(Builder::build(&widths, target, name.into(), |builder, _| {
                builder.require(is_short.clone());
                builder.pad_to(padded.as_ref());
                builder.call_with_epilogue(&builder.plain_sums(), |builder, gemm, _| builder.call(gemm));
            }));
        }
        if let Some((long, blocks)) =
            long.as_ref().and_then(|long| Some((long, Blocks::of(fused, long, target)?)))
        {
            routes.push(Builder::build(&widths, target, format!("{name}/blocks"), |builder, _| {
                builder.require(long.is_long.clone());
                builder.pad_to(padded.as_ref());
                builder.call_with_epilogue(&builder.plain_sums(), |builder, gemm, ty| {
                    blocks.call(builder, gemm, ty)
                });
            }));
        }
    }
    routes
}

/// The outputs of the GEMMs of this width, each with its number.
fn own_writes(fused: &Fused) -> impl Iterator<Item = (usize, &Write)> {
    fused.writes.iter().enumerate().filter(|(_, write)| fused.owns(write))
}

/// The domain's variables at this width. Offsets are written with those of the widest sibling, so these must be
/// substituted before two offsets are compared.
fn variables(fused: &Fused) -> [Expr; AXES] {
    std::array::from_fn(|axis| Expr::variable(axis as u32, &fused.extents[axis]))
}

/// Whether the output has its elements in the order of the GEMM's result.
fn is_in_order(fused: &Fused, write: &Write) -> bool {
    let point = variables(fused);
    write.offset.at(&point) == flatten(&point[..=COLUMN], &fused.extents[..=COLUMN])
}

struct Builder<'a> {
    /// The group, as the sibling GEMMs of the current width see it.
    fused: &'a Fused,
    /// The extents that the library is given, which are the group's or a little longer.
    extents: [Expr; AXES],
    target: &'static Target,
    route: LibraryRoute,
    /// Siblings share an operand, which is worked out once. The key has the extents, as a broadcast is the same
    /// formula at any width.
    operands: HashMap<(FormulaId, Side, [Expr; 2]), Operand>,
}

impl<'a> Builder<'a> {
    /// Builds a route. For each of the `widths`, `add` gets its number, and adds the steps for its GEMMs.
    fn build(
        widths: &'a [Fused],
        target: &'static Target,
        name: String,
        add: impl Fn(&mut Self, usize),
    ) -> LibraryRoute {
        let route = LibraryRoute { name, conditions: vec![], temporaries: vec![], parts: vec![] };
        let mut builder = Self {
            fused: &widths[0],
            extents: widths[0].extents.clone(),
            target,
            route,
            operands: HashMap::new(),
        };
        for (place, fused) in widths.iter().enumerate() {
            (builder.fused, builder.extents) = (fused, fused.extents.clone());
            for extent in &fused.extents {
                builder.require(extent - 1);
            }
            add(&mut builder, place);
        }
        builder.route
    }

    fn pad_to(&mut self, extents: Option<&[Expr; AXES]>) {
        if let Some(extents) = extents {
            self.extents = extents.clone();
            self.require(padding::pays(self.fused));
        }
    }

    fn is_padded(&self, axis: usize) -> bool {
        self.extents[axis] != self.fused.extents[axis]
    }

    fn require(&mut self, non_negative: Expr) {
        if !non_negative.is_non_negative() && !self.route.conditions.contains(&non_negative) {
            self.route.conditions.push(non_negative);
        }
    }

    fn output(&self, number: usize) -> BufferId {
        BufferId(self.fused.reads.len() + number)
    }

    fn fault(&self, number: usize) -> BufferId {
        self.output(self.fused.writes.len() + number)
    }

    fn temporary(&mut self, ty: TensorType) -> BufferId {
        self.route.temporaries.push(ty);
        self.fault(self.fused.faults.len() + self.route.temporaries.len() - 1)
    }

    /// The formula of each GEMM, and a call that gives just that.
    fn plain_sums(&self) -> Vec<(FormulaId, Absorbed)> {
        let plain = |contraction @ [.., sum]: [FormulaId; 3]| {
            (sum, Absorbed { contraction, bias: None, activation: None })
        };
        self.fused.contractions().map(plain).collect()
    }

    /// The library stores each of the `sums`, straight into an output if that is one, and a kernel does the rest.
    /// `call` adds the steps for one GEMM, given the type of its result.
    fn call_with_epilogue(
        &mut self,
        sums: &[(FormulaId, Absorbed)],
        call: impl Fn(&mut Self, Gemm, &TensorType),
    ) {
        let fused = self.fused;
        let mut writes =
            Vec::from_iter(own_writes(fused).map(|(number, write)| (self.output(number), write.clone())));
        let mut stored = HashMap::new();
        for &(sum, absorbed) in sums {
            let ty = TensorType::new(fused.entries[sum].dtype, &self.extents[..=COLUMN]);
            let direct = writes.iter().position(|(_, write)| write.value == sum && is_in_order(fused, write));
            let direct = direct.filter(|_| !self.is_padded(ROW) && !self.is_padded(COLUMN));
            let result = direct.map_or_else(|| self.temporary(ty.clone()), |at| writes.remove(at).0);
            let gemm = self.gemm(absorbed, result);
            call(self, gemm, &ty);
            stored.insert(sum, (result, ty));
        }
        if !writes.is_empty() {
            self.kernel(fused, &[BATCH, ROW, COLUMN], &stored, writes);
        }
    }

    /// The call that fills `result`. The kernels that write its operands out are added.
    fn gemm(
        &mut self,
        Absorbed { contraction: [left, right, _], bias, activation }: Absorbed,
        result: BufferId,
    ) -> Gemm {
        let [left, right] = self.fused.narrowed([left, right]);
        let [batch, m, n, k, _] = self.extents.clone();
        let shape = GemmShape { dtype: self.fused.entries[left].dtype, batch, m, n, k };
        let (left, right) = (self.operand(left, LEFT), self.operand(right, RIGHT));
        Gemm { shape, left, right, bias, activation, result }
    }

    fn call(&mut self, gemm: Gemm) {
        self.route.parts.push(Part::Gemm(Box::new(gemm)));
    }

    fn operand(&mut self, formula: FormulaId, side: Side) -> Operand {
        let key = (formula, side, side.map(|axis| self.extents[axis].clone()));
        if let Some(known) = self.operands.get(&key) {
            return known.clone();
        }
        let is_whole = !side.iter().any(|&axis| self.is_padded(axis));
        let in_place = operand::in_place(self.fused, formula, side).filter(|_| is_whole);
        let operand = in_place.unwrap_or_else(|| self.prologue(formula, side));
        self.require(&operand.leading - &self.extents[side[usize::from(!operand.is_transposed)]]);
        self.operands.insert(key, operand.clone());
        operand
    }

    /// Writes an operand out, the way round that its sources lie, and only once if the batch shares it.
    fn prologue(&mut self, formula: FormulaId, [outer, inner]: Side) -> Operand {
        let (fused, formula) = padding::with_zeros(self.fused, formula, [outer, inner], &self.extents);
        let (fused, entry) = (&fused, &fused.entries[formula]);
        let is_transposed = fused.is_denser_along(outer, inner);
        let [outer, inner] = if is_transposed { [inner, outer] } else { [outer, inner] };
        let axes = &[BATCH, outer, inner][usize::from(!entry.uses(BATCH))..];
        let ty = TensorType::new(entry.dtype, axes.iter().map(|&axis| &fused.extents[axis]));
        self.require(-ty.bytes() + MAX_TEMPORARY_BYTES);
        let offset =
            flatten(&Vec::from_iter(axes.iter().map(|&axis| variables(fused)[axis].clone())), &ty.shape);
        let buffer = self.temporary(ty.clone());
        self.kernel(
            fused,
            axes,
            &HashMap::new(),
            vec![(buffer, Write { ty, offset, value: formula, is_per_row: false })],
        );
        let leading = fused.extents[inner].clone();
        let batch_stride = if entry.uses(BATCH) { &fused.extents[outer] * &leading } else { 0.into() };
        Operand { buffer, offset: 0.into(), is_transposed, leading, batch_stride }
    }

    /// Adds a map over `axes` that stores `writes`, and loads the formulas that are `stored`.
    fn kernel(
        &mut self,
        fused: &Fused,
        axes: &[usize],
        stored: &HashMap<FormulaId, (BufferId, TensorType)>,
        writes: Vec<(BufferId, Write)>,
    ) {
        let extents = Vec::from_iter(axes.iter().map(|&axis| fused.extents[axis].clone()));
        let count = element_count(&extents);
        let mut point = vec![Expr::from(0); AXES];
        let coordinates = unflatten(&Expr::variable(BATCH as u32, &count), &extents);
        for (&axis, at) in axes.iter().zip(coordinates) {
            point[axis] = at;
        }
        let (mut buffers, writes): (Vec<_>, Vec<_>) = writes.into_iter().unzip();
        let cut = cut::map(fused, count, &point, stored, &writes);
        buffers.extend(cut.faults.iter().map(|&number| self.fault(number)));
        let schedule = schedule(&cut.fused, self.target);
        self.route.parts.push(Part::Kernel {
            fused: cut.fused.into(),
            schedule,
            reads: cut.reads,
            writes: buffers,
        });
    }
}
