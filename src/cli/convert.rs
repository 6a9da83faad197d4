//! Converts tensors from files to the types that a model takes. NumPy and PyTorch choose types for their users,
//! so a file has int32 for int64, or f64 for f32, without anybody having meant it.

use std::sync::Arc;

use half::{bf16, f16};
use wavefuse_ir::{DType, Scalar, Signature};

use super::note;
use crate::weights::abridged;
use crate::{Error, Tensor, Weights};

/// Gives each tensor that the model names the model's type. Every value must be kept, except that f64 is rounded
/// to f32, with a note. A tensor that cannot be converted becomes an error, for whoever asks for it.
pub fn to_model_types(tensors: &mut Weights, signature: &Signature) {
    let inputs = signature.inputs.iter().map(|input| (&input.name, input.ty.dtype));
    let mut rounded = Vec::new();
    for (name, dtype) in inputs.chain(signature.fixed.iter().map(|fixed| (&fixed.name, fixed.ty.dtype))) {
        let Some(given) = tensors.find(name).filter(|given| given.dtype() != dtype) else { continue };
        let converted = convert(name, given, dtype);
        if converted.is_ok() && is_rounded(given.dtype(), dtype) {
            rounded.push(format!("`{}`", name.escape_debug()));
        }
        tensors.put(name.clone(), converted.map(Arc::new));
    }
    if !rounded.is_empty() {
        note(format_args!("note: f64 is rounded to f32, which the model takes, in {}", abridged(rounded)));
    }
}

fn is_rounded(from: DType, to: DType) -> bool {
    (from, to) == (DType::F64, DType::F32)
}

fn convert(name: &str, given: &Tensor, to: DType) -> Result<Tensor, Error> {
    let (from, mut converted) = (given.dtype(), Tensor::zeros(to, given.shape())?);
    let elements =
        given.bytes().chunks_exact(from.bytes()).zip(converted.bytes_mut().chunks_exact_mut(to.bytes()));
    // A checkpoint in 16 bits for a model in f32 has billions of elements, and none needs a check.
    if matches!((from, to), (DType::F16 | DType::BF16, DType::F32)) {
        for (source, target) in elements {
            let bits = u16::from_le_bytes([source[0], source[1]]);
            let value = if from == DType::F16 {
                f16::from_bits(bits).to_f32()
            } else {
                bf16::from_bits(bits).to_f32()
            };
            target.copy_from_slice(&value.to_le_bytes());
        }
        return Ok(converted);
    }
    for (position, (_, target)) in elements.enumerate() {
        let old = given.get(position);
        let new = old.cast(to);
        let is_in_range = || new.to_f64().is_finite();
        if !(is_same_value(old, new) || is_rounded(from, to) && is_in_range()) {
            let (name, given) = (name.escape_debug(), given.view());
            return Err(Error::Input(format!(
                "`{name}` is {given:?}, but the model expects {to}, which cannot hold its element {position}, {old}"
            )));
        }
        target.copy_from_slice(&new.bits().to_le_bytes()[..to.bytes()]);
    }
    Ok(converted)
}

/// Compares exactly: f64 does not hold every integer of 64 bits. False is 0, true is 1, and all NaNs are the same.
fn is_same_value(one: Scalar, other: Scalar) -> bool {
    let is_whole = |value: Scalar| value.to_f64().fract() == 0.0;
    if one.dtype().is_float() && other.dtype().is_float() {
        one.to_f64() == other.to_f64() || one.to_f64().is_nan()
    } else {
        is_whole(one) && is_whole(other) && one.to_i128() == other.to_i128()
    }
}
