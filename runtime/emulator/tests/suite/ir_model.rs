//! LLVM IR's arithmetic, each operation as a line of IR and as Rust that computes its value.

use half::f16;

use emulator_test_support::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Integer(u32),
    Float(u32),
}

use Type::{Float, Integer};

pub const TYPES: [Type; 7] =
    [Integer(8), Integer(16), Integer(32), Integer(64), Float(16), Float(32), Float(64)];

impl Type {
    pub fn bits(self) -> u32 {
        let (Integer(bits) | Float(bits)) = self;
        bits
    }

    pub fn name(self) -> String {
        match self {
            Integer(bits) => format!("i{bits}"),
            Float(16) => "half".into(),
            Float(32) => "float".into(),
            Float(_) => "double".into(),
        }
    }

    pub fn wrap(self, value: i128) -> u64 {
        value as u64 & u64::MAX >> (64 - self.bits())
    }

    fn signed(self, bits: u64) -> i128 {
        i128::from(bits) << (128 - self.bits()) >> (128 - self.bits())
    }

    pub fn real(self, bits: u64) -> f64 {
        match self.bits() {
            16 => f16::from_bits(bits as u16).to_f64(),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    fn round(self, real: f64) -> u64 {
        match self.bits() {
            // `from_f64` rounds twice, so round to a multiple of the half's spacing first.
            16 => {
                let spacing = libm::ldexp(1.0, (libm::frexp(real).1 - 11).max(-24));
                f16::from_f64((real / spacing).round_ties_even() * spacing).to_bits().into()
            }
            32 => (real as f32).to_bits().into(),
            _ => real.to_bits(),
        }
    }

    pub fn constant(self, bits: u64) -> String {
        match self {
            Integer(_) => self.signed(bits).to_string(),
            Float(16) => format!("0xH{bits:04X}"),
            Float(_) => format!("0x{:016X}", self.real(bits).to_bits()),
        }
    }

    /// Edge cases, small numbers and arbitrary bits, about a third each. A NaN is always quiet.
    pub fn sample(self, random: &mut Random) -> u64 {
        let (sign, small) = (1 << (self.bits() - 1), random.below(161) as i128 - 80);
        let near_power = (1i128 << random.below(self.bits() as usize)) + random.below(3) as i128 - 1;
        let infinity = self.round(f64::INFINITY);
        let bits = match (self, random.below(6)) {
            (Integer(_), 0) => self.wrap(random.pick(&[0, 1, -1, sign, sign - 1, 255, 65535])),
            (Integer(_), 1) => self.wrap(near_power),
            (Integer(_), 2 | 3) => self.wrap(small),
            (Float(_), 0) => {
                let edges =
                    [0, 1, infinity, infinity - 1, infinity + 1, self.wrap(near_power), self.round(0.5)];
                random.pick(&edges) ^ random.pick(&[0, sign as u64])
            }
            (Float(_), 1) => self.round(near_power as f64 * random.pick(&[1.0, -1.0])),
            (Float(_), 2) => self.round(small as f64 / random.pick(&[1.0, 2.0, 20.0, 80.0])),
            (Float(_), 3) => self.round(random.bits() as i64 as f64 / 2f64.powi(59)),
            _ => self.wrap(random.bits().into()),
        };
        if matches!(self, Float(_)) && self.real(bits).is_nan() { self.round(f64::NAN) } else { bits }
    }
}

/// The result's bits, or nothing where LLVM leaves a choice.
type Evaluate = Box<dyn Fn([u64; 3]) -> Option<u64>>;

/// In `ir`, `$a`, `$b` and `$c` are the operands, `$r` the result, `$T` and `$R` their types, `$B` and `$I`
/// as many `i1` and `i32`, and `#n;` is the constant `n` of type `$T`.
pub struct Operation {
    pub ir: String,
    pub result: Type,
    pub evaluate: Evaluate,
}

/// Every operation whose operands have this type.
pub fn operations(of: Type) -> Vec<Operation> {
    let mut all = Vec::new();
    let mut add = |ir: String, result, evaluate: Evaluate| all.push(Operation { ir, result, evaluate });
    match of {
        Integer(_) => integer_operations(of, &mut add),
        Float(_) => float_operations(of, &mut add),
    }
    for to in TYPES.into_iter().filter(|&to| to != of) {
        conversions(of, to, &mut add);
    }
    all
}

fn plain(name: &str) -> String {
    format!("$r = {name} $T $a, $b")
}

fn intrinsic(name: &str, arity: usize) -> String {
    format!("$r = call $R @llvm.{name}({})", ["$T $a", "$T $b", "$T $c"][..arity].join(", "))
}

fn select(comparison: &str) -> String {
    format!("$r.test = {comparison} $T $a, $b\n$r = select $B $r.test, $T $c, $T $a")
}

fn integer_operations(of: Type, add: &mut dyn FnMut(String, Type, Evaluate)) {
    let bits = of.bits();
    let shift = |name| format!("$r.count = and $T $b, #{};\n$r = {name} $T $a, $r.count", bits - 1);
    // Division by 0, and of the least number by -1, is undefined.
    let divide = |name| {
        format!(
            "$r.next = add $T $b, #1;\n$r.bad = icmp ult $T $r.next, #2;
            $r.by = select $B $r.bad, $T #3;, $T $b\n$r = {name} $T $a, $r.by"
        )
    };
    let with_flag = |name| format!("$r = call $T @llvm.{name}($T $a, i1 false)");
    fn divisor(b: i128, bits: u32) -> i128 {
        if (b + 1) & ((1 << bits) - 1) < 2 { 3 } else { b }
    }
    type Function = fn([i128; 3], u32) -> i128;
    let signed: [(String, Function); 12] = [
        (divide("sdiv"), |[a, b, _], bits| a / divisor(b, bits)),
        (divide("srem"), |[a, b, _], bits| a % divisor(b, bits)),
        (shift("ashr"), |[a, b, _], bits| a >> (b as u32 % bits)),
        (intrinsic("smin", 2), |[a, b, _], _| a.min(b)),
        (intrinsic("smax", 2), |[a, b, _], _| a.max(b)),
        (intrinsic("sadd.sat", 2), |[a, b, _], bits| (a + b).clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1)),
        (intrinsic("ssub.sat", 2), |[a, b, _], bits| (a - b).clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1)),
        (with_flag("abs"), |[a, ..], _| a.abs()),
        (plain("mul"), |[a, b, _], _| a * b),
        ("$r.product = mul $T $a, $b\n$r = add $T $r.product, $c".into(), |[a, b, c], _| a * b + c),
        (select("icmp slt"), |[a, b, c], _| if a < b { c } else { a }),
        (select("icmp sge"), |[a, b, c], _| if a >= b { c } else { a }),
    ];
    let unsigned: [(String, Function); 21] = [
        (plain("add"), |[a, b, _], _| a + b),
        (plain("sub"), |[a, b, _], _| a - b),
        (plain("and"), |[a, b, _], _| a & b),
        (plain("or"), |[a, b, _], _| a | b),
        (plain("xor"), |[a, b, _], _| a ^ b),
        (divide("udiv"), |[a, b, _], bits| a / divisor(b, bits)),
        (divide("urem"), |[a, b, _], bits| a % divisor(b, bits)),
        (shift("shl"), |[a, b, _], bits| a << (b as u32 % bits)),
        (shift("lshr"), |[a, b, _], bits| a >> (b as u32 % bits)),
        (intrinsic("umin", 2), |[a, b, _], _| a.min(b)),
        (intrinsic("umax", 2), |[a, b, _], _| a.max(b)),
        (intrinsic("uadd.sat", 2), |[a, b, _], bits| (a + b).min((1 << bits) - 1)),
        (intrinsic("usub.sat", 2), |[a, b, _], _| (a - b).max(0)),
        (intrinsic("fshr", 3), |[a, b, c], bits| (a << bits | b) >> (c as u32 % bits)),
        (intrinsic("ctpop", 1), |[a, ..], _| a.count_ones().into()),
        (intrinsic("bitreverse", 1), |[a, ..], bits| a.reverse_bits() >> (128 - bits)),
        (with_flag("ctlz"), |[a, ..], bits| (a.leading_zeros() + bits - 128).into()),
        (with_flag("cttz"), |[a, ..], bits| a.trailing_zeros().min(bits).into()),
        (select("icmp ugt"), |[a, b, c], _| if a > b { c } else { a }),
        (select("icmp ule"), |[a, b, c], _| if a <= b { c } else { a }),
        (select("icmp ne"), |[a, b, c], _| if a != b { c } else { a }),
    ];
    for (ir, function) in signed {
        add(
            ir,
            of,
            Box::new(move |values| Some(of.wrap(function(values.map(|value| of.signed(value)), bits)))),
        );
    }
    for (ir, function) in unsigned {
        add(ir, of, Box::new(move |values| Some(of.wrap(function(values.map(i128::from), bits)))));
    }
}

fn float_operations(of: Type, add: &mut dyn FnMut(String, Type, Evaluate)) {
    fn minimum(a: f64, b: f64) -> f64 {
        if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::min_by(a, b, f64::total_cmp) }
    }
    let ldexp =
        "$r.exponent = call $I @llvm.fptosi.sat($T $b)\n$r = call $T @llvm.ldexp($T $a, $I $r.exponent)";
    type Function = fn([f64; 3]) -> Option<f64>;
    let functions: [(String, Function); 23] = [
        (plain("fadd"), |[a, b, _]| Some(a + b)),
        (plain("fsub"), |[a, b, _]| Some(a - b)),
        (plain("fmul"), |[a, b, _]| Some(a * b)),
        (plain("fdiv"), |[a, b, _]| Some(a / b)),
        ("$r = fneg $T $a".into(), |[a, ..]| Some(-a)),
        (intrinsic("fabs", 1), |[a, ..]| Some(a.abs())),
        (intrinsic("sqrt", 1), |[a, ..]| Some(a.sqrt())),
        (intrinsic("floor", 1), |[a, ..]| Some(a.floor())),
        (intrinsic("ceil", 1), |[a, ..]| Some(a.ceil())),
        (intrinsic("trunc", 1), |[a, ..]| Some(a.trunc())),
        (intrinsic("round", 1), |[a, ..]| Some(a.round())),
        (intrinsic("roundeven", 1), |[a, ..]| Some(a.round_ties_even())),
        (intrinsic("copysign", 2), |[a, b, _]| (!b.is_nan()).then(|| a.copysign(b))),
        (intrinsic("minimum", 2), |[a, b, _]| Some(minimum(a, b))),
        (intrinsic("maximum", 2), |[a, b, _]| Some(-minimum(-a, -b))),
        (intrinsic("minnum", 2), |[a, b, _]| (a != b).then(|| a.min(b))),
        (intrinsic("maxnum", 2), |[a, b, _]| (a != b).then(|| a.max(b))),
        (ldexp.into(), |[a, b, _]| Some(libm::ldexp(a, b as i32))),
        (select("fcmp olt"), |[a, b, c]| Some(if a < b { c } else { a })),
        (select("fcmp oge"), |[a, b, c]| Some(if a >= b { c } else { a })),
        (select("fcmp une"), |[a, b, c]| Some(if a != b { c } else { a })),
        (select("fcmp ule"), |[a, b, c]| Some(if a > b { a } else { c })),
        (select("fcmp uno"), |[a, b, c]| Some(if a.is_nan() || b.is_nan() { c } else { a })),
    ];
    for (ir, function) in functions {
        add(ir, of, Box::new(move |values| Some(of.round(function(values.map(|bits| of.real(bits)))?))));
    }
    let fma = move |values: [u64; 3]| {
        let [a, b, c] = values.map(|bits| of.real(bits));
        Some(of.round(if of == Float(32) {
            (a as f32).mul_add(b as f32, c as f32).into()
        } else {
            a.mul_add(b, c)
        }))
    };
    add(intrinsic("fma", 3), of, Box::new(fma));
}

fn conversions(of: Type, to: Type, add: &mut dyn FnMut(String, Type, Evaluate)) {
    let cast = |name| format!("$r = {name} $T $a to $R");
    let from_integer =
        move |value: i128| Some(to.round(if to == Float(32) { (value as f32).into() } else { value as f64 }));
    match (of, to) {
        (Integer(from), Integer(bits)) if bits < from => {
            add(cast("trunc"), to, Box::new(move |[a, ..]| Some(to.wrap(a.into()))))
        }
        (Integer(_), Integer(_)) => {
            add(cast("zext"), to, Box::new(|[a, ..]| Some(a)));
            add(cast("sext"), to, Box::new(move |[a, ..]| Some(to.wrap(of.signed(a)))));
        }
        (Integer(_), Float(_)) => {
            add(cast("uitofp"), to, Box::new(move |[a, ..]| from_integer(a.into())));
            add(cast("sitofp"), to, Box::new(move |[a, ..]| from_integer(of.signed(a))));
        }
        (Float(_), Integer(bits)) => {
            for (name, least) in [("fptoui.sat", 0i128), ("fptosi.sat", -1 << (bits - 1))] {
                let saturate = move |a| to.wrap((of.real(a) as i128).clamp(least, least + (1 << bits) - 1));
                add(intrinsic(name, 1), to, Box::new(move |[a, ..]| Some(saturate(a))));
            }
        }
        (Float(from), Float(bits)) => {
            add(
                cast(if bits < from { "fptrunc" } else { "fpext" }),
                to,
                Box::new(move |[a, ..]| Some(to.round(of.real(a)))),
            );
        }
    }
}
