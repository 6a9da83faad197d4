//! Compiles ahead of time, and keeps the result in a `.wfp` file.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use wavefuse_ir::program::ProgramFile;
use wavefuse_ir::{SharedBytes, Target};

use crate::options::Stored;
use crate::{Error, Graph, Options, files};

/// A graph that was compiled for one or more targets, ready to be saved or [loaded](crate::Device::load).
///
/// It holds the weights that are part of its graph: an ONNX model's, or those of [`Graph::with_weights`]. It
/// holds the graph too, so that it can be compiled again for another chip. It prints as its buffers and launches.
///
/// A program is native code. **Load only those that you would trust as an executable.**
///
/// ```
/// use wavefuse::{Device, Options, Program, Weights};
///
/// wavefuse::graph! { fn double(x: f32[n]) -> f32[n] { x + x } }
///
/// let bytes = Program::compile(&double(), &["cpu"], &Options::default())?.to_bytes();
/// let model = Device::open("cpu")?.load(&Program::from_bytes(&bytes)?, &Weights::new())?;
/// assert_eq!(model.run([&[1_f32, 2.0]])?[0].as_slice::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), wavefuse::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Program(pub(crate) ProgramFile<Stored>);

impl Program {
    /// Compiles for targets such as `gfx942`, `gfx11-generic`, `sm_80` and `cpu`, which need not be present.
    /// `cpu` uses AVX2 and FMA if this machine has them; `cpu-generic` does without.
    pub fn compile(graph: &Graph, targets: &[impl AsRef<str>], options: &Options) -> Result<Self, Error> {
        Self::compile_observed(graph, &named_targets(targets)?, options, &|_| {})
    }

    /// `observe` hears of each target as its turn comes.
    pub(crate) fn compile_observed(
        graph: &Graph,
        targets: &[&'static Target],
        options: &Options,
        observe: &dyn Fn(&Target),
    ) -> Result<Self, Error> {
        let program =
            wavefuse_compiler::compile_observed(&graph.0, targets, &options.for_compiler(), observe);
        let source = Some((graph.0.clone(), options.stored()));
        Ok(Self(ProgramFile { program: program.map_err(Error::compiler)?, source }))
    }

    /// Reads a `.wfp` file, which is mapped into memory: its weights are not copied.
    ///
    /// The file must not be changed in place while the program, or a model of it, exists. It may be replaced
    /// or deleted.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::read(Arc::new(files::map(path)?)).map_err(|error| Error::file(path, error))
    }

    /// Reads a copy of the bytes of a `.wfp` file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(Arc::new(bytes.to_vec()))
    }

    /// Reads the bytes of a `.wfp` file where they lie, as from `include_bytes!`. Weights that are then out
    /// of alignment are copied at load, which [`include_program!`](crate::include_program) avoids.
    pub fn from_static(bytes: &'static [u8]) -> Result<Self, Error> {
        Self::read(Arc::new(bytes))
    }

    fn read(file: SharedBytes) -> Result<Self, Error> {
        ProgramFile::read(&file).map(Self).map_err(|error| Error::Program(error.to_string()))
    }

    /// Writes a `.wfp` file. If that is cut short, the file is as it was before.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        files::write_with(path.as_ref(), |file| self.0.write(file))
    }

    /// The bytes of its `.wfp` file. The same graph, targets and options give the same bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }

    /// The targets that it has code for.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.0.program.executables.iter().map(|executable| executable.isa.as_str())
    }

    /// The graph that it was compiled from, unless it was saved without.
    pub fn graph(&self) -> Option<Graph> {
        self.source().map(|(graph, _)| Graph::new(graph.clone()))
    }

    pub(crate) fn source(&self) -> Option<(&wavefuse_ir::Graph, &Options)> {
        self.0.source.as_ref().map(|(graph, Stored(options))| (graph, options))
    }

    /// The same code without the graph. It runs on its targets alone, and is never compiled again.
    #[must_use]
    pub fn without_graph(self) -> Self {
        Self(ProgramFile { source: None, ..self.0 })
    }
}

/// Embeds a `.wfp` file in the application, and reads it as a `Result<Program, Error>`.
///
/// It takes a path as `include_bytes!` does. The file starts a page, so its weights are used in place.
#[macro_export]
macro_rules! include_program {
    ($path:expr) => {{
        #[repr(C, align(4096))]
        struct Paged<Bytes: ?Sized>(Bytes);
        static FILE: &Paged<[u8]> = &Paged(*::core::include_bytes!($path));
        $crate::Program::from_static(&FILE.0)
    }};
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
