//! The lanes that share a row, whose number is fixed or follows the row's length.
//!
//! A lane can only keep its part of a row in registers if it has a fixed number of pieces. For a row of symbolic
//! length it is therefore the team that grows, by an argument of the launch. So one kernel holds rows of any length
//! up to a limit, and at least half of its lanes' pieces exist.

use wavefuse_ir::{DType, Expr, ReduceOp};

use super::config::ReduceConfig;
use super::lines::LineTeam;
use crate::kernel::{Binary, Value};
use crate::schedule::Writer;
use crate::schedule::combine::Team;
use crate::schedule::index::vector_at;

/// A lane's team.
pub struct RowTeam {
    /// The lane's position in its team, and the team's in the workgroup.
    pub member: Expr,
    pub number: Expr,
    /// The lanes in a team, and the teams in a workgroup.
    pub lanes: Expr,
    pub teams: Expr,
    kind: Kind,
    workgroup_lanes: i64,
}

enum Kind {
    Fixed(Team),
    /// Only a run knows its size. This has the base-2 logarithm of that, and the most that it can be.
    Sized {
        bits: Expr,
        most: i64,
    },
    OverLines(LineTeam),
}

impl RowTeam {
    pub fn new(writer: &mut Writer<'_>, config: &ReduceConfig) -> Self {
        let (workgroup_lanes, lanes, teams) =
            (config.workgroup_lanes, config.streaming_lanes(), config.teams());
        if let Some(lines) = &config.lines {
            let team = LineTeam::new(writer, lines);
            let (member, number) = (team.member.clone(), team.number.clone());
            return Self { member, number, lanes, teams, kind: Kind::OverLines(team), workgroup_lanes };
        }
        let Some(size) = &config.team_size else {
            let team = Team::new(config.team_lanes, config.team_stride, workgroup_lanes);
            let (member, number) = (team.member(&writer.lane), team.number(&writer.lane));
            return Self { member, number, lanes, teams, kind: Kind::Fixed(team), workgroup_lanes };
        };
        let (bits, lanes) = (size.bits(), writer.named(&size.lanes(), &(config.team_lanes + 1).into()));
        // Written as a multiple of the fewest teams, a workgroup's first row is seen to be aligned.
        let (fewest, most) = (workgroup_lanes / config.team_lanes, workgroup_lanes / size.least);
        let teams = writer.named(&(teams / fewest), &(most / fewest + 1).into()) * fewest;
        let member = lane_with(writer, Binary::And, &(&lanes - 1), config.team_lanes);
        let number = lane_with(writer, Binary::ShiftRight, &bits, most);
        Self {
            member,
            number,
            lanes,
            teams,
            kind: Kind::Sized { bits, most: config.team_lanes },
            workgroup_lanes,
        }
    }

    /// The condition that the lane belongs to a team.
    pub fn is_busy(&self) -> Option<Value> {
        if let Kind::OverLines(team) = &self.kind { team.is_busy } else { None }
    }

    /// The team's total of each of several partial results. The whole workgroup must get here.
    pub fn combine_each(&mut self, writer: &mut Writer<'_>, partials: &[(ReduceOp, Value)]) -> Vec<Value> {
        let (bits, most) = match &mut self.kind {
            Kind::Fixed(team) => return team.combine_each(writer, partials),
            Kind::OverLines(team) => return team.combine_each(writer, partials),
            Kind::Sized { bits, most } => (&bits.clone(), *most),
        };
        let wave = writer.wave_width();
        let in_wave = |&(op, partial): &(ReduceOp, Value)| shuffle(writer, op, partial, most.min(wave), bits);
        let in_waves = Vec::from_iter(partials.iter().map(in_wave));
        if most <= wave || partials.is_empty() {
            return in_waves;
        }

        let wave_bits = bits - i64::from(wave.ilog2());
        let has_several_waves = writer.is_below(&0.into(), &wave_bits);
        if has_several_waves.is_some() {
            writer.code.begin_if();
        }
        let ops = partials.iter().map(|&(op, _)| op);
        let totals = self.between_waves(writer, &Vec::from_iter(ops.zip(in_waves.clone())), &wave_bits);
        match has_several_waves {
            Some(condition) => {
                writer.code.end_if(condition, &Vec::from_iter(totals.into_iter().zip(in_waves)))
            }
            None => totals,
        }
    }

    /// Each wave stores its totals to shared memory. Its lanes then read those of the team's `2^wave_bits` waves in
    /// turn, and combine them.
    fn between_waves(
        &self,
        writer: &mut Writer<'_>,
        totals: &[(ReduceOp, Value)],
        wave_bits: &Expr,
    ) -> Vec<Value> {
        let (wave, lane) = (i64::from(writer.code.target().wave_width), writer.lane.clone());
        let (waves, most_waves) = (self.workgroup_lanes / wave, self.lanes.high() / wave);
        let mut arrays = Vec::new();
        for &(_, total) in totals {
            let ty = writer.code.type_of(total);
            arrays.push((writer.code.shared(ty.dtype, waves as usize * ty.width), ty.width as i64));
        }
        let is_first = writer.is_below(&(&lane % wave), &1.into());
        writer.when(is_first, |writer| {
            for (&(_, total), &(array, width)) in totals.iter().zip(&arrays) {
                writer.store(array, &vector_at(&(&lane / wave), width), total);
            }
        });
        writer.code.barrier();
        let first_wave = (&lane - &self.member) / wave;
        let turn = lane_with(writer, Binary::And, &(&self.lanes / wave - 1), most_waves);
        let slot = writer.named(&(first_wave + turn), &waves.into());
        let total = |(&(op, _), (array, width)): (&(ReduceOp, Value), _)| {
            let part = writer.load(array, &vector_at(&slot, width));
            shuffle(writer, op, part, most_waves, wave_bits)
        };
        totals.iter().zip(arrays).map(total).collect()
    }
}

/// An operator on the lane's position and an operand, whose result is below `bound`.
fn lane_with(writer: &mut Writer<'_>, op: Binary, operand: &Expr, bound: i64) -> Expr {
    let [lane, operand] = [&writer.lane.clone(), operand].map(|expr| {
        let value = writer.index(expr);
        writer.code.convert(value, DType::I32)
    });
    let result = writer.code.binary(op, lane, operand);
    writer.bind(result, &bound.into())
}

/// Combines over each `2^bits` neighbouring lanes, but at most `most`, by a butterfly of shuffles.
fn shuffle(writer: &mut Writer<'_>, op: ReduceOp, value: Value, most: i64, bits: &Expr) -> Value {
    (0..most.ilog2()).fold(value, |value, bit| {
        let others = writer.code.shuffle_xor(value, 1 << bit);
        let both = writer.combine_all(op, &[value, others]);
        let is_in_team = writer.is_below(&i64::from(bit).into(), bits);
        is_in_team.map_or(both, |is_in_team| writer.code.select(is_in_team, both, value))
    })
}
