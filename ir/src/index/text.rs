//! The text form of expressions.

use std::fmt;

use super::{Atom, Expr};

/// An operand of `/` or `%`, in brackets unless it is a single word.
struct Operand<'a>(&'a Expr);

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = self.0.as_constant().is_some() || (self.0.size() == 1 && self.0.as_atom().is_some());
        if is_bare { self.0.fmt(f) } else { write!(f, "({})", self.0) }
    }
}

fn is_word(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_numeric())
        && name.chars().all(|letter| letter.is_alphanumeric() || "_.".contains(letter))
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Atom::Symbol(name) if is_word(name) => f.write_str(name),
            // Exporters give dimensions names such as `past + 1`, which must not read as arithmetic.
            Atom::Symbol(name) => write!(f, "{name:?}"),
            Atom::Variable(id, _) => write!(f, "#{id}"),
            Atom::Div(a, b) => write!(f, "{} / {}", Operand(a), Operand(b)),
            Atom::Mod(a, b) => write!(f, "{} % {}", Operand(a), Operand(b)),
            Atom::Min(a, b) => write!(f, "min({a}, {b})"),
            Atom::Max(a, b) => write!(f, "max({a}, {b})"),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(constant) = self.as_constant() {
            return write!(f, "{constant}");
        }
        let mut terms: Vec<_> = self.terms().iter().collect();
        terms.sort_by_key(|term| (term.coefficient < 0, term.atoms.is_empty()));
        for (position, term) in terms.into_iter().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.atoms.is_empty()).then(|| magnitude.to_string());
            let stands_alone = term.coefficient == 1 && term.atoms.len() == 1;
            let atoms = term.atoms.iter().map(|atom| match atom {
                Atom::Div(..) | Atom::Mod(..) if !stands_alone => format!("({atom})"),
                _ => atom.to_string(),
            });
            f.write_str(&number.into_iter().chain(atoms).collect::<Vec<_>>().join(" * "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
