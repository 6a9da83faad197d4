//! The `.wf` files of lang-examples.

use std::fs;

use wavefuse_ir::interpret::interpret;

use crate::{graph, tensor};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../lang-examples");

#[test]
fn each_file_builds_the_function_of_its_name() {
    let paths = fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|ending| ending == "wf")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert_eq!(*graph(&fs::read_to_string(&path).unwrap()).signature().name, *path.file_stem().unwrap());
    }
}

#[test]
fn black_scholes_prices_an_option() {
    let graph = graph(&fs::read_to_string(format!("{FOLDER}/black_scholes.wf")).unwrap());
    let [spot, strike, years] = ["[100.0]", "[110.0]", "[2.0]"].map(tensor);
    let price = interpret(&graph, &[spot.view(), strike.view(), years.view()]).unwrap()[0].get(0).to_f64();
    // From Python's statistics.NormalDist.
    assert!((price - 14.57824).abs() < 1e-4, "{price}");
}
