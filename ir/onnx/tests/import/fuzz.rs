//! Models with damaged bytes, and with wrong attributes, shapes, types and wiring. None may panic or hang.
//!
//! A line of `seeds.txt` is a model's inputs and nodes, and then for each subgraph of its last node the
//! attribute's name, inputs, nodes and outputs.

use std::fmt;

use fastrand::Rng;
use wavefuse_ir::{DType, Scalar};
use wavefuse_onnx::proto::{self, Message};
use wavefuse_onnx::{Model, operator_names};

use crate::support::*;
use test_support::fuzz::{EDGES, assert_alike, damaged, fuzz, pick, rewrite, sizes};

fn seeds() -> Vec<proto::Model> {
    let own = proto::Function {
        name: "Own".into(),
        input: vec!["a".into()],
        output: vec!["b".into()],
        attribute: vec!["slope".into()],
        node: graph("", "c = LeakyRelu a alpha=@slope; b = Mul c a", "").node,
        ..Default::default()
    };
    let seed = |line: &str| {
        let parts = Vec::from_iter(line.split('|').map(str::trim));
        let outputs = graph("", parts[1], "").node.pop().unwrap().output.join(" ");
        let whole = parts[2..].chunks(4).fold(graph(parts[0], parts[1], &outputs), |outer, inner| {
            with_subgraph(outer, inner[0], graph(inner[1], inner[2], inner[3]))
        });
        let functions = Vec::from_iter(line.contains("Own").then(|| own.clone()));
        let seed = proto::Model { functions, ..model(24, whole) };
        import_for(&seed, &[]).unwrap_or_else(|error| panic!("{line}: {error}"));
        seed
    };
    include_str!("seeds.txt").lines().map(seed).collect()
}

/// A file's bytes, which a failure shows as a model if they are one.
struct Case(Vec<u8>);

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(proto::Model { graph: Some(graph), opset_import, .. }) = proto::Model::decode(&self.0[..])
        else {
            return write!(f, "{}", self.0.escape_ascii());
        };
        for (input, ty) in graph.input.iter().filter_map(|it| Some((it, it.r#type.clone()?.tensor_type?))) {
            let extents = ty.shape.unwrap_or_default().dim.into_iter();
            let extents = extents.map(|it| it.dim_value.map_or(it.dim_param, |size| size.to_string()));
            writeln!(f, "{}: type {} {:?}", input.name, ty.elem_type, Vec::from_iter(extents))?;
        }
        for it in &graph.initializer {
            writeln!(f, "{} := type {} {:?} {:x}", it.name, it.data_type, it.dims, it.raw_data)?;
        }
        for node in &graph.node {
            let attributes =
                node.attribute.iter().map(|it| (&it.name, it.i, it.f, &it.ints, it.s.escape_ascii()));
            let attributes = attributes.map(|(name, i, f, ints, s)| format!("{name}={i}/{f}/{ints:?}/{s}"));
            writeln!(
                f,
                "{:?} = {} {:?} {:?}",
                node.output,
                node.op_type,
                node.input,
                Vec::from_iter(attributes)
            )?;
        }
        write!(f, "{opset_import:?}")
    }
}

/// Whether the file is a graph, which must then agree with one that is imported for fixed sizes.
fn read(file: &tempfile::NamedTempFile, Case(bytes): &Case, rng: &mut Rng) -> bool {
    rewrite(file.path(), bytes);
    let Ok(model) = Model::open(file.path()).map_err(|error| error.to_string()) else { return false };
    let import = |sizes| model.import(sizes, &|_| None).map_err(|error| error.to_string());
    let open = Default::default();
    let Ok(general) = import(&open) else { return false };
    assert!(general.to_string().starts_with("fn "));
    let sizes = sizes(&general, rng);
    assert_alike(&general, import(&sizes).as_ref().unwrap_or(&general), &sizes);
    true
}

fn integer(rng: &mut Rng) -> i64 {
    if rng.u8(..3) == 0 { *pick(rng, EDGES) } else { rng.i64(-2..6) }
}

fn float(rng: &mut Rng) -> f32 {
    *pick(rng, &[0.0, -1.0, 0.3, 2.0, 1e-40, 1e9, 1e30, f32::INFINITY, f32::NAN])
}

/// Changes, drops or repeats an item.
fn change_list<T: Clone>(rng: &mut Rng, items: &mut Vec<T>, new: T) {
    match (rng.u8(..7), rng.choice(0..items.len())) {
        (0, Some(at)) => drop(items.remove(at)),
        (1, _) | (_, None) => items.insert(rng.usize(..=items.len()), new),
        (2, _) if rng.u8(..4) == 0 => items.clear(),
        (_, Some(at)) => items[at] = new,
    }
}

fn change_attribute(rng: &mut Rng, attribute: &mut proto::Attribute, others: &[proto::Attribute]) {
    if let Some(body) = &mut attribute.g {
        return change_graph(rng, body, others);
    }
    let new = integer(rng);
    change_list(rng, &mut attribute.ints, new);
    (attribute.i, attribute.f) = (new, float(rng));
    let namesakes = Vec::from_iter(others.iter().filter(|other| other.name == attribute.name));
    attribute.s = rng.choice(namesakes).map(|other| other.s.clone()).unwrap_or_default();
    match rng.u8(..12) {
        0 => attribute.r#type = rng.i32(0..15),
        1 | 2 => attribute.s = damaged(rng, &attribute.s),
        _ => {}
    }
}

fn change_tensor(rng: &mut Rng, stored: &mut proto::Tensor) {
    let dtype = *DType::ALL
        .iter()
        .find(|&&it| wavefuse_onnx::type_code(it) == stored.data_type)
        .unwrap_or(&DType::U8);
    let new = match dtype.is_float() {
        true => Scalar::from_f64(dtype, float(rng).into()),
        false => Scalar::from_i128(dtype, integer(rng).into()),
    };
    let mut elements = Vec::from_iter(stored.raw_data.chunks(dtype.bytes()).map(<[u8]>::to_vec));
    let count = elements.len();
    change_list(rng, &mut elements, new.bits().to_le_bytes()[..dtype.bytes()].to_vec());
    if elements.len() != count {
        stored.dims = vec![elements.len() as i64];
    }
    stored.raw_data = elements.concat().into();
    match rng.u8(..12) {
        0 => stored.data_type = rng.i32(0..30),
        1 => stored.dims.push(integer(rng)),
        2 => stored.dims.insert(0, 1),
        _ => {}
    }
}

fn change_input(rng: &mut Rng, input: &mut proto::ValueInfo) {
    let Some(ty) = input.r#type.as_mut().and_then(|ty| ty.tensor_type.as_mut()) else { return };
    let (size, name) = (rng.bool().then(|| integer(rng)), pick(rng, &["n", "m", ""]).to_string());
    match (rng.u8(..4), &mut ty.shape) {
        (1.., Some(shape)) => {
            change_list(rng, &mut shape.dim, proto::Dimension { dim_value: size, dim_param: name })
        }
        _ => ty.elem_type = rng.i32(0..18),
    }
}

fn change_graph(rng: &mut Rng, graph: &mut proto::Graph, attributes: &[proto::Attribute]) {
    let given = graph.input.iter().map(|it| &it.name).chain(graph.initializer.iter().map(|it| &it.name));
    let names = Vec::from_iter(given.chain(graph.node.iter().flat_map(|node| &node.output)).cloned());
    let name = rng.choice(names).filter(|_| rng.u8(..6) > 0).unwrap_or_default();
    let Some(node) = rng.choice(&mut graph.node) else { return };
    match rng.u8(..14) {
        0..=3 if let Some(own) = rng.choice(&mut node.attribute) => change_attribute(rng, own, attributes),
        0..=6 if let Some(stored) = rng.choice(&mut graph.initializer) => change_tensor(rng, stored),
        0..=8 if let Some(input) = rng.choice(&mut graph.input) => change_input(rng, input),
        ..=9 => change_list(rng, &mut node.input, name),
        10 => {
            let new = pick(rng, attributes).clone();
            change_list(rng, &mut node.attribute, new);
        }
        11 => {
            node.op_type = pick(rng, &Vec::from_iter(operator_names())).to_string();
            node.attribute.clear();
        }
        12 => change_list(rng, &mut node.output, "spare".into()),
        _ => change_list(rng, &mut graph.output, proto::ValueInfo { name, r#type: None }),
    }
}

#[test]
fn damaged_structure() {
    let (seeds, file) = (seeds(), tempfile::NamedTempFile::new().unwrap());
    let nodes = seeds.iter().flat_map(|seed| &seed.graph).flat_map(|graph| &graph.node);
    let attributes = Vec::from_iter(nodes.flat_map(|node| node.attribute.clone()));
    let make = |rng: &mut Rng| {
        let mut model = pick(rng, &seeds).clone();
        for _ in 0..*pick(rng, &[1, 1, 2, 2, 3, 5]) {
            change_graph(rng, model.graph.as_mut().unwrap(), &attributes);
        }
        if rng.u8(..8) == 0 {
            model.opset_import[0].version = rng.i64(1..31);
        }
        Case(model.encode_to_vec())
    };
    fuzz(4_000, make, |case, rng| read(&file, case, rng));
}

#[test]
fn damaged_bytes() {
    let (seeds, file) = (seeds(), tempfile::NamedTempFile::new().unwrap());
    let seeds = Vec::from_iter(seeds.iter().map(Message::encode_to_vec));
    let make = |rng: &mut Rng| {
        let seed = pick(rng, &seeds);
        Case(damaged(rng, seed))
    };
    fuzz(4_000, make, |case, rng| read(&file, case, rng));
}
