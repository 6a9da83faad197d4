//! The three instructions around the Newton iteration that divides floats.
//!
//! The manuals' pseudocode (RDNA 3.5, V_DIV_SCALE_F32 and after) cannot give IEEE quotients as printed:
//! it scales a huge denominator up, undoes a scale of 2^64 by 2^32 and in one direction only, and looks
//! for overflow in the denominator. At those three points this follows the purpose that their notes state.

use super::Table;
use super::value::{Float, Half, power_of_two};

pub fn rows(table: &mut Table) {
    table.add("v_div_scale_f32", |value: f32, denominator, numerator| {
        scale(value, denominator, numerator, 64, 96, 23)
    });
    table.add("v_div_scale_f64", |value: f64, denominator, numerator| {
        scale(value, denominator, numerator, 128, 768, 53)
    });
    table.add("v_div_fmas_f32", |a: f32, b, c, is_scaled| fma_and_unscale(a, b, c, is_scaled, 64));
    table.add("v_div_fmas_f64", |a: f64, b, c, is_scaled| fma_and_unscale(a, b, c, is_scaled, 128));
    for_types!(T in [Half, f32, f64] {
        table.add("v_div_fixup_#", fix_up::<T>);
    });
}

#[inline(always)]
fn times_power<T: Float>(value: T, exponent: i32) -> T {
    T::narrow(value.wide() * power_of_two(exponent))
}

/// Scales `value`, which is one of the other two, by `2^±step` so that no term of the iteration is
/// denormal. The flag says that only one of them is scaled, and so the quotient too.
#[inline(always)]
fn scale<T: Float>(
    value: T,
    denominator: T,
    numerator: T,
    step: i32,
    huge_gap: i32,
    tiny_exponent: i32,
) -> (T, bool) {
    let is_tiny = |real: f64| real.abs() < power_of_two(1 - T::BIAS);
    let only = |which: T, exponent| if value.wide() == which.wide() { exponent } else { 0 };
    let has_tiny_reciprocal = is_tiny(denominator.wide().recip());
    let has_tiny_quotient = is_tiny(numerator.wide() / denominator.wide());
    let (exponent, flag) = if numerator.wide() == 0.0 || denominator.wide() == 0.0 {
        return (T::narrow(f64::NAN), false);
    } else if numerator.exponent() - denominator.exponent() >= huge_gap {
        (only(denominator, step), true)
    } else if denominator.exponent() == 0 {
        (step, false)
    } else if has_tiny_reciprocal && has_tiny_quotient {
        (only(denominator, -step), true)
    } else if has_tiny_reciprocal {
        (-step, false)
    } else if has_tiny_quotient {
        (only(numerator, step), true)
    } else if numerator.exponent() <= tiny_exponent {
        (step, false)
    } else {
        (0, false)
    };
    (times_power(value, exponent), flag)
}

/// The iteration's last step, `c` being the quotient so far. A scaled one is far above or far below 1.
#[inline(always)]
fn fma_and_unscale<T: Float>(a: T, b: T, c: T, is_scaled: bool, step: i32) -> T {
    if !is_scaled {
        a.fma(b, c)
    } else if c.exponent() > T::BIAS {
        times_power(a.fma(b, c), step)
    } else {
        // A denormal result must be rounded once, so what scaling `c` loses joins the correction.
        let coarse = times_power(c, -step);
        let lost = T::narrow(c.wide() - times_power(coarse, step).wide());
        a.fma(b, lost).fma(T::narrow(power_of_two(-step)), coarse)
    }
}

/// Supplies the sign, and the results of the cases that the iteration cannot compute.
#[inline(always)]
fn fix_up<T: Float>(quotient: T, denominator: T, numerator: T) -> T {
    let is_special = |value: T| value.wide() == 0.0 || !value.wide().is_finite();
    if is_special(numerator) || is_special(denominator) {
        return T::narrow(numerator.wide() / denominator.wide());
    }
    let underflows = numerator.exponent() - denominator.exponent() < -(T::BIAS + T::FRACTION_BITS as i32);
    let unless_tiny = if quotient.wide().is_nan() { f64::INFINITY } else { quotient.wide().abs() };
    let magnitude = if underflows { 0.0 } else { unless_tiny };
    T::narrow(if numerator.is_negative() != denominator.is_negative() { -magnitude } else { magnitude })
}
