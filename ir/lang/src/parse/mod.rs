//! From tokens to items. This file has the cursor that the parts of the grammar share.

mod expression;
mod item;
mod statement;

use std::collections::HashMap;

use proc_macro2::{Spacing, Span};

pub(crate) use item::items;

use crate::report::Mistake;
use crate::syntax::{Code, Name, Step};
use crate::token::{Kind, Tokens};

/// How deep expressions, blocks and patterns may stand in one another.
const MAX_NESTING: usize = 256;

const KEYWORDS: &[&str] = &[
    "as", "const", "else", "false", "fn", "for", "if", "in", "let", "mut", "pub", "return", "true", "while",
];

type Parsed<T = ()> = Result<T, Mistake>;

struct Parser<'a> {
    tokens: &'a Tokens,
    position: usize,
    depth: usize,
    /// The code so far.
    code: Code,
    scope: Scope,
}

/// The variables of the function being parsed.
#[derive(Default)]
struct Scope {
    /// Every variable's name, by its number.
    names: Vec<String>,
    /// The numbers of those that each name has meant in the open blocks, the latest last.
    meanings: HashMap<String, Vec<usize>>,
    /// The variables of the open blocks, in order.
    visible: Vec<usize>,
    /// Variables below this number come from outside the `if` being parsed. Both of its branches run.
    first_assignable: usize,
}

impl Scope {
    fn declare(&mut self, name: &str) -> usize {
        let number = self.names.len();
        self.names.push(name.into());
        self.meanings.entry(name.into()).or_default().push(number);
        self.visible.push(number);
        number
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.meanings.get(name)?.last().copied()
    }

    /// Hides all but the first `count` visible variables.
    fn truncate(&mut self, count: usize) {
        for number in self.visible.drain(count..) {
            self.meanings.get_mut(&self.names[number]).map(Vec::pop);
        }
    }
}

impl<'a> Parser<'a> {
    fn kind(&self, ahead: usize) -> Option<&'a Kind> {
        self.tokens.list.get(self.position + ahead).map(|token| &token.kind)
    }

    fn word(&self, ahead: usize) -> Option<&'a str> {
        match self.kind(ahead)? {
            Kind::Word(word) => Some(word),
            _ => None,
        }
    }

    fn span(&self) -> Span {
        let list = &self.tokens.list;
        list.get(self.position).or(list.last()).map_or_else(Span::call_site, |token| token.span)
    }

    /// How many tokens `text`, a word or adjoining marks, has if it stands so far ahead.
    fn matching(&self, ahead: usize, text: &str) -> Option<usize> {
        if let Some(word) = self.word(ahead) {
            return (word == text).then_some(1);
        }
        let fits = |(offset, letter): (usize, char)| match self.kind(ahead + offset) {
            Some(&Kind::Mark(mark, spacing)) => {
                mark == letter && (spacing == Spacing::Joint || offset + 1 == text.len())
            }
            _ => false,
        };
        text.char_indices().all(fits).then_some(text.len())
    }

    fn sees(&self, text: &str) -> bool {
        self.sees_at(0, text)
    }

    fn sees_at(&self, ahead: usize, text: &str) -> bool {
        self.matching(ahead, text).is_some()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.matching(0, text).map(|length| self.position += length).is_some()
    }

    fn expect(&mut self, text: &str) -> Parsed {
        if self.eat(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found = self.kind(0).map_or("the end".into(), |kind| format!("`{kind}`"));
        Err(Mistake::at(self.span(), format!("expected {what}, but found {found}")))
    }

    fn name(&mut self, what: &str) -> Parsed<Name> {
        let Some(word) = self.word(0).filter(|word| !KEYWORDS.contains(word)) else {
            return self.expected(what);
        };
        let name = Name { text: word.into(), span: self.span() };
        self.position += 1;
        Ok(name)
    }

    /// Items with commas between them, and perhaps after the last, up to and with `closing`.
    fn separated<T>(
        &mut self,
        closing: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(closing) {
                return self.expected(&format!("`,` or `{closing}`"));
            }
        }
        Ok(items)
    }

    /// Whether the list that has just closed ended in a comma, as `(x,)` does.
    fn had_last_comma(&self) -> bool {
        matches!(self.tokens.list[self.position - 2].kind, Kind::Mark(',', _))
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MAX_NESTING {
            let message =
                format!("this is nested above the limit of {MAX_NESTING} levels; name a part with `let`");
            return Err(Mistake::at(self.span(), message));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn emit(&mut self, step: Step, span: Span) {
        self.code.push((step, span));
    }

    /// The code that `parse` emits, kept apart from the rest.
    fn apart(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed<Code> {
        let outer = std::mem::take(&mut self.code);
        parse(self)?;
        Ok(std::mem::replace(&mut self.code, outer))
    }
}
