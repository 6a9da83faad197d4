//! What a run reads and writes: the caller's tensors, slices and arrays, borrowed and never copied here.

use std::fmt;
use std::marker::PhantomData;

use wavefuse_runtime::memory::RawTensor;

use crate::{DType, Device, DeviceTensor, Element, Error, HostBuffer, Tensor, TensorView};

/// Borrowed memory.
#[derive(Clone)]
pub(crate) struct Lent<'a> {
    pub tensor: RawTensor,
    /// Whether it is a plain slice, which takes its shape from the model.
    pub is_flat: bool,
    /// Whose memory it is, if not the host's.
    pub device: Option<&'a Device>,
}

impl<'a> Lent<'a> {
    fn host(tensor: RawTensor) -> Self {
        Self { tensor, is_flat: false, device: None }
    }

    fn elements<T: Element>(shape: Option<&[usize]>, elements: *const [T]) -> Self {
        let bytes = std::ptr::slice_from_raw_parts(elements.cast(), elements.len() * size_of::<T>());
        let tensor = RawTensor::host(T::DTYPE, shape.unwrap_or(&[elements.len()]), bytes);
        Self { is_flat: shape.is_none(), ..Self::host(tensor) }
    }

    fn on_device(tensor: &'a DeviceTensor) -> Self {
        Self { tensor: tensor.raw.clone(), is_flat: false, device: Some(&tensor.device) }
    }
}

/// An input of a run. It is made, mostly without a word, from any of these:
///
/// | From | Note |
/// |---|---|
/// | `&`[`Tensor`], [`TensorView`] | |
/// | `&[T]`, `&[T; N]`, `&Vec<T>` | It takes the parameter's shape, of which one extent may be open |
/// | `ndarray`'s views and `&Array` | One that is not in row-major order is packed into a copy first |
/// | `&`[`HostBuffer`] | |
/// | `&`[`DeviceTensor`] | It must be on the model's device |
///
/// Inputs of several kinds go in one list as `[Input::from(&a), Input::from(&b)]`.
pub struct Input<'a>(pub(crate) Source<'a>);

pub(crate) enum Source<'a> {
    Lent(Lent<'a>),
    #[cfg(feature = "ndarray")]
    Packed(Result<Tensor, Error>),
    Output(usize),
}

impl<'a> Input<'a> {
    /// What the output of this number holds when [`Model::run_into`](crate::Model::run_into) begins, so
    /// that the run updates it.
    ///
    /// If that output is a [`DeviceTensor`] and a `scatter` into this input, whose old contents nothing needs
    /// afterwards, only the updated elements are written, and a run that fails may have written some. Any other
    /// is computed elsewhere and then copied, and a run that fails on an index leaves it as it was.
    pub fn output(number: usize) -> Self {
        Self(Source::Output(number))
    }

    /// Its memory, which is valid while it and the outputs are.
    pub(crate) fn lend(&self, outputs: &[Lent<'a>]) -> Result<Lent<'a>, Error> {
        match &self.0 {
            Source::Lent(lent) => Ok(lent.clone()),
            #[cfg(feature = "ndarray")]
            Source::Packed(packed) => {
                let tensor = RawTensor::reading(&packed.as_ref().map_err(Error::clone)?.view());
                Ok(Lent::host(RawTensor { is_packed: true, ..tensor }))
            }
            Source::Output(number) => outputs.get(*number).cloned().ok_or_else(|| {
                Error::Input(format!("an input is output {number}, but {} outputs were given", outputs.len()))
            }),
        }
    }
}

/// An output of [`Model::run_into`](crate::Model::run_into), which must have the result's type and shape.
///
/// It is made from `&mut` [`Tensor`], [`HostBuffer`] or [`DeviceTensor`]; from `&mut [T]`, `&mut [T; N]` or
/// `&mut Vec<T>` of the right length; or from `ndarray`'s mutable views and `&mut Array` in row-major order.
pub struct Output<'a>(pub(crate) Result<Lent<'a>, Error>, PhantomData<&'a mut ()>);

impl<'a> Output<'a> {
    fn new(lent: Lent<'a>) -> Self {
        Self(Ok(lent), PhantomData)
    }

    /// Makes each bool 0 or 1, as Rust needs, whatever the device was given or left undone.
    pub(crate) fn mend_bools(&mut self) {
        if let Ok(Lent { tensor: RawTensor { dtype: DType::Bool, bytes, .. }, device: None, .. }) = &self.0 {
            // SAFETY: the bytes are borrowed mutably for as long as `self` lives.
            let bytes = unsafe { std::slice::from_raw_parts_mut(bytes.start as *mut u8, bytes.len()) };
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
    }
}

macro_rules! conversions {
    ($($to:ident [$($generics:tt)*] |$name:ident: $from:ty| $body:expr;)*) => {$(
        impl<'a, $($generics)*> From<$from> for $to<'a> {
            fn from($name: $from) -> Self {
                $body
            }
        }
    )*};
}

conversions! {
    Input [] |view: &TensorView<'a>| Self(Source::Lent(Lent::host(RawTensor::reading(view))));
    Input [] |view: TensorView<'a>| Self::from(&view);
    Input [] |tensor: &'a Tensor| Self::from(tensor.view());
    Input [] |buffer: &'a HostBuffer| Self::from(buffer.view());
    Input [] |tensor: &'a DeviceTensor| Self(Source::Lent(Lent::on_device(tensor)));
    Input [T: Element] |slice: &'a [T]| Self(Source::Lent(Lent::elements(None, slice)));
    Input [T: Element, const N: usize] |array: &'a [T; N]| Self::from(&array[..]);
    Input [T: Element] |vector: &'a Vec<T>| Self::from(&vector[..]);

    Output [] |tensor: &'a mut Tensor| Self::new(Lent::host(RawTensor::writing(tensor)));
    Output [] |buffer: &'a mut HostBuffer| Self::new(Lent::host(buffer.raw.clone()));
    Output [] |tensor: &'a mut DeviceTensor| Self::new(Lent::on_device(tensor));
    Output [T: Element] |slice: &'a mut [T]| Self::new(Lent::elements(None, &raw mut *slice));
    Output [T: Element, const N: usize] |array: &'a mut [T; N]| Self::from(&mut array[..]);
    Output [T: Element] |vector: &'a mut Vec<T>| Self::from(&mut vector[..]);
}

#[cfg(feature = "ndarray")]
mod arrays {
    use ndarray::{ArrayBase, ArrayView, ArrayViewMut, Data, DataMut, Dimension};

    use super::*;

    conversions! {
        Input [T: Element, D: Dimension] |view: ArrayView<'a, T, D>| Self(match view.to_slice() {
            Some(slice) => Source::Lent(Lent::elements(Some(view.shape()), slice)),
            None => Source::Packed(pack(&view)),
        });
        Input [T: Element, S: Data<Elem = T>, D: Dimension] |array: &'a ArrayBase<S, D>| Self::from(array.view());

        Output [T: Element, D: Dimension] |view: ArrayViewMut<'a, T, D>| {
            let (shape, strides) = (view.shape().to_vec(), view.strides().to_vec());
            let lent = view.into_slice().map(|slice| Lent::elements(Some(&shape), &raw mut *slice));
            let refusal = || Error::Input(format!(
                "an output must be contiguous and in row-major order, but this array of shape {shape:?} has \
                 the strides {strides:?}"
            ));
            Self(lent.ok_or_else(refusal), PhantomData)
        };
        Output [T: Element, S: DataMut<Elem = T>, D: Dimension] |array: &'a mut ArrayBase<S, D>| {
            Self::from(array.view_mut())
        };
    }

    fn pack<T: Element>(view: &ArrayView<'_, T, impl Dimension>) -> Result<Tensor, Error> {
        let mut tensor = Tensor::zeros(T::DTYPE, view.shape())?;
        let elements = tensor.bytes_mut().chunks_mut(size_of::<T>()).zip(view);
        elements.for_each(|(to, from)| to.copy_from_slice(bytemuck::bytes_of(from)));
        Ok(tensor)
    }
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").finish_non_exhaustive()
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").finish_non_exhaustive()
    }
}
