//! What each arithmetic operation means for one lane, written once for all families and both units.
//!
//! A row of the table is some mnemonics and a closure. The closure's types tell the decoder the width
//! of each operand and what constants and modifiers mean for it. Its result is a value, a flag (a lane
//! mask or the scalar condition code), or both. Meanings are from the "Instructions" chapters of AMD's
//! manuals for Vega, CDNA 3 and 4, and RDNA 3.5 and 4.

/// Repeats table rows for several types.
macro_rules! for_types {
    ($name:ident in [$($type:ty),*] $rows:block) => {$({
        type $name = $type;
        $rows
    })*};
}

mod bits;
mod compare;
mod convert;
mod divide;
mod dot;
mod float;
mod integer;
pub mod value;

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::LazyLock;

use crate::simd::{self, Row, Width};
use value::{Kind, Value};

pub const MAX_SOURCES: usize = 4;

/// The low and high words of each source.
pub type Sources<'a> = [[&'a Row; 2]; MAX_SOURCES];

pub struct Results {
    pub words: [Row; 2],
    /// All ones or all zeros in each lane.
    pub flags: Row,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub sources: &'static [Kind],
    pub result: Option<Kind>,
    pub has_flag: bool,
    /// Whether denormals pass in and out whatever the wave's mode.
    pub keeps_denormals: bool,
    meaning: &'static dyn Meaning,
    is_vectorized: bool,
}

impl Operation {
    /// Finds a mnemonic that has no encoding suffix. The saturating form of `name` is `name+clamp`.
    pub fn named(name: &str) -> Option<Operation> {
        TABLE.operations.get(name).copied()
    }

    #[inline(always)]
    pub fn lane(&self, sources: &[u64; MAX_SOURCES]) -> (u64, bool) {
        self.meaning.lane(sources)
    }

    /// Computes every lane, active or not.
    #[inline(always)]
    pub fn rows(&self, sources: &Sources, results: &mut Results, width: Width) {
        if self.is_vectorized {
            // SAFETY: the field is `simd::is_supported()`.
            unsafe { self.meaning.rows(sources, results, width) }
        } else {
            self.rows_one_by_one(sources, results, width);
        }
    }

    #[cold]
    fn rows_one_by_one(&self, sources: &Sources, results: &mut Results, width: Width) {
        for lane in 0..width.lanes() {
            let (bits, flag) = self.lane(&sources.map(|source| gather(source, lane)));
            results.set(lane, bits, flag, Some(Kind::Bits64), true);
        }
    }
}

#[inline(always)]
pub fn gather([low, high]: [&Row; 2], lane: usize) -> u64 {
    u64::from(low[lane]) | u64::from(high[lane]) << 32
}

impl Results {
    pub const ZERO: Results = Results { words: [Row::ZERO; 2], flags: Row::ZERO };

    #[inline(always)]
    fn set(&mut self, lane: usize, bits: u64, flag: bool, result: Option<Kind>, has_flag: bool) {
        if result.is_some() {
            self.words[0][lane] = bits as u32;
        }
        if result.is_some_and(Kind::is_wide) {
            self.words[1][lane] = (bits >> 32) as u32;
        }
        if has_flag {
            self.flags[lane] = if flag { !0 } else { 0 };
        }
    }
}

/// A closure, compiled for one lane and for a whole wave.
trait Meaning: Sync {
    fn lane(&self, sources: &[u64; MAX_SOURCES]) -> (u64, bool);

    /// # Safety
    /// [`simd::is_supported`] must hold.
    unsafe fn rows(&self, sources: &Sources, results: &mut Results, width: Width);
}

struct Compiled<F, Arguments>(F, PhantomData<fn(Arguments)>);

impl<F: Function<Arguments>, Arguments> Meaning for Compiled<F, Arguments> {
    fn lane(&self, sources: &[u64; MAX_SOURCES]) -> (u64, bool) {
        self.0.apply(|index| sources[index]).split()
    }

    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
    unsafe fn rows(&self, sources: &Sources, results: &mut Results, width: Width) {
        for lane in 0..width.lanes() {
            let (bits, flag) = self.0.apply(|index| gather(sources[index], lane)).split();
            results.set(lane, bits, flag, F::Output::RESULT, F::Output::HAS_FLAG);
        }
    }
}

/// What a closure returns.
trait Outcome {
    const RESULT: Option<Kind>;
    const HAS_FLAG: bool;
    fn split(self) -> (u64, bool);
}

impl<T: Value> Outcome for T {
    const RESULT: Option<Kind> = if Self::HAS_FLAG { None } else { Some(T::KIND) };
    const HAS_FLAG: bool = matches!(T::KIND, Kind::Flag);

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.encode(), self.encode() != 0)
    }
}

impl<T: Value> Outcome for (T, bool) {
    const RESULT: Option<Kind> = Some(T::KIND);
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn split(self) -> (u64, bool) {
        (self.0.encode(), self.1)
    }
}

/// A closure of one to four values.
trait Function<Arguments>: Sync + 'static {
    const SOURCES: &'static [Kind];
    /// The name of its first argument's type.
    const SUFFIX: &'static str;
    type Output: Outcome;
    fn apply(&self, source: impl Fn(usize) -> u64) -> Self::Output;
}

macro_rules! function {
    ($($type:ident $index:literal),*) => {
        impl<F, R: Outcome, $($type: Value),*> Function<($($type,)*)> for F
        where
            F: Fn($($type),*) -> R + Sync + 'static,
        {
            const SOURCES: &'static [Kind] = &[$($type::KIND),*];
            const SUFFIX: &'static str = A::SUFFIX;
            type Output = R;

            #[inline(always)]
            fn apply(&self, source: impl Fn(usize) -> u64) -> R {
                self($($type::decode(source($index))),*)
            }
        }
    };
}

function!(A 0);
function!(A 0, B 1);
function!(A 0, B 1, C 2);
function!(A 0, B 1, C 2, D 3);

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    let groups =
        [bits::rows, compare::rows, convert::rows, divide::rows, dot::rows, float::rows, integer::rows];
    groups.iter().for_each(|rows| rows(&mut table));
    table
});

#[derive(Default)]
struct Table {
    operations: HashMap<String, Operation>,
}

impl Table {
    /// Adds a row. `names` are parted by spaces, and `#` in one stands for the first argument's type,
    /// as in `u32`, and `%` for its width, as in `32`.
    fn add<F: Function<Arguments>, Arguments: 'static>(&mut self, names: &str, function: F) {
        let operation = Operation {
            sources: F::SOURCES,
            result: F::Output::RESULT,
            has_flag: F::Output::HAS_FLAG,
            keeps_denormals: false,
            meaning: Box::leak(Box::new(Compiled(function, PhantomData))),
            is_vectorized: simd::is_supported(),
        };
        self.insert(names, F::SUFFIX, operation);
    }

    #[inline(never)]
    fn insert(&mut self, names: &str, suffix: &str, operation: Operation) {
        for name in names.split_whitespace() {
            let name = name.replace('#', suffix).replace('%', suffix.trim_start_matches(char::is_alphabetic));
            let keeps_denormals = KEEP_DENORMALS.iter().any(|prefix| name.starts_with(prefix));
            let earlier = self.operations.insert(name.clone(), Operation { keeps_denormals, ..operation });
            assert!(earlier.is_none(), "`{name}` has two meanings");
        }
    }
}

const KEEP_DENORMALS: [&str; 3] = ["v_cmp_class_", "v_div_fmas_", "v_dot"];

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts without AVX2 take the second path. Which NaN comes out is up to the host's compiler.
    #[test]
    fn every_operation_gives_the_same_by_rows_and_lane_by_lane() {
        let edges = [0, 1, 31, 0x3c00_bc00, 0x3f80_0000, 0x4009_21fb, 0x7f7f_7bff, 0x7ff0_0000, 1 << 31, !0];
        let rows: [Row; 8] = std::array::from_fn(|row| {
            Row(std::array::from_fn(|lane| {
                edges[(lane * (2 * row + 1) + lane / edges.len() * row) % edges.len()]
            }))
        });
        let sources: Sources = std::array::from_fn(|source| [&rows[2 * source], &rows[2 * source + 1]]);
        for (name, operation) in &TABLE.operations {
            let [mut by_rows, mut by_lanes] = [Results::ZERO; 2];
            operation.rows(&sources, &mut by_rows, Width::WAVE64);
            operation.rows_one_by_one(&sources, &mut by_lanes, Width::WAVE64);
            let outcome = |results: &Results, lane| {
                let bits = gather(results.words.each_ref(), lane);
                let value = operation.result.map(|kind| match kind {
                    Kind::Bf16 if half::bf16::decode(bits).is_nan() => u64::MAX,
                    _ if kind.is_float() => {
                        kind.map_float(bits, |real| if real.is_nan() { f64::NAN } else { real })
                    }
                    _ => bits,
                });
                (value, operation.has_flag && results.flags[lane] != 0)
            };
            (0..64).for_each(|lane| {
                assert_eq!(outcome(&by_rows, lane), outcome(&by_lanes, lane), "{name}, lane {lane}")
            });
        }
    }
}
