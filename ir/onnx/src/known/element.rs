//! Arithmetic on elements that may depend on symbolic dimensions. `None` always means "not known".

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use wavefuse_ir::{DType, Expr, MapOp, Scalar};

/// A larger expression counts as unknown, as a chain of products can double it at each step.
const MAX_SIZE: usize = 128;
/// With greater numbers the model's arithmetic may wrap, which an expression does not.
const MAX_COEFFICIENT: u64 = 1 << 40;
/// A float is taken for a fraction with this denominator at most, such as the scale 0.5 of a size.
const MAX_DENOMINATOR: i64 = 1 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Number(Scalar),
    /// A bool is 0 or 1. A float is exact wherever it is a binary fraction, for the sizes that
    /// [`Facts::held_in_f32`] admits. Elsewhere it is rounded, but not as far as to a whole number.
    Symbolic(Ratio),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ratio {
    pub numerator: Expr,
    /// Positive, and 1 unless the element is a float.
    denominator: i64,
}

impl From<Expr> for Ratio {
    fn from(numerator: Expr) -> Self {
        Self { numerator, denominator: 1 }
    }
}

impl Ratio {
    /// Whether it may be no binary fraction, so that a float holds only a number near it.
    fn is_rounded(&self) -> bool {
        !self.numerator.is_multiple_of(self.denominator >> self.denominator.trailing_zeros())
    }

    fn is_power_of_two(&self) -> bool {
        self.numerator.as_constant().is_some_and(|it| it.unsigned_abs().is_power_of_two())
            && !self.is_rounded()
    }
}

/// Whether the fractions may give a whole number that the floats miss, as `n / 41 * 41` does.
fn may_miss(op: MapOp, operands: &[Ratio]) -> bool {
    let [.., x, y] = operands else { return false };
    match op {
        MapOp::Mul => (x.is_rounded() || y.is_rounded()) && !x.is_power_of_two() && !y.is_power_of_two(),
        MapOp::Div | MapOp::Rem => y.is_rounded(),
        MapOp::Min | MapOp::Max | MapOp::Select => false,
        _ => x.is_rounded() && y.is_rounded(),
    }
}

impl Element {
    pub fn new(dtype: DType, Ratio { numerator, denominator }: Ratio) -> Option<Self> {
        match numerator.as_constant() {
            Some(whole) if denominator == 1 => Some(Element::Number(Scalar::from_i128(dtype, whole.into()))),
            Some(parts) => Some(Element::Number(Scalar::from_f64(dtype, parts as f64 / denominator as f64))),
            // Narrower types would wrap or round at sizes that really occur.
            None => (matches!(dtype, DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64)
                && numerator.size() <= MAX_SIZE
                && numerator.terms().iter().all(|term| term.coefficient.unsigned_abs() <= MAX_COEFFICIENT)
                && denominator <= MAX_DENOMINATOR.pow(2))
            .then_some(Element::Symbolic(Ratio { numerator, denominator })),
        }
    }

    fn as_ratio(&self) -> Option<Ratio> {
        match self {
            Element::Symbolic(ratio) => Some(ratio.clone()),
            Element::Number(number) if number.dtype().is_float() => {
                let mut denominators = (0..=MAX_DENOMINATOR.ilog2()).map(|power| 1_i64 << power);
                let denominator =
                    denominators.find(|&parts| (number.to_f64() * parts as f64).fract() == 0.0)?;
                let numerator = i64::try_from((number.to_f64() * denominator as f64) as i128).ok()?;
                Some(Ratio { numerator: numerator.into(), denominator })
            }
            Element::Number(number) => Some(Expr::from(i64::try_from(number.to_i128()).ok()?).into()),
        }
    }

    /// The value, if it is whole.
    pub fn as_size(&self) -> Option<Expr> {
        let Ratio { numerator, denominator } = self.as_ratio()?;
        (denominator == 1 || numerator.is_multiple_of(denominator)).then(|| numerator / denominator)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Element::Number(number) => number.fmt(f),
            Element::Symbolic(Ratio { numerator, denominator }) => write!(f, "({numerator}) / {denominator}"),
        }
    }
}

/// What an expression's own bounds cannot tell: `n - 2` is not negative if it is some tensor's extent.
#[derive(Default)]
pub struct Facts {
    /// A lower bound for each of some expressions without a constant term.
    lows: HashMap<Expr, i64>,
    /// What quotients took to be positive, and runs must check: `n / n` is no 1 if `n` is 0.
    pub divisors: RefCell<Vec<Expr>>,
    /// The numbers that an f32 was taken to hold exactly, and runs must check.
    pub held_in_f32: RefCell<Vec<Expr>>,
}

impl Facts {
    pub fn add(&mut self, non_negative: &Expr) {
        let low = non_negative.constant_term().saturating_neg();
        let known = self.lows.entry(non_negative + low).or_insert(low);
        *known = low.max(*known);
    }

    /// Notes what `op` needs of its operands in f32. Their rounding shows where it makes a whole number of them.
    pub fn note_f32_operands(&self, op: MapOp, operands: &[Element]) {
        let makes_whole = match op {
            MapOp::Cast(dtype) => dtype.is_integer(),
            _ => matches!(op, MapOp::Floor | MapOp::Ceil | MapOp::Trunc | MapOp::Rem),
        };
        for operand in operands.iter().filter(|_| makes_whole) {
            if let Element::Symbolic(Ratio { numerator, .. }) = operand {
                // Factors of two go into the exponent.
                let twos = numerator.terms().iter().map(|term| term.coefficient.trailing_zeros()).min();
                self.held_in_f32.borrow_mut().push(numerator / (1_i64 << twos.unwrap_or(0)));
            }
        }
    }

    fn low(&self, value: &Expr) -> i64 {
        let offset = value.constant_term();
        self.lows
            .get(&(value - offset))
            .map_or(value.low(), |low| value.low().max(low.saturating_add(offset)))
    }

    fn is_positive(&self, value: Expr) -> Expr {
        match () {
            _ if self.low(&value) > 0 => 1.into(),
            _ if self.low(&-value.clone()) >= 0 => 0.into(),
            _ => value.maximum(0).minimum(1),
        }
    }

    fn is_not_zero(&self, value: Expr) -> Expr {
        self.is_positive(value.clone()) + self.is_positive(-value)
    }

    /// The quotient, cut towards zero.
    fn cut(&self, dividend: &Expr, divisor: &Expr) -> Option<Expr> {
        match () {
            _ if divisor.as_constant() == Some(0) => None,
            _ if divisor.high() < 0 => Some(-self.cut(dividend, &-divisor.clone())?),
            _ if self.low(divisor) < 0 => None,
            _ => {
                self.divisors.borrow_mut().extend((self.low(divisor) == 0).then(|| divisor.clone()));
                Some(match self.low(dividend) >= 0 || divisor.as_constant() == Some(1) {
                    true => dividend / divisor,
                    false => dividend.maximum(0) / divisor - (-dividend.clone()).maximum(0) / divisor,
                })
            }
        }
    }

    /// What `op` gives, which is of the type `dtype`.
    pub fn apply(&self, op: MapOp, dtype: DType, operands: &[Element]) -> Option<Element> {
        let number =
            |operand: &Element| if let Element::Number(number) = operand { Some(*number) } else { None };
        if let Some(numbers) = operands.iter().map(number).collect::<Option<Vec<_>>>() {
            return Some(Element::Number(op.apply(&numbers)));
        }
        if let (MapOp::Select, [Element::Number(condition), yes, no]) = (op, operands) {
            return Some(if condition.bits() != 0 { yes } else { no }.clone());
        }
        let ratios = operands.iter().map(Element::as_ratio).collect::<Option<Vec<_>>>()?;
        if may_miss(op, &ratios) {
            return None;
        }
        let result = self.on_ratios(op, dtype, &ratios)?;
        // Where the symbols cancel, the error of their rounding is left.
        if result.numerator.as_constant().is_some() && result.is_rounded() {
            return None;
        }
        Element::new(dtype, result)
    }

    fn on_ratios(&self, op: MapOp, dtype: DType, operands: &[Ratio]) -> Option<Ratio> {
        use MapOp::*;
        let (x, y) = (&operands[operands.len().saturating_sub(2)], &operands[operands.len() - 1]);
        // The last two operands over one denominator.
        let (a, b, parts) = match x.denominator == y.denominator {
            true => (x.numerator.clone(), y.numerator.clone(), x.denominator),
            false => {
                (&x.numerator * y.denominator, &y.numerator * x.denominator, x.denominator * y.denominator)
            }
        };
        let over = |numerator: Expr, denominator: i64| Ratio { numerator, denominator };
        Some(match op {
            Add => over(a + b, parts),
            Sub => over(a - b, parts),
            Mul => over(&x.numerator * &y.numerator, x.denominator * y.denominator),
            Neg => over(-a, parts),
            Abs => over(if self.low(&a) >= 0 { a } else { a.maximum(-a.clone()) }, parts),
            Min => over(if self.low(&(&b - &a)) >= 0 { a } else { a.minimum(b) }, parts),
            Max => over(if self.low(&(&a - &b)) >= 0 { a } else { a.maximum(b) }, parts),
            Select => over(&operands[0].numerator * (a - &b) + b, parts),
            Div if dtype.is_float() => {
                let divisor = b.as_constant().filter(|&divisor| divisor != 0)?;
                over(a * divisor.signum(), divisor.checked_abs()?)
            }
            Div => self.cut(&a, &b)?.into(),
            Rem if self.low(&a) >= 0 && self.low(&b) > 0 => over(a % b, parts),
            Rem => over(&a - self.cut(&a, &b)? * b, parts),
            Floor => (a / parts).into(),
            Ceil => a.div_ceil(parts).into(),
            Cast(DType::Bool) => self.is_not_zero(a).into(),
            Cast(to) if to.is_float() => x.clone(),
            Cast(_) | Trunc => self.cut(&a, &parts.into())?.into(),
            Less => self.is_positive(b - a).into(),
            LessEqual => (-self.is_positive(a - b) + 1).into(),
            NotEqual => self.is_not_zero(a - b).into(),
            Equal => (-self.is_not_zero(a - b) + 1).into(),
            Not if dtype == DType::Bool => (-a + 1).into(),
            And if dtype == DType::Bool => a.minimum(b).into(),
            Or if dtype == DType::Bool => a.maximum(b).into(),
            Xor if dtype == DType::Bool => self.is_not_zero(a - b).into(),
            _ => return None,
        })
    }
}
