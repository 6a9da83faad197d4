//! Normal forms for division and remainder. They undo the index arithmetic of reshapes and tiles.
//!
//! A reshape takes a position apart like a number in a mixed radix, so its quotients and remainders are called
//! its *digits*.
//!
//! Every rule holds for negative dividends too, as division rounds down. None may multiply a dividend
//! again at each link of a chain of views, or it would soon pass 64 bits.

use super::memo::remembered;
use super::{Atom, Expr, Monomial};

pub(super) fn quotient(dividend: &Expr, divisor: &Expr) -> Expr {
    if divisor.high() <= 1 {
        return dividend.clone();
    }
    remembered(Atom::Div(dividend.clone(), divisor.clone()), || normal_quotient(dividend, divisor))
}

fn normal_quotient(dividend: &Expr, divisor: &Expr) -> Expr {
    let (whole, rest) = split(dividend, divisor);
    if let Some(known) = known_quotient(&rest, divisor) {
        return whole + known;
    }
    if let Some((_, coarse, _, reduced)) = common_factor(&rest, divisor) {
        return whole + coarse / reduced;
    }
    for term in rest.terms().iter().filter(|term| term.coefficient == 1) {
        // (y + x / c) / d is (y * c + x) / (c * d), which has one division fewer. If `y` has digits, it comes from an
        // earlier view, and would be multiplied again by each later one.
        if let [Atom::Div(x, c)] = term.atoms.as_slice()
            && let y = &rest - term.clone()
            && !has_digits(&y)
        {
            return whole + (y * c + x) / (c * divisor);
        }
    }
    if let Some(Atom::Mod(x, modulus)) = rest.as_atom()
        && let Some(reduced) = exactly(modulus, divisor)
    {
        return whole + x / divisor % reduced;
    }
    whole + Atom::Div(rest, divisor.clone())
}

pub(super) fn remainder(dividend: &Expr, divisor: &Expr) -> Expr {
    if divisor.high() <= 1 {
        return 0.into();
    }
    remembered(Atom::Mod(dividend.clone(), divisor.clone()), || normal_remainder(dividend, divisor))
}

fn normal_remainder(dividend: &Expr, divisor: &Expr) -> Expr {
    let (_, rest) = split(dividend, divisor);
    if let Some(known) = known_quotient(&rest, divisor) {
        return rest - divisor * known;
    }
    if let Some((factor, coarse, fine, reduced)) = common_factor(&rest, divisor) {
        return coarse % reduced * factor + fine;
    }
    for term in rest.terms().iter().filter(|term| matches!(term.coefficient, -1 | 1)) {
        // x % m differs from x by a multiple of m.
        if let [Atom::Mod(x, modulus)] = term.atoms.as_slice()
            && exactly(modulus, divisor).is_some()
        {
            return (&rest - term.clone() + x * term.coefficient) % divisor;
        }
    }
    Atom::Mod(rest, divisor.clone()).into()
}

/// Whether some term is a quotient or remainder of a position.
fn has_digits(expr: &Expr) -> bool {
    let mut atoms = expr.terms().iter().flat_map(|term| &term.atoms);
    atoms.any(|atom| matches!(atom, Atom::Div(..) | Atom::Mod(..)) && atom.has_variables())
}

/// `(whole, rest)` such that the dividend is `whole * divisor + rest`.
pub(super) fn split(dividend: &Expr, divisor: &Expr) -> (Expr, Expr) {
    let leading =
        divisor.terms().iter().max_by_key(|term| term.atoms.len()).expect("the divisor is not zero");
    let whole = |term: &Monomial| match divisor.as_constant() {
        Some(divisor) if term.atoms.is_empty() => {
            Some(Monomial { atoms: Vec::new(), coefficient: term.coefficient.div_euclid(divisor) })
        }
        _ => term.over(leading),
    };
    let whole = Expr::from(dividend.terms().iter().filter_map(whole).collect::<Vec<_>>());
    let rest = dividend - &whole * divisor;
    // Dividing by the leading term of a sum can make matters worse.
    if rest.size() <= dividend.size() { (whole, rest) } else { (0.into(), dividend.clone()) }
}

/// The quotient, if it is proved to leave no remainder.
fn exactly(dividend: &Expr, divisor: &Expr) -> Option<Expr> {
    let (whole, rest) = split(dividend, divisor);
    rest.terms().is_empty().then_some(whole)
}

/// The quotient, if it is the same number at every value that the operands can have.
fn known_quotient(dividend: &Expr, divisor: &Expr) -> Option<i64> {
    match (dividend.as_constant(), divisor.as_constant()) {
        (Some(known @ (-1 | 0)), _) => Some(known),
        (_, Some(divisor)) => {
            let quotient = dividend.low().div_euclid(divisor);
            (quotient == dividend.high().div_euclid(divisor)).then_some(quotient)
        }
        _ => dividend.is_within(divisor).then_some(0),
    }
}

/// `(factor, coarse, fine, reduced)` such that the divisor is `reduced * factor` and the dividend is
/// `coarse * factor + fine`, with `fine` in `0..factor`.
fn common_factor(dividend: &Expr, divisor: &Expr) -> Option<(Expr, Expr, Expr, Expr)> {
    let [monomial] = divisor.terms() else { return None };
    dividend.terms().iter().filter(|term| !term.atoms.is_empty()).find_map(|term| {
        let factor = Expr::from(term.greatest_common_factor(monomial));
        if factor.high() <= 1 || factor.low() < 0 || factor == *divisor {
            return None;
        }
        let (coarse, fine) = split(dividend, &factor);
        let reduced = exactly(divisor, &factor)?;
        (known_quotient(&fine, &factor) == Some(0)).then_some((factor, coarse, fine, reduced))
    })
}

impl Monomial {
    /// The quotient, if the divisor is a factor of this one.
    fn over(&self, divisor: &Monomial) -> Option<Monomial> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|other| other == atom)?);
        }
        Some(Monomial { atoms, coefficient: self.coefficient / divisor.coefficient })
    }

    fn greatest_common_factor(&self, other: &Monomial) -> Monomial {
        let (mut a, mut b) = (self.coefficient.saturating_abs(), other.coefficient.saturating_abs());
        while b != 0 {
            (a, b) = (b, a % b);
        }
        let mut unmatched = other.atoms.clone();
        let mut atoms = Vec::new();
        for atom in &self.atoms {
            if let Some(at) = unmatched.iter().position(|other| other == atom) {
                atoms.push(unmatched.remove(at));
            }
        }
        Monomial { atoms, coefficient: a }
    }
}

impl Expr {
    /// Joins the digits of a position again: `x / m * m + x % m` is `x`.
    pub(super) fn recombined(mut self) -> Expr {
        while let Some(smaller) = self.recombined_once() {
            self = smaller;
        }
        self
    }

    fn recombined_once(&self) -> Option<Expr> {
        let atoms =
            || self.terms().iter().flat_map(|term| term.atoms.iter().enumerate().map(move |at| (term, at)));
        // The next digit is all of a quotient, or that modulo an extent that is found in another term.
        let mut moduli: Vec<(&Atom, &Expr)> = Vec::new();
        for (_, (_, atom)) in atoms() {
            if let Atom::Mod(_, extent) = atom
                && !moduli.contains(&(atom, extent))
            {
                moduli.push((atom, extent));
            }
        }
        atoms().find_map(|(term, (position, atom))| {
            let Atom::Mod(x, modulus) = atom else { return None };
            let mut scale = term.clone();
            scale.atoms.remove(position);
            let (scale, upper) = (Expr::from(scale), x / modulus);
            let extents = moduli.iter().filter(|(other, _)| *other != atom).map(|&(_, extent)| Some(extent));
            std::iter::once(None).chain(extents).find_map(|extent| {
                let digit = extent.map_or_else(|| upper.clone(), |extent| &upper % extent);
                let digit = digit * modulus * &scale;
                let is_there =
                    digit.terms().iter().all(|part| part.atoms.is_empty() || self.terms().contains(part));
                if !is_there {
                    return None;
                }
                let both = extent.map_or_else(|| x.clone(), |extent| x % (modulus * extent));
                let joined = self - term.clone() - digit + both * &scale;
                (joined.size() < self.size()).then_some(joined)
            })
        })
    }
}
