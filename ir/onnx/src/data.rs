//! ONNX's element types and stored tensors. Raw and external data is shared with its file, not copied.

use std::sync::Arc;

use wavefuse_ir::DType::*;
use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{DType, Scalar, Tensor};

use crate::files::Folder;
use crate::{Obstacle, proto};

/// The types by their codes, or the names of those that wavefuse lacks.
#[rustfmt::skip]
const TYPES: &[Result<DType, &str>] = &[
    Err("undefined"), Ok(F32), Ok(U8), Ok(I8), Ok(U16), Ok(I16), Ok(I32), Ok(I64), Err("string"), Ok(Bool),
    Ok(F16), Ok(F64), Ok(U32), Ok(U64), Err("complex64"), Err("complex128"), Ok(BF16), Err("float8e4m3fn"),
    Err("float8e4m3fnuz"), Err("float8e5m2"), Err("float8e5m2fnuz"), Err("uint4"), Err("int4"),
    Err("float4e2m1"), Err("float8e8m0"), Err("uint2"), Err("int2"), Err("float6e2m3"), Err("float6e3m2"),
];

/// The most elements that a sparse tensor may have, as it is made dense.
const MAX_SPARSE_ELEMENTS: usize = 1 << 30;

/// The type with this code.
pub fn dtype(code: i64) -> Result<DType, Obstacle> {
    match usize::try_from(code).ok().and_then(|code| TYPES.get(code)) {
        Some(Ok(dtype)) => Ok(*dtype),
        Some(Err(name)) => Err(format!("the element type {name} is not supported").into()),
        None => Err(format!("the element type {code} is unknown").into()),
    }
}

/// ONNX's code for a type.
pub fn type_code(dtype: DType) -> i32 {
    TYPES.iter().position(|other| *other == Ok(dtype)).expect("ONNX has every type") as i32
}

/// The extents, and the number of elements.
fn shape(dims: &[i64]) -> Result<(Vec<usize>, usize), Obstacle> {
    let count = dims.iter().try_fold(1_i64, |count, &extent| count.checked_mul(extent.max(1)));
    if dims.iter().any(|&extent| extent < 0) || count.is_none_or(|count| count > MAX_EXTENT) {
        return Err(format!("no tensor has the shape {dims:?}").into());
    }
    let shape: Vec<usize> = dims.iter().map(|&extent| extent as usize).collect();
    let count = shape.iter().product();
    Ok((shape, count))
}

pub fn dense(stored: &proto::Tensor, folder: &Folder) -> Result<Tensor, Obstacle> {
    let (dtype, (shape, count)) = (dtype(stored.data_type.into())?, shape(&stored.dims)?);
    let raw = match stored.data_location {
        0 => stored.raw_data.clone(),
        _ => folder.read(&stored.external_data, count * dtype.bytes())?,
    };
    if !raw.is_empty() {
        let all = 0..raw.len();
        return Ok(Tensor::shared(dtype, &shape, Arc::new(raw), all)?);
    }
    let (found, bits): (usize, &dyn Fn(usize) -> u64) = match dtype {
        F32 => (stored.float_data.len(), &|at| stored.float_data[at].to_bits().into()),
        F64 => (stored.double_data.len(), &|at| stored.double_data[at].to_bits()),
        I64 => (stored.int64_data.len(), &|at| stored.int64_data[at] as u64),
        U32 | U64 => (stored.uint64_data.len(), &|at| stored.uint64_data[at]),
        _ => (stored.int32_data.len(), &|at| stored.int32_data[at] as u64),
    };
    if found != count {
        return Err(format!("{found} elements are no tensor of type {dtype}{shape:?}").into());
    }
    Ok(Tensor::from_fn(dtype, &shape, |at| Scalar::from_bits(dtype, bits(at)))?)
}

/// For integers of less than a byte: their bits, and the type that holds one.
pub fn packing(stored: &proto::Tensor) -> Option<(usize, DType)> {
    match TYPES.get(usize::try_from(stored.data_type).ok()?)?.err()? {
        "uint4" => Some((4, U8)),
        "int4" => Some((4, I8)),
        "uint2" => Some((2, U8)),
        "int2" => Some((2, I8)),
        _ => None,
    }
}

/// A byte's first element is in its lowest bits.
pub fn unpacked(
    stored: &proto::Tensor,
    (bits, dtype): (usize, DType),
    folder: &Folder,
) -> Result<Tensor, Obstacle> {
    let (shape, count) = shape(&stored.dims)?;
    let dims = vec![(count * bits).div_ceil(8) as i64];
    let packed = dense(&proto::Tensor { dims, data_type: type_code(U8), ..stored.clone() }, folder)?;
    let (mut tensor, packed) = (Tensor::zeros(dtype, &shape)?, packed.bytes());
    for (position, element) in tensor.bytes_mut().iter_mut().enumerate() {
        let topmost = packed[position * bits / 8] << (8 - bits - position * bits % 8);
        *element = if dtype == I8 { (topmost as i8 >> (8 - bits)) as u8 } else { topmost >> (8 - bits) };
    }
    Ok(tensor)
}

/// The indices are positions in row-major order, or else rows of coordinates.
pub fn sparse(stored: &proto::SparseTensor, folder: &Folder) -> Result<Tensor, Obstacle> {
    let (values, indices) = stored
        .values
        .as_ref()
        .zip(stored.indices.as_ref())
        .ok_or("a sparse tensor needs values and indices")?;
    let (values, indices, (shape, count)) =
        (dense(values, folder)?, dense(indices, folder)?, shape(&stored.dims)?);
    let extents = if indices.shape().len() == 1 { &[count][..] } else { &shape };
    if count > MAX_SPARSE_ELEMENTS {
        return Err(format!("a sparse tensor may have at most {MAX_SPARSE_ELEMENTS} elements").into());
    }
    if indices.len() != values.len() * extents.len() {
        return Err("a sparse tensor needs one index for each value".into());
    }
    let mut tensor = Tensor::zeros(values.dtype(), &shape)?;
    for number in 0..values.len() {
        let position = extents.iter().enumerate().try_fold(0, |position, (axis, &extent)| {
            let at = usize::try_from(indices.get(number * extents.len() + axis).to_i128()).ok()?;
            (at < extent).then(|| position * extent + at)
        });
        tensor.set(position.ok_or("an index lies outside its sparse tensor")?, values.get(number));
    }
    Ok(tensor)
}
