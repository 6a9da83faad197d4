//! Comparisons. A predicate is the set of relations for which it holds.

use super::Table;
use super::value::{Float, Half};

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

/// The names of each set, in the order of the four bits above.
const PREDICATES: [&str; 16] =
    ["f", "lt", "eq", "le", "gt", "lg ne", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "t tru"];

#[inline(always)]
fn holds<T: PartialOrd>(set: u32, a: T, b: T) -> bool {
    let relation = if a < b { LESS } else { UNORDERED };
    let relation = if a == b { EQUAL } else { relation };
    let relation = if a > b { GREATER } else { relation };
    set & relation != 0
}

pub fn rows(table: &mut Table) {
    for (set, predicates) in (0..).zip(PREDICATES) {
        let names: String =
            predicates.split(' ').map(|name| format!("v_cmp_{name}_# s_cmp_{name}_# ")).collect();
        for_types!(T in [u16, i16, u32, i32, u64, i64] {
            table.add(&names, move |a: T, b: T| holds(set, a, b));
        });
        for_types!(T in [Half, f32, f64] {
            table.add(&names, move |a: T, b: T| holds(set, a.wide(), b.wide()));
        });
    }
    for_types!(T in [Half, f32, f64] {
        table.add("v_cmp_class_#", |a: T, classes: u32| classes >> class(a) & 1 != 0);
    });
}

/// Signalling and quiet NaN, then from negative infinity to positive, by normal, denormal and zero.
#[inline(always)]
fn class<T: Float>(a: T) -> u32 {
    let value = a.wide();
    let magnitude = u32::from(value != 0.0) + u32::from(a.exponent() != 0) + u32::from(value.is_infinite());
    let number = if a.is_negative() { 5 - magnitude } else { 6 + magnitude };
    if value.is_nan() { u32::from(!a.is_signalling()) } else { number }
}
