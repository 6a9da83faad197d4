//! The reduce schedule's kernel for whole rows. For each level in turn, every lane *sweeps* its pieces of the row, and
//! its team combines the lanes' partials. A last sweep writes the outputs that have an element for each column.

use wavefuse_ir::{Target, TensorType};

use super::columns::Columns;
use super::config::{Reading, ReduceConfig};
use super::partial::Reduction;
use super::pieces::{
    is_written_early, is_written_last, last_level, request, request_shared_by_rows, write_pieces,
};
use super::rows::Rows;
use super::tile::{self, Tile};
use crate::formula::{Fused, Write};
use crate::kernel::Statement;
use crate::schedule::strided_loop::Piece;
use crate::schedule::{Launch, WORKGROUP_LANES, Writer};

/// The kernel in which each team takes whole rows.
pub fn whole_rows(fused: &Fused, target: &'static Target, config: &ReduceConfig) -> Launch {
    writer_for(fused, target, config, &[]).launch([&config.workgroups()], |writer, [workgroup]| {
        let mut rows = Rows::new(writer, config, &workgroup);
        let columns = match config.reading {
            Reading::Streamed => rows.stream(writer, None),
            _ => rows.hold(writer),
        };
        let mut tile = None;
        if let (true, Columns::Held { vectors, .. }) = (config.is_tiled, &columns) {
            let count = &rows.team.teams * config.turns;
            tile.insert(Tile::new(writer, config, &workgroup * &count, &count))
                .read(writer, &rows.rows, vectors);
        }
        // Where no output waits, an early one may overwrite an input, and so must follow the sweep.
        let has_last_outputs = fused.writes.iter().any(|write| is_written_last(fused, write));
        let writes_early = config.reading == Reading::Streamed || has_last_outputs && !config.is_tiled;
        if let Columns::Held { vectors, leftovers } = &columns {
            begin_held(writer, &rows, [vectors, leftovers], writes_early);
        }
        for level in 1..=last_level(fused) {
            let partials = rows.sweep(writer, &columns, level);
            rows.settle(writer, level, partials);
        }
        rows.write_per_row(writer, None);
        if let (Some(tile), Columns::Held { vectors, .. }) = (&tile, &columns) {
            tile.write(writer, &rows.rows, vectors);
        }
        let is_left = |write: &Write| match writes_early {
            true => is_written_last(fused, write),
            false => !(write.is_per_row || config.is_tiled && tile::is_tiled(fused, write)),
        };
        rows.write_per_column(writer, &columns, is_left, target.has_lanes());
    })
}

/// Starts the loads of the pieces that a lane holds. It may then write the outputs that wait for no reduction, which
/// frees their registers.
fn begin_held(
    writer: &mut Writer<'_>,
    rows: &Rows<'_>,
    [vectors, leftovers]: [&[Piece]; 2],
    writes_early: bool,
) {
    let (fused, target, pieces) = (writer.fused, writer.code.target(), [vectors, leftovers].concat());
    let first_level = rows.reductions.iter().filter(|reduction| reduction.level == 1);
    let sources = Vec::from_iter(first_level.map(|reduction| reduction.source));
    for row in &rows.rows {
        request(writer, &sources, row, &pieces);
    }
    // A back end that leaves loads in their place would wait for all the pieces before it works on one, and would ask
    // for a norm's gain only after the last barrier.
    let needs_boundaries = target.has_lanes() && !target.paces_loads();
    let is_early = |write: &Write| is_written_early(fused, write);
    if writes_early && fused.writes.iter().any(is_early) {
        for row in &rows.rows {
            for together in pieces.chunks(if needs_boundaries { 2 } else { usize::MAX }) {
                write_pieces(writer, is_early, row, together);
                if needs_boundaries {
                    writer.code.push(Statement::Boundary);
                }
            }
        }
    }
    if needs_boundaries {
        request_shared_by_rows(writer, &rows.rows[0], vectors);
        writer.code.push(Statement::Boundary);
    }
}

/// The writer of a kernel that sweeps rows by this configuration.
pub fn writer_for<'a>(
    fused: &'a Fused,
    target: &'static Target,
    config: &ReduceConfig,
    scratch: &[TensorType],
) -> Writer<'a> {
    let mut writer = Writer::new(fused, target, config.workgroup_lanes, scratch);
    writer.narrowed += usize::from(config.is_narrowed);
    // A deep workgroup across the rows is a small one, so it may take all the registers that a lane can have.
    if config.is_deep && config.workgroup_lanes <= WORKGROUP_LANES {
        writer.keep_loads_together(1);
    }
    if let Some(resident) = config.resident {
        writer.keep_loads_together(resident as u32);
    }
    // Non-temporal loads only pay in a kernel that writes little. Where as much is written as read, they cost time,
    // as they do with narrow vectors across the rows, where neighbouring workgroups share cache lines.
    let shares_lines = config.is_across && config.is_narrowed;
    if Reduction::is_one_pass(fused) && fused.writes.iter().all(|write| write.is_per_row) && !shares_lines {
        writer.mark_large_reads_non_temporal();
    }
    writer
}
