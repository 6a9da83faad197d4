//! Seeded random graphs. Each statement is a step on earlier values, kept if the language accepts it.

use proptest::prelude::RngExt;
use proptest::test_runner::TestRng;
use wavefuse::DType::{self, *};
use wavefuse_ir::{TensorType, comma_separated};

use crate::harness::{Data, Rig, seeded};

const DEFAULT_GRAPHS: u64 = 8;
const MAX_ELEMENTS: i64 = 20_000;
const EXTENTS: &[&str] = &["m", "m", "n", "n", "1", "2", "3", "4", "7", "8", "16", "33", "65"];
const SIZES: &[usize] = &[0, 1, 2, 3, 4, 5, 8, 13, 16, 17, 32, 37];
const DTYPES: &[DType] =
    &[F32, F32, F32, F32, F16, F16, BF16, F64, I32, I32, I64, I8, U8, I16, U16, U32, U64, Bool];

/// `A` is a recent value and `B` any value, cast to its type. `#` is an axis of `A`, and `$` a type.
#[rustfmt::skip]
const STEPS: &[&[&str]] = &[
    &["A + B", "A - B", "A * B", "A / (abs(B) + 1)", "maximum(A, B)", "select(A < B, A, -B)", "A ^ B", "A >> 1"],
    &["A * 3", "A + 1", "-A", "abs(A)", "relu(A)", "tanh(A)", "exp(A / 4)", "sqrt(abs(A))", "gelu(A)", "floor(A)", "A as $"],
    &["A.mT", "A.transpose(0, #)", "flip(A, #)", "A[1..]", "A[..., ::-2]", "A[..., ..-1]", "A[None]", "A[..., None]",
      "flatten(A)", "flatten(A, -2)", "A.reshape(2, -1)", "A.reshape(B.shape)", "broadcast(A, B.shape)"],
    &["pad(A, (1, 2), 1, axis = #)", "concat([A, B], #)", "stack([A, B], #)", "tril(A)", "A + iota(A.shape[-1]).cast(A.dtype)",
      "A[..., None] * [1, 2, 3]"],
    &["sum(A, #)", "max(A, #)", "min(A)", "sum(A, [0, -1])", "A - max(A, #, keepdims = true)", "product(A, #)", "mean(A, #)",
      "softmax(A, #)", "rms_norm(A)", "layer_norm(A)", "argmax(A, #)"],
    &["A @ B", "A @ B.mT", "A.mT @ B", "B @ A"],
    &["gather(A, i % A.shape[#], #)", "take_along_axis(A, (A as i32) % A.shape[#], #)",
      "scatter(A, i % A.shape[#], 1, #)", "scatter_add(A, i % A.shape[#], gather(B, -i % B.shape[#], #), #)"],
];

pub fn random_graphs(on: &Rig) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().expect(name));
    let first = setting("WAVEFUSE_TEST_SEED", 0);
    for seed in first..first + setting("WAVEFUSE_TEST_GRAPHS", DEFAULT_GRAPHS) {
        let random = &mut seeded(seed);
        let (parameters, body) = graph(random);
        let sizes = [(); 3].map(|()| [pick(random, SIZES), pick(random, SIZES)]);
        let data = pick(random, &[Data::Random, Data::Random, Data::Small, Data::Sprinkled]);
        on.case(&parameters, &format!("// WAVEFUSE_TEST_SEED={seed}\n{body}"))
            .data(data)
            .symbolic(sizes)
            .arbitrary()
            .check();
    }
}

fn pick<T: Copy>(random: &mut TestRng, items: &[T]) -> T {
    items[random.random_range(0..items.len())]
}

/// Parameters and a body, with the symbols `m` and `n`.
fn graph(random: &mut TestRng) -> (String, String) {
    // With few extents and types in one graph, more values fit each other.
    let extents = [(); 3].map(|()| if random.random_ratio(1, 40) { "0" } else { pick(random, EXTENTS) });
    let dtypes = [(); 2].map(|()| pick(random, DTYPES));
    let inputs = random.random_range(2..5);
    let parameter = |number: usize| {
        let shape =
            Vec::from_iter((0..pick(random, &[0, 1, 1, 2, 2, 2, 2, 3])).map(|_| pick(random, &extents)));
        let is_weight = shape.iter().all(|extent| extent.parse::<u8>().is_ok()) && random.random_ratio(1, 3);
        let keyword = if is_weight { "weight " } else { "" };
        format!("{keyword}v{number}: {}[{}]", pick(random, &dtypes), comma_separated(shape))
    };
    let parameters = format!("{}, i: i32[m], unused: u8[n]", comma_separated((0..inputs).map(parameter)));

    let (mut body, mut count) = (String::new(), inputs);
    for _ in 0..random.random_range(3..12) {
        let steps = pick(random, STEPS);
        let attempt = |_| {
            let a = format!("v{}", random.random_range(count.saturating_sub(3)..count));
            let step = pick(random, steps)
                .replace('B', &format!("v{}.cast(A.dtype)", random.random_range(0..count)))
                .replace('A', &a)
                .replace('#', pick(random, &["0", "1", "-1"]))
                .replace('$', pick(random, DTYPES).name());
            let text = format!("pub fn f({parameters}) {{ {body} {step} }}");
            let graph = wavefuse_lang::from_text(&text, "random", None).ok()?;
            graph.nodes().all(|(_, node)| is_small(&node.ty)).then_some(step)
        };
        if let Some(step) = (0..8).find_map(attempt) {
            body += &format!("let v{count} = {step};\n");
            count += 1;
        }
    }
    let outputs = (0..count).filter(|&number| number + 1 == count || random.random_ratio(1, 3));
    (parameters, format!("{body}({},)", comma_separated(outputs.map(|number| format!("v{number}")))))
}

fn is_small(ty: &TensorType) -> bool {
    ty.elements().evaluate_with(&|_| SIZES[SIZES.len() - 1] as i64) <= MAX_ELEMENTS
}
