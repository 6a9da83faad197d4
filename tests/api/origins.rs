//! Errors at run time name the line of Rust that made the node.

use wavefuse::{Builder, DType, Device, Graph, Options, Program, Weights};

const BLOCK_LINE: u32 = line!() + 1;
wavefuse::graph! {
    // A comment and an empty line count as lines.

    fn pick(x: f32[n], at: i32[k]) -> f32[k] {
        let doubled = x +
            x;
        doubled[at]
    }
}

/// The error of a run with a bad index, which must be the same on `cpu`, on `reference` and from a file.
fn assert_fails_at(graph: &Graph, origin: &str) {
    let bytes = Program::compile(graph, &["cpu"], &Options::default()).unwrap().to_bytes();
    let (x, at) =
        (wavefuse::Tensor::new(&[2], &[1_f32, 2.0]).unwrap(), wavefuse::Tensor::new(&[1], &[2]).unwrap());
    for device in ["cpu", "reference"].map(|name| Device::open(name).unwrap()) {
        let loaded = device.load(&Program::from_bytes(&bytes).unwrap(), &Weights::new());
        for model in [device.compile(graph), loaded] {
            let error = model.unwrap().run([&x, &at]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{origin}: ")) && error.contains("out of range"), "{error}");
        }
    }
}

#[test]
fn the_macro_knows_its_file_and_lines() {
    assert_fails_at(&pick(), &format!("{}:{}", file!(), BLOCK_LINE + 6));
}

#[test]
fn the_builder_names_its_caller_and_where_a_graph_was_applied() {
    for applies in [false, true] {
        let builder = Builder::new("f");
        let (x, at) = (builder.input("x", DType::F32, ["n"]), builder.input("at", DType::I32, ["k"]));
        let (picked, origin) = match applies {
            false => (x.gather(&at, 0), format!("{}:{}", file!(), line!())),
            true => {
                let (mut outputs, line) = (builder.apply(&pick(), (x, at)), line!());
                (outputs.remove(0), format!("{0}:{1} (called from {0}:{line})", file!(), BLOCK_LINE + 6))
            }
        };
        assert_fails_at(&builder.finish([("y", picked)]).unwrap(), &origin);
    }
}
