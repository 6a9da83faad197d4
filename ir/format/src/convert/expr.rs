//! Index expressions.

use prost::Message;
use prost::bytes::Bytes;
use wavefuse_ir::Expr;
use wavefuse_ir::graph::MAX_EXPRESSION_DEPTH;
use wavefuse_ir::index::{Atom, Monomial};

use super::{Stored, variant};
use crate::schema::{self, AtomKind};
use crate::{Result, damaged};

/// A graph's deepest expression, with room for what the compiler puts around it. A deeper one is refused, so
/// that no file can overflow its reader's stack.
pub const MAX_EXPR_DEPTH: usize = 2 * MAX_EXPRESSION_DEPTH;

impl Stored for Expr {
    type Form = schema::Expr;

    fn store(&self) -> schema::Expr {
        let term = |Monomial { atoms, coefficient }: &Monomial| schema::Term {
            atoms: atoms.iter().map(store_atom).collect(),
            coefficient: *coefficient,
        };
        schema::Expr { terms: self.terms().iter().map(term).collect() }
    }

    fn restore(form: schema::Expr) -> Result<Self> {
        restore_expr(form, 0)
    }
}

fn store_atom(atom: &Atom) -> schema::Atom {
    let inner = |expr: &Expr| Bytes::from(expr.store().encode_to_vec());
    let pair = |left, right| schema::Pair { left: inner(left), right: inner(right) };
    let kind = match atom {
        Atom::Symbol(name) => AtomKind::Symbol(name.to_string()),
        Atom::Variable(id, extent) => AtomKind::Variable(schema::Variable { id: *id, extent: inner(extent) }),
        Atom::Div(left, right) => AtomKind::Div(pair(left, right)),
        Atom::Mod(left, right) => AtomKind::Mod(pair(left, right)),
        Atom::Min(left, right) => AtomKind::Min(pair(left, right)),
        Atom::Max(left, right) => AtomKind::Max(pair(left, right)),
    };
    schema::Atom { kind: Some(kind) }
}

/// `depth` counts the expressions that this one stands in.
fn restore_expr(form: schema::Expr, depth: usize) -> Result<Expr> {
    if depth > MAX_EXPR_DEPTH {
        return Err(damaged("an expression is nested too deeply"));
    }
    let mut terms = Vec::new();
    for term in form.terms {
        let mut atoms = Vec::new();
        for atom in term.atoms {
            atoms.push(restore_atom(atom, depth)?);
        }
        terms.push(Monomial { atoms, coefficient: term.coefficient });
    }
    Ok(terms.into())
}

fn restore_atom(form: schema::Atom, depth: usize) -> Result<Atom> {
    let inner = |bytes: Bytes| restore_expr(schema::decode(bytes)?, depth + 1);
    let (operator, pair): (fn(Expr, Expr) -> Atom, _) = match variant(form.kind, "a factor")? {
        AtomKind::Symbol(name) => return Ok(Atom::Symbol(name.into())),
        AtomKind::Variable(variable) => return Ok(Atom::Variable(variable.id, inner(variable.extent)?)),
        AtomKind::Div(pair) => (Atom::Div, pair),
        AtomKind::Mod(pair) => (Atom::Mod, pair),
        AtomKind::Min(pair) => (Atom::Min, pair),
        AtomKind::Max(pair) => (Atom::Max, pair),
    };
    Ok(operator(inner(pair.left)?, inner(pair.right)?))
}
