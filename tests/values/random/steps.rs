//! What random graphs are made of. A step is some operands, and statements on them that `; ` separates.
//!
//! | In a step | Stands for |
//! |---|---|
//! | `T`, `N`, `F`, `I`, `B` | The step's one type: any, a number, a float, an integer, or an integer or bool |
//! | `J` | The type of indices |
//! | `..`, other names in a shape | The leading axes and single extents, the same wherever they stand |
//! | `?` after a shape | The operand may be smaller, and broadcast |
//! | `{a\|b}` | One of these |
//! | `#`, `$` | One axis of the first operand; one type |

pub type Step = (&'static str, &'static str);

/// Each topic, after its share of all steps.
pub const TOPICS: &[(u32, &[Step])] = &[
    (20, ARITHMETIC),
    (8, FUNCTIONS),
    (8, INTEGERS),
    (20, VIEWS),
    (14, REDUCTIONS),
    (8, REREADS),
    (4, ORDER),
    (7, INDEXING),
    (11, PRODUCTS),
    (7, REGROUPINGS),
    (4, WRITTEN_OUT),
    (5, THRESHOLDS),
    (3, ATTENTION),
    (5, LAYERS),
];

/// The topics in which a rule or schedule is most likely to change a rounding.
pub const DELICATE_TOPICS: &[&[Step]] =
    &[REGROUPINGS, REGROUPINGS, THRESHOLDS, WRITTEN_OUT, REDUCTIONS, ATTENTION];

#[rustfmt::skip]
const ARITHMETIC: &[Step] = &[
    ("x: N[..], y: N[..]?", "{x + y|y + x|x - y|y - x|x * y|{add|subtract|multiply}(x, y)}"),
    ("x: N[..], y: N[..]", "x {+|-|*} y"),
    ("x: N[..], y: N[..]?, z: N[..]?", "{x * y {+|-} z|z - x * y|(x + y) * z|clamp(x, y, z)|fma(x, y, {z|-(x * y)})}"),
    ("x: N[..], y: N[..]?", "{divide|rem|floor_divide|modulo}(x, {y|abs(y) + 1})"),
    ("x: T[..], y: T[..]?", "{minimum|maximum}(x, y)"),
    ("x: T[..], y: T[..]?", "{equal|not_equal|less|less_equal|greater|greater_equal}(x, y)"),
    ("x: T[..], y: T[..]?, c: bool[..]?", "select({c|!c|x < y|!(x <= y)}, {x, y|y, x|x, x})"),
    ("x: N[..]", "{x {+|-|*|/} {0|1|2|3|8|-1|0.5|-0.0}|{0|1|2} {-|/} x|{minimum|maximum}(x, {0|1|-1|-inf})}"),
    ("x: N[..]", "{negative|abs|sign|square|relu}({x|-x})"),
    ("x: N[..]", "{x {+|-|*|/} x|clamp(x, {0|-1}, {1|6})|x ** {0|1|2|3|5|-1|-2}}"),
    ("x: T[..]", "{x as $|cast(x, $) as T|x as $ as {f32|f16|i32|u8|bool|f64|i64|bf16}}"),
    ("x: N[.., c]", "x {+|*|-} {iota(c) as T|iota(c, 0, -1) as T|shape(x, #)|len(x)|ones_like(x)|zeros_like(x)}"),
    ("x: N[.., r, c]", "x {+|*} {iota(r)[.., None] as T|full([r, 1], 3, T)|ones(c, T)|zeros(r, c, T)}"),
];

#[rustfmt::skip]
const FUNCTIONS: &[Step] = &[
    ("x: F[..]", "{floor|ceil|trunc|round}({x|x * 3|floor(x)})"),
    ("x: F[..]", "{exp|exp2|expm1|sinh|cosh}({x|x / 4|-abs(x)})"),
    ("x: F[..]", "{sqrt|rsqrt|log|log2|log10|log1p|acosh|reciprocal}({x|abs(x) + 1|x * x + 1})"),
    ("x: F[..]", "{sin|cos|tan|atan|tanh|erf|asinh|asin|acos|atanh}({x|x / 4})"),
    ("x: F[..]", "{sigmoid|silu|softplus|gelu|gelu_tanh}(x)"),
    ("x: F[..], y: F[..]?", "{copysign(x, y)|atan2(x, y)|pow(abs(x), y)|select({is_nan|is_inf|is_finite}(x), x, y)}"),
];

#[rustfmt::skip]
const INTEGERS: &[Step] = &[
    ("x: B[..], y: B[..]?", "{and|or|xor}(x, {y|invert(y)|x})"),
    ("x: I[..], y: I[..]?", "{shift_left|shift_right|pow}(x, {y|y % 8|y & 63})"),
    ("x: I[..]", "x {<<|>>|&|^} {0|1|3|7|8|15|16|31|32}"),
    ("x: I[..]", "{divide|rem|floor_divide|modulo}({x|4 * x + 3}, {2|3|4|7|10|16|100|-1|-4|0})"),
    ("x: I[.., c]", "x + ((iota(c) {-|*|+} {2|5}) {/|%} {2|3|4}) as T"),
    ("x: I[..], y: I[..]?", "a = (x as i32 >> {0|8|16|24}) & {255|65280|16711680}; b = (y as i32 >> {0|8|16|24}) & 255; \
        or(or(a, b << {0|8|16}), (x as i32 >> {0|8|24}) & {-16777216|-65536})"),
    ("x: I[..], y: I[..]?", "{divide|rem}(x as {u32|i32|i64} & {65535|16777215}, y as u8 as {u32|i32|i64})"),
];

#[rustfmt::skip]
const VIEWS: &[Step] = &[
    ("x: T[.., r, c]", "{x.mT|transpose(x, {0|-1}, #)|x.mT.reshape(x.shape)|flatten(x, -2)|flatten(x, 0, -2)}"),
    ("x: T[a, b, c]", "{permute(x, {1, 2, 0|2, 0, 1|2, 1, 0})|reshape(x, {c, b, a|b, a * c|a * b, c})}"),
    ("x: T[.., c]", "{flip(x, #)|flip(x)|flatten(x)|reshape(x, {2, -1|-1, 2|-1, 3|-1, 4|2, -1, 2})}"),
    ("x: T[.., c]", "x[{|..., }{1..|..-1|1..-1|2..|3..|4..|8..|..1|..2|..4|::2|1::2|::3|::-1|::-2|-2::-3|0|-1|1}]"),
    ("x: T[.., c]", "{x[..., c / 2..]|x[..., (0..c).step_by(2)]|split(x, {2|3}, #).{0|1}}"),
    ("x: T[..]", "{x[None]|x[..., None]|squeeze(unsqueeze(x, 0), 0)}"),
    ("x: T[.., c], y: T[.., k, c]", "broadcast(x[..., None, ..], y.shape)"),
    ("x: T[..], y: T[{k, ..|.., k}]", "broadcast({x|x[..., None]}, y.shape)"),
    ("x: N[.., c]", "pad(x, ({0|1|2|4|8|-1}, {0|1|3|4|-1}), {0|1|7}, axis = #)"),
    ("x: T[.., c]", r#"{pad(x, ({0|1|2|5}, {0|1|4}), axis = #, mode = {"edge"|"reflect"|"wrap"})|pad(x, 1)}"#),
    ("x: T[.., c], y: T[.., c]", "{concat|stack}([x, y{||, x}], #)"),
    ("x: T[.., c], y: T[.., k]", "concat({[x, y]|[y, x]|[x[..., 1..], x[..., ..1]]}, -1)"),
    ("x: N[.., r, c]", "{tril|triu}(x, {0|0|1|-1|3})"),
    ("x: N[.., c]", "{x[..., 1..] {+|-|*} x[..., ..-1]|x[..., 2..] + x[..., ..-2] - x[..., 1..-1]|x + flip(x, #)}"),
    ("x: N[.., r, c]", "p = {x|pad(x, 1)}; p[..., ..-2, 1..-1] + p[..., 2.., 1..-1] {+|-} p[..., 1..-1, 2..]"),
    ("x: N[.., r, c], y: N[.., c, r]", "x {+|*} y.mT"),
    ("x: N[r, c]", r#"p = pad(x, {1|2}{|, mode = "edge"|, mode = "wrap"}); p[2.., 1..-1] {+|*} p[..-2, {2..|..-2}]"#),
    ("x: N[.., c]", "x[..., None] {*|+} tensor([1, 2, 3], T)"),
];

#[rustfmt::skip]
const REDUCTIONS: &[Step] = &[
    ("x: T[.., c]", "{sum|sum|min|max}(x, #{||, keepdims = true})"),
    ("x: T[.., r, c]", "{sum|min|max|any|all}(x{|, [0, -1]|, [-2, -1]|, -1|, -2})"),
    ("x: N[.., c]", "{product({x|x / 4 + 1}, #)|{argmax|argmin}(x{|, #|, #})}"),
    ("x: N[.., c]", "s = {sum|max|min}(x, #, keepdims = true); {x - s|x * s|maximum(x, s)|sum(x * (x - s), #)}"),
    ("x: N[.., c], y: N[.., c]?", "{sum(x * y, #)|sum(x, #) + max(x * y, #)|sum(square(x - y), #)}"),
    ("x: T[.., c]", "select({any|all}(x {==|<} flip(x, #), #, keepdims = true), x, flip(x))"),
    ("x: F[.., c]", "{mean|variance|std|logsumexp}(x, #{||, keepdims = true})"),
    ("x: F[.., c]", "{softmax|softmax|log_softmax}({x|x * 4}, {#|-1})"),
    ("x: F[.., c], g: F[c], b: F[c]", "{layer_norm(x, g, b)|rms_norm(x, g) + b}"),
    ("x: F[.., c]", "{layer_norm|rms_norm}(x, axis = #)"),
    ("x: F[.., c]", "p = max(x, #, keepdims = true); e = exp(x - {p|p|(p + 1)|relu(p)}); e / sum(e, #, keepdims = true)"),
    ("x: F[.., c]", "d = x - {mean|sum}(x, #, keepdims = true); {mean|sum}(d * d, #)"),
    ("x: N[r, c], y: N[k, c]", "d = x[.., None] - {y|x}[None]; {sum(d * d, -1)|sum(d * sum(d * d, -1)[..., None], 1)}"),
];

/// One kernel reads a tensor in several ways, so what it keeps of one read may be taken for another.
#[rustfmt::skip]
const REREADS: &[Step] = &[
    ("x: N[.., c]", "y = x {+|-|*} {x[..., -1..]|x[..., ..1]|x[..., c / 2, None]|x[-1..]|x[..1]|flatten(x)[-1]|flip(x, #)}; \
        {y|y - {sum|max}(y, {#|-1}, keepdims = true)|sum(y, #)|cumsum(y, #)|sort(y, #)|y @ x.mT|y * min(y)}"),
    ("x: N[.., c]", "y = {sum|max}(x, -1, keepdims = true) {+|*} x[..., {-1..|..1|-2..-1}]; {y|x - y|flip(x, -1) * y}"),
    ("x: N[.., c]", "y = x + gather(x, {iota(c) / {2|3|4}|iota(c) * 3 % c|minimum(iota(c) + 1, c - 1)}, -1); \
        {y - sum(y, -1, keepdims = true)|max(y, #)|y @ y.mT}"),
    ("x: N[.., c]", r#"p = pad(x, (1, 2), axis = -1, mode = {"edge"|"wrap"|"reflect"|"constant"}); y = p[..., 3..] * x - p[..., ..-3]; {y - max(y, -1, keepdims = true)|sum(y, #)|y @ x.mT}"#),
    ("x: N[.., c]", "y = flatten(x[..., None] {*|+} x[..., None, {-1..|..2|-3..}]); y - sum(y, 0, keepdims = true)"),
    ("x: N[.., r, k], w: N[k, c]", "x @ w {+|*} {x[..., -1..]|x[..., ..1]|w[-1]|w[0] * x[..., -1..]|sum(x, -1, keepdims = true)}"),
    ("x: N[r, r]", "{x @ x + x|x @ x.T * x.T|x * x.T - sum(x, #, keepdims = true)|sum(x * x.T, #) + x[-1]}"),
    ("q: F[.., r, d], k: F[.., l, d]", "s = q @ k.mT + {q[..., -1..]|k.mT[..., ..1, ..]}; p = softmax(s); p @ k {+|*} q"),
];

#[rustfmt::skip]
const ORDER: &[Step] = &[
    ("x: T[.., c]", "{cumsum|cumsum|cummin|cummax}(x, #{||, exclusive = true|, reverse = true})"),
    ("x: N[.., c]", "cumprod({x|x / 8 + 1}, #{||, exclusive = true, reverse = true})"),
    ("x: T[.., c]", "{sort|argsort}(x, #{|, descending = true})"),
    ("x: T[.., c]", "topk(x, {1|2|3|8}, #{|, largest = false}).{0|1}"),
];

#[rustfmt::skip]
const INDEXING: &[Step] = &[
    ("x: T[.., c], i: J[{k|k|k, l|}]", "gather(x, i % x.shape[#], #)"),
    ("x: T[.., c]", "{gather(x, [0, -1, 0], #)|take_along_axis(x, argmax(x, #, keepdims = true), #)}"),
    ("x: T[.., c], i: J[.., k]", "take_along_axis(x, i % c, -1)"),
    ("x: T[.., c], i: J[.., c]", "take_along_axis(x, i % x.shape[#], #)"),
    ("x: I[..], t: {f32|f16|i8}[r, c]", "t[x % r]"),
    ("x: F[.., c], i: J[.., 1]", "take_along_axis({log_softmax|softmax}(x), i % c, -1)"),
    ("x: N[.., c], i: J[k], u: N[.., k]", r#"scatter(x, i % c, u, -1{||, "add"|, "multiply"|, "min"|, "max"})"#),
    ("x: N[r, c], i: J[k], u: N[k, c]", "{scatter|scatter_add}(x, i % r, {u|u * 2|1})"),
    ("u: N[.., c], i: J[.., c], x: N[.., c]", r#"scatter_along_axis({x|u}, i % x.shape[#], u, #{|, "add"|, "max"})"#),
];

#[rustfmt::skip]
const PRODUCTS: &[Step] = &[
    ("x: N[.., k], w: N[k, c]", "{x @ w|matmul(x, w)|x @ w * {2|0.5|3}|(x * 3) @ w}"),
    ("x: N[.., k], w: N[k, c]", "{x as f32 @ w as f32|x as i32 @ w as i32|x as $ @ w as $}"),
    ("x: N[.., k], w: N[c, k], b: N[c]", "y = x @ w.T + b; {y|relu(y)|gelu_tanh(y)|y * b}"),
    ("x: N[.., r, k], y: N[.., k, c]", "x @ y"),
    ("x: N[.., k, c], w: N[{r, |r, |}k]", "w @ x"),
    ("x: N[.., r, k]", "{x @ x.mT|x.mT @ x}"),
    ("x: N[.., k], v: N[k]", "x @ v"),
    ("w: N[k, c], x: N[{1|1|2|4}, k]", "{x @ w|w.T @ x.T|relu(x @ w)}"),
    ("x: N[.., k], a: N[k, c], b: N[c, k]", "p = x @ a; q = x @ b.T; {p * q|p + q|p - q|silu(p) * q}"),
    ("x: N[.., k], a: N[k, c], b: N[k, d], e: N[d, k]", "p = x @ a; q = x @ b; x @ e.T"),
    ("x: N[r, k], y: N[r, k], w: N[k, c]", "x @ w {+|-|*} y @ w"),
    ("x: N[.., k], a: N[k, c], b: N[c, d], s: N[d]", "{x @ a @ b|x @ (a @ b)|x @ a @ b @ s|(x @ a @ b + s) * s}"),
    ("x: N[.., k], w: N[k, c], a: N[k, d], b: N[d, c]", "x @ (w {+|-} {|2 * }(a @ b))"),
    ("x: N[.., k], g: N[k], w: N[k, c], s: N[c]", "{(x * g) @ w|x @ w * s|x @ (w * s)} + s"),
    ("x: F[{1|a, 1}, k], g: F[k], w: F[c, k]", "y = {rms_norm(x, g)|layer_norm(x, g, g)|softmax(x) * g}; y @ w.T"),
    ("x: N[{1|a, 1}, k], w: N[k, c]",
        "y = {x - {max|min|sum}(x, -1, keepdims = true)|select({any|all}(x > 1, -1, keepdims = true), x, -x)}; y @ w"),
    ("x: N[r, k], y: N[k, c]", r#"einsum({"ik,kj->ij"|"ik,kj->ji"|"ik,kj->i"|"ik,kj->k"|"ik,kj->ikj"}, x, y)"#),
    ("x: N[a, r, k], y: N[k, a, c]", r#"einsum({"bik,kbj->bij"|"bik,kbj->ij"|"bik,kbj->jib"}, x, y)"#),
    ("x: N[c, c]", r#"einsum({"ii->i"|"ii->"|"ij->ji"}, x)"#),
];

/// Each has a cheaper form that is equal on paper, but rounds or overflows at other places.
#[rustfmt::skip]
const REGROUPINGS: &[Step] = &[
    ("x: F[r, k], a: F[k, c], v: F[c]", "{x @ a @ v|v @ (a.T @ x.T)|(x @ a) @ (a.T @ x.T)}"),
    ("v: F[k], a: F[k, c], b: F[c, d]", "v @ (a @ b)"),
    ("x: F[r, k], weight a: F[k, c], weight b: F[c, d]", "x @ a {||* 3 }@ b"),
    ("x: F[r, k], weight a: F[k, c], weight b: F[k, c]", "{x @ a {+|-} x @ b|a.T @ x.T {+|-} b.T @ x.T}"),
    ("x: F[{1|2}, k], w: F[k, c], a: F[k, {1|2}], s: F[c]", "b = stack([s, flip(s)], 0)[..a.shape[1]]; x @ (w {+|-} {|0.5 * |3 * }(a @ b))"),
    ("x: F[r, k], weight w: F[k, c], weight s: F[c]", "{x @ w|(x @ w + s)} {*|/} {s|s|3|25|0.1|1024}"),
    ("x: F[r, k], weight w: F[k, c], weight s: F[k]", "(x {*|/} {s|s|3|0.1}) @ w"),
    ("x: F[..], y: F[..]?, z: F[..]?", "{x * y - y * z|x * x - z * z|x * y + x * z|x / y * z|x / sqrt(abs(y))|x * y / z}"),
];

/// Norms, softmax and GELU as exported models have them, which rules recognise.
#[rustfmt::skip]
const WRITTEN_OUT: &[Step] = &[
    ("x: F[.., c], g: F[c]", "v = mean({x * x|x ** 2}, -1, keepdims = true) + {1e-5|1e-3}; {x / sqrt(v)|x * rsqrt(v)|x * (1 / sqrt(v))}{| * g}"),
    ("x: F[.., c], g: F[c], b: F[c]",
        "d = x - mean(x, -1, keepdims = true); v = mean(d * d, -1, keepdims = true) + {1e-5|1e-3}; {d / sqrt(v)|d * rsqrt(v)}{| * g + b}"),
    ("x: F[.., c]", "v = mean({(x * x) as f32|square(x as f32)}, -1, keepdims = true) + 1e-5; {x * rsqrt(v) as T|(x as f32 * rsqrt(v)) as T}"),
    ("x: F[.., c]", "{rms_norm(x - mean(x, -1, keepdims = true))|softmax(x - max(x, -1, keepdims = true))}"),
    ("x: F[.., c]", "e = exp(x - max(x, -1, keepdims = true)); e / sum(e, -1, keepdims = true)"),
    ("x: F[..]", "{0.5 * x * (1 + erf(x / 1.4142135623730951))|x * 0.5 * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))}"),
];

/// A sum and a quotient, and then a step that turns their last bit into a whole unit.
#[rustfmt::skip]
const THRESHOLDS: &[Step] = &[
    ("x: F[.., c]", "y = {mean(x, #)|sum(x, #) / {3|7|25}|cumsum(x, #) / {3|5|49}|sum(x * x, #) / 3}; \
        {floor(y)|ceil(y)|round(y)|y as {i32|u8}|y == floor(y)|y >= 255}"),
    ("x: F[r, k], weight w: F[k, c]", "y = x @ w {/ 3|/ 7|/ 25|/ 255|* 0.1|/ k}; {floor(y)|trunc(y)|round(y)|y as {i32|u8}|y < ceil(y)}"),
    ("x: F[.., c]", "y = x {/ 3|/ 0.1|/ 255 * 255|* 0.1 + 0.5|/ max(abs(x)) * 127}; {floor(y)|round(y)|y as {i8|u8|f16|bf16}|y == x}"),
    ("x: F[a, c, h, w], weight k: F[1, c, 3, 3]", "y = {conv(x, k, padding = 1) / 9|avg_pool(x, 3, 1, 1)}; {floor(y)|y as u8}"),
    ("x: F[r, c], i: J[k], u: F[k, c]", "floor(scatter_add(x, i % r, u) / 3)"),
];

#[rustfmt::skip]
const ATTENTION: &[Step] = &[
    ("q: F[.., r, d], k: F[.., l, d], v: F[.., l, c]",
        "attention(q, k, v{||, causal = true|, scale = 0.25|, softcap = 4.0|, causal = true, scale = 1.0})"),
    ("q: F[.., r, d], k: F[.., l, d], v: F[.., l, c], mask: {F|bool}[.., r, l]?", "attention(q, k, v, mask)"),
    ("q: F[.., {1|1|2|3|4|8}, d], k: F[.., l, d], v: F[.., l, c]",
        "{attention(q, k, v{|, causal = true})|softmax(q @ k.mT * 0.25) @ v}"),
    ("k: F[.., l, d], q: F[.., {1|1|2|5|7}, d], keep: bool[l]", "attention(q, k, {k|k * 2}{|, keep})"),
    ("q: F[{2|4}, r, d], k: F[{1|2}, l, d]", "attention(q, k, k{|, causal = true})"),
    ("q: F[.., r, d], k: F[.., l, d], v: F[.., l, c]", "s = q @ k.mT{| * 0.25| / 8}; p = softmax(s); p @ v"),
    ("q: F[.., r, d], k: F[.., l, d], v: F[.., l, c], b: F[r, l]?",
        "s = q @ k.mT {+|*} b; e = exp(s - max(s, -1)[..., None]); t = sum(e, -1)[..., None]; {e / t @ v|e @ v / t}"),
    ("q: F[.., r, d], k: F[.., l, d], v: F[.., l, c]",
        "s = select(iota(l) {<=|<|>=} iota({0, r|1, r + 1|-2, r - 2})[.., None], q @ k.mT * 0.5, {-inf|-inf|-100}); \
         p = softmax(s); {p|p|select(p != p, 0, p)} @ v"),
    ("x: F[.., r, {2|8|16}], c: F[r, 1], s: F[r, 1]", "rotary(x, c, s{|, interleaved = true})"),
    ("x: F[.., r, 16], c: F[r, 8], s: F[r, 8]", "rotary(x, c, s{|, interleaved = true})"),
];

#[rustfmt::skip]
const LAYERS: &[Step] = &[
    ("x: N[a, c, h, w], k: N[f, c, {1|2|3}, {1|3}], b: N[f]",
        r#"conv(x, k{|, b}{||, stride = 2|, stride = [1, 2]}, padding = {0|1|1|"same"}{|||, dilation = 2})"#),
    ("x: N[a, c, w], k: N[f, c, {1|2|3|5}]", "conv(x, k, stride = {1|1|2|3}, padding = {0|1|2|[(2, 0)]})"),
    ("x: N[a, c, h, w], k: N[c, 1, 3, 3]", "conv(x, k, padding = 1, stride = {1|2}, groups = c)"),
    ("x: N[a, 4, w], k: N[6, 2, 3]", "conv(x, k, padding = 1, groups = 2)"),
    ("x: N[a, c, h, w], weight k: N[f, c, 3, 3], weight l: N[g, f, {1, 1|3, 3}]",
        "y = conv(x, k, padding = 1); z = {relu(y)|y|max_pool(y, 2, 1, 1)}; conv(z, l, padding = {0|1})"),
    ("x: N[a, c, w], k: N[c, f, {2|3}]", "conv_transpose(x, k, stride = {1|2|3}, padding = {0|1})"),
    ("x: N[a, c, h, w], k: N[c, f, 2, 3]", "conv_transpose(x, k, stride = 2{|, output_padding = 1})"),
    ("x: F[a, c, {w|h, w}]", "{max_pool|avg_pool}(x, {2|3}, {1|2}, {0|1}{||, ceil_mode = true})"),
    ("x: F[.., h, w]", r#"resize(x, [{2 * h|3|h}, {2 * w|5}]{|, "nearest-exact"|, "linear"|, "cubic"|, "linear", true})"#),
    ("x: F[a, c, {w|h, w}], s: F[c], b: F[c]",
        "{batch_norm(x, b, abs(s), s, b)|instance_norm(x, s, b)|group_norm(x, {1|2}, s, b)}"),
];
