//! A program's weights stay where its bytes lie, at any alignment.

use wavefuse::{Device, Graph, Options, Program, Tensor, Weights};

#[test]
fn static_bytes_run_at_any_offset_and_in_place_if_aligned() {
    let graph = Graph::parse("pub fn shift(x: f64[n], weight b: f64[n]) { x + b }", None).unwrap();
    let [x, sum] =
        [[1.5, 2.5, 3.5], [3.0, 5.0, 7.0]].map(|elements: [f64; 3]| Tensor::new(&[3], &elements).unwrap());
    let graph = graph.with_weights(&Weights::from_iter([("b", x.clone())])).unwrap();
    let file = Program::compile(&graph, &["cpu"], &Options::default()).unwrap().to_bytes();
    for offset in 0..9 {
        let bytes = &[&vec![0; offset], &file[..]].concat().leak()[offset..];
        let program = Program::from_static(bytes).unwrap();
        assert_eq!((program.graph().as_ref(), &program.to_bytes()), (Some(&graph), &file));
        let model = Device::open("cpu").unwrap().load(&program, &Weights::new()).unwrap();
        drop(program);
        assert_eq!(model.run([&x]).unwrap()[0], sum);
        let is_aligned = bytes.as_ptr().cast::<f64>().is_aligned();
        assert_eq!(model.report().copied_bytes, if is_aligned { 0 } else { 24 }, "{offset}");
    }
}

#[test]
fn a_weight_whose_size_follows_an_input_cannot_be_stored() {
    let graph = Graph::parse("pub fn f(x: f32[n], weight b: f32[n + 1]) { x + b[1..] }", None).unwrap();
    let weights = Weights::from_iter([("b", Tensor::new(&[2], &[1_f32, 2.0]).unwrap())]);
    assert!(graph.with_weights(&weights).unwrap_err().to_string().contains("depends on an input"));
}

#[test]
fn these_tests_leave_the_cache_alone() {
    let cache = dirs::cache_dir().unwrap();
    assert!(cache.starts_with(std::env::temp_dir()), "{}", cache.display());
}
