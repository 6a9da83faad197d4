//! `.wfp` files that are damaged, hostile, or from a newer release.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use test_support::fuzz::{damaged, fuzz, sizes};
use wavefuse::{Device, Error, Graph, Options, Program, Tensor, Weights};
use wavefuse_format::{FormatError, ProgramFile};
use wavefuse_ir::index::Atom;
use wavefuse_ir::interpret::interpret;
use wavefuse_ir::program::Step;
use wavefuse_ir::{Expr, Requirement};

const OF_VERSION_3: &[u8] = include_bytes!("../fixtures/0.1.0/model.wfp");
const PAGE_BYTES: usize = 4096;

fn read(bytes: &[u8]) -> Result<ProgramFile, FormatError> {
    ProgramFile::read(&(Arc::new(bytes.to_vec()) as _))
}

/// A program with every kind of step, buffer and node. Its machine code, which nothing can verify, is left out.
fn program() -> ProgramFile {
    let text = "pub fn f(x: f32[n, 4], at: i32[k], weight w: f32[4, 4], weight b: f32[4]) {
        let y = softmax(x @ exp(w) + b)[at] * [1.0, 2.0, 3.0, 4.0];
        (scatter(x, at, y), pad(cumsum(y, 0), 1)[::2], argsort(x[0]) + iota(4))
    }";
    let program = Program::compile(&Graph::parse(text, None).unwrap(), &["cpu"], &Options::default());
    let mut file = read(&program.unwrap().to_bytes()).unwrap();
    file.program.executables[0].modules.iter_mut().for_each(Vec::clear);
    file
}

/// A file whose two weights have padding between them, and which adds `[11, 22]` to its input.
fn shift() -> Vec<u8> {
    let text = "pub fn shift(x: i32[2], weight a: i32[2], weight b: i32[2]) { x + a + b }";
    let weights = [("a", [1, 2]), ("b", [10, 20])].map(|(name, it)| (name, Tensor::new(&[2], &it).unwrap()));
    let graph = Graph::parse(text, None).unwrap().with_weights(&Weights::from_iter(weights)).unwrap();
    Program::compile(&graph, &["cpu"], &Options::default()).unwrap().to_bytes()
}

fn run_shift(program: &Program, device: &str) -> Result<(), Error> {
    let model = Device::open(device)?.load(program, &Weights::new())?;
    assert_eq!(model.run([&[100, 200]])?[0].as_slice::<i32>()?, [111, 222]);
    Ok(())
}

/// Where the contents of a file of version 4 lie.
fn contents(file: &[u8]) -> Range<usize> {
    32..32 + usize::from_le_bytes(file[24..32].try_into().unwrap())
}

/// A file with tensors, of version 4, with other contents and a checksum that is right for them.
fn with_contents(file: &[u8], new: &[u8]) -> Vec<u8> {
    let tensors = &file[contents(file).end.next_multiple_of(PAGE_BYTES)..];
    let head_bytes = (32 + new.len()).next_multiple_of(PAGE_BYTES);
    let mut checked =
        [&(head_bytes + tensors.len()).to_le_bytes()[..], &new.len().to_le_bytes(), new].concat();
    checked.resize(head_bytes - 16, 0);
    [&file[..12], &crc32fast::hash(&checked).to_le_bytes(), &checked, tensors].concat()
}

/// The message with field 999 added to the one that is reached by following the first field of each tag in `path`.
fn with_unknown_field(message: &[u8], path: &[u32]) -> Vec<u8> {
    let Some((&wanted, deeper)) = path.split_first() else {
        let mut longer = message.to_vec();
        encode_key(999, WireType::Varint, &mut longer);
        encode_varint(1, &mut longer);
        return longer;
    };
    let mut rest = message;
    loop {
        let (tag, wire_type) = decode_key(&mut rest).expect("the message has the tag");
        let (key_end, number) = (message.len() - rest.len(), decode_varint(&mut rest).unwrap());
        let length = if wire_type == WireType::LengthDelimited { number as usize } else { 0 };
        let (field, after) = rest.split_at(length);
        if tag == wanted {
            let (mut before, field) = (message[..key_end].to_vec(), with_unknown_field(field, deeper));
            encode_varint(field.len() as u64, &mut before);
            return [&before[..], &field, after].concat();
        }
        rest = after;
    }
}

fn from_a_newer_release(path: &[u32]) -> Vec<u8> {
    let file = shift();
    with_contents(&file, &with_unknown_field(&file[contents(&file)], path))
}

#[test]
fn an_unknown_note_is_ignored() {
    let program = Program::from_bytes(&from_a_newer_release(&[1])).unwrap();
    assert_eq!([run_shift(&program, "cpu"), run_shift(&program, "reference")], [Ok(()), Ok(())]);
}

#[test]
fn an_unknown_field_of_the_code_is_refused_at_any_depth() {
    // The contents, the program, a term of an input's extent, an executable, a buffer, a step and its launch.
    for path in [&[][..], &[3], &[3, 1, 2, 2, 2, 1], &[3, 3], &[3, 3, 5], &[3, 3, 7], &[3, 3, 7, 1]] {
        let message = Program::from_bytes(&from_a_newer_release(path)).unwrap_err().to_string();
        let expected =
            format!("a field of release {} that this wavefuse does not know", env!("CARGO_PKG_VERSION"));
        assert!(message.contains(&expected), "{path:?}: {message}");
    }
}

#[test]
fn an_unknown_field_of_the_graph_is_kept_and_refused_only_where_the_graph_is_needed() {
    // The graph, a node, and the compiler's options.
    for path in [&[4, 1][..], &[4, 1, 2], &[4, 1, 4]] {
        let bytes = from_a_newer_release(path);
        let program = Program::from_bytes(&bytes).unwrap();
        run_shift(&program, "cpu").unwrap();
        for error in [run_shift(&program, "reference").unwrap_err(), program.try_graph().unwrap_err()] {
            assert!(error.to_string().contains("a newer wavefuse wrote it"), "{path:?}: {error}");
        }
        assert_eq!((program.graph(), program.to_bytes()), (None, bytes));
    }
}

#[test]
fn code_for_an_unknown_chip_is_named() {
    let mut file = read(&shift()).unwrap();
    file.program.executables[0].isa = "gfx9999".into();
    let message = read(&file.to_bytes()).unwrap_err().to_string();
    assert!(message.contains("`gfx9999`") && message.contains("a newer wavefuse"), "{message}");
}

#[test]
fn every_cut_and_every_changed_byte_is_refused_before_a_result() {
    let (bytes, device) = (shift(), Device::open("cpu").unwrap());
    let first_tensor = contents(&bytes).end.next_multiple_of(PAGE_BYTES);
    for position in 0..bytes.len() {
        assert!(matches!(read(&bytes[..position]), Err(FormatError::Truncated { .. })));
        let mut changed = bytes.clone();
        changed[position] ^= 0x10;
        let opened = Program::from_bytes(&changed);
        assert_eq!(opened.is_ok(), position >= first_tensor, "opening reads all but the tensors: {position}");
        let message = opened.and_then(|it| device.load(&it, &Weights::new())).unwrap_err().to_string();
        let expected = match position {
            0..8 => "not a wavefuse program",
            8..12 => "a newer wavefuse wrote it",
            16..24 => "bytes",
            24..32 => "damaged",
            _ => "checksum",
        };
        assert!(message.contains(expected), "{position}: {message}");
    }
}

#[test]
fn a_damaged_weight_is_found_by_whatever_uses_it() {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), shift());
    let [path, copy] = ["shift.wfp", "copy.wfp"].map(|name| folder.path().join(name));
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let program = Program::open(&path).unwrap();
    let graph = program.graph().unwrap();
    let compile = |device, graph| Device::open(device).unwrap().compile(graph).map(drop);
    for outcome in [
        run_shift(&program, "cpu"),
        run_shift(&program, "reference"),
        run_shift(&program.clone().without_graph(), "cpu"),
        compile("cpu", &graph),
        compile("reference", &graph),
        compile("cpu", &graph.with_weights(&Weights::new()).unwrap()),
        Program::compile(&graph, &["cpu"], &Options::default()).map(drop),
        program.save(&copy),
        program.try_to_bytes().map(drop),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains("shift.wfp: the program is damaged"), "{message}");
    }
    assert!(!copy.exists() && program.to_bytes().is_empty());
}

#[test]
fn any_damage_to_a_program_is_noticed() {
    let whole = program().to_bytes();
    let is_read = |bytes: &Vec<u8>, _: &mut Rng| {
        assert_eq!(Program::from_bytes(bytes).and_then(|it| it.try_to_bytes()).is_ok(), *bytes == whole);
        *bytes == whole
    };
    fuzz(1_000, |rng| damaged(rng, &whole), is_read);
}

/// Whether the file is accepted. If it is, it can be printed, and its graph interpreted.
fn meets_the_verifiers(Unshown(bytes): &Unshown, rng: &mut Rng) -> bool {
    let Ok(file) = read(bytes) else { return false };
    assert!(file.program.to_string().starts_with("fn "));
    let Ok(Some((graph, _))) = file.decode_source() else { return false };
    let sizes = sizes(graph, rng);
    assert!(graph.to_string().starts_with("fn "));
    if graph.nodes().all(|(_, node)| node.ty.elements().evaluate(&sizes) < 1_000) {
        let zeros = |ty: &wavefuse_ir::TensorType| Tensor::zeros(ty.dtype, &ty.bound_shape(&sizes));
        let inputs = Vec::from_iter(graph.signature().inputs.iter().flat_map(|input| zeros(&input.ty)));
        _ = interpret(graph, &Vec::from_iter(inputs.iter().map(Tensor::view)));
    }
    true
}

#[test]
fn damage_under_a_right_checksum_meets_the_verifiers() {
    let whole = program().to_bytes();
    let make = |rng: &mut Rng| Unshown(with_contents(&whole, &damaged(rng, &whole[contents(&whole)])));
    fuzz(2_000, make, meets_the_verifiers);
}

#[test]
fn damage_under_a_right_checksum_of_version_3_meets_the_verifiers() {
    let (header, body) = include_bytes!("../fixtures/0.1.0/options/no-fuse.wfp").split_at(24);
    let make = |rng: &mut Rng| {
        let changed = damaged(rng, body);
        let (checksum, length) = (crc32fast::hash(&changed), header.len() + changed.len());
        Unshown([&header[..12], &checksum.to_le_bytes(), &length.to_le_bytes(), &changed].concat())
    };
    fuzz(2_000, make, meets_the_verifiers);
}

/// Bytes that would say nothing in a failure's message.
struct Unshown(Vec<u8>);

impl std::fmt::Debug for Unshown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[test]
fn a_program_that_nests_without_end_or_multiplies_out_to_no_end_is_refused() {
    let nested = |depth| (0..depth).fold(Expr::symbol("n"), |inner, _| Atom::Max(inner, 1.into()).into());
    let requiring = |non_negative| {
        let mut file = program();
        file.program.signature.requirements.push(Requirement {
            non_negative,
            message: String::new(),
            origin: Default::default(),
        });
        file
    };
    let deepest = requiring(nested(256));
    assert_eq!(read(&deepest.to_bytes()).as_ref(), Ok(&deepest));

    let (mut steps, mut shape) = (program(), program());
    let choose = |then, _| vec![Step::Choose { non_negative: 0.into(), then, otherwise: Vec::new() }];
    steps.program.executables[0].steps.extend((0..300).fold(Vec::new(), choose));
    let sums = (0..40).map(|axis| Expr::symbol(format!("n{axis}")) + 1);
    shape.program.executables[0].buffers[0].ty.shape = sums.collect();
    for file in [requiring(nested(300)), steps, shape] {
        assert!(matches!(read(&file.to_bytes()), Err(FormatError::Damaged(_))));
    }
}

#[test]
fn a_program_of_version_3_that_nests_without_end_is_refused() {
    // No tensors; a signature with no name, inputs or outputs; and one requirement, of a maximum of a maximum...
    let expression = [&[0, 0, 0, 0, 1][..], &[1, 1, 5].repeat(100_000)].concat();
    // Nothing up to one executable, which has nothing up to a step at load: a choice in a choice...
    let steps = [&[0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0][..], &[1, 1, 0].repeat(100_000)].concat();
    for body in [expression, steps] {
        let (checksum, length) = (crc32fast::hash(&body), 24 + body.len());
        let file = [&OF_VERSION_3[..12], &checksum.to_le_bytes(), &length.to_le_bytes(), &body].concat();
        assert!(read(&file).unwrap_err().to_string().contains("nested too deeply"));
    }
}

/// The fixture has every kind of node, operator, type, expression, step and buffer, so a tag or a number that
/// changes shows here. If it fails, files that users have stored no longer mean the same.
#[test]
fn the_schema_keeps_its_bytes_and_loses_nothing() {
    let old = read(OF_VERSION_3).unwrap();
    let bytes = old.to_bytes();
    let new = read(&bytes).unwrap();
    assert_eq!((&new, new.decode_source()), (&old, old.decode_source()));
    let (graph, options) = old.decode_source().unwrap().unwrap();
    assert_eq!(Some(wavefuse_format::Source::new(graph, options.clone())), old.source);

    // The notes come first, and name the release.
    let stored = &bytes[contents(&bytes)];
    let after_notes = &stored[2 + usize::from(stored[1])..];
    assert_eq!((after_notes.len(), crc32fast::hash(after_notes)), (318_949, 2_273_052_706));
}
