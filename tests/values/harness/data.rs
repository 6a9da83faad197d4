//! Seeded elements for a case's inputs.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use wavefuse_ir::{DType, Scalar, Tensor};

/// What the inputs hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Data {
    /// Floats from -2 to 2, and integers of any bits.
    #[default]
    Random,
    /// Whole numbers from -3 to 3, which gives ties, and sums that need no rounding.
    Small,
    /// Every pair of special values in two neighbouring inputs, and after those any bits.
    Special,
    /// As `Random`, with a special value in about one place of fifty.
    Sprinkled,
}

pub fn seeded(seed: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

impl Data {
    /// The input of this number.
    pub fn tensor(self, number: usize, dtype: DType, shape: &[usize]) -> Tensor {
        let (mut random, specials) = (seeded((number, shape)), specials(dtype));
        let element = |position: usize| match self {
            Data::Special if position < specials.len().pow(2) => {
                specials[position / specials.len().pow(number as u32 % 2) % specials.len()]
            }
            Data::Sprinkled if random.u32(..50) == 0 => specials[random.usize(..specials.len())],
            _ if dtype == DType::Bool => Scalar::from_bool(random.bool()),
            Data::Small => Scalar::from_i128(dtype, random.i128(-3..=3)),
            Data::Random | Data::Sprinkled if dtype.is_float() => {
                Scalar::from_f64(dtype, random.f64() * 4.0 - 2.0)
            }
            _ => Scalar::from_bits(dtype, random.u64(..)),
        };
        Tensor::from_fn(dtype, shape, element).unwrap()
    }
}

/// At most 24 values, among them the ends of the type's range.
fn specials(dtype: DType) -> Vec<Scalar> {
    let [lowest, highest] = [Scalar::lowest(dtype), Scalar::highest(dtype)];
    let bits = |bits: u64| Scalar::from_bits(dtype, bits);
    let mut values = vec![lowest, highest, bits(highest.bits() - 1), bits(0), bits(1)];
    if dtype.is_float() {
        let floats =
            [-0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.75, 3.0, -3.0, 1e-3, 127.9, -129.0, 256.0, 2049.0];
        let edges = [f64::NAN, 2147483648.0, -3e9, 1e19];
        values.extend(floats.into_iter().chain(edges).map(|value| Scalar::from_f64(dtype, value)));
    } else if dtype != DType::Bool {
        let width = 8 * dtype.bytes() as i128;
        let integers =
            [-1, 2, -2, 3, 4, -9, 9, 64, 255, 300, 2049, 70000, (1 << 24) + 1, (1 << 53) + 1, 1 << 32];
        let counts = [width - 1, width, width + 1, lowest.to_i128() + 1];
        values.extend(integers.into_iter().chain(counts).map(|value| Scalar::from_i128(dtype, value)));
    }
    values
}
