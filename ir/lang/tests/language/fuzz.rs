//! Damaged programs, and calls of the library with any arguments. None may panic or hang.

use fastrand::Rng;

use test_support::fuzz::{EDGES, assert_alike, damaged, fuzz, pick, sizes};

const PROGRAM: &str = r#"const N: usize = 2 * M; const M = 2;
/// A doc comment.
pub fn main<T = f32>(x: T[n, 4], weight w: T[4, N], at: i32[k]) -> (y: T[n, 4], z: i64[n]) {
    let (a, b) = split(x @ w, 2, axis = -1); /* a /* nested */ comment */
    let mut total: T[n, 4] = concat([b, a], 1) ** 2;
    for (i, scale) in [(0, 0.5), (1, 1e-3)] { total += x[.., i, None] * scale / sqrt(n); }
    for i in (0..=M).step_by(2) { total = if total < 1f32 { -total } else { twice::<T>(total, i) }; }
    let [rows, _] = x.shape;
    (total[::-1, ...] + x[at].sum(0) + T::EPSILON, einsum("ij,jk->ik", x, w.T).argmax(-1) % rows as i64)
}
fn twice<U>(v: U[r, c], count: usize) { return (v, count).0 * 2 + count; }"#;

/// Whether the text is a graph, which is then printed, and run both as it is and with its sizes fixed.
fn read(text: &str, rng: &mut Rng) -> bool {
    let Ok(graph) = wavefuse_lang::from_text(text, "fuzz.wf", None) else { return false };
    assert!(graph.to_string().starts_with("fn "));
    let sizes = sizes(&graph, rng);
    if let Ok(special) =
        graph.with_symbols(&sizes.iter().map(|(name, &n)| (name.clone(), n.into())).collect())
    {
        assert_alike(&graph, &special, &sizes);
    }
    true
}

#[test]
fn damaged_text() {
    crate::graph(PROGRAM);
    let words = Vec::from_iter(PROGRAM.split_inclusive(|letter: char| !letter.is_alphanumeric()));
    let make = |rng: &mut Rng| {
        if rng.u8(..3) == 0 {
            return String::from_utf8_lossy(&damaged(rng, PROGRAM.as_bytes())).into_owned();
        }
        // Another word keeps the mark that follows, so that most texts get past the lexer.
        let mut changed = Vec::from_iter(words.iter().map(|word| word.to_string()));
        for _ in 0..rng.usize(1..3) {
            let old = &mut changed[rng.usize(..words.len())];
            let mark = old.trim_start_matches(char::is_alphanumeric);
            *old = match rng.u8(..4) {
                0 => format!("{}{mark}", pick(rng, EDGES)),
                1 => pick(rng, &words).to_string(),
                _ => format!("{}{mark}", pick(rng, &words).trim_end_matches(|c: char| !c.is_alphanumeric())),
            };
        }
        changed.concat()
    };
    fuzz(1_000, make, |text, rng| read(text, rng));
}

const PARAMETERS: &str = "v: f32[n], a: f32[n, m], square: f32[m, m], image: f32[1, 2, n, m], \
    filters: f32[2, 2, 1, 2], pair: f32[2], half: f16[3, 1], empty: f32[0, 2], at: i64[2], places: i32[n, m], \
    mask: bool[n, m], bytes: u8[n], one: f64";

fn number(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 8 } else { 11 }) {
        0..=4 => rng.i8(-2..4).to_string(),
        5 => format!("({})", pick(rng, EDGES)),
        6 | 7 => pick(rng, &["n", "m"]).to_string(),
        8 => format!(
            "{}({}, {})",
            pick(rng, &["min", "max", "modulo"]),
            number(rng, 0),
            number(rng, depth - 1)
        ),
        _ => format!(
            "({} {} {})",
            number(rng, depth - 1),
            pick(rng, &["+", "-", "*", "/", "%"]),
            number(rng, 0)
        ),
    }
}

fn list(rng: &mut Rng, most: usize, item: impl Fn(&mut Rng) -> String) -> String {
    (0..rng.usize(..=most)).map(|_| item(rng) + ", ").collect()
}

fn tensor(rng: &mut Rng, depth: u8) -> String {
    let bound = |rng: &mut Rng| if rng.bool() { number(rng, 1) } else { String::new() };
    let subscript = |rng: &mut Rng| match rng.u8(..6) {
        0 => number(rng, 1),
        1 => pick(rng, &["None", "...", "at"]).to_string(),
        _ => format!("{}: {}: {}", bound(rng), bound(rng), bound(rng)),
    };
    match rng.u8(..if depth == 0 { 1 } else { 5 }) {
        0..=2 => {
            let declared = Vec::from_iter(PARAMETERS.split(' ').filter_map(|word| word.strip_suffix(':')));
            let common = if rng.bool() { 4 } else { declared.len() };
            pick(rng, &declared[..common]).to_string()
        }
        3 => format!("{}[{}]", tensor(rng, depth - 1), list(rng, 2, subscript)),
        _ => call(rng, depth - 1),
    }
}

fn argument(rng: &mut Rng, depth: u8) -> String {
    const OTHERS: &str = r#"0.5 inf nan 1e30 true false None f16 i8 bool u64 "same" "reflect" "wrap" "edge"
        "linear" "cubic" "add" "ij,jk" "...i->i" "ii" sqrt(n) filters filters"#;
    match rng.u8(..9) {
        0..=2 => number(rng, 2),
        3 => tensor(rng, depth),
        4 => format!("[{}]", list(rng, 3, |rng| number(rng, 1))),
        5 => format!("[{}]", list(rng, 2, |rng| format!("({}, {})", number(rng, 1), number(rng, 1)))),
        6 => format!("[{}]", list(rng, 3, |rng| tensor(rng, 0))),
        _ => pick(rng, &Vec::from_iter(OTHERS.split_whitespace())).to_string(),
    }
}

/// Calls that are right but for the parts that `#` (a number), `$` (a tensor) and `?` (anything) leave open.
const CALLS: &str = r#"conv(image, filters, pair, #, #, #); conv(image, $, None, [#, #], "same", #, #)
conv_transpose(image, filters, None, #, [(#, #), #], #, #, #); max_pool(image, #, #, #, #, true)
avg_pool(image, [#, #], #, #, #, true, false); resize($, [#, #], ?, true); resize($, #, "cubic", false, true)
pad($, (#, #), axis = #, mode = "reflect"); pad($, #, mode = "wrap"); pad($, #, ?); reshape($, #, -1)
reshape($, #, #); broadcast($, #, #, #); iota(#, #, #); topk($, #, #); split($, #, #); tril($, #); concat([$, $], #)
gather($, at, #); scatter($, at, $, #, "add"); take_along_axis($, places, #); group_norm(image, #)
attention($, $, $, causal = true); rotary($, $, $, ?); einsum(?, $, $); variance($, #, true, #); $ @ $; $ * #
flatten($, #, #); cumsum($, #, true, true); full([#], #, ?); stack([$, $], #)"#;

fn call(rng: &mut Rng, depth: u8) -> String {
    if rng.u8(..3) == 0 {
        let name = pick(rng, &Vec::from_iter(wavefuse_lang::library::names())).to_string();
        let first = if rng.u8(..5) == 0 { argument(rng, depth) } else { tensor(rng, depth) };
        return format!("{name}({first}, {})", list(rng, 3, |rng| argument(rng, depth)));
    }
    let form = *pick(rng, &Vec::from_iter(CALLS.split([';', '\n'])));
    let filled = form.chars().map(|letter| match letter {
        '#' if rng.bool() => rng.u8(1..3).to_string(),
        '#' => number(rng, 1),
        '$' => tensor(rng, depth),
        '?' => argument(rng, 0),
        other => other.to_string(),
    });
    format!("({})", String::from_iter(filled))
}

#[test]
fn any_arguments() {
    fuzz(3_000, |rng| call(rng, 2), |call, rng| read(&format!("pub fn f({PARAMETERS}) {{ {call} }}"), rng));
}
