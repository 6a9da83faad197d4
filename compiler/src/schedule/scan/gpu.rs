//! Scans on a GPU. A workgroup takes a few rows through shared memory, one [tile](super::tile) after another.
//!
//! Each lane scans its run of a tile by itself. Its [team](super::team) then finds the total of the lanes before
//! each. With two lanes, and a total of 100 from the earlier tiles:
//!
//! ```text
//!                   lane 0              lane 1
//! elements          1   2   3   4       5   6   7   8
//! own scan          1   3   6  10       5  11  18  26
//! total before    100                 110
//! result          101 103 106 110     115 121 128 136
//! ```
//!
//! The next tile's loads are in flight meanwhile, so that a few workgroups are enough to keep memory busy.

use wavefuse_ir::{Expr, Target};

use super::tile::{Element, Order, Tile, Tiling, WORKGROUP_LANES};
use super::{Partial, Parts, select};
use crate::formula::{COLUMN, Fused, ROW};
use crate::kernel::{Memory, Value};
use crate::schedule::accumulator::Accumulator;
use crate::schedule::index::extent_for;
use crate::schedule::{Launch, Writer};

/// The workgroups that share a compute unit.
pub const RESIDENT_WORKGROUPS: i64 = 2;

/// Writes the kernels for one tiling.
pub struct Scan<'a> {
    pub fused: &'a Fused,
    pub target: &'static Target,
    pub accumulator: Accumulator,
    pub tiling: Tiling,
    /// What is loaded ahead for each element: a read and an offset.
    pub loads: &'a [(usize, &'a Expr)],
}

/// The columns that one workgroup takes.
struct Stretch {
    part: Expr,
    start: Expr,
    end: Expr,
    /// The columns of one tile, and the number of tiles.
    tile_columns: Expr,
    tiles: Expr,
}

impl Stretch {
    fn elements(&self, writer: &mut Writer<'_>, tile: &Tile<'_>, number: &Expr) -> Vec<Element> {
        tile.elements(writer, [&(&self.start + number * &self.tile_columns), &self.end])
    }
}

impl<'a> Scan<'a> {
    fn workgroups(&self) -> Expr {
        self.fused.extents[ROW].div_ceil(self.tiling.rows())
    }

    fn tiles(&self) -> Expr {
        match self.tiling.order {
            Order::ShortRows => self.fused.extents[COLUMN].minimum(1),
            Order::Across | Order::Along => self.fused.extents[COLUMN].div_ceil(self.tiling.columns()),
        }
    }

    fn launch(&self, parts: Option<&Parts>, body: impl FnOnce(&mut Writer<'a>, Tile<'_>, Stretch)) -> Launch {
        let (columns, scratch) = (&self.fused.extents[COLUMN], parts.map_or(&[][..], |parts| &parts.totals));
        let mut writer = Writer::new(self.fused, self.target, WORKGROUP_LANES, scratch);
        writer.keep_loads_together(RESIDENT_WORKGROUPS as u32);
        // Rows without columns get no workgroups, so that every lane has an element to load.
        let count = parts.map_or(columns.minimum(1), |parts| parts.count.clone());
        writer.launch([&count, &self.workgroups()], |writer, [part, workgroup]| {
            let tile = Tile::new(writer, &self.tiling, &workgroup);
            let tile_columns = &tile.team.lanes * self.tiling.run;
            let (mut start, mut end, mut tiles) = (Expr::from(0), columns.clone(), self.tiles());
            if let Some(parts) = parts {
                start = writer.named(&(&part * &parts.span), columns);
                let length = writer.named(&(columns - &start).minimum(&parts.span), &(columns + 1));
                end = writer.named(&(&start + &length), &(columns + 1));
                tiles = writer.named(&length.div_ceil(self.tiling.columns()), &(columns + 1));
            }
            body(writer, tile, Stretch { part, start, end, tile_columns, tiles });
        })
    }

    /// The launch that stores the total of each part. It goes backwards, so that the cache is left with what the next
    /// launch reads first.
    pub(super) fn add_up(&self, parts: &Parts) -> Launch {
        let accumulator = self.accumulator;
        self.launch(Some(parts), |writer, tile, stretch| {
            let nothing = accumulator.empty(writer, 1);
            let own = writer.repeat(&stretch.tiles, nothing, |writer, from_end, total| {
                let number = writer.named(&(&stretch.tiles - 1 - from_end), &extent_for(&stretch.tiles));
                let elements = stretch.elements(writer, &tile, &number);
                let values = self.sources(writer, &elements);
                let partial =
                    |(value, element): (Value, &Element)| (accumulator.of(writer, value), element.exists);
                let partials = Vec::from_iter(values.into_iter().zip(&elements).map(partial));
                self.joined(writer, &total, partials)
            });
            // Each total passes to a member of the team that scans its row.
            let lanes = WORKGROUP_LANES;
            let arrays =
                Vec::from_iter(own.iter().map(|_| writer.code.shared(accumulator.dtype, lanes as usize)));
            for (&array, value) in arrays.iter().zip(own) {
                writer.store(array, &tile.loader, value);
            }
            writer.code.barrier();
            let own = arrays.iter().map(|&array| writer.load(array, &writer.lane.clone())).collect();
            let [_, total] = tile.team.scan(writer, accumulator, own);
            let total = accumulator.normalized(writer, total);
            let (row, exists) = tile.scanned_row(writer);
            let is_first = writer.is_below(&tile.team.member, &1.into());
            let leads = writer.both(exists, is_first);
            writer.when(leads, |writer| parts.store(writer, &row, &stretch.part, &total));
        })
    }

    /// The launch that writes the outputs.
    pub(super) fn scan(&self, parts: Option<&Parts>) -> Launch {
        let (accumulator, scanned) = (self.accumulator, self.fused.line()[1]);
        self.launch(parts, |writer, tile, stretch| {
            let array = writer.code.shared(accumulator.dtype, self.tiling.slots());
            let first = stretch.elements(writer, &tile, &0.into());
            let loaded = self.load(writer, &first);
            let start = match parts {
                Some(parts) => self.earlier_parts(writer, &tile, parts, &stretch.part),
                None => accumulator.empty(writer, 1),
            };
            let take_tile = |writer: &mut Writer<'a>, elements: &[Element], before: &[Value]| {
                writer.code.barrier();
                let total = self.scan_runs(writer, &tile, array, before);
                writer.code.barrier();
                let outputs = Vec::from_iter(self.fused.writes.iter().map(|write| write.value));
                for element in elements {
                    writer.request(&outputs, &element.at);
                }
                // The lane stores the next tile's elements where it has just read, so no barrier lies between.
                for element in elements {
                    let result = writer.load(array, &element.slot);
                    writer.provide(scanned, &element.at, result);
                    writer.write_outputs(|_| true, &[(element.at.clone(), element.exists)]);
                }
                total
            };
            let fill_tile = |writer: &mut Writer<'a>, elements: &[Element]| {
                for (element, value) in elements.iter().zip(self.sources(writer, elements)) {
                    writer.store(array, &element.slot, value);
                }
            };
            if stretch.tiles.high() <= 1 {
                fill_tile(writer, &first);
                take_tile(writer, &first, &start);
                return;
            }
            let count = loaded.len();
            writer.repeat(&stretch.tiles, [loaded, start].concat(), |writer, number, carried| {
                let (loaded, before) = carried.split_at(count);
                let elements = stretch.elements(writer, &tile, &number);
                writer.reads.extend(self.reads(&elements).into_iter().zip(loaded.iter().copied()));
                fill_tile(writer, &elements);
                // Without a branch of their own, a back end would move these loads to the end of the round.
                let has_next = writer.is_below(&(&number + 1), &stretch.tiles).expect("one tile is the last");
                writer.code.begin_if();
                let next = stretch.elements(writer, &tile, &(&number + 1));
                let next = self.load(writer, &next);
                let next = writer.code.end_if_or_zeros(has_next, &next);
                [next, take_tile(writer, &elements, before)].concat()
            });
        })
    }

    fn reads(&self, elements: &[Element]) -> Vec<(usize, Expr)> {
        let pairs = elements.iter().flat_map(|element| self.loads.iter().map(move |load| (element, load)));
        pairs.map(|(element, (read, offset))| (*read, offset.at(&element.at))).collect()
    }

    fn load(&self, writer: &mut Writer<'a>, elements: &[Element]) -> Vec<Value> {
        self.reads(elements).iter().map(|(read, offset)| writer.read(*read, offset)).collect()
    }

    /// What is scanned at each of the elements, in the accumulator's type.
    fn sources(&self, writer: &mut Writer<'a>, elements: &[Element]) -> Vec<Value> {
        let at_element = |element: &Element| {
            let value = writer.value(self.fused.line()[0], &element.at);
            writer.cast(value, self.accumulator.dtype)
        };
        elements.iter().map(at_element).collect()
    }

    /// Replaces the tile's elements by their running totals, given the total `before` it. Gives that after it.
    /// What lies past the end of a row reaches no earlier column, so it needs no mask.
    fn scan_runs(
        &self,
        writer: &mut Writer<'a>,
        tile: &Tile<'_>,
        array: Memory,
        before: &[Value],
    ) -> Partial {
        let (accumulator, slots, mut running) = (self.accumulator, tile.run(), Vec::<Partial>::new());
        for slot in &slots {
            let element = writer.load(array, slot);
            let element = accumulator.of(writer, element);
            running.push(
                running.last().map_or(element.clone(), |last| accumulator.join(writer, last, &element)),
            );
        }
        let [in_tile, total] = tile.team.scan(writer, accumulator, running[running.len() - 1].clone());
        let before_run = accumulator.join(writer, before, &in_tile);
        for (slot, own) in slots.iter().zip(running) {
            let total = accumulator.join(writer, &before_run, &own);
            let result = accumulator.result(writer, &total);
            writer.store(array, slot, result);
        }
        self.joined(writer, before, vec![(total, None)])
    }

    /// The total of the parts before this one, in the row that the lane's team scans.
    fn earlier_parts(&self, writer: &mut Writer<'a>, tile: &Tile<'_>, parts: &Parts, part: &Expr) -> Partial {
        let (team, (row, _)) = (&tile.team, tile.scanned_row(writer));
        let at_once = parts.count.div_ceil(self.tiling.team.lanes()).high().clamp(1, self.tiling.run);
        let nothing = self.accumulator.empty(writer, 1);
        let rounds = part.div_ceil(self.tiling.team.lanes() * at_once);
        let own = writer.repeat(&rounds, nothing, |writer, round, total| {
            let load = |turn: i64| {
                let earlier = (&round * at_once + turn) * &team.lanes + &team.member;
                (parts.load(writer, &row, &earlier.minimum(part)), writer.is_below(&earlier, part))
            };
            let partials = Vec::from_iter((0..at_once).map(load));
            self.joined(writer, &total, partials)
        });
        let [_, total] = team.scan(writer, self.accumulator, own);
        self.accumulator.normalized(writer, total)
    }

    /// `total` with each of the partials whose condition holds. They meet each other first, which rounds less.
    fn joined(
        &self,
        writer: &mut Writer<'a>,
        total: &[Value],
        partials: Vec<(Partial, Option<Value>)>,
    ) -> Partial {
        let nothing = self.accumulator.empty(writer, 1);
        let partials =
            Vec::from_iter(partials.into_iter().map(|(it, exists)| select(writer, exists, it, &nothing)));
        let fresh = partials.into_iter().reduce(|a, b| self.accumulator.join(writer, &a, &b));
        let total = self.accumulator.join(writer, total, &fresh.unwrap_or(nothing));
        self.accumulator.normalized(writer, total)
    }
}
