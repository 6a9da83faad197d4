//! What can be proved of an expression's value. "No" always means "not proved".

use std::cmp::Reverse;

use super::divide::split;
use super::{Atom, Expr, MAX_EXTENT, Monomial};

type Interval = (i64, i64);

pub(super) fn of_sum(terms: &[Monomial]) -> Interval {
    let (low, high) = terms.iter().map(of_term).fold((0, 0), |(low, high): (i128, i128), term| {
        (low.saturating_add(term.0), high.saturating_add(term.1))
    });
    let narrow = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    (narrow(low), narrow(high))
}

fn of_term(term: &Monomial) -> (i128, i128) {
    let coefficient = i128::from(term.coefficient);
    term.atoms.iter().map(of_atom).fold((coefficient, coefficient), |(low, high), factor| {
        let corners = [(low, factor.0), (low, factor.1), (high, factor.0), (high, factor.1)]
            .map(|(a, b)| a.saturating_mul(b.into()));
        (corners.into_iter().fold(i128::MAX, i128::min), corners.into_iter().fold(i128::MIN, i128::max))
    })
}

fn of_atom(atom: &Atom) -> Interval {
    match atom {
        Atom::Symbol(_) => (0, MAX_EXTENT),
        Atom::Variable(_, extent) | Atom::Mod(_, extent) => (0, extent.high().max(1) - 1),
        Atom::Div(a, b) => {
            let (small, large) = (b.low().max(1), b.high().max(1));
            let by_both = |bound: i64| (bound.div_euclid(small), bound.div_euclid(large));
            let (low, high) = (by_both(a.low()), by_both(a.high()));
            (low.0.min(low.1), high.0.max(high.1))
        }
        Atom::Min(a, b) => (a.low().min(b.low()), a.high().min(b.high())),
        Atom::Max(a, b) => (a.low().max(b.low()), a.high().max(b.high())),
    }
}

impl Expr {
    /// A number that the value is never below.
    pub fn low(&self) -> i64 {
        self.0.low
    }

    /// A number that the value is never above.
    pub fn high(&self) -> i64 {
        self.0.high
    }

    /// Whether the value is proved to lie in the range of an i32.
    pub fn fits_i32(&self) -> bool {
        self.low() >= i32::MIN.into() && self.high() <= i32::MAX.into()
    }

    /// Whether the value is proved to be 0 or more.
    pub fn is_non_negative(&self) -> bool {
        if self.low() >= 0 || self.high() < 0 || !self.has_variables() {
            return self.low() >= 0;
        }
        let is_proved = |expr: &Expr| expr.extreme(false).low() >= 0;
        is_proved(self) || self.with_named_extents().is_some_and(|named| is_proved(&named))
    }

    /// The same value, with a new symbol for each extent of a variable that may seem negative, if there is one.
    ///
    /// An unpadded window or a slice leaves an extent such as `w - 2`, and the terms of the offset `i * w - 2 * i + k`
    /// do not show its sign. But if `k` lies below `w - 2`, that is `e + 1` for some `e` that is not negative. The
    /// offset is then `i * e + i + k`.
    fn with_named_extents(&self) -> Option<Expr> {
        let mut extents = Vec::new();
        self.any_leaf(&mut |leaf| {
            if let Atom::Variable(_, extent) = leaf
                && extent.low() < 0
            {
                extents.push(extent.clone());
            }
            false
        });
        // A product goes before its factors, which would take it apart.
        extents.sort_by_key(|extent| (Reverse(extent.size()), extent.clone()));
        extents.dedup();
        // Proofs nest, so a name must stand for one value in all of them.
        let names = Vec::from_iter(extents.iter().map(|extent| Expr::symbol(format!("<{extent} - 1>")) + 1));
        let named = |expr: &Expr| {
            extents.iter().zip(&names).fold(expr.clone(), |expr, (extent, name)| {
                let (multiple, rest) = split(&expr, extent);
                multiple * name + rest
            })
        };
        let with_named_extent = |leaf: &Atom| match leaf {
            Atom::Variable(id, extent) => Some(Expr::variable(*id, named(extent))),
            _ => None,
        };
        (!extents.is_empty()).then(|| named(&self.substitute(&with_named_extent)))
    }

    /// Whether the value is proved not to exceed `other`.
    pub fn is_at_most(&self, other: &Expr) -> bool {
        self.high() <= other.low() || (self.low() <= other.high() && (other - self).is_non_negative())
    }

    /// Whether the value is proved to be less than `other`.
    pub fn is_below(&self, other: &Expr) -> bool {
        self.high() < other.low() || (self.low() < other.high() && (other - self - 1).is_non_negative())
    }

    /// Whether the value is proved to lie in `0..extent`.
    pub fn is_within(&self, extent: &Expr) -> bool {
        self.is_non_negative() && self.is_below(extent)
    }

    /// Whether the value is proved to be a multiple of `factor`.
    pub fn is_multiple_of(&self, factor: i64) -> bool {
        self.terms().iter().all(|term| term.coefficient % factor == 0)
    }

    /// An upper or a lower bound in terms of symbols, so that `n - 1 - i` is seen not to be negative.
    fn extreme(&self, upper: bool) -> Expr {
        let term = |term: &Monomial| -> Expr {
            if !term.atoms.iter().any(Atom::has_variables) {
                return term.clone().into();
            }
            if term.atoms.iter().any(|atom| of_atom(atom).0 < 0) {
                let whole = Expr::from(term.clone());
                return if upper { whole.high() } else { whole.low() }.into();
            }
            let upper = upper == (term.coefficient > 0);
            term.atoms
                .iter()
                .fold(term.coefficient.into(), |product: Expr, atom| product * atom.extreme(upper))
        };
        self.terms().iter().map(term).sum()
    }
}

impl Atom {
    fn extreme(&self, upper: bool) -> Expr {
        match self {
            _ if !self.has_variables() => self.clone().into(),
            Atom::Variable(_, extent) | Atom::Mod(_, extent) if upper => extent.extreme(true) - 1,
            Atom::Div(a, b) if upper && !b.has_variables() => a.extreme(true) / b,
            Atom::Min(a, b) if upper => if a.has_variables() { b } else { a }.extreme(true),
            _ if upper => of_atom(self).1.into(),
            _ => of_atom(self).0.into(),
        }
    }
}
