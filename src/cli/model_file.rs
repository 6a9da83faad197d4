//! Reads MODEL, and applies `--entry`, `--dim` and the compiler's options to it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use wavefuse_ir::index::MAX_EXTENT;
use wavefuse_ir::{Bindings, Signature, comma_separated};

use super::{Failure, extension, inputs, note};
use crate::graph::onnx::OnnxFile;
use crate::weights::abridged;
use crate::weights::checkpoint::shard_number;
use crate::{Error, Graph, Options, Program, RuleSet, Weights, integrity};

#[derive(Args)]
pub struct ModelFile {
    /// A .wf file, an .onnx model, or a compiled .wfp file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// The function to use, if not the file's one `pub fn`
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// Fix a symbolic dimension; may be repeated
    #[arg(long, value_name = "NAME=SIZE", value_parser = dimensions)]
    pub dim: Vec<Sizes>,
    /// Which algebraic rewrites are allowed [default: accurate]
    #[arg(long, ignore_case = true)]
    pub rules: Option<Rules>,
    /// Do not merge operations into larger kernels
    #[arg(long)]
    pub no_fuse: bool,
    /// Neither use nor fill the cache of compiled programs
    #[arg(long)]
    pub no_cache: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Rules {
    /// No rewrites
    None,
    /// Only those that change no result
    Exact,
    /// Also those that keep the accuracy of what was written, such as fused attention
    Accurate,
    /// Also those that can cost accuracy or overflow, such as any order for a chain of matrix products
    Reassociate,
}

/// What a model's file holds.
#[expect(clippy::large_enum_variant, reason = "a command has only one")]
pub enum Contents {
    Source(Graph),
    Compiled(Program),
}

impl Contents {
    pub fn signature(&self) -> &Signature {
        match self {
            Contents::Source(graph) => graph.0.signature(),
            Contents::Compiled(program) => &program.0.program.signature,
        }
    }
}

impl ModelFile {
    /// The model, and the tensors that `gather` reads for its inputs. They may shape an ONNX model's graph.
    pub(super) fn read_with(
        &self,
        gather: impl FnOnce(&Signature) -> Result<Weights, Error>,
    ) -> Result<(Contents, Weights), Failure> {
        self.read_storing(&[], gather)
    }

    /// As [`Self::read_with`]. Those of the tensors that come from the `stored` files replace an ONNX model's
    /// initializers even where these are inputs too, which would otherwise be asked for at each run.
    pub(super) fn read_storing(
        &self,
        stored: &[PathBuf],
        gather: impl FnOnce(&Signature) -> Result<Weights, Error>,
    ) -> Result<(Contents, Weights), Failure> {
        let contents = match &*extension(&self.path) {
            "wf" => Contents::Source(Graph::open(&self.path, self.entry.as_deref())?),
            "wfp" | "onnx" if self.entry.is_some() => {
                return Err(Failure::Usage("--entry is for .wf files".into()));
            }
            "onnx" => return self.read_onnx(stored, gather),
            "wfp" => Contents::Compiled(Program::open(&self.path)?),
            _ => {
                return Err(
                    Error::file(&self.path, "a model is a .wf file, an .onnx file or a .wfp file").into()
                );
            }
        };
        let tensors = gather(contents.signature())?;
        if matches!(contents, Contents::Compiled(_)) {
            note_unused(&tensors, contents.signature());
        }
        Ok((contents, tensors))
    }

    fn read_onnx(
        &self,
        stored: &[PathBuf],
        gather: impl FnOnce(&Signature) -> Result<Weights, Error>,
    ) -> Result<(Contents, Weights), Failure> {
        let file = OnnxFile::open(&self.path)?;
        let declared = file.model.declared();
        let (sizes, mut tensors) = (self.sizes(&declared)?, gather(&declared)?);
        let (known, mut stored_names) = (declared.input_names(), BTreeSet::new());
        for path in stored {
            let own_names = inputs::names_in(std::slice::from_ref(path))?;
            // A shard may hold nothing but tensors that the export left out.
            if !own_names.iter().any(|name| known.contains(&**name)) && shard_number(path).is_none() {
                let names = abridged(declared.inputs.iter().map(|input| format!("`{input}`")).collect());
                let cause =
                    format!("no tensor of --weights in this file is one of the model's, which are {names}");
                return Err(Error::file(path, cause).into());
            }
            stored_names.extend(own_names);
        }
        note_unused(&tensors, &declared);
        let mut weights = Weights::new();
        for (name, has_default) in file.model.inputs() {
            if has_default && stored_names.contains(name) {
                weights.put(name.into(), tensors.shared(name).cloned());
                tensors.remove(name);
            }
        }
        let graph = file.with_weights(&weights)?.import(&sizes, &tensors)?;
        let inputs = graph.0.signature().inputs.iter().filter(|input| stored_names.contains(&input.name));
        let inputs = Vec::from_iter(inputs.map(|input| format!("`{}`", input.name.escape_debug())));
        if !inputs.is_empty() {
            note(format_args!(
                "note: not stored, as these have no initializer and stay inputs: {}",
                abridged(inputs)
            ));
        }
        Ok((Contents::Source(graph), tensors))
    }

    /// The sizes that `--dim` gives to the signature's symbols. An ONNX model was imported with them.
    pub(super) fn dimensions(&self, signature: &Signature) -> Result<Bindings, Failure> {
        if extension(&self.path) == "onnx" { Ok(Bindings::new()) } else { self.sizes(signature) }
    }

    fn sizes(&self, signature: &Signature) -> Result<Bindings, Failure> {
        let (symbols, mut bindings) = (signature.symbols_bound_by(|_| true), Bindings::new());
        for (name, size) in self.dim.iter().flat_map(|sizes| &sizes.0) {
            let symbol = symbols.get(name.as_str()).or(symbols.get(name.trim())).ok_or_else(|| {
                let (name, names) = (name.escape_debug(), symbols.iter().map(|name| name.escape_debug()));
                let known = if symbols.is_empty() { "none".into() } else { comma_separated(names) };
                Error::Input(format!("the model has no symbolic dimension `{name}`; it has {known}"))
            })?;
            if bindings.insert(symbol.clone(), *size).is_some_and(|earlier| earlier != *size) {
                return Err(Failure::Usage(format!("--dim gives `{}` two sizes", name.escape_debug())));
            }
        }
        Ok(bindings)
    }

    /// The graph with the dimensions of `--dim` fixed.
    pub(super) fn specialize(&self, graph: Graph) -> Result<Graph, Failure> {
        if self.dim.is_empty() {
            return Ok(graph);
        }
        let sizes = self.dimensions(graph.0.signature())?.into_iter().map(|(name, size)| (name, size.into()));
        let fixed = graph.0.with_symbols(&sizes.collect());
        Ok(Graph::new(fixed.map_err(|error| Error::Input(format!("--dim does not fit the model: {error}")))?))
    }

    /// The graph and the options with which to compile it, as the arguments say.
    pub(super) fn source(&self, contents: &Contents) -> Result<(Graph, Options), Failure> {
        let (graph, options) = match contents {
            Contents::Source(graph) => (graph.clone(), Options::default()),
            Contents::Compiled(program) => {
                let missing =
                    || Error::file(&self.path, "it was saved without its graph, which this command needs");
                let (graph, options) = program.source()?.ok_or_else(missing)?;
                integrity::using(graph.constants(), || Ok((Graph::new(graph.clone()), options)))?
            }
        };
        Ok((self.specialize(graph)?, self.options(options)))
    }

    /// `base`, changed as the arguments say.
    pub(super) fn options(&self, base: Options) -> Options {
        let rules = self.rules.map(|rules| match rules {
            Rules::None => RuleSet::None,
            Rules::Exact => RuleSet::Exact,
            Rules::Accurate => RuleSet::Accurate,
            Rules::Reassociate => RuleSet::Reassociate,
        });
        let options = rules.into_iter().fold(base.cache(!self.no_cache), Options::rules);
        if self.no_fuse { options.fuse(false) } else { options }
    }
}

/// Names the given tensors that the model does not know. A model with weights of its own runs without them, so
/// nothing else would tell the user that a weight has another name there, as exporters often give it.
fn note_unused(tensors: &Weights, signature: &Signature) {
    let known = signature.input_names();
    let unused = tensors.names().filter(|name| !known.contains(name));
    let unused = Vec::from_iter(unused.map(|name| format!("`{}`", name.escape_debug())));
    if !unused.is_empty() {
        note(format_args!("note: not used, as the model has no such input or weight: {}", abridged(unused)));
    }
}

/// The value of one `--dim`.
#[derive(Clone)]
pub struct Sizes(Vec<(String, i64)>);

/// A comma divides two dimensions only after a size, as exporters write names such as `Max(1, n)`.
fn dimensions(text: &str) -> Result<Sizes, String> {
    let (mut sizes, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if let Ok(size) = dimension(&text[start..comma]) {
            sizes.push(size);
            start = comma + 1;
        }
    }
    sizes.push(dimension(&text[start..])?);
    Ok(Sizes(sizes))
}

fn dimension(text: &str) -> Result<(String, i64), String> {
    let (name, size) = text.rsplit_once('=').ok_or("write it as NAME=SIZE")?;
    let size = size.trim().parse().ok().filter(|size| (0..=MAX_EXTENT).contains(size));
    Ok((name.into(), size.ok_or(format!("the size must be a whole number from 0 to {MAX_EXTENT}"))?))
}
