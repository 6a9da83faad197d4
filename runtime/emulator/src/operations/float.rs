//! Float arithmetic, rounded to nearest.
//!
//! The hardware's approximations (reciprocal, roots, exponential, logarithm, sine and cosine) are
//! computed in double precision and rounded, so here they are more accurate than on a chip.

use std::f64::consts::TAU;

use super::Table;
use super::value::{Float, Half, power_of_two};

pub fn rows(table: &mut Table) {
    arithmetic(table);
    approximations(table);
    parts(table);
    extremes(table);
}

fn arithmetic(table: &mut Table) {
    for_types!(T in [Half, f32, f64] {
        table.add("v_add_# s_add_# atomic_add_#", |a: T, b: T| T::narrow(a.wide() + b.wide()));
        table.add("v_sub_# s_sub_#", |a: T, b: T| T::narrow(a.wide() - b.wide()));
        table.add("v_mul_# s_mul_#", |a: T, b: T| T::narrow(a.wide() * b.wide()));
        table.add("v_fma_# v_fmac_# v_fmaak_# v_fmamk_# s_fmac_# s_fmaak_# s_fmamk_# v_fma_mix_#", T::fma);
    });
    for_types!(T in [Half, f32] {
        table.add("v_mad_# v_mac_# v_madak_# v_madmk_# v_mad_mix_#", multiply_then_add::<T>);
    });
    table.add("v_fma_mixlo_f16 v_fma_mixhi_f16", |a: f32, b: f32, c: f32| Half::narrow(a.fma(b, c).wide()));
    table.add("v_mad_mixlo_f16 v_mad_mixhi_f16", |a: f32, b: f32, c: f32| {
        Half::narrow(multiply_then_add(a, b, c).wide())
    });
    // In these, zero times anything is zero.
    table.add(
        "v_mul_legacy_f32 v_mul_dx9_zero_f32",
        |a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b },
    );
    table.add(
        "v_fma_dx9_zero_f32 v_fmac_dx9_zero_f32",
        |a: f32, b: f32, c: f32| {
            if a == 0.0 || b == 0.0 { c } else { a.fma(b, c) }
        },
    );
}

/// The older multiply-add rounds twice, and knows no denormals.
#[inline(always)]
fn multiply_then_add<T: Float>(a: T, b: T, c: T) -> T {
    let product = T::narrow(a.flush().wide() * b.flush().wide()).flush();
    T::narrow(product.wide() + c.flush().wide()).flush()
}

fn approximations(table: &mut Table) {
    fn add(table: &mut Table, names: &str, function: impl Fn(f64) -> f64 + Copy + Sync + 'static) {
        table.add(names, move |a: Half| Half::narrow(function(a.wide())));
        // The single-precision forms flush denormals in every mode.
        table.add(names, move |a: f32| f32::narrow(function(a.flush().wide())).flush());
    }
    add(table, "v_rcp_# v_rcp_iflag_# v_s_rcp_#", f64::recip);
    add(table, "v_sqrt_# v_s_sqrt_#", f64::sqrt);
    add(table, "v_rsq_# v_s_rsq_#", |a| a.sqrt().recip());
    add(table, "v_exp_# v_s_exp_#", f64::exp2);
    add(table, "v_log_# v_s_log_#", f64::log2);
    table.add("v_rcp_f64", f64::recip);
    table.add("v_sqrt_f64", f64::sqrt);
    table.add("v_rsq_f64", |a: f64| a.sqrt().recip());
    // The angle is in turns.
    for_types!(T in [Half, f32] {
        table.add("v_sin_#", |a: T| T::narrow((a.wide() % 1.0 * TAU).sin()));
        table.add("v_cos_#", |a: T| T::narrow((a.wide() % 1.0 * TAU).cos()));
    });
}

fn parts(table: &mut Table) {
    for_types!(T in [Half, f32, f64] {
        table.add("v_floor_# s_floor_#", |a: T| T::narrow(a.wide().floor()));
        table.add("v_ceil_# s_ceil_#", |a: T| T::narrow(a.wide().ceil()));
        table.add("v_trunc_# s_trunc_#", |a: T| T::narrow(a.wide().trunc()));
        table.add("v_rndne_# s_rndne_#", |a: T| T::narrow(a.wide().round_ties_even()));
        table.add("v_fract_#", |a: T| {
            let below_one = 1.0 - power_of_two(-1 - T::FRACTION_BITS as i32);
            T::narrow((a.wide() - a.wide().floor()).clamp(0.0, below_one))
        });
        table.add("v_frexp_mant_#", |a: T| T::narrow(libm::frexp(a.wide()).0));
    });
    table.add("v_frexp_exp_i16_f16", |a: Half| libm::frexp(a.wide()).1 as i16);
    table.add("v_frexp_exp_i32_f32", |a: f32| libm::frexp(a.wide()).1);
    table.add("v_frexp_exp_i32_f64", |a: f64| libm::frexp(a).1);
    let scaled = |a: f64, exponent: i32| a * power_of_two(exponent.clamp(-512, 512));
    table.add("v_ldexp_f16", move |a: Half, exponent: i16| Half::narrow(scaled(a.wide(), exponent.into())));
    table.add("v_ldexp_f32", move |a: f32, exponent: i32| f32::narrow(scaled(a.wide(), exponent)));
    table.add("v_ldexp_f64", libm::ldexp);
}

/// How a minimum or maximum treats NaN.
mod nan {
    /// The other operand wins: IEEE 754-2019's `minimumNumber`.
    pub const LOSES: u8 = 0;
    /// Only a signalling one wins: the chips before gfx12, in IEEE mode.
    pub const SIGNALS: u8 = 1;
    /// IEEE 754-2019's `minimum`.
    pub const WINS: u8 = 2;
}

/// The greater or the lesser operand, where -0 is less than +0.
#[inline(always)]
fn extreme<T: Float, const NAN: u8>(a: T, b: T, greater: bool) -> T {
    let (x, y) = (a.wide(), b.wide());
    let wins =
        |value: T| NAN == nan::WINS && value.wide().is_nan() || NAN == nan::SIGNALS && value.is_signalling();
    let is_less = (x < y) | (x == y) & a.is_negative();
    let ordered = if y.is_nan() | !x.is_nan() & (is_less != greater) { a } else { b };
    let unless_b = if wins(b) { b.quiet() } else { ordered };
    if wins(a) | x.is_nan() & y.is_nan() { a.quiet() } else { unless_b }
}

fn extremes(table: &mut Table) {
    fn add<const NAN: u8>(table: &mut Table, min: &str, max: &str, tail: &str) {
        for_types!(T in [Half, f32, f64] {
            let names = |stem| format!("v_{stem}{tail}_# s_{stem}{tail}_# atomic_{stem}{tail}_#");
            table.add(&names(min), |a: T, b: T| extreme::<T, NAN>(a, b, false));
            table.add(&names(max), |a: T, b: T| extreme::<T, NAN>(a, b, true));
        });
        for_types!(T in [Half, f32] {
            let stems = [(min, "3", false, false), (max, "3", true, true), (min, max, false, true), (max, min, true, false)];
            for (head, rest, first, second) in stems {
                table.add(&format!("v_{head}{rest}{tail}_#"), move |a: T, b: T, c: T| {
                    extreme::<T, NAN>(extreme::<T, NAN>(a, b, first), c, second)
                });
            }
        });
    }
    add::<{ nan::LOSES }>(table, "min", "max", "_num");
    add::<{ nan::SIGNALS }>(table, "min", "max", "");
    add::<{ nan::WINS }>(table, "minimum", "maximum", "");
    for_types!(T in [Half, f32] {
        table.add("v_med3_num_#", median::<T, { nan::LOSES }>);
        table.add("v_med3_#", median::<T, { nan::SIGNALS }>);
    });
}

/// With a NaN among its operands, the median is their minimum.
#[inline(always)]
fn median<T: Float, const NAN: u8>(a: T, b: T, c: T) -> T {
    let (min, max) = (|a, b| extreme::<T, NAN>(a, b, false), |a, b| extreme::<T, NAN>(a, b, true));
    let has_nan = a.wide().is_nan() | b.wide().is_nan() | c.wide().is_nan();
    if has_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
}
