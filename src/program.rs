//! Compiles ahead of time, and keeps the result in a `.wfp` file.

use std::fmt;
use std::path::Path;

use wavefuse_ir::Target;
use wavefuse_ir::program::ProgramFile;

use crate::{Error, Graph, Options, files};

/// A graph that was compiled for one or more targets, ready to be saved or [loaded](crate::Device::load).
///
/// It holds no weights, but it does hold its graph, so that a device which runs none of its targets can
/// have it compiled again. It prints as its buffers and launches.
///
/// A program is native code. **Load only those that you would trust as an executable.**
#[derive(Clone, PartialEq)]
pub struct Program(pub(crate) ProgramFile<Options>);

impl Program {
    /// Compiles for targets such as `gfx942`, `gfx11-generic`, `sm_80` and `cpu`, which need not be present.
    /// `cpu` is the processor of this machine, with the extensions that it has.
    pub fn compile(graph: &Graph, targets: &[impl AsRef<str>], options: &Options) -> Result<Self, Error> {
        let program = compile(&graph.0, &named_targets(targets)?, options)?;
        Ok(Self(ProgramFile { program, source: Some((graph.0.clone(), options.clone())) }))
    }

    /// Reads a `.wfp` file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_bytes(&files::map(path)?).map_err(|error| Error::file(path, error))
    }

    /// Reads the bytes of a `.wfp` file, as from `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        ProgramFile::from_bytes(bytes).map(Self).map_err(|error| Error::Program(error.to_string()))
    }

    /// Writes a `.wfp` file. If that is cut short, the file is as it was before.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write(path.as_ref(), &self.to_bytes())
    }

    /// The bytes of its `.wfp` file. The same graph, targets and options give the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The targets that it has code for.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.0.program.executables.iter().map(|executable| executable.isa.as_str())
    }

    /// The same code without the graph. It runs on its targets alone, and is never compiled again.
    #[must_use]
    pub fn without_graph(self) -> Self {
        Self(ProgramFile { source: None, ..self.0 })
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.program.fmt(f)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({} for {:?})", self.0.program.signature, Vec::from_iter(self.targets()))
    }
}

/// The targets of these names, each once.
pub(crate) fn named_targets(names: &[impl AsRef<str>]) -> Result<Vec<&'static Target>, Error> {
    let mut targets = Vec::new();
    for name in names {
        let target = Target::named(name.as_ref()).map_err(Error::compiler)?;
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if targets.is_empty() {
        Err(Error::Compile("a program needs at least one target".into()))
    } else {
        Ok(targets)
    }
}

pub(crate) fn compile(
    graph: &wavefuse_ir::Graph,
    targets: &[&'static Target],
    options: &Options,
) -> Result<wavefuse_ir::Program, Error> {
    wavefuse_compiler::compile(graph, targets, &options.for_compiler()).map_err(Error::compiler)
}
