//! A graph in the form in which it is grown and shrunk: numbered values, each an input or one statement.

use std::collections::BTreeSet;

use wavefuse_ir::{Bindings, Graph, TensorType, comma_separated};

use super::trial::Setup;

#[derive(Clone, PartialEq)]
pub enum Definition {
    Input { is_weight: bool },
    Statement(String),
}

#[derive(Clone, PartialEq)]
pub struct Value {
    pub name: String,
    pub definition: Definition,
    /// A statement's is only right after [`Draft::infer_types`].
    pub ty: TensorType,
}

#[derive(Clone, PartialEq)]
pub struct Draft {
    /// Operands come first.
    pub values: Vec<Value>,
    pub outputs: Vec<String>,
    pub setup: Setup,
}

impl Draft {
    /// A `.wf` file whose first line says how it is run.
    pub fn text(&self) -> String {
        format!("{}\n{}", self.setup.line(), self.function(&self.outputs))
    }

    fn function(&self, outputs: &[String]) -> String {
        let (mut parameters, mut body, mut bound) = (Vec::new(), String::new(), BTreeSet::new());
        for Value { name, definition, ty } in &self.values {
            match definition {
                Definition::Input { is_weight } => {
                    parameters.push(format!("{}{name}: {ty}", if *is_weight { "weight " } else { "" }));
                    bound.extend(ty.shape.iter().filter_map(|extent| extent.as_symbol()));
                }
                Definition::Statement(text) => body += &format!("    let {name} = {text};\n"),
            }
        }
        let unbound = self.setup.runs[0].keys().filter(|symbol| !bound.contains(symbol));
        parameters.extend(unbound.map(|symbol| format!("size_{symbol}: u8[{symbol}]")));
        format!(
            "pub fn random({}) {{\n{body}    ({},)\n}}\n",
            comma_separated(parameters),
            outputs.join(", ")
        )
    }

    /// Gives each value its type, and returns the graph of them all, if the language accepts it.
    pub fn infer_types(&mut self) -> Option<Graph> {
        let names = Vec::from_iter(self.values.iter().map(|value| value.name.clone()));
        let graph = wavefuse_lang::from_text(&self.function(&names), "random", None).ok()?;
        for (value, output) in self.values.iter_mut().zip(&graph.signature().outputs) {
            value.ty = output.ty.clone();
        }
        Some(graph)
    }

    /// Drops the values that no output needs.
    pub fn prune(&mut self) {
        let mut needed = BTreeSet::from_iter(self.outputs.iter().cloned());
        for value in self.values.iter().rev() {
            if needed.contains(&value.name) {
                needed.extend(value.words().map(String::from));
            }
        }
        self.values.retain(|value| needed.contains(&value.name));
    }
}

impl Value {
    /// The names and numbers in its statement.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let text = if let Definition::Statement(text) = &self.definition { text.as_str() } else { "" };
        text.split(|letter| !is_in_word(letter)).filter(|word| !word.is_empty())
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The text with some whole words replaced, but for fields such as `.T`.
pub fn with_words(text: &str, replacement: impl Fn(&str) -> Option<String>) -> String {
    let mut replaced = String::new();
    for piece in text.split_inclusive(|letter| !is_in_word(letter)) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        let is_field = replaced.ends_with('.') && !replaced.ends_with("..");
        replaced += replacement(word).filter(|_| !is_field).as_deref().unwrap_or(word);
        replaced += &piece[word.len()..];
    }
    replaced
}

/// Whether a run of the graph may have these sizes.
pub fn accepts(graph: &Graph, sizes: &Bindings) -> bool {
    graph.signature().requirements.iter().all(|requirement| requirement.non_negative.evaluate(sizes) >= 0)
}
