//! The number that stands for each variant of an enum. A new variant takes a new number, wherever it stands in
//! the live type. Version 3 has the same numbers.

use wavefuse_ir::program::Activation;
use wavefuse_ir::{DType, MapOp, ReduceOp};

use super::{Stored, restore};
use crate::{FormatError, Result, schema};

/// Defines the functions from variant to number and back. `other` is the arm for variants that are not listed.
macro_rules! codes {
    ($name:ident, $what:literal, $encode:ident, $decode:ident,
     { $($variant:ident = $code:literal),* $(,)? } $(, $other:pat => $fallback:expr)?) => {
        fn $encode(value: $name) -> u32 {
            match value {
                $($name::$variant => $code,)*
                $($other => $fallback,)?
            }
        }

        fn $decode(code: u32) -> Result<$name> {
            match code {
                $($code => Ok($name::$variant),)*
                _ => Err(FormatError::Unknown(format!("{} (number {code})", $what))),
            }
        }
    };
}

/// The operator that has a type beside its number.
const CAST: u32 = 0;

codes!(MapOp, "an operator", map_op_code, map_op_of, {
    Neg = 1, Abs = 2, Not = 3, Floor = 4, Ceil = 5, Trunc = 6, Round = 7, Sqrt = 8, Rsqrt = 9, Exp = 10,
    Expm1 = 11, Log = 12, Log1p = 13, Sin = 14, Cos = 15, Atan = 16, Tanh = 17, Erf = 18, Add = 19, Sub = 20,
    Mul = 21, Div = 22, Rem = 23, Pow = 24, Min = 25, Max = 26, And = 27, Or = 28, Xor = 29, ShiftLeft = 30,
    ShiftRight = 31, Equal = 32, NotEqual = 33, Less = 34, LessEqual = 35, Select = 36, Fma = 37,
}, MapOp::Cast(_) => CAST);

// The enum is not exhaustive outside its crate, so a test finds a type that is missing here.
codes!(DType, "an element type", dtype_code, dtype_of, {
    Bool = 0, I8 = 1, I16 = 2, I32 = 3, I64 = 4, U8 = 5, U16 = 6, U32 = 7, U64 = 8, F16 = 9, BF16 = 10,
    F32 = 11, F64 = 12,
}, other => unreachable!("{other} has no number in the stored format"));

codes!(ReduceOp, "a reduction", reduce_op_code, reduce_op_of, { Sum = 0, Product = 1, Min = 2, Max = 3 });

codes!(Activation, "an activation", activation_code, activation_of, { GeluTanh = 0 });

macro_rules! stored_by_code {
    ($($name:ident: $encode:ident, $decode:ident;)*) => {$(
        impl Stored for $name {
            type Form = u32;

            fn store(&self) -> u32 {
                $encode(*self)
            }

            fn restore(code: u32) -> Result<Self> {
                $decode(code)
            }
        }
    )*};
}
stored_by_code! {
    DType: dtype_code, dtype_of;
    ReduceOp: reduce_op_code, reduce_op_of;
    Activation: activation_code, activation_of;
}

impl Stored for MapOp {
    type Form = schema::MapOp;

    fn store(&self) -> schema::MapOp {
        let dtype = if let MapOp::Cast(dtype) = self { dtype.store() } else { 0 };
        schema::MapOp { code: map_op_code(*self), dtype }
    }

    fn restore(schema::MapOp { code, dtype }: schema::MapOp) -> Result<Self> {
        if code == CAST { restore(dtype).map(MapOp::Cast) } else { map_op_of(code) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_number_and_an_unknown_number_is_named() {
        for dtype in DType::ALL {
            assert_eq!(dtype_of(dtype.store()), Ok(*dtype));
        }
        assert_eq!(map_op_of(900), Err(FormatError::Unknown("an operator (number 900)".into())));
    }
}
