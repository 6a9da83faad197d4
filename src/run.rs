//! Runs a model: checks what the caller lends against the signature, and hands it to the model's engine.
//!
//! A run returns only once the device is done with the memory, however it ends. So the borrows of the
//! arguments are all that safety needs, and there is no guard that could be forgotten.

use wavefuse_ir::files::Watches;
use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{Bindings, Parameter, TensorType, comma_separated};
use wavefuse_runtime::memory::{Location, RawTensor};

use crate::model::Engine;
use crate::operands::Lent;
use crate::{DType, DeviceTensor, Error, Input, Model, Output, Tensor, integrity};

impl Model {
    /// Computes the outputs from an [`Input`] for each parameter that is no weight, in order.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
    ) -> Result<Vec<Tensor>, Error> {
        self.run_into_new(inputs, |dtype, shape| {
            let mut tensor = Tensor::zeros(dtype, shape)?;
            Ok((RawTensor::writing(&mut tensor), tensor))
        })
    }

    /// As [`Self::run`], with outputs that stay on the device.
    pub fn run_on_device<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
    ) -> Result<Vec<DeviceTensor>, Error> {
        self.run_into_new(inputs, |dtype, shape| {
            DeviceTensor::unfilled(&self.device, dtype, shape).map(|tensor| (tensor.raw.clone(), tensor))
        })
    }

    /// As [`Self::run`], into an [`Output`] of yours for each result. After an error they may hold anything.
    ///
    /// ```
    /// wavefuse::graph! { fn row_sums(x: f32[rows, 2]) -> f32[rows] { sum(x, 1) } }
    ///
    /// let model = wavefuse::Device::open("auto")?.compile(&row_sums())?;
    /// let (x, mut sums) = (vec![1_f32, 2.0, 3.0, 4.0], [0_f32; 2]);
    /// model.run_into([&x], [&mut sums])?;
    /// assert_eq!(sums, [3.0, 7.0]);
    /// # Ok::<(), wavefuse::Error>(())
    /// ```
    pub fn run_into<'a>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        outputs: impl IntoIterator<Item = impl Into<Output<'a>>>,
    ) -> Result<(), Error> {
        let inputs = Vec::from_iter(inputs.into_iter().map(Into::into));
        let mut outputs = Vec::from_iter(outputs.into_iter().map(Into::into));
        let lent = outputs.iter().map(|output| output.0.clone()).collect::<Result<Vec<_>, _>>()?;
        let (reading, bindings) = self.bind(&inputs, &lent)?;
        let expected = &self.signature.outputs;
        if lent.len() != expected.len() {
            let (found, expected) =
                (lent.len(), format!("{}: ({})", expected.len(), comma_separated(expected)));
            return Err(Error::Input(format!("{found} outputs were given, but the model gives {expected}")));
        }
        let writing = lent.into_iter().zip(expected).map(|(lent, output)| self.fit(lent, output, &bindings));
        // SAFETY: all are borrowed until this returns, the outputs mutably, and they fit the bindings.
        let outcome = unsafe { self.execute(&reading, &writing.collect::<Result<Vec<_>, _>>()?, bindings) };
        outputs.iter_mut().for_each(Output::mend_bools);
        outcome
    }

    /// `make` gives a new tensor, with its memory, which does not move with it.
    fn run_into_new<'a, T>(
        &self,
        inputs: impl IntoIterator<Item = impl Into<Input<'a>>>,
        make: impl Fn(DType, &[usize]) -> Result<(RawTensor, T), Error>,
    ) -> Result<Vec<T>, Error> {
        let inputs = Vec::from_iter(inputs.into_iter().map(Into::into));
        let (reading, bindings) = self.bind(&inputs, &[])?;
        let types = self.signature.outputs.iter().map(|output| &output.ty);
        let made = types.map(|ty| make(ty.dtype, &ty.bound_shape(&bindings)));
        let (writing, outputs): (Vec<_>, Vec<_>) = made.collect::<Result<_, _>>()?;
        // SAFETY: the inputs are borrowed until this returns, and the outputs were made to fit.
        unsafe { self.execute(&reading, &writing, bindings) }.map(|()| outputs)
    }

    /// The inputs' memory with their shapes, and the sizes of the run.
    fn bind<'a>(
        &self,
        inputs: &[Input<'a>],
        outputs: &[Lent<'a>],
    ) -> Result<(Vec<RawTensor>, Bindings), Error> {
        let mut lent = inputs.iter().map(|input| input.lend(outputs)).collect::<Result<Vec<_>, _>>()?;
        let parameters = Vec::from_iter(self.signature.inputs.iter().filter(|input| !input.is_weight));
        if lent.len() == parameters.len() && lent.iter().any(|input| input.is_flat) {
            shape_slices(&parameters, &mut lent, self.weight_bindings()?)?;
        }
        lent.iter().zip(parameters).try_for_each(|(input, parameter)| self.reaches(input, parameter))?;
        let tensors = Vec::from_iter(lent.into_iter().map(|input| input.tensor));
        let bindings = match &self.engine {
            Engine::Compiled { model, .. } => model.bind(&tensors).map_err(Error::runtime)?,
            Engine::Reference { .. } => {
                let mut bindings = self.weight_bindings()?;
                self.signature
                    .bind_some(|input| !input.is_weight, &tensors, &mut bindings)
                    .map_err(Error::bind)?;
                bindings
            }
        };
        Ok((tensors, bindings))
    }

    fn weight_bindings(&self) -> Result<Bindings, Error> {
        match &self.engine {
            Engine::Compiled { model, .. } => Ok(model.weight_bindings().clone()),
            Engine::Reference { weights, .. } => {
                let (views, mut bindings) =
                    (Vec::from_iter(weights.iter().map(|it| it.view())), Bindings::new());
                self.signature
                    .bind_some(|input| input.is_weight, &views, &mut bindings)
                    .map_err(Error::bind)?;
                Ok(bindings)
            }
        }
    }

    fn reaches(&self, lent: &Lent<'_>, Parameter { name, .. }: &Parameter) -> Result<(), Error> {
        lent.device.filter(|device| !device.is(&self.device)).map_or(Ok(()), |other| {
            let (other, own) = (other.name(), self.device.name());
            Err(Error::Input(format!("`{name}` is on another device ({other}) than the model ({own})")))
        })
    }

    /// The memory of an output, if it has the type of the result.
    fn fit(&self, lent: Lent<'_>, output: &Parameter, bindings: &Bindings) -> Result<RawTensor, Error> {
        self.reaches(&lent, output)?;
        let (dtype, shape, found) = (output.ty.dtype, output.ty.bound_shape(bindings), lent.tensor);
        let fits_flat = lent.is_flat && Tensor::byte_length(dtype, &shape) == Some(found.bytes.len());
        if found.dtype == dtype && (fits_flat || found.shape == shape) {
            return Ok(RawTensor { shape, ..found });
        }
        Err(Error::Input(format!(
            "output `{}` is {}{:?}, but the model gives {dtype}{shape:?}",
            output.name, found.dtype, found.shape
        )))
    }

    /// Computes the outputs, unless a mapped file that holds a weight or an input changes before they are done.
    ///
    /// # Safety
    /// The tensors must be valid, and have the types that the bindings give. Only an input may share an output.
    unsafe fn execute(
        &self,
        inputs: &[RawTensor],
        outputs: &[RawTensor],
        bindings: Bindings,
    ) -> Result<(), Error> {
        let on_host =
            inputs.iter().filter(|input| input.location == Location::Host && !input.bytes.is_empty());
        let input_files = Watches::of(on_host.map(|input| input.bytes.start));
        // SAFETY: the caller's promise.
        let run = || unsafe { self.run_engine(inputs, outputs, bindings) };
        integrity::while_unchanged(&self.files, || integrity::while_unchanged(&input_files, run))
    }

    /// # Safety
    /// As for [`Self::execute`].
    unsafe fn run_engine(
        &self,
        inputs: &[RawTensor],
        outputs: &[RawTensor],
        bindings: Bindings,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise. The interpreter's device memory is the host's.
        unsafe {
            let (graph, weights) = match &self.engine {
                Engine::Compiled { model, .. } => {
                    return model.run_into(bindings, inputs, outputs).map_err(Error::runtime);
                }
                Engine::Reference { graph, weights } => (graph, weights),
            };
            let (mut weights, mut inputs) =
                (weights.iter().map(|it| it.view()), inputs.iter().map(|it| it.view()));
            let all = self.signature.inputs.iter().filter_map(|input| match input.is_weight {
                true => weights.next(),
                false => inputs.next(),
            });
            let results = interpret(graph, &Vec::from_iter(all)).map_err(Error::interpreter)?;
            for (RawTensor { bytes, .. }, result) in outputs.iter().zip(results) {
                std::slice::from_raw_parts_mut(bytes.start as *mut u8, bytes.len())
                    .copy_from_slice(result.bytes());
            }
        }
        Ok(())
    }
}

/// Gives each plain slice its parameter's shape, with the sizes that the weights and the other inputs bind.
fn shape_slices(
    parameters: &[&Parameter],
    inputs: &mut [Lent<'_>],
    mut bindings: Bindings,
) -> Result<(), Error> {
    let mut open = Vec::from_iter(parameters.iter().zip(inputs));
    open.sort_by_key(|(_, input)| input.is_flat);
    while !open.is_empty() {
        let count = open.len();
        open.retain_mut(|(Parameter { ty, .. }, input)| {
            if input.is_flat {
                let Some(shape) = filled_shape(ty, input.tensor.shape[0], &bindings) else { return true };
                input.tensor.shape = shape;
            }
            for (extent, &found) in ty.shape.iter().zip(&input.tensor.shape) {
                if let Some(symbol) = extent.as_symbol() {
                    bindings.entry(symbol.clone()).or_insert(found.min(MAX_EXTENT as usize) as i64);
                }
            }
            false
        });
        if let Some((Parameter { name, ty, .. }, input)) = open.first().filter(|_| open.len() == count) {
            return Err(Error::Input(format!(
                "input `{name}` is a slice of {} elements, which give no single shape {}; `TensorView::new` \
                 states one",
                input.tensor.shape[0],
                ty.with_symbols(&bindings)
            )));
        }
    }
    Ok(())
}

/// The one shape of this type that has so many elements.
fn filled_shape(ty: &TensorType, elements: usize, bindings: &Bindings) -> Option<Vec<usize>> {
    let known = Vec::from_iter(ty.with_symbols(bindings).shape.iter().map(|extent| extent.as_constant()));
    let product =
        known.iter().flatten().try_fold(1_usize, |product, &n| product.checked_mul(n.max(0) as usize))?;
    let open = match known.iter().filter(|extent| extent.is_none()).count() {
        0 => 1,
        1 => elements.checked_div(product)?,
        _ => return None,
    };
    let shape = known.iter().map(|extent| extent.map_or(open, |n| n.max(0) as usize));
    (open * product == elements).then(|| shape.collect())
}
