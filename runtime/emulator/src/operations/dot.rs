//! Dot products of the elements packed in two words, plus an accumulator.
//!
//! Float products are summed in double precision and rounded once. The chips keep fewer bits on the way,
//! each family in its own manner, which the manuals do not specify.

use half::bf16;

use super::Table;
use super::value::{Float, Half, Immediate, Packed, Value, bit_field};

#[inline(always)]
fn float_dot<Element: Float, Sum: Float>(a: Packed, b: Packed, c: Sum) -> Sum {
    let element = |word: Packed, shift: u32| Element::decode(word.encode() >> shift).wide();
    Sum::narrow(element(a, 0) * element(b, 0) + element(a, 16) * element(b, 16) + c.wide())
}

#[inline(always)]
fn flush_pair<Element: Float>(word: Packed) -> Packed {
    let flushed = |shift: u32| Element::decode(word.encode() >> shift).flush().encode() << shift;
    Packed::decode(flushed(0) | flushed(16))
}

/// Bits 0 and 1 of `signs` say whether the elements of `a` and of `b` are signed.
#[inline(always)]
fn integer_dot<const BITS: u32>(a: Packed, b: Packed, signs: u32) -> i64 {
    let element = |word: Packed, index, sign| {
        i64::from(bit_field(word.0, index * BITS, BITS, signs & sign != 0) as i32)
    };
    (0..32 / BITS).map(|index| element(a, index, 1) * element(b, index, 2)).sum()
}

pub fn rows(table: &mut Table) {
    table.add("v_dot2_f32_f16 v_dot2c_f32_f16 v_dot2acc_f32_f16", float_dot::<Half, f32>);
    table.add("v_dot2_f32_bf16 v_dot2c_f32_bf16 v_dot2acc_f32_bf16", float_dot::<bf16, f32>);
    for_types!(T in [Half, bf16] {
        table.add(&format!("v_dot2_f32_{0}+flush v_dot2c_f32_{0}+flush v_dot2acc_f32_{0}+flush", T::SUFFIX), |a, b, c: f32| {
            float_dot::<T, f32>(flush_pair::<T>(a), flush_pair::<T>(b), c.flush()).flush()
        });
    });
    table.add("v_dot2_f16_f16", float_dot::<Half, Half>);
    table.add("v_dot2_bf16_bf16", float_dot::<bf16, bf16>);
    integers::<16>(table);
    integers::<8>(table);
    integers::<4>(table);
}

fn integers<const BITS: u32>(table: &mut Table) {
    let stem = format!("v_dot{}", 32 / BITS);
    for (clamp, min, max) in [("", i64::MIN, i64::MAX), ("+clamp", i32::MIN.into(), i32::MAX.into())] {
        let signed = move |a, b, c: i32, signs| {
            (integer_dot::<BITS>(a, b, signs) + i64::from(c)).max(min).min(max) as i32
        };
        table.add(&format!("{stem}_i32_i{BITS}{clamp} {stem}c_i32_i{BITS}{clamp}"), move |a, b, c| {
            signed(a, b, c, 3)
        });
        table.add(&format!("{stem}_i32_iu{BITS}{clamp}"), move |a, b, c, signs: Immediate| {
            signed(a, b, c, signs.0)
        });
    }
    for (clamp, max) in [("", i64::MAX), ("+clamp", u32::MAX.into())] {
        table.add(&format!("{stem}_u32_u{BITS}{clamp}"), move |a, b, c: u32| {
            (integer_dot::<BITS>(a, b, 0) + i64::from(c)).min(max) as u32
        });
    }
}
