//! Times the routed product beside each single provider, over the products of real models.
//!
//! `cargo bench --bench routes -- [DEVICE [PART OF A NAME]]`. It fails if the providers' results differ, or
//! if a tuned product is more than 3% slower than the best single provider.

mod common;

use std::process::ExitCode;

use common::Outcome;
use wavefuse::{DType, Device, Error, Graph, Model, Options, Program, Tensor, Tuning, Weights};
use wavefuse_ir::Scalar;

const LINEAR: &str = "a @ b.T";
const BIASED: &str = "a @ b.T + bias";
const GELU: &str = "gelu(a @ b.T + bias)";
const RESIDUAL: &str = "a @ b.T + residual";
const BIASED_RESIDUAL: &str = "a @ b.T + bias + residual";

/// A name, the type, the batch, m, n and k, and the body. `b` is `[n, k]`, and `c` is `[k, n]`.
const PRODUCTS: &[(&str, DType, [usize; 4], &str)] = &[
    ("llama3-8b q, 1 token", DType::BF16, [1, 1, 4096, 4096], LINEAR),
    ("llama3-8b k, 1 token", DType::BF16, [1, 1, 1024, 4096], LINEAR),
    ("llama3-8b down, 1 token", DType::BF16, [1, 1, 4096, 14336], RESIDUAL),
    ("llama3-8b gate, 8 tokens", DType::BF16, [1, 8, 14336, 4096], "silu(a @ b.T)"),
    ("llama3-8b o, 64 tokens", DType::BF16, [1, 64, 4096, 4096], RESIDUAL),
    ("llama3-8b up, 512 tokens", DType::BF16, [1, 512, 14336, 4096], LINEAR),
    ("llama3-8b q, 4096 tokens", DType::BF16, [1, 4096, 4096, 4096], LINEAR),
    ("llama3-8b scores", DType::BF16, [32, 512, 512, 128], "a @ b.mT * 0.088"),
    ("qwen2.5-0.5b q, 1 token", DType::BF16, [1, 1, 896, 896], BIASED),
    ("qwen2.5-0.5b down, 16 tokens", DType::BF16, [1, 16, 896, 4864], RESIDUAL),
    ("smollm2-135m head, 1 token", DType::BF16, [1, 1, 49152, 576], LINEAR),
    ("gpt2 qkv", DType::F16, [1, 1024, 2304, 768], "a @ c + bias"),
    ("gpt2 mlp", DType::F16, [1, 1024, 3072, 768], "gelu_tanh(a @ c + bias)"),
    ("gpt2 head", DType::F16, [1, 128, 50257, 768], LINEAR),
    ("bert-base up", DType::F16, [1, 4096, 3072, 768], GELU),
    ("bert-base down", DType::F16, [1, 128, 768, 3072], BIASED_RESIDUAL),
    ("bert-base context", DType::F16, [96, 128, 64, 128], "a @ c"),
    ("minilm q", DType::F32, [1, 128, 384, 384], BIASED),
    ("minilm up", DType::F32, [1, 2048, 1536, 384], GELU),
    ("vit-b/16 o", DType::F16, [1, 197, 768, 768], BIASED_RESIDUAL),
    ("vit-b/16 scores", DType::F16, [12, 197, 197, 64], "a @ b.mT"),
    ("whisper-small up", DType::F16, [1, 1500, 3072, 768], GELU),
    ("resnet50 1x1", DType::F16, [1, 25088, 256, 64], "relu(a @ b.T + bias)"),
    ("resnet50 classifier", DType::F32, [1, 32, 1000, 2048], BIASED),
    ("lora down", DType::BF16, [1, 512, 16, 4096], LINEAR),
];
const LIBRARIES: [&str; 4] = ["rocblas", "hipblaslt", "cublaslt", "gemm"];
/// Each is timed so often, in turn with the others, and its best median counts.
const TURNS: usize = 2;

fn program(
    device: &Device,
    dtype: DType,
    [batch, m, n, k]: [usize; 4],
    body: &str,
) -> Result<(Program, Vec<Tensor>), Error> {
    let batched = |shape: &[usize]| [&[batch][..usize::from(batch > 1)], shape].concat();
    let all = [
        ("a", batched(&[m, k])),
        ("b", batched(&[n, k])),
        ("c", batched(&[k, n])),
        ("bias", vec![n]),
        ("residual", vec![m, n]),
    ];
    let used =
        all.iter().filter(|(name, _)| body.split(|c: char| !c.is_alphabetic()).any(|word| word == *name));
    let parameters = Vec::from_iter(used.clone().map(|(name, shape)| format!("{name}: {dtype}{shape:?}")));
    let graph = Graph::parse(&format!("pub fn product({}) {{ {body} }}", parameters.join(", ")), None)?;
    let program = Program::compile(&graph, &Vec::from_iter(device.targets().take(1)), &Options::default())?;
    let inputs = used.zip(0..).map(|((_, shape), seed)| random(dtype, shape, (k as f64).powf(-0.25), seed));
    Ok((program, inputs.collect::<Result<_, _>>()?))
}

fn random(dtype: DType, shape: &[usize], scale: f64, seed: u64) -> Result<Tensor, Error> {
    let (mut tensor, mut random) = (Tensor::zeros(dtype, shape)?, fastrand::Rng::with_seed(seed));
    let period =
        Tensor::from_fn(dtype, &[100_003], |_| Scalar::from_f64(dtype, scale * (4.0 * random.f64() - 2.0)))?;
    let chunks = tensor.bytes_mut().chunks_mut(period.bytes().len());
    chunks.for_each(|chunk| chunk.copy_from_slice(&period.bytes()[..chunk.len()]));
    Ok(tensor)
}

/// Whether the two agree to a few roundings, at some thousands of places.
fn agree(a: &Tensor, b: &Tensor) -> bool {
    let allowance = if a.dtype() == DType::F32 { 1e-4 } else { 2e-2 };
    (0..a.len()).step_by((a.len() / 5000) | 1).all(|position| {
        let [a, b] = [a, b].map(|tensor| tensor.get(position).to_f64());
        (a - b).abs() <= allowance * (a.abs() + 1.0)
    })
}

fn main() -> Outcome<ExitCode> {
    let mut arguments = common::arguments().into_iter();
    let (device, filter) =
        (Device::open(&arguments.next().unwrap_or("auto".into()))?, arguments.next().unwrap_or_default());
    let (folder, untabled) = (tempfile::tempdir()?, Tuning::default().without_table());
    let tabled = Tuning::default().table(folder.path().join("tuning.json"));
    let has = |name: &&str| device.clone().with_tuning(untabled.clone().provider(name)).is_ok();
    let libraries = Vec::from_iter(LIBRARIES.into_iter().filter(has));

    // A library is timed with its own first choice, and with the best solution that the search found.
    let mut columns = vec![("tuned".to_owned(), tabled.clone()), ("first run".into(), untabled.clone())];
    columns.push(("wavefuse".into(), tabled.clone().provider("wavefuse")));
    for name in &libraries {
        columns.extend([
            (name.to_string(), untabled.clone().provider(name)),
            (format!("{name}*"), tabled.clone().provider(name)),
        ]);
    }
    println!("{device}; microseconds, and the best single provider's time over the tuned one's");
    println!(
        "{:<30}{}  ratio  winner",
        "",
        String::from_iter(columns.iter().map(|(name, _)| format!("{name:>11}")))
    );

    let (mut failures, mut wins) = (0, 0);
    for &(name, dtype, shape, body) in PRODUCTS.iter().filter(|(name, ..)| name.contains(&filter)) {
        let (program, inputs) = program(&device, dtype, shape, body)?;
        let load =
            |tuning: &Tuning| device.clone().with_tuning(tuning.clone())?.load(&program, &Weights::new());
        let tuned = load(&tabled)?.tune(&inputs, |_| {})?;
        let models = columns.iter().map(|(_, tuning)| load(tuning)).collect::<Result<Vec<Model>, _>>()?;
        let (mut times, mut expected) = (vec![f64::INFINITY; models.len()], None);
        for (number, model) in (0..TURNS).flat_map(|_| models.iter().enumerate()) {
            let (mut outputs, time) = model.time(&inputs)?;
            times[number] = times[number].min(time.as_secs_f64() * 1e6);
            let found = outputs.remove(0);
            if !agree(expected.get_or_insert_with(|| found.clone()), &found) {
                return Err(format!("{name}: `{}` gives other values", columns[number].0).into());
            }
        }
        let best = |times: &[f64]| times.iter().copied().fold(f64::INFINITY, f64::min);
        let ratio = best(&times[2..]) / times[0];
        failures += usize::from(ratio < 1.0 / 1.03);
        wins += usize::from(best(&times[3..]) > 1.03 * times[0]);
        let times = String::from_iter(times.iter().map(|time| format!("{time:>11.1}")));
        println!("{name:<30}{times}  {ratio:.3}  {}", tuned[0].candidates[0].name);
        for refused in tuned[0].candidates.iter().filter(|candidate| candidate.refusal.is_some()) {
            println!("    {} is refused: {}", refused.name, refused.refusal.as_deref().unwrap_or_default());
        }
    }
    println!(
        "{failures} are more than 3% slower than the best provider; {wins} beat every library by more than 3%"
    );
    Ok(ExitCode::from(u8::from(failures > 0)))
}
