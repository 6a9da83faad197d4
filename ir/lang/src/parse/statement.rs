//! The grammar of blocks: `let`, assignments, `for` and `if`.

use super::expression::OPERATORS;
use super::{Parsed, Parser};
use crate::report::{Mistake, unknown};
use crate::syntax::{Name, Pattern, Step};

impl Parser<'_> {
    /// As a block, but its value may follow `return`.
    pub(super) fn function_body(&mut self) -> Parsed {
        self.scoped(|parser| {
            let returns = parser.eat("return");
            parser.value()?;
            _ = returns && parser.eat(";");
            Ok(())
        })
    }

    pub(super) fn block(&mut self) -> Parsed {
        self.scoped(Self::value)
    }

    fn value(&mut self) -> Parsed {
        if self.sees("}") {
            return Err(Mistake::at(
                self.span(),
                "a block ends in its value: an expression with no `;` after it",
            ));
        }
        self.expression()
    }

    /// Statements in braces, and what `ending` parses after them.
    fn scoped(&mut self, ending: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let visible = self.scope.visible.len();
        self.expect("{")?;
        while self.statement()? {}
        ending(self)?;
        if self.sees(";") {
            return Err(Mistake::at(
                self.span(),
                "a value before `;` is lost; remove the `;`, or bind it with `let`",
            ));
        }
        if self.sees("=") {
            return Err(Mistake::at(
                self.span(),
                "only a variable can be assigned; `scatter` replaces elements",
            ));
        }
        self.scope.truncate(visible);
        self.expect("}")
    }

    /// Parses a statement, if one is next.
    fn statement(&mut self) -> Parsed<bool> {
        let compound = OPERATORS.iter().find(|(symbol, ..)| {
            !matches!(*symbol, "<" | ">") && self.sees_at(1, symbol) && self.sees_at(1 + symbol.len(), "=")
        });
        if self.eat("let") {
            self.binding()?;
        } else if self.eat("for") {
            self.nested(Self::repetition)?;
        } else if self.word(0).is_some()
            && (compound.is_some() || (self.sees_at(1, "=") && !self.sees_at(1, "==")))
        {
            self.assignment(compound.map(|&(symbol, function, _)| (symbol, function)))?;
        } else {
            return Ok(self.eat(";"));
        }
        Ok(true)
    }

    fn binding(&mut self) -> Parsed {
        let (span, mut names) = (self.span(), Vec::new());
        let mut pattern = self.pattern(&mut names)?;
        let ty = self.annotation()?;
        self.expect("=")?;
        self.expression()?;
        if let Some(ty) = ty {
            let span = ty.dtype.span;
            self.emit(Step::Expect(ty), span);
        }
        self.declare(&mut pattern, &names);
        self.emit(Step::Store(pattern), span);
        self.expect(";")
    }

    fn assignment(&mut self, operator: Option<(&'static str, &'static str)>) -> Parsed {
        let Name { text, span } = self.name("a variable")?;
        let Some(variable) = self.scope.find(&text) else {
            let message = unknown("variable", &text, self.scope.names.iter().map(String::as_str));
            return Err(Mistake::at(span, format!("{message} (`let` declares one)")));
        };
        if variable < self.scope.first_assignable {
            return Err(Mistake::at(
                span,
                format!("cannot assign to `{text}` inside `if`; use the value of the `if`"),
            ));
        }
        let operator_span = self.span();
        self.position += 1 + operator.map_or(0, |(symbol, _)| symbol.len());
        self.code.extend(operator.map(|_| (Step::Load(variable), span)));
        self.expression()?;
        self.code.extend(
            operator.map(|(symbol, function)| (Step::Operator { function, symbol, arity: 2 }, operator_span)),
        );
        self.emit(Step::Store(Pattern::Variable(variable)), span);
        if self.sees("}") { Ok(()) } else { self.expect(";") }
    }

    fn repetition(&mut self) -> Parsed {
        let (visible, mut names) = (self.scope.visible.len(), Vec::new());
        let mut pattern = self.pattern(&mut names)?;
        self.expect("in")?;
        let span = self.span();
        self.range_or_expression()?;
        self.declare(&mut pattern, &names);
        let body = self.apart(|parser| parser.scoped(|_| Ok(())))?;
        self.scope.truncate(visible);
        self.emit(Step::For(pattern, body), span);
        Ok(())
    }

    /// What follows `if`. It selects between the branches, element by element.
    pub(super) fn conditional(&mut self) -> Parsed {
        let span = self.span();
        let outer = std::mem::replace(&mut self.scope.first_assignable, self.scope.names.len());
        self.expression()?;
        self.block()?;
        self.expect("else")?;
        if self.eat("if") { self.nested(Self::conditional) } else { self.block() }?;
        self.scope.first_assignable = outer;
        self.emit(Step::Operator { function: "select", symbol: "if", arity: 3 }, span);
        Ok(())
    }

    /// A pattern whose variables are numbered by their places in `names`, until it is declared.
    fn pattern(&mut self, names: &mut Vec<Name>) -> Parsed<Pattern> {
        let Some((_, closing)) = [("(", ")"), ("[", "]")].into_iter().find(|(opening, _)| self.eat(opening))
        else {
            self.eat("mut");
            names.push(self.name("a name or a tuple of names")?);
            return Ok(Pattern::Variable(names.len() - 1));
        };
        let mut items = self.separated(closing, |parser| parser.nested(|parser| parser.pattern(names)))?;
        let is_grouping = closing == ")" && items.len() == 1 && !self.had_last_comma();
        Ok(if is_grouping { items.remove(0) } else { Pattern::Items(items) })
    }

    fn declare(&mut self, pattern: &mut Pattern, names: &[Name]) {
        match pattern {
            Pattern::Variable(number) => *number = self.scope.declare(&names[*number].text),
            Pattern::Items(items) => items.iter_mut().for_each(|item| self.declare(item, names)),
        }
    }
}
