//! A parsed program. Expressions are postfix code, so a long one needs no recursion to run or to free.

use std::collections::BTreeMap;

use proc_macro2::Span;
use wavefuse_ir::DType;

use crate::Value;

/// The type of a parameter or constant that is a whole number and no tensor.
pub(crate) const INTEGER_TYPE: &str = "usize";

pub(crate) struct Name {
    pub text: String,
    pub span: Span,
}

/// Steps that take their operands from a stack and leave their result on it, each with its token.
pub(crate) type Code = Vec<(Step, Span)>;

pub(crate) enum Step {
    Push(Value),
    /// Pushes the parameter or variable of this number.
    Load(usize),
    /// Pushes a symbol, type or constant.
    Lookup(String),
    Store(Pattern),
    /// Calls the library's function, which was written as `symbol`.
    Operator {
        function: &'static str,
        symbol: &'static str,
        arity: usize,
    },
    /// Calls with one argument for each label, after the type arguments.
    Call {
        name: String,
        labels: Vec<Option<String>>,
        type_arguments: usize,
        is_method: bool,
    },
    List {
        length: usize,
        is_tuple: bool,
    },
    /// Takes a start, an end and a step, each of which may be `None`.
    Range {
        is_inclusive: bool,
    },
    /// Takes a value and this many subscripts.
    Index(usize),
    /// `.name` or `::NAME`.
    Field(String),
    /// Gives the value on top a type, or finds that it has another.
    Expect(Type),
    /// Takes a range or list, and runs the body for each item.
    For(Pattern, Code),
}

pub(crate) enum Pattern {
    Variable(usize),
    Items(Vec<Pattern>),
}

pub(crate) struct Type {
    pub dtype: Name,
    pub shape: Vec<Code>,
}

pub(crate) struct Parameter {
    pub name: Name,
    pub ty: Option<Type>,
    pub is_weight: bool,
}

impl Parameter {
    pub fn tensor_type(&self) -> Option<&Type> {
        self.ty.as_ref().filter(|ty| ty.dtype.text != INTEGER_TYPE)
    }
}

/// A function; or a constant, which is run as a function without parameters.
pub(crate) struct Function {
    pub name: Name,
    pub is_constant: bool,
    pub visibility: String,
    pub docs: Vec<String>,
    /// Each with its default.
    pub type_parameters: Vec<(Name, Option<DType>)>,
    pub parameters: Vec<Parameter>,
    /// Empty where they are left to be inferred.
    pub results: Vec<(Option<Name>, Type)>,
    /// The names of the parameters, and then of the variables.
    pub variables: Vec<String>,
    pub body: Code,
}

#[derive(Default)]
pub(crate) struct Items {
    pub list: Vec<Function>,
    pub positions: BTreeMap<String, usize>,
}

impl Items {
    pub fn get(&self, name: &str, is_constant: bool) -> Option<&Function> {
        self.positions
            .get(name)
            .map(|&position| &self.list[position])
            .filter(|item| item.is_constant == is_constant)
    }

    pub fn names(&self, is_constant: bool) -> impl Iterator<Item = &str> {
        self.list
            .iter()
            .filter(move |item| item.is_constant == is_constant)
            .map(|item| item.name.text.as_str())
    }

    /// The functions that need no caller to tell them their types.
    pub fn graphs(&self) -> impl Iterator<Item = &Function> {
        let is_typed =
            |item: &Function| item.parameters.iter().all(|parameter| parameter.tensor_type().is_some());
        self.list.iter().filter(move |item| !item.is_constant && is_typed(item))
    }
}
