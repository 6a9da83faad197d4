//! The least or greatest of many f32, for chips whose own instruction would lose a NaN. Making up for that takes
//! three instructions an element; three extremes of the bits, as integers, take half as many.

use wavefuse_ir::DType;

use super::traced::Traced;

const INFINITY: i64 = 0x7f80_0000;
const SIGN: i64 = 0x8000_0000;

pub fn extreme<'a>(elements: &[Traced<'a>], is_greatest: bool) -> Traced<'a> {
    let over = |dtype: DType, combine: fn(Traced<'a>, Traced<'a>) -> Traced<'a>| {
        elements.iter().map(|element| element.bitcast(dtype)).reduce(combine).expect("there are elements")
    };
    // The largest with a plus sign and with a minus sign, if there are such. NaN is larger than infinity.
    let (plus, minus) = (over(DType::I32, Traced::max), over(DType::U32, Traced::max));
    let smallest = over(DType::U32, Traced::min).bitcast(DType::F32);
    let [positive, negative] = [plus, minus].map(|bits| bits.bitcast(DType::F32));
    match is_greatest {
        true => positive.unless(plus.below(0), smallest).unless(minus.above(SIGN | INFINITY), negative),
        false => negative.unless(minus.below(SIGN), smallest).unless(plus.above(INFINITY), positive),
    }
}
