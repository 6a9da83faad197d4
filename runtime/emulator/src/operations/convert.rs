//! Conversions. From float to integer they truncate, saturate and turn NaN into 0, as Rust's `as` does.

use half::bf16;

use super::Table;
use super::value::{Float, Half, Value};

#[inline(always)]
fn pack<T: Value>(low: T, high: T) -> u32 {
    (low.encode() | high.encode() << 16) as u32
}

pub fn rows(table: &mut Table) {
    table.add("v_cvt_f32_f16 s_cvt_f32_f16", Half::single);
    table.add("s_cvt_hi_f32_f16", |a: u32| Half((a >> 16) as u16).single());
    table.add("v_cvt_f32_bf16", bf16::to_f32);
    table.add("v_cvt_f16_f32 s_cvt_f16_f32", |a: f32| Half::narrow(a.wide()));
    table.add("v_cvt_f32_f64", f32::narrow);
    table.add("v_cvt_f64_f32", f32::wide);
    for_types!(T in [u16, i16] {
        table.add("v_cvt_f16_#", |a: T| Half::narrow(a.into()));
        table.add(&format!("v_cvt_{}_f16", T::SUFFIX), |a: Half| a.single() as T);
        table.add(&format!("v_cvt_pk_{}_f32", T::SUFFIX), |a: f32, b: f32| pack(a as T, b as T));
    });
    for_types!(T in [u32, i32] {
        table.add("v_cvt_f32_# s_cvt_f32_#", |a: T| a as f32);
        table.add("v_cvt_f64_#", |a: T| f64::from(a));
        table.add(&format!("v_cvt_{0}_f32 s_cvt_{0}_f32", T::SUFFIX), |a: f32| a as T);
        table.add(&format!("v_cvt_{}_f64", T::SUFFIX), |a: f64| a as T);
    });
    table.add("v_cvt_flr_i32_f32 v_cvt_floor_i32_f32", |a: f32| a.floor() as i32);
    table.add("v_cvt_rpi_i32_f32 v_cvt_nearest_i32_f32", |a: f32| (a.wide() + 0.5).floor() as i32);
    table.add("v_cvt_i32_i16", |a: i16| i32::from(a));
    table.add("v_cvt_u32_u16", |a: u16| u32::from(a));
    for byte in 0..4 {
        table.add(&format!("v_cvt_f32_ubyte{byte}"), move |a: u32| f32::from((a >> (8 * byte)) as u8));
    }
    packing(table);
}

fn packing(table: &mut Table) {
    table.add("v_pack_b32_f16", pack::<Half>);
    table.add("v_cvt_pk_f16_f32", |a: f32, b: f32| pack(Half::narrow(a.wide()), Half::narrow(b.wide())));
    table.add("v_cvt_pk_bf16_f32", |a: f32, b: f32| pack(bf16::from_f32(a), bf16::from_f32(b)));
    table.add("v_cvt_pkrtz_f16_f32 v_cvt_pk_rtz_f16_f32 s_cvt_pk_rtz_f16_f32", |a: f32, b: f32| {
        pack(half_toward_zero(a), half_toward_zero(b))
    });
    table.add("v_cvt_pk_u16_u32", |a: u32, b: u32| pack(a.min(0xffff) as u16, b.min(0xffff) as u16));
    let short = |a: i32| a.clamp(i16::MIN.into(), i16::MAX.into()) as i16;
    table.add("v_cvt_pk_i16_i32", move |a: i32, b: i32| pack(short(a), short(b)));
    let bytes =
        |low: i32, high: i32, min, max| u16::from_le_bytes([low, high].map(|a| a.clamp(min, max) as u8));
    table.add("v_sat_pk_u8_i16", move |a: i32| bytes(a << 16 >> 16, a >> 16, 0, 255));
    for (name, min, max) in [("v_ashr_pk_i8_i32", -128, 127), ("v_ashr_pk_u8_i32", 0, 255)] {
        table.add(name, move |a: i32, b: i32, count: u32| {
            bytes(a.wrapping_shr(count), b.wrapping_shr(count), min, max)
        });
    }
}

fn half_toward_zero(value: f32) -> Half {
    let nearest = Half::narrow(value.wide());
    Half(nearest.0 - u16::from(nearest.single().abs() > value.abs()))
}
