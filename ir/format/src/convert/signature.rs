//! Tensor types and signatures.

use wavefuse_ir::graph::{MAX_RANK, MAX_SHAPE_TERMS};
use wavefuse_ir::{Expr, FixedInput, Parameter, Requirement, Signature, TensorType};

use super::{Stored, restore, stored_struct};
use crate::{Result, damaged, schema};

/// How many times the limits of a graph's shapes a stored shape may reach. The compiler's own buffers have a
/// few more axes and terms than the nodes that they serve.
const HEADROOM: usize = 16;

stored_struct!(Signature { name, inputs, outputs, requirements, fixed });
stored_struct!(Parameter { name, ty, is_weight });
stored_struct!(Requirement { non_negative, message; origin });
stored_struct!(FixedInput { name, ty, checksum });

impl Stored for TensorType {
    type Form = schema::TensorType;

    fn store(&self) -> schema::TensorType {
        let Self { dtype, shape } = self;
        schema::TensorType { dtype: dtype.store(), shape: shape.store() }
    }

    fn restore(form: schema::TensorType) -> Result<Self> {
        let shape: Vec<Expr> = restore(form.shape)?;
        limit_shape(&shape)?;
        Ok(Self { dtype: restore(form.dtype)?, shape })
    }
}

/// Refuses extents that are too large to multiply out: 40 sums of two symbols would give 2^40 terms.
pub fn limit_shape(shape: &[Expr]) -> Result<()> {
    let terms = shape.iter().map(|extent| extent.terms().len().max(1)).fold(1, usize::saturating_mul);
    let size = shape.iter().map(Expr::size).fold(terms, usize::max);
    match shape.len() <= HEADROOM * MAX_RANK && size <= HEADROOM * MAX_SHAPE_TERMS {
        true => Ok(()),
        false => Err(damaged("a shape has too many axes or terms")),
    }
}
