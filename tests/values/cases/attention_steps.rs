//! Attention over many steps of keys: the two ways of a lazy softmax, and masks that are read in long runs.

use wavefuse::DType::*;

use crate::harness::{Data, Rig};

const KEYS: usize = 400;
const ONE_COLUMN: &str = "q: T[40, 1], k: T[400, 1], v: T[400, 24]";

/// Scores that stay level, jump, rise slowly and fall, at magnitudes on both sides of what one FMA can cancel.
pub fn attention_with_jumping_scores(on: &Rig) {
    let keys = Vec::from_iter((0..KEYS).map(|key| match key {
        ..130 => 1.0,
        130..300 => 2.0 + (key - 130) as f64 / 128.0,
        _ => -1.0,
    }));
    for largest in [4.0_f64, 64.0, 30000.0] {
        let queries = Vec::from_iter((0..40).map(|query| largest * f64::from(query - 8) / 32.0));
        let case = on.case(ONE_COLUMN, "attention(q, k, v, scale = 0.7)").of(&[F16, BF16]).data(Data::Small);
        case.given("q", &queries).given("k", &keys).every_route().check();
    }
}

/// One late key outweighs the others by less than a correction waits for, and its value is near the greatest of bf16.
pub fn attention_of_the_largest_values(on: &Rig) {
    let keys = Vec::from_iter((0..KEYS).map(|key| if key == 390 { 5.0 } else { 0.0 }));
    let values = Vec::from_iter((0..KEYS * 24).map(|at| if at / 24 == 390 { 3e38 } else { 1.0 }));
    let case = on.case(ONE_COLUMN, "attention(q, k, v, scale = 1.0)").of(&[BF16]);
    case.given("q", &[1.0]).given("k", &keys).given("v", &values).check();
}

/// Rows that are masked for their first steps or for all, by each kind of low number, and late logits that are not finite.
pub fn attention_with_late_special_logits(on: &Rig) {
    let element = |at: usize| match (at / KEYS, at % KEYS) {
        (0, ..200) | (1, _) => f64::NEG_INFINITY,
        (2, ..200) | (3, _) => -60000.0,
        (4, 333) => f64::INFINITY,
        (21, 333) => f64::NAN,
        (row, key) => ((row * 7 + key * 3) % 11) as f64 / 4.0,
    };
    let bias = Vec::from_iter((0..40 * KEYS).map(element));
    let case = on.case(&format!("{ONE_COLUMN}, bias: T[40, 400]"), "attention(q, k, v, mask = bias)");
    case.of(&[F16, BF16]).data(Data::Small).given("bias", &bias).every_route().check();
}

/// Each sequence has its padding at the end, at the start, in the middle, everywhere or nowhere.
pub fn short_padding_masks(on: &Rig) {
    let parameters = "q: T[5, 20, 8], k: T[5, n, 8], v: T[5, n, 8], keep: bool[5, 1, n]";
    for keys in [200, 300] {
        let is_kept =
            |at: usize| [at % keys < 130, at % keys >= 70, at % keys != 150, false, true][at / keys];
        let keep = Vec::from_iter((0..5 * keys).map(|at| f64::from(is_kept(at))));
        for body in [
            "softmax(q @ k.mT * 0.25 + select(keep, 0.0, -3.0)) @ v",
            "attention(q, k, v, mask = keep, softcap = 9.0)",
        ] {
            let case = on.case(parameters, body).of(&[F16]).data(Data::Small).given("keep", &keep);
            if keys == 200 { case.symbolic([[keys]]) } else { case.fixed([[keys]]) }.check();
        }
    }
}

/// Exporters join a causal mask and a padding mask, for all layers. Each attention works that out, so it is not stored.
pub fn joined_masks_are_not_stored(on: &Rig) {
    let body = "let is_causal = arange(n) <= arange(n)[.., None]; \
        let mask = select(is_causal & keep, 0.0, -inf) as f16; \
        (softmax(q @ k.mT * 0.25 + mask) @ v, softmax(k @ q.mT * 0.25 + mask) @ v)";
    let case =
        on.case("q: f16[4, n, 8], k: f16[4, n, 8], v: f16[4, n, 2], keep: bool[n]", body).data(Data::Small);
    let keep = Vec::from_iter((0..264).map(|key| f64::from(key < 230 && key != 77)));
    for report in case.given("keep", &keep).fixed([[264]]).check() {
        assert!(report.isa.starts_with("cpu") || report.arena_bytes < 264 * 264, "{report:?}");
    }
}

/// Heads under a causal mask go in sections, after those that are left over.
pub fn causal_attention_of_many_heads(on: &Rig) {
    let case = on.case("q: T[h, n, 8], k: T[h, n, 8], v: T[h, n, 8]", "attention(q, k, v, causal = true)");
    case.of(&[F16]).data(Data::Small).symbolic([[19, 130], [1, 3]]).fixed([[11, 140]]).check();
}
