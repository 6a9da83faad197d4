//! Moves, logic, shifts and bit fields. A shift's count is taken modulo the width.

use super::Table;
use super::value::{Immediate, Lane, Value};

pub fn rows(table: &mut Table) {
    logic(table);
    shifts(table);
    counts(table);
    fields(table);
}

fn logic(table: &mut Table) {
    for_types!(T in [u16, u32, u64] {
        table.add("v_mov_b% s_mov_b% v_accvgpr_mov_b% v_accvgpr_read_b% v_accvgpr_write_b%", |a: T| a);
        table.add("v_not_b% s_not_b%", |a: T| !a);
        table.add("v_and_b% s_and_b% atomic_and_b%", |a: T, b: T| a & b);
        table.add("v_or_b% s_or_b% atomic_or_b%", |a: T, b: T| a | b);
        table.add("v_xor_b% s_xor_b% atomic_xor_b%", |a: T, b: T| a ^ b);
        table.add("v_cndmask_b%", |a: T, b: T, condition: bool| if condition { b } else { a });
    });
    for_types!(T in [u32, u64] {
        table.add("v_xnor_b% s_xnor_b%", |a: T, b: T| !(a ^ b));
        table.add("s_nand_b%", |a: T, b: T| !(a & b));
        table.add("s_nor_b%", |a: T, b: T| !(a | b));
        table.add("s_andn1_b% s_and_not0_b%", |a: T, b: T| !a & b);
        table.add("s_andn2_b% s_and_not1_b%", |a: T, b: T| a & !b);
        table.add("s_orn1_b% s_or_not0_b%", |a: T, b: T| !a | b);
        table.add("s_orn2_b% s_or_not1_b%", |a: T, b: T| a | !b);
        table.add("s_cselect_b% s_cmov_b%", |a: T, b: T, condition: bool| if condition { a } else { b });
        table.add("atomic_swap_b%", |_: T, new: T| new);
        table.add("atomic_cmpswap_b%", |old: T, new: T, expected: T| if old == expected { new } else { old });
    });
    table.add("v_or3_b32", |a: u32, b: u32, c: u32| a | b | c);
    table.add("v_xor3_b32", |a: u32, b: u32, c: u32| a ^ b ^ c);
    table.add("v_and_or_b32", |a: u32, b: u32, c: u32| a & b | c);
    table.add("v_bfi_b32", |mask: u32, a: u32, b: u32| a & mask | b & !mask);
    for_types!(T in [u16, u32] {
        table.add("v_bitop3_b%", |a: T, b: T, c: T, truth: Immediate| {
            let literal = |value: T, is_plain: u32| if is_plain != 0 { value } else { !value };
            let term = |row: u32| literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1);
            (0..8).fold(0, |sum: T, row| sum | term(row) & literal(!0, truth.0 >> row & 1))
        });
    });
}

fn shifts(table: &mut Table) {
    table.add("v_lshl_b16", |a: u16, count: u16| a.wrapping_shl(count.into()));
    table.add("v_lshr_b16", |a: u16, count: u16| a.wrapping_shr(count.into()));
    table.add("v_ashr_i16", |a: i16, count: u16| a.wrapping_shr(count.into()));
    for_types!(T in [u32, u64] {
        table.add("v_lshl_b% s_lshl_b%", T::wrapping_shl);
        table.add("v_lshr_b% s_lshr_b%", T::wrapping_shr);
    });
    for_types!(T in [i32, i64] {
        table.add("v_ashr_# s_ashr_#", T::wrapping_shr);
    });
    table.add("v_lshl_or_b32", |a: u32, count: u32, c: u32| a.wrapping_shl(count) | c);
    table.add("v_alignbit_b32", |high: u32, low: u32, count: u32| (join(high, low) >> (count & 31)) as u32);
    table.add("v_alignbyte_b32", |high: u32, low: u32, count: u32| {
        (join(high, low) >> (8 * (count & 3))) as u32
    });
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn counts(table: &mut Table) {
    // A search that finds nothing gives -1.
    for_types!(T in [u32, u64] {
        let found = |position: u32| if position == T::BITS { !0 } else { position };
        table.add("v_ffbh_# v_clz_i32_# s_flbit_i32_b% s_clz_i32_#", move |a: T| found(a.leading_zeros()));
        table.add("v_ffbl_b% v_ctz_i32_b% s_ff1_i32_b% s_ctz_i32_b%", move |a: T| found(a.trailing_zeros()));
        table.add("s_ff0_i32_b%", move |a: T| found(a.trailing_ones()));
        table.add("s_bcnt1_i32_b%", T::count_ones);
        table.add("s_bcnt0_i32_b%", T::count_zeros);
        table.add("v_bfrev_b% s_brev_b%", T::reverse_bits);
    });
    let sign_bits =
        |a: i64, width: u32| if a == a >> 63 { !0 } else { (a ^ a >> 63).leading_zeros() + width - 64 };
    table.add("v_ffbh_i32 v_cls_i32 s_flbit_i32 s_cls_i32", move |a: i32| sign_bits(a.into(), 32));
    table.add("s_flbit_i32_i64 s_cls_i32_i64", move |a: i64| sign_bits(a, 64));
    table.add("v_bcnt_u32_b32", |a: u32, b: u32| b.wrapping_add(a.count_ones()));
    let below = |lane: Lane| (1u64 << (lane.0 & 63)) - 1;
    table.add("v_mbcnt_lo_u32_b32", move |mask: u32, b: u32, lane: Lane| {
        b.wrapping_add((mask & below(lane) as u32).count_ones())
    });
    table.add("v_mbcnt_hi_u32_b32", move |mask: u32, b: u32, lane: Lane| {
        b.wrapping_add((mask & (below(lane) >> 32) as u32).count_ones())
    });
}

fn fields(table: &mut Table) {
    for_types!(T in [u32, i32, u64, i64] {
        let extract = |a: T, offset: u32, count: u32| {
            let unused = T::BITS.saturating_sub(count);
            if count == 0 { 0 } else { a.wrapping_shr(offset).wrapping_shl(unused).wrapping_shr(unused) }
        };
        table.add("v_bfe_#", move |a: T, offset: u32, count: u32| extract(a, offset, count & 31));
        table.add("s_bfe_#", move |a: T, field: u32| extract(a, field, field >> 16 & 127));
    });
    for_types!(T in [u32, u64] {
        let bit = |position: u32| T::wrapping_shl(1, position);
        let named = |stem: &str| format!("{stem}_b{}", &T::SUFFIX[1..]);
        table.add(&format!("{} {}", named("v_bfm"), named("s_bfm")), move |count: u32, offset: u32| {
            (bit(count) - 1).wrapping_shl(offset)
        });
        table.add(&named("s_bitset0"), move |position: u32, old: T| old & !bit(position));
        table.add(&named("s_bitset1"), move |position: u32, old: T| old | bit(position));
        table.add("s_bitcmp0_b%", move |a: T, position: u32| a & bit(position) == 0);
        table.add("s_bitcmp1_b%", move |a: T, position: u32| a & bit(position) != 0);
    });
    table.add("s_sext_i32_i8", |a: i32| i32::from(a as i8));
    table.add("s_sext_i32_i16", |a: i32| i32::from(a as i16));
    for (halves, low, high) in [("ll", 0, 0), ("lh", 0, 16), ("hl", 16, 0), ("hh", 16, 16)] {
        table.add(&format!("s_pack_{halves}_b32_b16"), move |a: u32, b: u32| {
            a >> low & 0xffff | b >> high << 16
        });
    }
    table.add("v_perm_b32", |high: u32, low: u32, selectors: u32| {
        let byte =
            |position: u32| permuted_byte(high, low, selectors >> (8 * position) & 0xff) << (8 * position);
        byte(0) | byte(1) | byte(2) | byte(3)
    });
}

/// Selectors 0 to 7 pick a byte, 8 to 11 repeat the sign of a 16-bit half, 12 is zero and the rest 0xff.
#[inline(always)]
fn permuted_byte(high: u32, low: u32, selector: u32) -> u32 {
    let byte = (if selector & 4 != 0 { high } else { low }) >> (8 * (selector & 3)) & 0xff;
    let sign = (if selector & 2 != 0 { high } else { low }) >> (15 + 16 * (selector & 1)) & 1;
    let fill = if selector < 12 { sign } else { u32::from(selector > 12) };
    if selector < 8 { byte } else { fill * 0xff }
}
