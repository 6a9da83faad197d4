//! The grammar of expressions. Operators bind as in Rust; `@` binds as `*`, and `**` as in Python.

use proc_macro2::Span;
use wavefuse_ir::DType;
use wavefuse_ir::ops::{Literal, Subscript};

use super::{Parsed, Parser};
use crate::Value;
use crate::number::TYPE_CONSTANTS;
use crate::report::Mistake;
use crate::syntax::{INTEGER_TYPE, Name, Step};
use crate::token::Kind;

const COMPARISON: u8 = 3;
const CAST: u8 = 10;
const PREFIX: u8 = 11;
const POWER: u8 = 12;

/// Each symbol, the library's function for it, and how tightly it binds. A symbol precedes its prefixes.
pub(super) const OPERATORS: &[(&str, &str, u8)] = &[
    ("||", "or", 1),
    ("&&", "and", 2),
    ("<<", "shift_left", 7),
    (">>", "shift_right", 7),
    ("==", "equal", COMPARISON),
    ("!=", "not_equal", COMPARISON),
    ("<=", "less_equal", COMPARISON),
    (">=", "greater_equal", COMPARISON),
    ("<", "less", COMPARISON),
    (">", "greater", COMPARISON),
    ("|", "or", 4),
    ("^", "xor", 5),
    ("&", "and", 6),
    ("+", "add", 8),
    ("-", "subtract", 8),
    ("**", "pow", POWER),
    ("*", "multiply", 9),
    ("/", "divide", 9),
    ("%", "rem", 9),
    ("@", "matmul", 9),
    ("as", "cast", CAST),
];
const PREFIXES: &[(&str, &str)] = &[("-", "negative"), ("!", "invert"), ("~", "invert")];

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed {
        self.nested(|parser| parser.operators(0))
    }

    /// An expression whose operators bind more tightly than `floor`.
    fn operators(&mut self, floor: u8) -> Parsed {
        let span = self.span();
        if let Some(&(symbol, function)) = PREFIXES.iter().find(|(symbol, _)| self.eat(symbol)) {
            let start = self.position;
            self.nested(|parser| parser.operators(PREFIX))?;
            // The sign of `-128i8` comes before the two steps of its suffix, as the type cannot hold 128.
            let is_signed_literal = self.position == start + 1
                && matches!(self.code.last(), Some((Step::Operator { symbol, .. }, _)) if DType::from_name(symbol).is_some_and(DType::is_signed));
            let place = self.code.len() - if symbol == "-" && is_signed_literal { 2 } else { 0 };
            self.code.insert(place, (Step::Operator { function, symbol, arity: 1 }, span));
        } else {
            self.primary()?;
            while self.suffix()? {}
        }
        let mut has_compared = false;
        while let Some(&(symbol, function, tightness)) =
            OPERATORS.iter().find(|(symbol, ..)| self.sees(symbol))
            && tightness > floor
        {
            let span = self.span();
            if tightness == COMPARISON && has_compared {
                return Err(Mistake::at(span, "comparisons do not chain; write `(a < b) & (b < c)`"));
            }
            has_compared = tightness == COMPARISON;
            self.eat(symbol);
            match tightness {
                CAST => self.type_name()?,
                POWER => self.nested(|parser| parser.operators(PREFIX))?,
                _ => self.operators(tightness)?,
            }
            self.emit(Step::Operator { function, symbol, arity: 2 }, span);
        }
        Ok(())
    }

    fn type_name(&mut self) -> Parsed {
        let Name { text, span } = self.name("a type, such as `f32`")?;
        self.emit(self.scope.find(&text).map_or(Step::Lookup(text), Step::Load), span);
        Ok(())
    }

    fn primary(&mut self) -> Parsed {
        let span = self.span();
        if let Some(Kind::Literal(literal)) = self.kind(0) {
            self.position += 1;
            return self.literal(syn::Lit::new(literal.clone()), span);
        }
        let step = if self.sees("{") {
            return self.block();
        } else if self.eat("if") {
            return self.conditional();
        } else if self.eat("(") {
            let length = self.separated(")", Self::range_or_expression)?.len();
            if length == 1 && !self.had_last_comma() {
                return Ok(());
            }
            Step::List { length, is_tuple: true }
        } else if self.eat("[") {
            Step::List { length: self.separated("]", Self::expression)?.len(), is_tuple: false }
        } else if let Some(truth) = [false, true].into_iter().find(|truth| self.eat(&truth.to_string())) {
            Step::Push(Literal::Bool(truth).into())
        } else {
            let name = self.name("an expression")?;
            if self.sees("(") || self.sees("::<") {
                return self.call(name, false);
            }
            self.scope.find(&name.text).map_or(Step::Lookup(name.text), Step::Load)
        };
        self.emit(step, span);
        Ok(())
    }

    fn literal(&mut self, literal: syn::Lit, span: Span) -> Parsed {
        let value = match &literal {
            syn::Lit::Str(text) => Some(Value::Text(text.value().into())),
            syn::Lit::Int(digits) => digits.base10_parse().ok().map(|value| Literal::Integer(value).into()),
            syn::Lit::Float(digits) => digits
                .base10_parse()
                .ok()
                .filter(|value: &f64| value.is_finite())
                .map(|value| Literal::Float(value).into()),
            _ => None,
        };
        self.emit(Step::Push(value.ok_or_else(|| Mistake::at(span, "no type can hold this literal"))?), span);
        if let Some(dtype) = DType::from_name(literal.suffix()) {
            self.emit(Step::Push(Value::DType(dtype)), span);
            self.emit(Step::Operator { function: "tensor", symbol: dtype.name(), arity: 2 }, span);
        } else if !["", INTEGER_TYPE].contains(&literal.suffix()) {
            return Err(Mistake::at(span, format!("the suffix `{}` is no type", literal.suffix())));
        }
        Ok(())
    }

    /// Parses a subscript, field or method call, if one is next.
    fn suffix(&mut self) -> Parsed<bool> {
        let span = self.span();
        // In `x[a::N]` the colons are a slice's.
        let names_a_limit = self.word(2).is_some_and(|word| TYPE_CONSTANTS.contains(&word));
        if self.eat("[") {
            let count = self.separated("]", Self::subscript)?.len();
            self.emit(Step::Index(count), span);
        } else if self.sees("..") || !(self.eat(".") || (names_a_limit && self.eat("::"))) {
            return Ok(false);
        } else if let Some(Kind::Literal(positions)) = self.kind(0) {
            // The lexer reads the `0.1` of `pair.0.1` as one number.
            for position in positions.to_string().split('.') {
                let Ok(position) = position.parse() else { return self.expected("a position in a tuple") };
                self.emit(Step::Push(Literal::Integer(position).into()), span);
                self.emit(Step::Index(1), span);
            }
            self.position += 1;
        } else {
            let name = self.name("a method or field")?;
            if self.sees("(") || self.sees("::<") {
                self.call(name, true)?;
            } else {
                self.emit(Step::Field(name.text), name.span);
            }
        }
        Ok(true)
    }

    fn call(&mut self, name: Name, is_method: bool) -> Parsed {
        let type_arguments = if self.eat("::<") { self.separated(">", Self::type_name)?.len() } else { 0 };
        self.expect("(")?;
        let labels = self.separated(")", |parser| {
            let label = parser.word(0).filter(|_| parser.sees_at(1, "=") && !parser.sees_at(1, "=="));
            parser.position += label.map_or(0, |_| 2);
            parser.expression().map(|()| label.map(String::from))
        })?;
        self.emit(Step::Call { name: name.text, labels, type_arguments, is_method }, name.span);
        Ok(())
    }

    fn subscript(&mut self) -> Parsed {
        let span = self.span();
        if self.eat("...") {
            self.emit(Step::Push(Value::Subscript { subscript: Subscript::Rest, is_inclusive: false }), span);
            return Ok(());
        }
        self.range(&["..=", "..", ":"])
    }

    pub(super) fn range_or_expression(&mut self) -> Parsed {
        self.range(&["..=", ".."])
    }

    /// An expression; or `start..end;step` or `start:end:step`, of which any part may be left out.
    fn range(&mut self, marks: &[&str]) -> Parsed {
        let span = self.span();
        if marks.iter().any(|mark| self.sees(mark)) {
            self.emit(Step::Push(Value::None), span);
        } else {
            self.expression()?;
        }
        let Some(&mark) = marks.iter().find(|mark| self.eat(mark)) else { return Ok(()) };
        self.bound(true)?;
        let has_step = self.eat(if mark == ":" { ":" } else { ";" });
        self.bound(has_step)?;
        self.emit(Step::Range { is_inclusive: mark == "..=" }, span);
        Ok(())
    }

    fn bound(&mut self, may_follow: bool) -> Parsed {
        if may_follow && ![",", "]", ")", ":", ";", "{"].iter().any(|mark| self.sees(mark)) {
            return self.expression();
        }
        self.emit(Step::Push(Value::None), self.span());
        Ok(())
    }
}
