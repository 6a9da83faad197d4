//! Writes small models in a line of text for each node.

use std::path::Path;

use wavefuse_ir::interpret::interpret;
use wavefuse_ir::{Bindings, DType, Graph, Scalar, Tensor};
use wavefuse_onnx::proto::{self, AttributeType, Message};
use wavefuse_onnx::{Model, type_code};

/// A tensor from text such as `f32[2,2] 1 2 3 4`. Without elements, it counts from 0.
pub fn tensor(text: &str) -> Tensor {
    let (dtype, rest) = text.split_once('[').unwrap();
    let (shape, elements) = rest.split_once(']').unwrap();
    let shape = Vec::from_iter(shape.split_terminator(',').map(|extent| extent.parse().unwrap()));
    let elements = Vec::from_iter(elements.split_whitespace());
    let element = |at: usize| match elements.get(at).map(|text| (text.parse::<i64>(), text)) {
        None => Scalar::from_i128(DType::I64, at as i128),
        Some((Ok(whole), _)) => Scalar::from_i128(DType::I64, whole.into()),
        Some((_, text)) => Scalar::from_f64(DType::F64, text.parse().unwrap()),
    };
    Tensor::from_fn(DType::from_name(dtype).unwrap(), &shape, element).unwrap()
}

pub fn stored(name: &str, text: &str) -> proto::Tensor {
    let tensor = tensor(text);
    proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: type_code(tensor.dtype()),
        raw_data: tensor.bytes().to_vec().into(),
        ..Default::default()
    }
}

/// From `name`, or `name:f32[batch,3]`.
fn value(text: &str) -> proto::ValueInfo {
    let (name, ty) = text.split_once(':').map_or((text, None), |(name, ty)| (name, ty.split_once('[')));
    let dimension = |text: &str| match text.parse() {
        Ok(size) => proto::Dimension { dim_value: Some(size), ..Default::default() },
        Err(_) => proto::Dimension { dim_param: text.into(), dim_value: None },
    };
    let tensor_type = ty.map(|(dtype, shape)| proto::TensorType {
        elem_type: type_code(DType::from_name(dtype).unwrap()),
        shape: Some(proto::Shape {
            dim: shape.trim_end_matches(']').split_terminator(',').map(dimension).collect(),
        }),
    });
    proto::ValueInfo { name: name.into(), r#type: Some(proto::Type { tensor_type }) }
}

/// From `axis=1`, `perm=[1,0]`, `alpha=0.5`, `mode=edge`, or `alpha=@outer` in a function.
pub fn attribute(text: &str) -> proto::Attribute {
    let (name, value) = text.split_once('=').unwrap();
    let mut attribute = proto::Attribute { name: name.into(), ..Default::default() };
    let kind = if let Some(outer) = value.strip_prefix('@') {
        attribute.ref_attr_name = outer.into();
        AttributeType::Undefined
    } else if let Some(list) = value.strip_prefix('[') {
        attribute.ints = list.trim_end_matches(']').split(',').map(|item| item.parse().unwrap()).collect();
        AttributeType::Ints
    } else if let Ok(whole) = value.parse() {
        attribute.i = whole;
        AttributeType::Int
    } else if let Ok(number) = value.parse() {
        attribute.f = number;
        AttributeType::Float
    } else {
        attribute.s = value.into();
        AttributeType::String
    };
    attribute.set_type(kind);
    attribute
}

/// A graph whose lines are initializers, `c := i64[2] 0 -1`, and nodes, `y z = Split x axis=1`. A node is
/// named after its first output, and `_` is an input that is left out.
pub fn graph(inputs: &str, lines: &str, outputs: &str) -> proto::Graph {
    let values = |text: &str| text.split_whitespace().map(value).collect();
    let mut graph = proto::Graph { input: values(inputs), output: values(outputs), ..Default::default() };
    for line in lines.split(['\n', ';']).map(str::trim).filter(|line| !line.is_empty()) {
        if let Some((name, text)) = line.split_once(" := ") {
            graph.initializer.push(stored(name, text));
            continue;
        }
        let (results, call) = line.split_once(" = ").unwrap();
        let (mut words, output) =
            (call.split_whitespace(), Vec::from_iter(results.split(' ').map(String::from)));
        let op_type = words.next().unwrap().into();
        let (attributes, inputs): (Vec<&str>, Vec<&str>) = words.partition(|word| word.contains('='));
        graph.node.push(proto::Node {
            name: format!("/{}", output[0]),
            input: inputs.iter().map(|&name| if name == "_" { "" } else { name }.into()).collect(),
            attribute: attributes.into_iter().map(attribute).collect(),
            op_type,
            output,
            ..Default::default()
        });
    }
    graph
}

/// Gives the last node a subgraph.
pub fn with_subgraph(mut outer: proto::Graph, name: &str, body: proto::Graph) -> proto::Graph {
    let (name, kind) = (name.into(), AttributeType::Graph.into());
    let attribute = proto::Attribute { name, g: Some(body.into()), r#type: kind, ..Default::default() };
    outer.node.last_mut().unwrap().attribute.push(attribute);
    outer
}

pub fn model(opset: i64, graph: proto::Graph) -> proto::Model {
    let opset_import = vec![proto::OperatorSet { domain: String::new(), version: opset }];
    proto::Model { ir_version: 8, graph: Some(graph), opset_import, functions: Vec::new() }
}

pub fn import_file(path: &Path, given: &[(&str, &str)]) -> Result<Graph, String> {
    let tensors = Vec::from_iter(given.iter().map(|&(name, text)| (name, tensor(text))));
    let given = |wanted: &str| tensors.iter().find(|(name, _)| *name == wanted).map(|(_, it)| it.view());
    Model::open(path)
        .and_then(|model| model.import(&Bindings::new(), &given))
        .map_err(|error| error.to_string())
}

pub fn import_for(model: &proto::Model, given: &[(&str, &str)]) -> Result<Graph, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, model.encode_to_vec()).unwrap();
    import_file(file.path(), given)
}

#[track_caller]
pub fn import(opset: i64, graph: proto::Graph) -> Graph {
    import_for(&model(opset, graph), &[]).unwrap()
}

pub fn run(graph: &Graph, inputs: &[&str]) -> Result<Vec<Tensor>, String> {
    let tensors = Vec::from_iter(inputs.iter().map(|text| tensor(text)));
    interpret(graph, &Vec::from_iter(tensors.iter().map(Tensor::view))).map_err(|error| error.to_string())
}

#[track_caller]
pub fn assert_gives(graph: &Graph, inputs: &[&str], outputs: &[&str]) {
    assert_eq!(run(graph, inputs).unwrap(), Vec::from_iter(outputs.iter().map(|text| tensor(text))));
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    let message = result.unwrap_err();
    assert!(message.contains(cause), "{message}");
}
