//! What each launch computes and where that was written, and the summary by kernel that `bench` and `inspect` show.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use wavefuse_ir::program::{BufferId, Executable, GroupNote, LaunchNote, NodeOrigins};
use wavefuse_ir::text::printable;
use wavefuse_ir::{Bindings, Expr, TensorType, comma_separated};
use wavefuse_runtime::plan::buffer_bytes;

/// A list in a summary stops before it has more characters, so that its line fits a terminal.
const LIST_WIDTH: usize = 72;

/// The work of one launch or library call, or of several that are alike.
#[derive(Clone, Serialize)]
pub struct Work {
    /// The kernel's, or the BLAS library's.
    pub name: String,
    /// The names of its operations, the main one first.
    pub computes: Vec<String>,
    /// Which part of those it does; empty if all.
    pub part: String,
    /// The matrices of a GEMM or attention, or else the tensor that it ranges over.
    pub shapes: Vec<String>,
    /// Where it was written, the main operation first.
    pub origins: Vec<String>,
    pub bytes: u64,
    /// None for a program that has no notes.
    pub flops: Option<u64>,
}

/// A launch's kernel, or none for a call of a BLAS library, and its buffers.
type LaunchKey<'a> = (Option<usize>, &'a [BufferId]);

/// Finds the work of an executable's launches at one set of sizes.
pub struct Notes<'a> {
    executable: &'a Executable,
    origins: &'a NodeOrigins,
    sizes: &'a Bindings,
    launches: HashMap<LaunchKey<'a>, (&'a GroupNote, &'a LaunchNote)>,
}

impl<'a> Notes<'a> {
    pub fn new(executable: &'a Executable, origins: &'a NodeOrigins, sizes: &'a Bindings) -> Self {
        let launches = executable.notes.groups.iter().flat_map(|group| {
            group.launches.iter().map(move |launch| ((launch.kernel, &launch.buffers[..]), (group, launch)))
        });
        Self { executable, origins, sizes, launches: launches.collect() }
    }

    /// The work of the launch that has this kernel and these buffers.
    pub fn work(&self, name: &str, kernel: Option<usize>, buffers: &[BufferId]) -> Work {
        let found = self.launches.get(&(kernel, buffers));
        let (group, launch) = (found.map(|found| found.0), found.map(|found| found.1));
        let whole_buffers = || {
            let sizes = buffers.iter().map(|id| buffer_bytes(&self.executable.buffers[id.0], self.sizes));
            sizes.fold(0, u64::saturating_add)
        };
        let origins = group.iter().flat_map(|group| self.origins.of(&group.nodes));
        Work {
            name: name.into(),
            computes: group.map(|group| group.operations.clone()).unwrap_or_default(),
            part: launch.map(|launch| launch.part.clone()).unwrap_or_default(),
            shapes: group.iter().flat_map(|group| &group.types).map(|ty| self.sized(ty)).collect(),
            origins: origins.map(ToString::to_string).collect(),
            bytes: launch.and_then(|launch| self.count(&launch.bytes)).unwrap_or_else(whole_buffers),
            flops: launch.and_then(|launch| self.count(&launch.flops)),
        }
    }

    /// Notes are not verified, so an expression in one may have no value.
    fn count(&self, expression: &Expr) -> Option<u64> {
        let is_bound = expression.symbols().iter().all(|symbol| self.sizes.contains_key(symbol));
        (is_bound && !expression.has_variables()).then(|| expression.evaluate(self.sizes).max(0) as u64)
    }

    fn sized(&self, TensorType { dtype, shape }: &TensorType) -> String {
        let extents = shape.iter().map(|extent| super::table::cell(self.count(extent)));
        format!("{dtype}[{}]", comma_separated(extents))
    }
}

/// All the launches of one kernel that compute the same with the same shapes, as a model's layers do.
#[derive(Serialize)]
pub struct Total {
    /// Its bytes and operations are the sums over the launches.
    #[serde(flatten)]
    pub work: Work,
    pub launches: usize,
    /// Their places in the run.
    #[serde(skip)]
    pub places: Vec<usize>,
}

/// The launches by kernel, in the order in which each first runs.
pub fn totals(launches: &[&Work]) -> Vec<Total> {
    let (mut alike, mut numbers) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (place, Work { name, computes, part, shapes, .. }) in launches.iter().enumerate() {
        let number = *numbers.entry((name, computes, part, shapes)).or_insert(alike.len());
        alike.resize(alike.len().max(number + 1), Vec::new());
        alike[number].push(place);
    }
    let total = |places: Vec<usize>| {
        let each = || places.iter().map(|&place| launches[place]);
        let main_origins = each().filter_map(|work| work.origins.first());
        let mut seen = HashSet::new();
        let origins = main_origins.chain(each().flat_map(|work| &work.origins)).filter(|&it| seen.insert(it));
        let work = Work {
            origins: origins.cloned().collect(),
            bytes: each().map(|work| work.bytes).fold(0, u64::saturating_add),
            flops: each().try_fold(0, |sum: u64, work| Some(sum.saturating_add(work.flops?))),
            ..launches[places[0]].clone()
        };
        Total { work, launches: places.len(), places }
    };
    alike.into_iter().map(total).collect()
}

impl Work {
    /// As in `GEMM, add, erf: f32[128, 384] @ f32[384, 1536]`.
    fn description(&self) -> String {
        if self.computes.is_empty() {
            return String::new();
        }
        let part = if self.part.is_empty() { String::new() } else { format!("{} of ", self.part) };
        format!("{part}{}: {}", some_of(&self.computes), self.shapes.join(" @ "))
    }
}

/// A table whose rows have some figures, then a kernel with what it computes, and under that where it was written.
pub fn summary_table<const N: usize>(header: [&str; N], rows: Vec<([String; N], &Work)>) -> String {
    let (figures, kernels): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let figures = Vec::from_iter([header.map(String::from)].into_iter().chain(figures));
    let widths: [usize; N] =
        std::array::from_fn(|column| figures.iter().map(|row| row[column].len()).fold(0, usize::max));
    let name_width = kernels.iter().map(|work| work.name.chars().count()).fold("kernel".len(), usize::max);
    let line = |figures: &[String; N], name: &str, text: &str| {
        let figures =
            String::from_iter(figures.iter().zip(widths).map(|(cell, width)| format!("  {cell:>width$}")));
        printable(format!("{figures}  {name:name_width$}  {text}").trim_end()) + "\n"
    };
    let mut text = line(&figures[0], "kernel", "computes");
    for (figures, work) in figures[1..].iter().zip(kernels) {
        text += &line(figures, &work.name, &work.description());
        if !work.origins.is_empty() {
            let blanks = std::array::from_fn(|_| String::new());
            text += &line(&blanks, "", &format!("  from {}", some_of(&work.origins)));
        }
    }
    text
}

/// As many of the items as fit a line of a summary, but at least one, and the number of the others.
pub fn some_of(items: &[String]) -> String {
    let ends = items.iter().scan(0, |end, item| {
        *end += item.chars().count() + ", ".len();
        Some(*end)
    });
    let shown = ends.take_while(|&end| end <= LIST_WIDTH).count().max(1).min(items.len());
    match items.len() - shown {
        0 => items.join(", "),
        others => format!("{} and {others} more", items[..shown].join(", ")),
    }
}

/// An amount to one decimal, with a prefix before its unit: `1.5 MB`.
pub fn with_prefix(amount: u64, unit: &str) -> String {
    let prefixes = ["k", "M", "G", "T", "P", "E"].into_iter().zip(1..);
    let scaled = prefixes.map(|(prefix, power)| (prefix, amount as f64 / 1e3_f64.powi(power)));
    match scaled.take_while(|&(_, scaled)| scaled >= 1.0).last() {
        Some((prefix, scaled)) => format!("{scaled:.1} {prefix}{unit}"),
        None => format!("{amount} {unit}"),
    }
}
