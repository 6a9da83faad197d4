//! The grammar of functions, constants and types.

use std::collections::BTreeSet;

use wavefuse_ir::DType;

use super::{Parsed, Parser, Scope};
use crate::report::{Mistake, unknown};
use crate::syntax::{Function, Items, Name, Parameter, Type};
use crate::token::Tokens;

/// Checking a function tries a few types for each of them.
const MAX_TYPE_PARAMETERS: usize = 4;

pub(crate) fn items(tokens: &Tokens) -> Parsed<Items> {
    let mut parser = Parser { tokens, position: 0, depth: 0, code: Vec::new(), scope: Scope::default() };
    let mut items = Items::default();
    while parser.kind(0).is_some() {
        let item = parser.item()?;
        items.positions.insert(item.name.text.clone(), items.list.len());
        items.list.push(item);
    }
    require_distinct(items.list.iter().map(|item| &item.name))?;
    Ok(items)
}

fn require_distinct<'a>(names: impl IntoIterator<Item = &'a Name>) -> Parsed {
    let mut seen = BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(Name { text, span }) => Err(Mistake::at(*span, format!("the name `{text}` is used twice"))),
        None => Ok(()),
    }
}

impl Parser<'_> {
    fn item(&mut self) -> Parsed<Function> {
        let docs = self.tokens.docs.get(&self.position).cloned().unwrap_or_default();
        let visibility = self.visibility()?;
        let is_constant = self.eat("const");
        if !is_constant && !self.eat("fn") {
            return self.expected("`fn` or `const`");
        }
        let name = self.name("a name")?;
        let (mut type_parameters, mut parameters, mut results) = (Vec::new(), Vec::new(), Vec::new());
        let body = if is_constant {
            results.extend(self.annotation()?.map(|ty| (None, ty)));
            self.expect("=")?;
            let value = self.apart(Self::expression)?;
            self.expect(";")?;
            value
        } else {
            if self.eat("<") {
                type_parameters = self.separated(">", Self::type_parameter)?;
            }
            self.expect("(")?;
            parameters = self.separated(")", Self::parameter)?;
            if self.eat("->") {
                results =
                    if self.eat("(") { self.separated(")", Self::result)? } else { vec![self.result()?] };
            }
            parameters.iter().for_each(|parameter| _ = self.scope.declare(&parameter.name.text));
            self.apart(Self::function_body)?
        };

        require_distinct(type_parameters.iter().map(|(name, _)| name))?;
        require_distinct(parameters.iter().map(|parameter| &parameter.name))?;
        require_distinct(results.iter().filter_map(|(name, _)| name.as_ref()))?;
        if let Some((extra, _)) = type_parameters.get(MAX_TYPE_PARAMETERS) {
            return Err(Mistake::at(
                extra.span,
                format!("the limit is {MAX_TYPE_PARAMETERS} type parameters"),
            ));
        }
        let untyped = parameters.iter().find(|parameter| parameter.tensor_type().is_none());
        if let Some(Parameter { name: Name { text, span }, .. }) = untyped.filter(|_| !visibility.is_empty())
        {
            let message = format!("a parameter of a `pub fn` needs a tensor's type, as in `{text}: f32[n]`");
            return Err(Mistake::at(*span, message));
        }
        let variables = std::mem::take(&mut self.scope).names;
        Ok(Function {
            name,
            is_constant,
            visibility,
            docs,
            type_parameters,
            parameters,
            results,
            variables,
            body,
        })
    }

    fn visibility(&mut self) -> Parsed<String> {
        if !self.eat("pub") {
            return Ok(String::new());
        }
        if !self.eat("(") {
            return Ok("pub".into());
        }
        let scope = self.name("`crate` or `super`")?;
        self.expect(")")?;
        Ok(format!("pub({})", scope.text))
    }

    fn type_parameter(&mut self) -> Parsed<(Name, Option<DType>)> {
        let name = self.name("a type parameter")?;
        if !self.eat("=") {
            return Ok((name, None));
        }
        let Name { text, span } = self.name("a type")?;
        let unknown =
            || Mistake::at(span, unknown("type", &text, DType::ALL.iter().map(|dtype| dtype.name())));
        Ok((name, Some(DType::from_name(&text).ok_or_else(unknown)?)))
    }

    fn parameter(&mut self) -> Parsed<Parameter> {
        let is_weight = self.word(1).is_some() && self.eat("weight");
        self.eat("mut");
        Ok(Parameter { name: self.name("a parameter")?, ty: self.annotation()?, is_weight })
    }

    fn result(&mut self) -> Parsed<(Option<Name>, Type)> {
        let name = self.sees_at(1, ":").then(|| self.name("a result's name")).transpose()?;
        self.position += usize::from(name.is_some());
        Ok((name, self.ty()?))
    }

    /// `: type`, if that follows.
    pub(super) fn annotation(&mut self) -> Parsed<Option<Type>> {
        self.eat(":").then(|| self.ty()).transpose()
    }

    fn ty(&mut self) -> Parsed<Type> {
        let dtype = self.name("a type, such as `f32[n, 4]`")?;
        let shape = if self.eat("[") {
            self.separated("]", |parser| parser.apart(Self::expression))?
        } else {
            Vec::new()
        };
        Ok(Type { dtype, shape })
    }
}
