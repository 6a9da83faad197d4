//! A device in; whether it computes a product, a fused reduction and an aliased round trip rightly, and its
//! bandwidths, out.
//!
//! The right values come from plain loops on the CPU, which share nothing with the compiler. So the device
//! `cpu` can fail too.

use serde::Serialize;

use crate::bandwidth::Rates;
use crate::{DType, Device, Error, Graph, HostBuffer, Model, Placement, Tensor};

const SIDE: usize = 2048;
/// For devices that interpret. It is more than one tile, and a multiple of none.
const INTERPRETED_SIDE: usize = 67;
/// With factors up to these, every partial sum of `SIDE` terms is below 2^24, and so exact in any order.
const LARGEST_FACTORS: [i16; 2] = [2047, 3];
const REDUCED_SHAPE: [usize; 2] = [13, 4099];
/// Some times f32's rounding over a row, and a sixth of what the loss of its smallest term would do.
const TOLERANCE: f64 = 2e-5;
/// The elements of each side of the round trip: some pages, and parts of two more.
const ROUND_TRIP_ELEMENTS: usize = 5003;
/// Untouched elements around them. They keep the 16-byte alignment that NVIDIA needs.
const MARGIN: usize = 4;

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    pub detail: String,
}

impl Check {
    pub fn new(name: String, outcome: Result<String, Error>) -> Self {
        Self { name, passed: outcome.is_ok(), detail: outcome.unwrap_or_else(|error| error.to_string()) }
    }
}

pub fn run(device: &Device) -> Vec<Check> {
    let interprets = device.name() == "reference" || device.is_emulated();
    let (side, [rows, columns]) = (if interprets { INTERPRETED_SIDE } else { SIDE }, REDUCED_SHAPE);
    let mut checks = vec![
        Check::new(format!("{side} x {side} product"), product(device, side)),
        Check::new(format!("{rows} x {columns} fused reduction"), reduction(device)),
    ];
    if device.name() != "reference" {
        checks.push(Check::new("aliased round trip".into(), round_trip(device)));
        checks.push(Check::new("bandwidth".into(), bandwidth(device)));
    }
    checks
}

/// The output's elements, and the target of the code that made them.
fn compute(device: &Device, source: &str, inputs: &[Tensor]) -> Result<(Vec<f32>, String), Error> {
    let model = device.compile(&Graph::parse(source, None)?)?;
    let elements = model.run(inputs)?[0].as_slice()?.to_vec();
    Ok((elements, model.report().isa))
}

fn product(device: &Device, side: usize) -> Result<String, Error> {
    let mut random = fastrand::Rng::with_seed(1);
    let [a, b] = LARGEST_FACTORS
        .map(|largest| Vec::from_iter((0..side * side).map(|_| f32::from(random.i16(-largest..=largest)))));
    let source = format!("pub fn product(a: f32[{side}, {side}], b: f32[{side}, {side}]) {{ a @ b }}");
    let (c, isa) =
        compute(device, &source, &[Tensor::new(&[side, side], &a)?, Tensor::new(&[side, side], &b)?])?;
    verify_product(&a, &b, &c, side)?;
    Ok(format!("exact, with {isa} code"))
}

/// Freivalds' check, `C r = A (B r)` for a random `r` modulo 2^64, covers every element in quadratic time.
fn verify_product(a: &[f32], b: &[f32], c: &[f32], side: usize) -> Result<(), Error> {
    let times = |matrix: &[f32], vector: &[i64]| {
        let dot = |row: &[f32]| {
            row.iter().zip(vector).fold(0_i64, |sum, (&x, &y)| sum.wrapping_add((x as i64).wrapping_mul(y)))
        };
        Vec::from_iter(matrix.chunks(side).map(dot))
    };
    let mut random = fastrand::Rng::with_seed(2);
    let r = Vec::from_iter((0..side).map(|_| random.i64(..) | 1));
    let (found, expected) = (times(c, &r), times(a, &times(b, &r)));
    for (row, elements) in c.chunks(side).enumerate() {
        if found[row] == expected[row] && elements.iter().all(|element| element.fract() == 0.0) {
            continue;
        }
        for (column, &element) in elements.iter().enumerate() {
            let right: f32 = (0..side).map(|k| a[row * side + k] * b[k * side + column]).sum();
            if element != right {
                return Err(Error::Run(format!("element [{row}, {column}] is {element}, not {right}")));
            }
        }
    }
    Ok(())
}

fn reduction(device: &Device) -> Result<String, Error> {
    let (mut random, [rows, columns]) = (fastrand::Rng::with_seed(3), REDUCED_SHAPE);
    let x = Vec::from_iter((0..rows * columns).map(|_| random.f32() * 2.0 - 1.0));
    let source = format!("pub fn reduction(x: f32[{rows}, {columns}]) {{ sum(exp(x) + x * x, 1) }}");
    let (sums, isa) = compute(device, &source, &[Tensor::new(&REDUCED_SHAPE, &x)?])?;
    Ok(format!("relative error {:.1e}, with {isa} code", verify_reduction(&x, &sums)?))
}

/// Gives the largest relative error.
fn verify_reduction(x: &[f32], sums: &[f32]) -> Result<f64, Error> {
    x.chunks(REDUCED_SHAPE[1]).zip(sums).enumerate().try_fold(0.0, |largest, (row, (elements, &sum))| {
        let right: f64 = elements.iter().map(|&x| f64::from(x)).map(|x| x.exp() + x * x).sum();
        let error = (f64::from(sum) / right - 1.0).abs();
        if error <= TOLERANCE {
            Ok(error.max(largest))
        } else {
            Err(Error::Run(format!("the sum of row {row} is {sum}, not {right}")))
        }
    })
}

fn round_trip(device: &Device) -> Result<String, Error> {
    let graph = Graph::parse("pub fn round_trip(x: i32[n]) { x * 3 + 1 }", None)?;
    let model = device.clone().with_placement(Placement::Alias).compile(&graph)?;
    let elements = 2 * (MARGIN + ROUND_TRIP_ELEMENTS).next_multiple_of(MARGIN);
    go_round(&model, HostBuffer::zeros(device, DType::I32, &[elements])?.as_mut_slice()?)?;
    go_round(&model, &mut vec![0; elements])?;
    let report = model.report();
    match report.placements.iter().find(|tensor| !tensor.is_shared()) {
        None => Ok(format!("exact, with {} bytes aliased and none copied", report.aliased_bytes)),
        Some(copied) if device.shares_memory() => {
            Err(Error::Run(format!("exact, but `{}` was copied, as {}", copied.name, copied.reason)))
        }
        Some(copied) => Ok(format!("exact by copies, which suit this card, as {}", copied.reason)),
    }
}

/// The host writes, the device reads and writes, and the host reads: twice, so that a stale cache on either
/// side shows. The input and the output are in the two halves of `memory`, and share a page.
fn go_round(model: &Model, memory: &mut [i32]) -> Result<(), Error> {
    let (half, inner) = (memory.len() / 2, MARGIN..MARGIN + ROUND_TRIP_ELEMENTS);
    for round in 0..2 {
        memory[inner.clone()].iter_mut().zip(round * 7919..).for_each(|(element, value)| *element = value);
        let mut expected = memory.to_vec();
        inner.clone().for_each(|position| expected[half + position] = memory[position] * 3 + 1);
        let (x, y) = memory.split_at_mut(half);
        model.run_into([&x[inner.clone()]], [&mut y[inner.clone()]])?;
        if let Some(at) = memory.iter().zip(&expected).position(|(found, right)| found != right) {
            return Err(Error::Run(format!(
                "word {at} of the memory is {}, not {}",
                memory[at], expected[at]
            )));
        }
    }
    Ok(())
}

fn bandwidth(device: &Device) -> Result<String, Error> {
    let Rates { aliased_read, buffer_read, device_read, copy } = device.measure_rates()?;
    let shown = |rate: Result<f64, String>| {
        rate.map_or_else(|cause| format!("never ({cause})"), |rate| format!("at {rate:.1} GB/s"))
    };
    let caveat = if device.is_emulated() { " (emulated, so they say nothing of the chip)" } else { "" };
    Ok(format!(
        "kernels read aliased memory {}, host buffers {} and copied memory at {device_read:.1} GB/s; the copy \
         runs at {copy:.1} GB/s{caveat}",
        shown(aliased_read),
        shown(buffer_read)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_wrong_element_of_a_product_is_named() {
        let (a, b, c) = ([1., 2., 0., 0.], [5., 6., 7., 8.], [19., 22., 0., 0.]);
        assert_eq!(verify_product(&a, &b, &c, 2), Ok(()));
        for position in 0..4 {
            for wrong in [c[position] + 1.0, c[position] + 0.25, f32::NAN, f32::INFINITY, -1e30] {
                let mut damaged = c;
                damaged[position] = wrong;
                let message = verify_product(&a, &b, &damaged, 2).unwrap_err().to_string();
                assert!(message.contains(&format!("[{}, {}]", position / 2, position % 2)), "{message}");
            }
        }
        assert!(verify_product(&a, &b, &[22., 19., 0., 0.], 2).is_err());
    }

    #[test]
    fn a_reduction_that_loses_one_term_fails() {
        let (x, right) = (vec![0.0; 2 * REDUCED_SHAPE[1]], REDUCED_SHAPE[1] as f32);
        assert_eq!(verify_reduction(&x, &[right, right]), Ok(0.0));
        for wrong in [right - 1.0, f32::NAN] {
            assert!(verify_reduction(&x, &[right, wrong]).unwrap_err().to_string().contains("row 1"));
        }
    }
}
