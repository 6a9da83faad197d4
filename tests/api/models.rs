//! Compiling, loading and running, on the devices that every build has.

use wavefuse::{Device, Error, Model, Options, Program, Tensor, TensorView, Weights};

wavefuse::graph! {
    fn affine(x: f32[rows, 3], weight w: f32[3, 2], weight b: f32[2]) -> f32[rows, 2] {
        x @ w + b
    }

    fn double(x: i32[n]) -> i32[n] {
        x + x
    }
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

fn weights() -> Weights {
    [("w", floats(&[3, 2], &[1., 0., 0., 1., 1., 1.])), ("b", floats(&[2], &[100., 200.]))]
        .into_iter()
        .collect()
}

fn devices() -> [Device; 2] {
    ["reference", "cpu"].map(|name| Device::open(name).unwrap())
}

fn check_affine(model: &Model) {
    let outputs = model.run([&floats(&[2, 3], &[1., 2., 3., 4., 5., 6.])]).unwrap();
    assert_eq!(outputs, [floats(&[2, 2], &[104., 205., 110., 211.])]);
}

#[test]
fn one_line_compiles_and_one_more_calls() -> Result<(), Error> {
    let model = Device::open("auto")?.compile(&double())?;
    let outputs = model.run([TensorView::new(&[3], &[1, -2, 30])?])?;
    assert_eq!(outputs[0].as_slice::<i32>()?, [2, -4, 60]);
    Ok(())
}

#[test]
fn device_names_are_read_in_any_case_and_refused_with_the_list() {
    assert_eq!(Device::open(" CPU").unwrap().name(), "cpu");
    for name in ["", "gpu", "cpu:0", "hip:", "hip:-1", "cuda:x", "emu"] {
        assert!(
            Device::open(name).unwrap_err().to_string().contains("the devices are auto, hip[:N]"),
            "{name}"
        );
    }
    // With or without a driver, this is an error and no panic.
    for name in ["hip:99", "cuda:99"] {
        assert!(Device::open(name).unwrap_err().to_string().starts_with(&format!("cannot open {name}: ")));
    }
}

#[test]
fn weights_are_bound_by_name_and_outlive_their_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, given) = (folder.path().join("weights.safetensors"), weights());
    let view = |name| {
        let tensor = given.get(name).unwrap();
        safetensors::tensor::TensorView::new(safetensors::Dtype::F32, tensor.shape().to_vec(), tensor.bytes())
    };
    let unusable = safetensors::tensor::TensorView::new(safetensors::Dtype::F8_E4M3, vec![1], &[0]);
    let tensors =
        [("w", view("w")), ("b", view("b")), ("unused", unusable)].map(|(name, view)| (name, view.unwrap()));
    safetensors::serialize_to_file(tensors, None, &path).unwrap();
    let mapped = Weights::open(&path).unwrap();
    assert!(mapped.get("unused").unwrap_err().to_string().contains("F8_E4M3"));
    let models =
        devices().map(|device| device.compile_with(&affine(), &mapped, &Options::default()).unwrap());
    drop((mapped, folder));
    models.iter().for_each(check_affine);
    assert_eq!(models[1].report().copied_bytes, 0);
}

#[test]
fn wrong_weights_and_inputs_are_answered_with_what_is_expected() {
    for device in devices() {
        let compile = |weights: &Weights| device.compile_with(&affine(), weights, &Options::default());
        let refusal = |error: Error| match error {
            Error::Input(message) => message,
            other => panic!("{other:?}"),
        };
        let mut given = Weights::from_iter([("W", floats(&[1], &[0.])), ("b", floats(&[2], &[0., 0.]))]);
        let expected = "`affine` expects `weight w: f32[3, 2]`, but the given tensors are `W`, `b`";
        assert_eq!(refusal(compile(&given).unwrap_err()), expected);
        given.insert("w", floats(&[2, 3], &[0.; 6]));
        assert_eq!(
            refusal(compile(&given).unwrap_err()),
            "input `w` is f32[2, 3], but the model expects f32[3, 2]"
        );

        let (model, x) = (compile(&weights()).unwrap(), floats(&[1, 2], &[0.; 2]));
        assert!(refusal(model.run([&x]).unwrap_err()).contains("expects f32[rows, 3]"));
        assert!(refusal(model.run([&x, &x]).unwrap_err()).contains("takes 1: (x: f32[rows, 3])"));
    }
}

#[test]
fn a_program_is_the_same_bytes_each_time_and_runs_from_its_file() {
    let compile = || Program::compile(&affine(), &["CPU", "cpu"], &Options::default()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("affine.wfp");
    compile().save(&path).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), compile().to_bytes());
    let program = Program::open(&path).unwrap();
    assert_eq!((&program, Vec::from_iter(program.targets())), (&compile(), vec!["cpu"]));
    for device in devices() {
        let model = device.load(&program, &weights()).unwrap();
        check_affine(&model);
        assert_eq!(model.report().compile_ms, 0.0);
    }
}

#[test]
fn the_report_has_the_latest_products() {
    let model =
        Device::open("cpu").unwrap().compile_with(&affine(), &weights(), &Options::default()).unwrap();
    check_affine(&model);
    let report = model.report();
    assert_eq!((&*report.device, &*report.isa, report.launches), ("cpu", "cpu", 1));
    assert_eq!(Vec::from_iter(report.gemms.iter().map(|gemm| [gemm.m, gemm.n, gemm.k])), [[2, 2, 3]]);
}

/// One graph serves all of a program's targets, so here the CPU too runs by a GPU's phases, and must repair their sums.
#[cfg(feature = "llvm")]
#[test]
fn the_cpu_runs_a_transposed_convolution_that_was_laid_out_for_a_gpu() {
    let text = "pub fn f(x: f32[1, 1, 2], k: f32[1, 1, 3]) { conv_transpose(x, k, stride = 2) }";
    let graph = wavefuse::Graph::parse(text, None).unwrap();
    let program = Program::compile(&graph, &["cpu", "gfx1152"], &Options::default()).unwrap();
    let model = Device::open("cpu").unwrap().load(&program, &Weights::new()).unwrap();
    let (x, k) = (floats(&[1, 1, 2], &[1., 2.]), floats(&[1, 1, 3], &[f32::INFINITY, 1., 3.]));
    let expected = floats(&[1, 1, 5], &[f32::INFINITY, 1., f32::INFINITY, 2., 6.]);
    assert_eq!(model.run([&x, &k]).unwrap(), [expected]);
}
