//! The graph language: from the tokens of a `graph!` block or the text of a `.wf` file to a [`Graph`].
//!
//! Tokens are parsed into postfix code, which is then run on a graph builder, so checking a program and
//! building its graph are one thing. Only nested brackets and calls recurse, and both are limited.

mod evaluate;
pub mod library;
mod lines;
mod number;
mod parse;
mod report;
mod syntax;
mod token;
mod untyped;
mod value;

use proc_macro2::{Span, TokenStream};
use wavefuse_ir::{DType, Graph, comma_separated};

pub use number::Number;
pub use report::SourceError;
pub use untyped::Untyped;
pub use value::Value;

use evaluate::Budget;
use lines::Lines;
use report::Mistake;
use syntax::{Function, Items};
use token::Tokens;

/// The longest source text, in bytes.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;

/// The graph of a function in `text`, once every function there is checked. `origin` names the text in
/// errors, and its last part does in the nodes' origins. `entry` is a function's name, as `layer` or `layer<f16>`;
/// the default is the one `pub fn`.
pub fn from_text(text: &str, origin: &str, entry: Option<&str>) -> Result<Graph, SourceError> {
    with_module(text, origin, |module| {
        let (function, dtypes) = module.entry(entry)?;
        let lines = Some(Lines::of_file(origin));
        let graph = evaluate::graph(&module.items, function, &dtypes, &mut Budget::default(), lines)?;
        module.check(Some(graph.signature().name.as_str())).map(|()| graph)
    })
}

/// The graph of a function in the text that [`Module::text`] gave with `lines`, for a block in the Rust file `path`.
pub fn from_checked_text(
    text: &str,
    path: &str,
    lines: &[u32],
    name: &str,
    dtypes: &[DType],
) -> Result<Graph, SourceError> {
    with_module(text, "graph!", |module| {
        let lines = Some(Lines::of_block(path, lines));
        evaluate::graph(&module.items, module.entry(Some(name))?.0, dtypes, &mut Budget::default(), lines)
    })
}

fn with_module(
    text: &str,
    origin: &str,
    build: impl FnOnce(&Module) -> Result<Graph, Mistake> + Send,
) -> Result<Graph, SourceError> {
    if text.len() > MAX_SOURCE_BYTES {
        let message = format!("the text is above the limit of {MAX_SOURCE_BYTES} bytes");
        return Err(Mistake::general(message).located(text, origin));
    }
    // Rust's lexer would let a comment run on past a line that ends in a lone CR.
    let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let work = || {
        let module = Module::parse(token::lex(text)?)?;
        build(&module)
    };
    // The lexer keeps every text until its thread ends, and the caller's stack may be a small one.
    std::thread::scope(|scope| {
        let located = || work().map_err(|mistake| mistake.located(text, origin));
        let thread = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, located);
        let thread = thread.map_err(|error| Mistake::general(error).located(text, origin))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The functions and constants of one block or file.
pub struct Module {
    tokens: Tokens,
    items: Items,
}

/// What the macro needs to declare a graph function in Rust.
pub struct Export {
    /// The function's name.
    pub name: String,
    /// Where the name stands.
    pub span: Span,
    /// `pub`, `pub(crate)` or nothing.
    pub visibility: String,
    /// The lines of its doc comment.
    pub docs: Vec<String>,
    /// The names of its type parameters.
    pub type_parameters: Vec<String>,
}

impl Module {
    /// Parses and checks the tokens of a `graph!` block.
    pub fn new(tokens: TokenStream) -> syn::Result<Self> {
        let checked = Self::parse(tokens).and_then(|module| module.check(None).map(|()| module));
        checked
            .map_err(|mistake| syn::Error::new(mistake.span.unwrap_or_else(Span::call_site), mistake.message))
    }

    /// Text that parses to the same module, and for each of its lines, the line of the block's file.
    pub fn text(&self) -> (String, Vec<u32>) {
        self.tokens.text()
    }

    /// The path of the block's file, as `file!()` gives it there.
    pub fn path(&self) -> String {
        self.tokens.list.last().map(|token| token.span.file()).unwrap_or_default()
    }

    /// The functions that are graphs by themselves, as all of their parameters are tensors of stated types.
    pub fn exports(&self) -> impl Iterator<Item = Export> {
        self.items.graphs().map(|function| Export {
            name: function.name.text.clone(),
            span: function.name.span,
            visibility: function.visibility.clone(),
            docs: function.docs.clone(),
            type_parameters: function.type_parameters.iter().map(|(name, _)| name.text.clone()).collect(),
        })
    }

    fn parse(stream: TokenStream) -> Result<Self, Mistake> {
        let tokens = Tokens::new(stream)?;
        Ok(Self { items: parse::items(&tokens)?, tokens })
    }

    /// Builds each graph but the one that is `done`. One with type parameters must hold for some choice of them.
    fn check(&self, done: Option<&str>) -> Result<(), Mistake> {
        const KINDS: [DType; 3] = [DType::F32, DType::I64, DType::Bool];
        let budget = &mut Budget::default();
        for function in self.items.graphs().filter(|function| Some(function.name.text.as_str()) != done) {
            let count = function.type_parameters.len() as u32;
            let mut attempts = (0..KINDS.len().pow(count)).map(|choice| {
                let kind = |place| KINDS[choice / KINDS.len().pow(place) % KINDS.len()];
                let defaults = function.type_parameters.iter().zip(0..);
                let dtypes = defaults.map(|((_, default), place)| default.unwrap_or(kind(place)));
                evaluate::graph(&self.items, function, &Vec::from_iter(dtypes), budget, None)
            });
            if let Some(Err(first)) = attempts.next()
                && !attempts.any(|attempt| attempt.is_ok())
            {
                return Err(first);
            }
        }
        Ok(())
    }

    /// The function that `entry` names, and the types that it gives in angle brackets.
    fn entry(&self, entry: Option<&str>) -> Result<(&Function, Vec<DType>), Mistake> {
        let graphs: Vec<&Function> = self.items.graphs().collect();
        let choices =
            || comma_separated(graphs.iter().take(20).map(|graph| format!("`{}`", graph.name.text)));
        if graphs.is_empty() {
            return Err(Mistake::general(
                "there is no graph here; write one as `pub fn name(x: f32[n]) { x }`",
            ));
        }
        let Some(entry) = entry else {
            let public: Vec<_> = graphs.iter().filter(|graph| !graph.visibility.is_empty()).collect();
            return match (&public[..], &graphs[..]) {
                (&[&only], _) | (_, &[only]) => Ok((only, Vec::new())),
                _ => Err(Mistake::general(format!(
                    "{} functions are `pub`, so the entry must be named: one of {}",
                    public.len(),
                    choices()
                ))),
            };
        };
        let mut words = entry.split(['<', ',', '>', ':', ' ']).filter(|word| !word.is_empty());
        let name = words.next().unwrap_or_default();
        let function = graphs.iter().find(|graph| graph.name.text == name);
        let unknown = || Mistake::general(format!("the entry `{name}` is not one of {}", choices()));
        let dtype =
            |word| DType::from_name(word).ok_or_else(|| Mistake::general(format!("`{word}` is no type")));
        Ok((function.ok_or_else(unknown)?, words.map(dtype).collect::<Result<_, _>>()?))
    }
}
