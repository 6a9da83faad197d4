//! What the fuzz tests of all readers share. `WAVEFUSE_FUZZ=N` runs N times as many cases.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use fastrand::Rng;
use wavefuse_ir::interpret::{InterpretError, interpret};
use wavefuse_ir::{Bindings, Graph, Scalar, Tensor};

/// A case that takes so long will never end.
const HANG: Duration = Duration::from_secs(300);

/// Numbers at which arithmetic on sizes goes wrong.
#[rustfmt::skip]
pub const EDGES: &[i64] = &[
    0, 1, -1, 2, -2, 3, -3, 4, 5, 7, 16, 17, 255, 65_537, i32::MAX as i64, i32::MIN as i64, 1 << 32, 1 << 46,
    (1 << 46) + 1, 1 << 56, -(1 << 56), 1 << 62, i64::MAX, i64::MIN, i64::MIN + 1,
];

/// Has `read` try what `make` gives for each seed. It tells whether the input was accepted, and must not panic.
pub fn fuzz<T: Debug>(cases: u64, make: impl Fn(&mut Rng) -> T, read: impl Fn(&T, &mut Rng) -> bool) {
    let cases = cases * std::env::var("WAVEFUSE_FUZZ").map_or(1, |times| times.parse().expect("a number"));
    let (started, watched) = channel();
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match watched.recv_timeout(HANG) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    _ = writeln!(std::io::stderr(), "the fuzz case of seed {seed} hangs");
                    std::process::exit(1);
                }
            }
        }
    });
    let (mut accepted, mut failures) = (0, BTreeMap::new());
    for seed in 0..cases {
        let rng = &mut Rng::with_seed(seed);
        let input = make(rng);
        started.send(seed).unwrap();
        match catch_unwind(AssertUnwindSafe(|| read(&input, rng))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let message = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                let kind = format!("{:.60}", message.replace(char::is_numeric, ""));
                failures.entry(kind).or_insert_with(|| format!("seed {seed}: {message}\n{input:?}\n"));
            }
        }
    }
    println!("{cases} cases, {accepted} accepted");
    assert!(failures.is_empty(), "{}", Vec::from_iter(failures.into_values()).join("\n"));
    assert!((1..cases).contains(&accepted), "the damage must be both slight and grave");
}

/// One of the items.
pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// The bytes with a few changed, cut out, repeated or cut off.
pub fn damaged(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..*pick(rng, &[1, 1, 1, 2, 4]) {
        let Some(at) = rng.choice(0..bytes.len()) else { break };
        let span = at..bytes.len().min(at + rng.usize(1..12));
        match rng.u8(..12) {
            0..=2 => bytes[at] ^= 1 << rng.u8(..8),
            3 | 4 => bytes[at] = *pick(rng, &[0, 1, 2, 0x7f, 0x80, 0xff, b'0', b'9', b'-']),
            5 => bytes[at] = bytes[at].wrapping_add_signed(*pick(rng, &[-1, 1])),
            6 => span.zip(pick(rng, EDGES).to_le_bytes()).for_each(|(at, byte)| bytes[at] = byte),
            // A huge number, in place of a byte, as protobuf and postcard write it.
            7 => drop(bytes.splice(at..=at, [vec![0xff; rng.usize(1..10)], vec![1]].concat())),
            8 => drop(bytes.splice(at..=at, pick(rng, EDGES).to_string().into_bytes())),
            9 => drop(bytes.drain(span)),
            10 => drop(bytes.splice(at..at, bytes[span].repeat(*pick(rng, &[1, 1, 2, 1000])))),
            _ => bytes.truncate(at),
        }
    }
    bytes
}

/// Makes a new file each time, as some file systems wait for the disk when one is written over.
pub fn rewrite(path: &Path, bytes: &[u8]) {
    std::fs::remove_file(path).and_then(|()| std::fs::write(path, bytes)).unwrap();
}

/// A small size for each of the graph's symbols.
pub fn sizes(graph: &Graph, rng: &mut Rng) -> Bindings {
    let symbols = graph.signature().symbols_bound_by(|_| true);
    symbols.into_iter().map(|symbol| (symbol, *pick(rng, &[0, 1, 2, 2, 3, 3, 4, 4, 5, 8]))).collect()
}

/// The outputs for some inputs of these sizes, unless they are refused or would take long.
pub fn outputs(graph: &Graph, sizes: &Bindings) -> Option<Vec<Tensor>> {
    let elements = graph.nodes().map(|(_, node)| node.ty.elements().evaluate(sizes).max(0));
    if elements.fold(0, i64::saturating_add) > 5_000 {
        return None;
    }
    let inputs = graph.signature().inputs.iter().map(|input| {
        let element = |at: usize| Scalar::from_i128(input.ty.dtype, (at * 7 % 11 % 2 + at % 5 / 4) as i128);
        Tensor::from_fn(input.ty.dtype, &input.ty.bound_shape(sizes), element).ok()
    });
    let inputs = inputs.collect::<Option<Vec<_>>>()?;
    let outputs = interpret(graph, &Vec::from_iter(inputs.iter().map(Tensor::view)));
    assert_ne!(outputs, Err(InterpretError::ViewOutside), "with {sizes:?}");
    outputs.ok()
}

/// A graph for any sizes must give what one for just these sizes does, if both give anything.
pub fn assert_alike(general: &Graph, special: &Graph, sizes: &Bindings) {
    let Some((general, special)) = outputs(general, sizes).zip(outputs(special, sizes)) else { return };
    for (a, b) in general.iter().zip(&special) {
        let is_close = |at| {
            let (a, b) = (a.get(at).to_f64(), b.get(at).to_f64());
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() < 1e-5 * b.abs().max(1.0)
        };
        let is_alike = (a.dtype(), a.shape()) == (b.dtype(), b.shape()) && (0..a.len()).all(is_close);
        assert!(is_alike, "the outputs differ with {sizes:?}: {a:?} for any sizes, and {b:?} for these");
    }
}
