//! Scans on a CPU. A workgroup is one lane, which goes along a row, or along a vector of neighbouring rows.

use wavefuse_ir::{Expr, Target};

use super::{Partial, Parts, select};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::Value;
use crate::schedule::accumulator::Accumulator;
use crate::schedule::cascade::Cascade;
use crate::schedule::evaluate::point;
use crate::schedule::index::{extent_for, fitting_width, vector_at};
use crate::schedule::{Launch, Schedule, Writer};

/// The neighbouring elements that one round takes: a full vector of f32.
const TILE_ELEMENTS: i64 = 4;
/// The rows in a vector, when memory runs across the rows.
const ROWS_ACROSS: i64 = 16;
/// Rows are split into parts of at least so many tiles, until there are enough workgroups to keep the threads busy.
const MIN_TILES_IN_PART: i64 = 1 << 14;
const ENOUGH_WORKGROUPS: i64 = 64;
/// A split row is read twice, so it takes more than two parts to gain anything.
const MIN_PARTS: i64 = 4;

pub fn schedule(fused: &Fused, target: &'static Target, accumulator: Accumulator) -> Schedule {
    let is_across = fused.is_denser_along(ROW, COLUMN);
    let row_width = if is_across { fitting_width(ROWS_ACROSS, &fused.extents[ROW]) } else { 1 };
    let scan = Scan { fused, target, accumulator, row_width, is_across };
    let wanted =
        (Expr::from(ENOUGH_WORKGROUPS) / scan.workgroups()).minimum(scan.tiles() / MIN_TILES_IN_PART);
    let split = || {
        let parts = Parts::new(fused, accumulator, TILE_ELEMENTS, &wanted);
        parts.schedule([scan.add_up(&parts), scan.scan(Some(&parts))])
    };
    Schedule::choose(&wanted - MIN_PARTS, split, || scan.scan(None).into())
}

struct Scan<'a> {
    fused: &'a Fused,
    target: &'static Target,
    accumulator: Accumulator,
    /// The rows in a vector.
    row_width: i64,
    is_across: bool,
}

/// What one workgroup takes.
struct Stretch {
    row: Expr,
    part: Expr,
    first_tile: Expr,
    tiles: Expr,
}

/// A point of the domain, and the condition that it exists.
type Place = (Vec<Expr>, Option<Value>);

impl<'a> Scan<'a> {
    fn workgroups(&self) -> Expr {
        self.fused.extents[ROW].div_ceil(self.row_width)
    }

    fn tiles(&self) -> Expr {
        self.fused.extents[COLUMN].div_ceil(TILE_ELEMENTS)
    }

    fn launch(&self, parts: Option<&Parts>, body: impl FnOnce(&mut Writer<'a>, Stretch)) -> Launch {
        let mut writer = Writer::new(self.fused, self.target, 1, parts.map_or(&[], |parts| &parts.totals));
        writer.narrowed += usize::from(self.is_across && self.row_width < 4);
        let (count, span) =
            parts.map_or((1.into(), self.tiles()), |it| (it.count.clone(), &it.span / TILE_ELEMENTS));
        writer.launch([&count, &self.workgroups()], |writer, [part, workgroup]| {
            let first_tile = &part * &span;
            let tiles = span.minimum(self.tiles() - &first_tile);
            body(writer, Stretch { row: vector_at(&workgroup, self.row_width), part, first_tile, tiles });
        })
    }

    /// The launch that stores the total of each part.
    fn add_up(&self, parts: &Parts) -> Launch {
        self.launch(Some(parts), |writer, stretch| {
            let nothing = self.nothing(writer);
            let total = self.carry(writer, &stretch.tiles, nothing, |writer, tile, _, _| {
                self.read_tile(writer, &stretch, &tile).1.pop().expect("a tile has an element")
            });
            let total = self.accumulator.normalized(writer, total);
            parts.store(writer, &stretch.row, &stretch.part, &total);
        })
    }

    /// The launch that writes the outputs.
    fn scan(&self, parts: Option<&Parts>) -> Launch {
        let accumulator = self.accumulator;
        self.launch(parts, |writer, stretch| {
            let mut start = self.nothing(writer);
            if let Some(parts) = parts {
                let load = |writer: &mut Writer<'a>, part: Expr, _: &[Partial], _: &[Value]| {
                    parts.load(writer, &stretch.row, &part)
                };
                let total = self.carry(writer, &stretch.part, start, load);
                start = accumulator.normalized(writer, total);
            }
            self.carry(writer, &stretch.tiles, start, |writer, tile, earlier, recent| {
                let (places, mut running) = self.read_tile(writer, &stretch, &tile);
                for ((at, _), running) in places.iter().zip(running.chunks(running.len() / places.len())) {
                    let each =
                        Vec::from_iter(running.iter().map(|own| accumulator.join(writer, recent, own)));
                    let vector = |k: usize| writer.code.build(&Vec::from_iter(each.iter().map(|own| own[k])));
                    let totals = if each.len() > 1 {
                        (0..recent.len()).map(vector).collect()
                    } else {
                        each[0].clone()
                    };
                    // The earlier runs are added in the order in which the cascade will merge them. In any other order,
                    // rounding could make a running sum of positive terms fall.
                    let totals =
                        earlier.iter().rfold(totals, |later, runs| accumulator.join(writer, runs, &later));
                    let result = accumulator.result(writer, &totals);
                    writer.provide(self.fused.line()[1], at, result);
                }
                writer.write_outputs(|_| true, &places);
                running.pop().expect("a tile has an element")
            });
        })
    }

    fn nothing(&self, writer: &mut Writer<'a>) -> Partial {
        self.accumulator.empty(writer, self.row_width as usize)
    }

    /// The places of a tile's vectors, and the running total within the tile at each of their elements.
    fn read_tile(
        &self,
        writer: &mut Writer<'a>,
        stretch: &Stretch,
        tile: &Expr,
    ) -> (Vec<Place>, Vec<Partial>) {
        let (columns, nothing) = (&self.fused.extents[COLUMN], self.nothing(writer));
        let width = if self.is_across { 1 } else { writer.dividing_width(TILE_ELEMENTS, columns) };
        let first_vector = (&stretch.first_tile + tile) * (TILE_ELEMENTS / width);
        let (mut places, mut running) = (Vec::new(), Vec::<Partial>::new());
        // In a row of one vector, a second piece would be clamped to the very point of the first.
        for piece in 0..(TILE_ELEMENTS / width).min((columns / width).high().max(1)) {
            let (vector, exists) = writer.clamp(&(&first_vector + piece), &(columns / width));
            let at = point([(ROW, &stretch.row), (COLUMN, &vector_at(&vector, width))]);
            let elements = writer.value(self.fused.line()[0], &at);
            let vectors = self.accumulator.of(writer, elements);
            for k in 0..width as usize {
                let pick = |&vector: &Value| {
                    let value = if width > 1 { writer.code.extract(vector, k) } else { vector };
                    writer.code.splat(value, self.row_width as usize)
                };
                let element = vectors.iter().map(pick).collect();
                let element = select(writer, exists, element, &nothing);
                running.push(match running.last() {
                    Some(before) => self.accumulator.join(writer, before, &element),
                    None => element,
                });
            }
            places.push((at, exists));
        }
        (places, running)
    }

    /// `start` joined with what `step` gives in each of `count` rounds. A step gets its number and the total before
    /// it, in parts: those of a [cascade's](crate::schedule::cascade) earlier runs, and that of its own.
    fn carry(
        &self,
        writer: &mut Writer<'a>,
        count: &Expr,
        start: Partial,
        mut step: impl FnMut(&mut Writer<'a>, Expr, &[Partial], &[Value]) -> Partial,
    ) -> Partial {
        let accumulator = self.accumulator;
        let cascade = Cascade {
            order_matters: accumulator.sums_floats(),
            step: 1,
            empty: &self.nothing(writer),
            merge: &|writer, [earlier, later]| accumulator.join(writer, earlier, later),
        };
        cascade.total(writer, count, start, &mut |writer, run| {
            writer.repeat(&run.count, run.initial, |writer, round, recent| {
                // As one variable, it is known to stay within the row.
                let round = match run.first == 0.into() {
                    true => round,
                    false => writer.named(&(&run.first + round), &extent_for(count)),
                };
                let fresh = step(writer, round, &run.earlier, &recent);
                let total = accumulator.join(writer, &recent, &fresh);
                accumulator.normalized(writer, total)
            })
        })
    }
}
