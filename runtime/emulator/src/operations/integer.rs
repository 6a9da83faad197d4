//! Integer arithmetic. A flag is the carry, or for the scalar unit's signed sums the overflow.

use super::Table;

fn unsigned24(word: u32) -> u64 {
    u64::from(word & 0xff_ffff)
}

fn signed24(word: i32) -> i64 {
    i64::from(word << 8 >> 8)
}

pub fn rows(table: &mut Table) {
    sums(table);
    products(table);
    extremes(table);
}

fn sums(table: &mut Table) {
    for_types!(T in [u16, u32] {
        table.add("v_add_# v_add_i% v_add_nc_# v_add_nc_i% atomic_add_#", T::wrapping_add);
        table.add("v_sub_# v_sub_i% v_sub_nc_# v_sub_nc_i% atomic_sub_#", T::wrapping_sub);
    });
    table.add("s_add_nc_u64 atomic_add_u64", u64::wrapping_add);
    table.add("s_sub_nc_u64 atomic_sub_u64", u64::wrapping_sub);
    for_types!(T in [u16, i16, u32, i32] {
        table.add("v_add_#+clamp v_add_nc_#+clamp", T::saturating_add);
        table.add("v_sub_#+clamp v_sub_nc_#+clamp", T::saturating_sub);
    });
    table.add("v_add_co_u32 s_add_u32 s_add_co_u32", |a: u32, b: u32| (a.wrapping_add(b), a > !b));
    table.add("v_sub_co_u32 s_sub_u32 s_sub_co_u32", |a: u32, b: u32| (a.wrapping_sub(b), a < b));
    table.add("v_add_co_u32+clamp", |a: u32, b: u32| (a.saturating_add(b), a > !b));
    table.add("v_sub_co_u32+clamp", |a: u32, b: u32| (a.saturating_sub(b), a < b));
    table.add("v_addc_co_u32 v_add_co_ci_u32 s_addc_u32 s_add_co_ci_u32", |a: u32, b: u32, carry: bool| {
        (a.wrapping_add(b).wrapping_add(carry.into()), (a > !b) | carry & (a == !b))
    });
    table.add("v_subb_co_u32 v_sub_co_ci_u32 s_subb_u32 s_sub_co_ci_u32", |a: u32, b: u32, borrow: bool| {
        (a.wrapping_sub(b).wrapping_sub(borrow.into()), (a < b) | borrow & (a == b))
    });
    table.add("s_add_i32 s_add_co_i32", i32::overflowing_add);
    table.add("s_sub_i32 s_sub_co_i32", i32::overflowing_sub);
    table.add("s_abs_i32", i32::wrapping_abs);
    table.add("s_absdiff_i32", |a: i32, b: i32| a.wrapping_sub(b).wrapping_abs());
    table.add("v_add3_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c));
    table.add("v_xad_u32", |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c));
    table.add("v_sad_u32", |a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c));
    table.add("v_sad_u16", |a: u32, b: u32, c: u32| sum_of_differences(a, b, 16).wrapping_add(c));
    table.add("v_sad_u8", |a: u32, b: u32, c: u32| sum_of_differences(a, b, 8).wrapping_add(c));
    table.add("v_add_lshl_u32", |a: u32, b: u32, count: u32| a.wrapping_add(b).wrapping_shl(count));
    table.add("v_lshl_add_u32", |a: u32, count: u32, c: u32| a.wrapping_shl(count).wrapping_add(c));
    // Counts above 4 act as 0 (CDNA 3, V_LSHL_ADD_U64).
    table.add("v_lshl_add_u64", |a: u64, count: u32, c: u64| {
        (if count & 7 <= 4 { a << (count & 7) } else { a }).wrapping_add(c)
    });
    for count in 1..=4 {
        table.add(&format!("s_lshl{count}_add_u32"), move |a: u32, b: u32| {
            let sum = (u64::from(a) << count) + u64::from(b);
            (sum as u32, sum >> 32 != 0)
        });
    }
    table.add("atomic_inc_u32", |old: u32, limit: u32| if old >= limit { 0 } else { old + 1 });
    table.add("atomic_dec_u32", |old: u32, limit: u32| if old == 0 || old > limit { limit } else { old - 1 });
}

fn sum_of_differences(a: u32, b: u32, bits: usize) -> u32 {
    let mask = (1 << bits) - 1;
    (0..32).step_by(bits).map(|shift| (a >> shift & mask).abs_diff(b >> shift & mask)).sum()
}

fn products(table: &mut Table) {
    for_types!(T in [u16, u32, u64] {
        table.add("v_mul_lo_# s_mul_i% s_mul_#", T::wrapping_mul);
    });
    table.add("v_mul_hi_u32 s_mul_hi_u32", |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32);
    table.add("v_mul_hi_i32 s_mul_hi_i32", |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32);
    table.add("v_mul_u32_u24", |a: u32, b: u32| (unsigned24(a) * unsigned24(b)) as u32);
    table.add("v_mul_i32_i24", |a: i32, b: i32| (signed24(a) * signed24(b)) as i32);
    table.add("v_mul_hi_u32_u24", |a: u32, b: u32| ((unsigned24(a) * unsigned24(b)) >> 32) as u32);
    table.add("v_mul_hi_i32_i24", |a: i32, b: i32| ((signed24(a) * signed24(b)) >> 32) as i32);
    table.add("v_mad_u32_u24", |a: u32, b: u32, c: u32| {
        c.wrapping_add((unsigned24(a) * unsigned24(b)) as u32)
    });
    table.add("v_mad_i32_i24", |a: i32, b: i32, c: i32| c.wrapping_add((signed24(a) * signed24(b)) as i32));
    table.add("v_mad_u16 v_mad_i16", |a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c));
    for_types!(T in [u16, i16] {
        table.add("v_mad_#+clamp", |a: T, b: T, c: T| {
            (i64::from(a) * i64::from(b) + i64::from(c)).clamp(T::MIN.into(), T::MAX.into()) as T
        });
    });
    table.add("v_mad_u32_u16", |a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b)));
    table.add("v_mad_i32_i16", |a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b)));
    table.add("v_mad_u64_u32 v_mad_co_u64_u32", |a: u32, b: u32, c: u64| {
        let product = u64::from(a) * u64::from(b);
        (product.wrapping_add(c), product > !c)
    });
    // The flag is bit 64 of the signed sum.
    table.add("v_mad_i64_i32 v_mad_co_i64_i32", |a: i32, b: i32, c: i64| {
        let (sum, overflows) = (i64::from(a) * i64::from(b)).overflowing_add(c);
        (sum, (sum < 0) != overflows)
    });
}

fn extremes(table: &mut Table) {
    for_types!(T in [u16, i16, u32, i32, u64, i64] {
        table.add("v_min_# atomic_min_#", <T as Ord>::min);
        table.add("v_max_# atomic_max_#", <T as Ord>::max);
    });
    for_types!(T in [u16, i16, u32, i32] {
        table.add("v_min3_#", |a: T, b: T, c: T| a.min(b).min(c));
        table.add("v_max3_#", |a: T, b: T, c: T| a.max(b).max(c));
        table.add("v_med3_#", |a: T, b: T, c: T| a.min(b).max(a.max(b).min(c)));
    });
    for_types!(T in [u32, i32] {
        table.add("v_minmax_#", |a: T, b: T, c: T| a.min(b).max(c));
        table.add("v_maxmin_#", |a: T, b: T, c: T| a.max(b).min(c));
        table.add("s_min_#", |a: T, b: T| (a.min(b), a < b));
        table.add("s_max_#", |a: T, b: T| (a.max(b), a >= b));
    });
}
