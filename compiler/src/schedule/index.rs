//! Index expressions as instructions, and the loops, branches and memory accesses that they steer.
//!
//! Arithmetic is 32 bits wide wherever an expression's bounds prove that enough. What depends on symbols
//! alone is worked out on the host and passed in. The variable [`ELEMENT`] stands for the position within a
//! vector: an access whose offset has it moves a whole vector.

use wavefuse_ir::index::{Atom, Monomial};
use wavefuse_ir::{DType, Expr};

use super::Writer;
use crate::formula::position_or_push;
pub use crate::formula::vectors::{VECTOR_BYTES, fitting_width};
use crate::kernel::{Address, Binary, Comparison, Memory, Value};

const ELEMENT: u32 = u32::MAX;

/// The elements in a vector of [`VECTOR_BYTES`].
pub fn full_vector(dtype: DType) -> i64 {
    (VECTOR_BYTES / dtype.bytes()) as i64
}

/// The position of each element of vector `number`, where vectors have `width` elements.
pub fn vector_at(number: &Expr, width: i64) -> Expr {
    number * width + Expr::variable(ELEMENT, width)
}

/// The number of elements that the expressions stand for.
pub fn width_of(exprs: &[Expr]) -> usize {
    let mut width = 1;
    let mut find = |leaf: &Atom| {
        if let Atom::Variable(ELEMENT, extent) = leaf {
            width = extent.high() as usize;
        }
        width > 1
    };
    exprs.iter().any(|expr| expr.any_leaf(&mut find));
    width
}

/// The expression for one element of its vector.
pub fn element_of(expr: &Expr, element: usize) -> Expr {
    expr.substitute(&|leaf| matches!(leaf, Atom::Variable(ELEMENT, _)).then(|| (element as i64).into()))
}

/// The first element's value, if the others count on from it.
pub fn consecutive_from(expr: &Expr, width: usize) -> Option<Expr> {
    Some(expr - Expr::variable(ELEMENT, width as i64)).filter(|start| !start.uses_variable(ELEMENT))
}

/// The narrower of i32 and i64 that the bounds prove enough.
pub fn dtype_for(expr: &Expr) -> DType {
    if expr.fits_i32() { DType::I32 } else { DType::I64 }
}

/// The extent of a variable that stays below `count`. An extent cannot depend on other variables.
pub fn extent_for(count: &Expr) -> Expr {
    if count.has_variables() { count.high().into() } else { count.clone() }
}

fn unsigned(dtype: DType) -> DType {
    if dtype == DType::I32 { DType::U32 } else { DType::U64 }
}

/// The last variable to be bound among those in the atoms; later ones belong to inner loops.
fn innermost(atoms: &[Atom]) -> Option<u32> {
    let mut last = None;
    Expr::from(Monomial { atoms: atoms.to_vec(), coefficient: 1 }).any_leaf(&mut |leaf| {
        if let Atom::Variable(id, _) = leaf {
            last = last.max(Some(*id));
        }
        false
    });
    last
}

impl Writer<'_> {
    /// A new variable for a value that lies in `0..extent` wherever it is used.
    pub fn bind(&mut self, value: Value, extent: &Expr) -> Expr {
        let variable = Expr::variable(self.variables.len() as u32, extent);
        let value = self.code.convert(value, dtype_for(&variable));
        self.variables.push(value);
        variable
    }

    /// A new variable for an expression that lies in `0..extent` wherever it is used.
    pub fn named(&mut self, position: &Expr, extent: &Expr) -> Expr {
        let value = self.index(position);
        self.bind(value, extent)
    }

    /// The value of a scalar expression, as an i32 if it fits and else as an i64.
    pub fn index(&mut self, expr: &Expr) -> Value {
        if let Some(&value) = self.indices.get(expr).filter(|&&value| self.code.is_visible(value)) {
            return value;
        }
        let dtype = dtype_for(expr);
        let value = match (expr.as_constant(), expr.as_atom(), expr.terms()) {
            (Some(constant), ..) => self.code.integer(dtype, constant),
            _ if !expr.has_variables() => {
                let number = position_or_push(&mut self.scalars, expr.clone());
                self.code.argument(number)
            }
            (_, Some(atom), _) => self.atom(atom),
            (.., [term]) => self.monomial(term, dtype),
            (.., terms) => {
                // The part that changes least comes first, so that it is shared and leaves loops.
                let last =
                    terms.iter().max_by_key(|term| innermost(&term.atoms)).expect("there are terms").clone();
                let (last, rest) = match expr.constant_term() {
                    0 => (Expr::from(last.clone()), expr - last),
                    constant => (constant.into(), expr - constant),
                };
                self.operate(Binary::Add, &rest, &last, dtype)
            }
        };
        let value = self.code.convert(value, dtype);
        self.indices.insert(expr.clone(), value);
        value
    }

    fn index_as(&mut self, expr: &Expr, dtype: DType) -> Value {
        let value = self.index(expr);
        // Extending with zeros is cheaper, and tells the back end that the high bits are clear.
        let is_extended = dtype.bytes() > self.code.type_of(value).dtype.bytes();
        let value = if is_extended && expr.low() >= 0 { self.code.convert(value, DType::U32) } else { value };
        self.code.convert(value, dtype)
    }

    fn operate(&mut self, op: Binary, a: &Expr, b: &Expr, dtype: DType) -> Value {
        let (a, b) = (self.index_as(a, dtype), self.index_as(b, dtype));
        self.code.binary(op, a, b)
    }

    fn monomial(&mut self, term: &Monomial, dtype: DType) -> Value {
        let mut rest = term.clone();
        let innermost =
            (0..rest.atoms.len()).max_by_key(|&at| innermost(&rest.atoms[at..=at])).expect("it has atoms");
        let last = rest.atoms.remove(innermost);
        self.operate(Binary::Mul, &last.into(), &rest.into(), dtype)
    }

    fn atom(&mut self, atom: &Atom) -> Value {
        let common = |a: &Expr, b: &Expr| dtype_for(a).max(dtype_for(b));
        match atom {
            Atom::Symbol(_) => unreachable!("symbols are arguments"),
            Atom::Variable(id, _) => self.variables[*id as usize],
            Atom::Min(a, b) => self.operate(Binary::Min, a, b, common(a, b)),
            Atom::Max(a, b) => self.operate(Binary::Max, a, b, common(a, b)),
            Atom::Div(a, b) | Atom::Mod(a, b) => {
                let (b, is_quotient) = (&b.maximum(1), matches!(atom, Atom::Div(..)));
                let dtype = common(a, b);
                match b.as_constant().filter(|b| b.count_ones() == 1) {
                    Some(b) if is_quotient => {
                        self.operate(Binary::ShiftRight, a, &i64::from(b.ilog2()).into(), dtype)
                    }
                    Some(b) => self.operate(Binary::And, a, &(b - 1).into(), dtype),
                    None if is_quotient => self.quotient(a, b, dtype),
                    None => {
                        let (quotient, b) = (self.quotient(a, b, dtype), self.index_as(b, dtype));
                        let (a, multiple) =
                            (self.index_as(a, dtype), self.code.binary(Binary::Mul, quotient, b));
                        self.code.binary(Binary::Sub, a, multiple)
                    }
                }
            }
        }
    }

    /// Divides by a positive number, rounding down.
    fn quotient(&mut self, a: &Expr, b: &Expr, dtype: DType) -> Value {
        let (mut dividend, divisor) = (self.index_as(a, dtype), self.index_as(b, unsigned(dtype)));
        // For a negative `a` the quotient is `!(!a / b)`, and `!a` is not negative.
        let sign = (!a.is_non_negative()).then(|| {
            let top = self.code.integer(dtype, 8 * dtype.bytes() as i64 - 1);
            self.code.binary(Binary::ShiftRight, dividend, top)
        });
        dividend = sign.map_or(dividend, |sign| self.code.binary(Binary::Xor, dividend, sign));
        let dividend = self.code.convert(dividend, unsigned(dtype));
        let quotient = self.code.binary(Binary::Div, dividend, divisor);
        let quotient = self.code.convert(quotient, dtype);
        sign.map_or(quotient, |sign| self.code.binary(Binary::Xor, quotient, sign))
    }

    /// Works out the expression's divisions by sizes that only a run knows, ahead of the branch that needs them.
    /// Each takes dozens of instructions, and LLVM moves none out of a branch, as it might be by zero. Ours never are.
    pub fn divide_early(&mut self, expr: &Expr) {
        for atom in expr.terms().iter().flat_map(|term| &term.atoms).filter(|atom| atom.has_variables()) {
            let Some([a, b]) = atom.operands() else { continue };
            let is_slow = matches!(atom, Atom::Div(..) | Atom::Mod(..)) && b.as_constant().is_none();
            if is_slow && !a.uses_variable(ELEMENT) && !b.uses_variable(ELEMENT) {
                self.index(&atom.clone().into());
            } else {
                self.divide_early(a);
                self.divide_early(b);
            }
        }
    }

    /// The condition `position < extent`, or nothing if it always holds.
    pub fn is_below(&mut self, position: &Expr, extent: &Expr) -> Option<Value> {
        (!position.is_below(extent)).then(|| {
            let dtype = dtype_for(position).max(dtype_for(extent));
            let (position, extent) = (self.index_as(position, dtype), self.index_as(extent, dtype));
            self.code.compare(Comparison::Less, position, extent)
        })
    }

    /// The condition that both hold.
    pub fn both(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        a.into_iter().chain(b).reduce(|a, b| self.code.binary(Binary::And, a, b))
    }

    /// `position`, or the last one if it is past `extent`, which must not be 0. Lanes beyond an edge
    /// thus read valid memory with no branch; the condition says whether theirs is the real position.
    pub fn clamp(&mut self, position: &Expr, extent: &Expr) -> (Expr, Option<Value>) {
        match self.is_below(position, extent) {
            None => (position.clone(), None),
            is_inside => (self.named(&position.minimum(extent - 1), extent), is_inside),
        }
    }

    /// Writes `body` for the lanes where `condition` holds.
    pub fn when(&mut self, condition: Option<Value>, body: impl FnOnce(&mut Self)) {
        let Some(condition) = condition else { return body(self) };
        self.code.begin_if();
        body(self);
        self.code.end_if(condition, &[]);
    }

    /// Writes `body` for each of `0..count`, handing values from round to round. A count that differs
    /// between lanes must have a numeric bound.
    pub fn repeat(
        &mut self,
        count: &Expr,
        initial: Vec<Value>,
        body: impl FnOnce(&mut Self, Expr, Vec<Value>) -> Vec<Value>,
    ) -> Vec<Value> {
        match count.high() {
            ..=0 => initial,
            1 => {
                let Some(runs) = self.is_below(&0.into(), count) else {
                    return body(self, 0.into(), initial);
                };
                self.code.begin_if();
                let next = body(self, 0.into(), initial.clone());
                self.code.end_if(runs, &next.into_iter().zip(initial).collect::<Vec<_>>())
            }
            _ => {
                let rounds = self.index(count);
                let open = self.code.begin_loop(rounds, &initial);
                let round = self.bind(open.counter, &extent_for(count));
                let next = body(self, round, open.current.clone());
                self.code.end_loop(open, &next)
            }
        }
    }

    /// One address for all elements at `offset` if they are consecutive, else one for each.
    pub fn addresses(&mut self, memory: Memory, offset: &Expr) -> Vec<Address> {
        let (width, size) = (width_of(std::slice::from_ref(offset)), self.code.dtype_of(memory).bytes());
        let starts = match consecutive_from(offset, width) {
            Some(start) => vec![start],
            None => (0..width).map(|element| element_of(offset, element)).collect(),
        };
        let is_buffer = matches!(memory, Memory::Buffer(_));
        let is_base_aligned = !is_buffer || !self.code.target().unaligned_vectors();
        let widest = (width / starts.len()).min(VECTOR_BYTES / size) as i64;
        let aligned = if is_base_aligned { fitting_width(widest, &starts[0]) } else { 1 };
        if is_buffer && (starts.len() > 1 || (is_base_aligned && aligned < widest)) {
            self.narrowed += 1;
        }
        let address = |start: &Expr| {
            let displacement = start.constant_term();
            let rest = start - displacement;
            let is_small = rest.fits_i32() && rest.low() >= 0;
            let offset = self.index_as(&rest, if is_small { DType::U32 } else { dtype_for(&rest) });
            Address { memory, offset, displacement, alignment_bytes: aligned as usize * size }
        };
        starts.iter().map(address).collect()
    }

    /// The elements at `offset`, in the type that memory holds.
    pub fn load(&mut self, memory: Memory, offset: &Expr) -> Value {
        match self.addresses(memory, offset).as_slice() {
            [whole] => self.code.load(*whole, width_of(std::slice::from_ref(offset))),
            addresses => {
                let elements: Vec<Value> =
                    addresses.iter().map(|address| self.code.load(*address, 1)).collect();
                self.code.build(&elements)
            }
        }
    }

    /// Stores at `offset` a value of the type that memory holds.
    pub fn store(&mut self, memory: Memory, offset: &Expr, value: Value) {
        let value = self.code.splat(value, width_of(std::slice::from_ref(offset)));
        match self.addresses(memory, offset).as_slice() {
            [whole] => self.code.store(*whole, value),
            addresses => {
                for (element, address) in addresses.iter().enumerate() {
                    let element = self.code.extract(value, element);
                    self.code.store(*address, element);
                }
            }
        }
    }

    /// The widest vector, up to `widest`, that `extent` is a whole number of. If that is narrower, it is
    /// counted in [`Launch::narrowed`](super::Launch::narrowed).
    pub fn dividing_width(&mut self, widest: i64, extent: &Expr) -> i64 {
        let width = fitting_width(widest, extent);
        self.narrowed += usize::from(width < widest);
        width
    }
}
