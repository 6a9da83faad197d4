//! The *tile* of a scan: the columns of a few rows that a workgroup has in shared memory at one time.
//!
//! Lanes load and store it in the order of memory, so their accesses are coalesced whatever the rows' length and
//! direction. In between, each lane scans a run of neighbouring columns. This shows the lane that takes each element,
//! for two teams of two lanes with runs of three:
//!
//! ```text
//!          loaded along the rows    loaded across them    scanned
//! row 0    0 1 0 1 0 1              0 2 0 2 0 2           0 0 0 1 1 1
//! row 1    2 3 2 3 2 3              1 3 1 3 1 3           2 2 2 3 3 3
//! ```

use wavefuse_ir::Expr;

use super::team::ScanTeam;
use crate::formula::{COLUMN, ROW};
use crate::kernel::Value;
use crate::schedule::Writer;
use crate::schedule::evaluate::point;
use crate::schedule::team_size::TeamSize;

/// The lanes of a workgroup. Its tile is then about half of the least shared memory that a chip has.
pub const WORKGROUP_LANES: i64 = 512;

/// Which elements of a tile neighbouring lanes load.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Those of neighbouring rows.
    Across,
    /// Each wave goes along the stretch of a row that it will scan.
    Along,
    /// The whole workgroup takes one row after another, as a team would be too small to fill a cache line.
    ShortRows,
}

/// The shape of a kernel's tiles.
pub struct Tiling {
    pub order: Order,
    /// The elements that each lane has.
    pub run: i64,
    pub team: TeamSize,
}

impl Tiling {
    pub fn rows(&self) -> Expr {
        Expr::from(WORKGROUP_LANES) / self.team.lanes()
    }

    pub fn columns(&self) -> Expr {
        self.team.lanes() * self.run
    }

    /// The length of a tile's array, which has a gap after each run and each row.
    pub fn slots(&self) -> usize {
        (WORKGROUP_LANES * (self.run + 1) + WORKGROUP_LANES / self.team.least) as usize
    }
}

/// An element of a tile.
pub struct Element {
    /// Its point of the domain. If it does not exist, that is some other element's.
    pub at: Vec<Expr>,
    pub exists: Option<Value>,
    /// Its place in the tile's array.
    pub slot: Expr,
}

/// A lane's share of the tiles of one workgroup.
pub struct Tile<'t> {
    tiling: &'t Tiling,
    pub team: ScanTeam,
    /// The lane's position if all are ordered by the row that they load, as they are by the row that they scan.
    pub loader: Expr,
    first_row: Expr,
    /// The row and column in the tile of the first element that the lane loads, and the step to each next one.
    first: [Expr; 2],
    step: [Expr; 2],
}

impl<'t> Tile<'t> {
    pub fn new(writer: &mut Writer<'_>, tiling: &'t Tiling, workgroup: &Expr) -> Self {
        let (size, least) = (tiling.team.lanes(), tiling.team.least);
        let [number, member] = divide_lane(writer, &size);
        // Written as a multiple of the least size, it is seen to be a whole number of runs.
        let lanes = name(writer, &(&size / least)) * least;
        let mut loader = writer.lane.clone();
        let (first, step) = match tiling.order {
            Order::Across => {
                let [column, row] = divide_lane(writer, &tiling.rows());
                loader = &row * &lanes + &column;
                match lanes.as_constant() {
                    Some(_) => ([row, column], [0.into(), lanes.clone()]),
                    // A step that only a run knows would take two registers for each element.
                    None => ([row, column * tiling.run], [0.into(), 1.into()]),
                }
            }
            Order::Along => {
                let column = &member / least * least * tiling.run + &member % least;
                ([number.clone(), column], [0.into(), least.into()])
            }
            Order::ShortRows => {
                let rows_at_once = name(writer, &(Expr::from(WORKGROUP_LANES) / tiling.columns()));
                (divide_lane(writer, &tiling.columns()), [rows_at_once, 0.into()])
            }
        };
        let first_row = workgroup * tiling.rows();
        Self { tiling, team: ScanTeam { lanes, member, number }, loader, first_row, first, step }
    }

    /// The row that the lane's team scans, and the condition that it exists. If not, it is the last.
    pub fn scanned_row(&self, writer: &mut Writer<'_>) -> (Expr, Option<Value>) {
        writer.clamp(&(&self.first_row + &self.team.number), &writer.fused.extents[ROW])
    }

    /// What the lane loads and stores of the tile that begins at the column `start`. Those from `end` on do not exist.
    pub fn elements(&self, writer: &mut Writer<'_>, [start, end]: [&Expr; 2]) -> Vec<Element> {
        let (extents, mut elements) = (&writer.fused.extents, Vec::new());
        let mut row = writer.clamp(&(&self.first_row + &self.first[0]), &extents[ROW]);
        let column_at = |writer: &mut Writer<'_>, in_tile: &Expr| {
            let column = start + in_tile;
            match writer.is_below(&column, end) {
                None => (column, None),
                exists => (writer.named(&column.minimum(end - 1), &extents[COLUMN]), exists),
            }
        };
        let mut column = column_at(writer, &self.first[1]);
        for turn in 0..self.tiling.run {
            let in_tile = [0, 1].map(|axis| &self.first[axis] + &self.step[axis] * turn);
            if turn > 0
                && (in_tile[0].low() >= extents[ROW].high() || in_tile[1].low() >= extents[COLUMN].high())
            {
                break;
            }
            match self.tiling.order {
                _ if turn == 0 => {}
                Order::ShortRows => row = writer.clamp(&(&self.first_row + &in_tile[0]), &extents[ROW]),
                Order::Across | Order::Along => column = column_at(writer, &in_tile[1]),
            }
            let (at, exists) = (point([(ROW, &row.0), (COLUMN, &column.0)]), writer.both(row.1, column.1));
            elements.push(Element { at, exists, slot: self.slot(&in_tile) });
        }
        elements
    }

    /// The places in the tile's array of the run that the lane scans.
    pub fn run(&self) -> Vec<Expr> {
        let first = self.slot(&[self.team.number.clone(), &self.team.member * self.tiling.run]);
        (0..self.tiling.run).map(|step| &first + step).collect()
    }

    /// The gaps after each run and each row put the elements that a wave takes at once into different banks.
    fn slot(&self, [row, column]: &[Expr; 2]) -> Expr {
        let run = self.tiling.run;
        let is_gap_needed = self.tiling.order == Order::Across && self.team.lanes != 1.into();
        let row_length = &self.team.lanes * (run + 1) + i64::from(is_gap_needed);
        row * row_length + column + column / run
    }
}

/// A variable for a number that the host works out, which keeps the expressions that use it small.
fn name(writer: &mut Writer<'_>, number: &Expr) -> Expr {
    match number.as_constant() {
        Some(_) => number.clone(),
        None => writer.named(&(number - 1), &number.high().into()) + 1,
    }
}

/// The quotient and the remainder of the lane's position.
fn divide_lane(writer: &mut Writer<'_>, divisor: &Expr) -> [Expr; 2] {
    [&writer.lane / divisor, &writer.lane % divisor].map(|part| match divisor.as_constant() {
        Some(_) => part,
        None => writer.named(&part, &(part.high() + 1).into()),
    })
}
