//! The two programs, and the state that they share on the device.

use lang_examples::Result;
use wavefuse::{
    DType, Device, DeviceTensor, Graph, HostBuffer, Input, Model, Options, Output, TensorView, Weights,
};

use crate::model::Llama;

pub struct Decoder {
    /// For any number of tokens.
    pub prompt: Model,
    /// For one. Its sizes and addresses never change, so a GPU replays it as one graph.
    pub decode: Model,
    device: Device,
    /// The latest choice, where both the host and the device reach it.
    token: HostBuffer,
    /// The other outputs: the position, each layer's cache, and the logits.
    state: Vec<DeviceTensor>,
    /// The tokens that the cache holds.
    cached: Vec<i64>,
}

impl Decoder {
    /// The programs are given the same weights, so these are uploaded once, or on an APU not at all.
    pub fn new(device: &Device, llama: &Llama<'_>, graphs: &[Graph; 2], weights: &Weights) -> Result<Self> {
        let compile = |graph| device.compile_with(graph, weights, &Options::default());
        let (prompt, decode) = (compile(&graphs[0])?, compile(&graphs[1])?);
        let mut state = vec![DeviceTensor::zeros(device, DType::I64, &[])?];
        for _ in 0..llama.config.num_hidden_layers {
            state.push(DeviceTensor::zeros(device, llama.dtype, &llama.cache_shape())?);
        }
        state.push(DeviceTensor::zeros(device, llama.dtype, &[1, llama.config.vocab_size])?);
        let token = HostBuffer::zeros(device, DType::I64, &[1])?;
        Ok(Self { prompt, decode, device: device.clone(), token, state, cached: Vec::new() })
    }

    /// The token after these, of which there is at least one. Those that the cache starts with are not read again.
    pub fn start(&mut self, tokens: &[i64]) -> Result<i64> {
        let kept = self.cached.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count();
        self.state[0] = DeviceTensor::new(&self.device, TensorView::new(&[], &[kept as i64])?)?;
        self.cached = tokens.into();
        run(&self.prompt, tokens[kept..].into(), &mut self.token, &mut self.state)
    }

    /// The token after the latest.
    pub fn advance(&mut self) -> Result<i64> {
        self.cached.push(self.token.as_slice()?[0]);
        run(&self.decode, Input::output(0), &mut self.token, &mut self.state)
    }

    /// Replaces the likeliest token, which the latest run gave, by a choice from its logits and the tokens so far.
    pub fn choose_again(&mut self, choose: impl FnOnce(&[f32], &[i64]) -> Result<i64>) -> Result<i64> {
        let logits = self.state[self.state.len() - 1].to_tensor()?.cast(DType::F32)?;
        let token = choose(logits.as_slice()?, &self.cached)?;
        self.token.as_mut_slice()?[0] = token;
        Ok(token)
    }
}

/// Runs a program whose further inputs are its outputs of the same numbers, which it updates in place.
fn run<'a>(
    model: &Model,
    tokens: Input<'a>,
    token: &mut HostBuffer,
    state: &mut [DeviceTensor],
) -> Result<i64> {
    let inputs = [tokens].into_iter().chain((1..state.len()).map(Input::output));
    model.run_into(
        inputs,
        [Output::from(&mut *token)].into_iter().chain(state.iter_mut().map(Output::from)),
    )?;
    Ok(token.as_slice()?[0])
}
