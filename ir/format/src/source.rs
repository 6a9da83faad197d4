//! The graph that a program was compiled from. Most programs only run, so it stays encoded until it is needed.

use std::sync::{Arc, OnceLock};

use prost::Message;
use wavefuse_ir::{Graph, Program, Tensor};

use crate::{Result, convert, damaged, schema};

/// The options that a graph was compiled with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompilerOptions {
    /// The name of the rule set, as `--rules` takes it.
    pub rules: String,
    /// Whether several operations may share a kernel.
    pub fuse: bool,
}

/// What a program was compiled from, so that it can be compiled again for another chip.
///
/// One that a newer release wrote may not decode. The program's code runs all the same, and saving keeps it.
#[derive(Clone, Debug)]
pub struct Source {
    /// A [`schema::Graph`].
    pub(crate) encoded: Vec<u8>,
    /// The tensor of each constant node, in order.
    pub(crate) constants: Vec<Arc<Tensor>>,
    decoded: OnceLock<Result<(Graph, CompilerOptions)>>,
}

impl Source {
    /// The source that decodes to these.
    pub fn new(graph: &Graph, options: CompilerOptions) -> Self {
        Self {
            encoded: convert::store_graph(graph, &options).encode_to_vec(),
            constants: graph.constants().cloned().collect(),
            decoded: Ok((graph.clone(), options)).into(),
        }
    }

    pub(crate) fn restore(form: schema::Source, tensors: &[Arc<Tensor>]) -> Result<Self> {
        let constants = convert::pick_tensors(&form.constants, tensors)?;
        Ok(Self { encoded: form.graph, constants, decoded: OnceLock::new() })
    }

    /// The graph, which must take and give what the program's code does, and the options. The graph gets
    /// its origins from the program.
    pub(crate) fn decode(&self, program: &Program) -> Result<(&Graph, &CompilerOptions)> {
        let decode = || {
            let (mut graph, options) =
                convert::restore_graph(schema::decode(&self.encoded[..])?, &self.constants)?;
            graph.take_origins(program);
            Ok((graph, options))
        };
        let code = &program.signature;
        let (graph, options) = self.decoded.get_or_init(decode).as_ref().map_err(Clone::clone)?;
        match graph.signature().inputs == code.inputs && graph.signature().outputs == code.outputs {
            true => Ok((graph, options)),
            false => Err(damaged("its graph has other inputs or outputs than its code")),
        }
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.encoded == other.encoded && self.constants == other.constants
    }
}
