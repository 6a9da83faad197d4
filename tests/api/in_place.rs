//! Outputs that are written in the memory of an input.

#![cfg(all(feature = "emulator", feature = "llvm"))]

use wavefuse::{Device, DeviceTensor, Graph, Input, Model, Tensor};

use crate::steady::{compile, elements, resident};

#[test]
fn an_output_is_updated_in_place_only_if_nothing_needs_the_old_contents() {
    // The body, whether `other` is the output too, and whether the copy is spared.
    let cases = [
        ("scatter(x, at, at * 10)", false, true),
        ("scatter_add(x, at, other[at])", false, true),
        ("scatter(x, at, sum(x[1..] * x[1..]))", false, true),
        ("scatter(x.reshape(1, n), at, at * 10, axis = 1).reshape(n)", false, true),
        ("scatter(x, at, other[flip(at)])", true, false),
        ("scatter(x, at, x[at - 1])", false, false),
        ("scatter(flip(x), at, 0)", false, false),
        ("scatter(x * 2, at, 0)", false, false),
        ("scatter(other, at, x[at - 1])", false, false),
        ("x + 2 * flip(x)", false, false),
    ];
    let (x, at, reference) = ([1, 2, 3, 4, 5], [1, 2, 4, 2], Device::open("reference").unwrap());
    for device in ["cpu", "emu:gfx1152"].map(|name| Device::open(name).unwrap()) {
        for (body, is_shared, is_spared) in cases {
            let (model, mut output) = (compile(&device, body), resident(&device, &x));
            let expected = compile(&reference, body).run([&x[..], &x, &at]).unwrap();
            assert_eq!(model.run([&x[..], &x, &at]).unwrap(), expected, "{body}");
            let apart = model.report().launches;
            let other = if is_shared { Input::output(0) } else { Input::from(&x) };
            model.run_into([Input::output(0), other, Input::from(&at)], [&mut output]).unwrap();
            assert_eq!(output.to_tensor().unwrap(), expected[0], "{body} on {device}");
            assert_eq!(model.report().launches, apart - u64::from(is_spared), "{body} on {device}");
        }

        let model = compile(&device, "let new = scatter(x, at, 0); (new, x - flip(new))");
        let mut outputs = [resident(&device, &x), resident(&device, &x)];
        model.run_into([Input::output(0), Input::from(&x), Input::from(&at)], &mut outputs).unwrap();
        assert_eq!(outputs.each_ref().map(elements), [[1, 0, 0, 4, 0], [1, -2, 3, 4, 4]]);
    }
}

#[test]
fn many_updates_are_applied_in_place() {
    let (device, reference) = (Device::open("emu:gfx1152").unwrap(), Device::open("reference").unwrap());
    let at = Vec::from_iter((0..8200).map(|update| update * update % 100));
    // By atomics, by winners, by segments, and all at once; then sums by segments, as they are sparse, and on chip.
    for (body, length) in [
        ("scatter_add(x, at, at)", 400),
        ("scatter(x, at, iota(m, i32))", 400),
        (r#"scatter(x, at, 3, 0, "multiply")"#, 400),
        ("scatter(x, at[1] + iota(m, i32), at)", 9000),
        ("scatter_add(x, at, at)", 400_000),
        ("scatter_add(x, at[..200], 1)", 400),
    ] {
        let x = Vec::from_iter(0..length);
        let (model, mut output) = (compile(&device, body), resident(&device, &x));
        let expected = compile(&reference, body).run([&x[..], &x, &at]).unwrap();
        assert_eq!(model.run([&x[..], &x, &at]).unwrap(), expected, "{body}");
        let apart = model.report().launches;
        model.run_into([Input::output(0), Input::from(&x), Input::from(&at)], [&mut output]).unwrap();
        assert_eq!(output.to_tensor().unwrap(), expected[0], "{body}");
        assert_eq!(model.report().launches, apart - 1, "{body}");
    }
}

/// Whether a run wrote its output straight into the tensor that is also its input.
fn was_in_place(model: &Model) -> bool {
    model.report().placements.iter().all(|placed| !placed.reason.contains("computed elsewhere"))
}

#[test]
fn an_input_is_overwritten_if_each_element_is_read_first() {
    let cases = [
        ("x * 3 + other", true),
        ("x + flip(other)", true),
        ("flip(cumsum(x & 1, 0))", true),
        ("x + flip(x)", false),
        ("x + x[0]", false),
        ("x + other[at[0]]", false),
    ];
    let (x, at) = (Vec::from_iter(0..70_003), [2]);
    let (other, reference) = (Vec::from_iter(x.iter().map(|it| it % 7)), Device::open("reference").unwrap());
    for device in ["cpu", "emu:gfx1152", "emu:gfx1032"].map(|name| Device::open(name).unwrap()) {
        for (body, is_in_place) in cases {
            let expected = compile(&reference, body).run([&x[..], &other, &at]).unwrap();
            let (model, mut on_device, mut on_host) =
                (compile(&device, body), resident(&device, &x), x.clone());
            let inputs = || [Input::output(0), Input::from(&other[..]), Input::from(&at)];
            model.run_into(inputs(), [&mut on_device]).unwrap();
            assert_eq!(on_device.to_tensor().unwrap(), expected[0], "{body} on {device}");
            assert_eq!(was_in_place(&model), is_in_place, "{body} on {device}");
            model.run_into(inputs(), [&mut on_host[..]]).unwrap();
            assert_eq!(on_host, expected[0].as_slice::<i32>().unwrap(), "{body} on {device}");
        }

        // Each output takes the place of the input that the other is made from.
        let model = compile(&device, "(other + 1, x - other)");
        let mut state = [resident(&device, &[5, 7]), resident(&device, &[1, 2])];
        model.run_into([Input::output(0), Input::output(1), Input::from(&at)], &mut state).unwrap();
        assert_eq!((state.each_ref().map(elements), was_in_place(&model)), ([vec![2, 3], vec![4, 5]], true));
    }
}

#[test]
fn a_scatter_through_a_transpose_is_in_place() {
    let source = "pub fn f(x: i32[2, 3], at: i32[1]) { scatter(x.T, at, [[8, 9]]).T }";
    let device = Device::open("emu:gfx1152").unwrap();
    let model = device.compile(&Graph::parse(source, None).unwrap()).unwrap();
    let mut x = DeviceTensor::new(&device, &Tensor::new(&[2, 3], &[0, 1, 2, 3, 4, 5]).unwrap()).unwrap();
    model.run_into([Input::output(0), Input::from(&[1])], [&mut x]).unwrap();
    assert_eq!((elements(&x), model.report().launches), (vec![0, 8, 2, 3, 9, 5], 1));
}

#[test]
fn a_chain_of_scatters_copies_nothing() {
    // The body, and its launches when it is in place.
    let cases = [
        ("scatter(scatter(x, at, 7), at + 1, at)", 2),
        ("scatter_add(scatter(scatter(x, at, 7).reshape(1, n), at + 1, at, 1).reshape(n), at, 1)", 3),
        ("let first = scatter(x, at, 7); scatter(first, at + 1, sum(first[..9]))", 3),
    ];
    let (x, at, reference) = (Vec::from_iter(0..9000), [1, 2, 4, 2], Device::open("reference").unwrap());
    for device in ["cpu", "emu:gfx1152"].map(|name| Device::open(name).unwrap()) {
        for (body, launches) in cases {
            let (model, mut output) = (compile(&device, body), resident(&device, &x));
            let expected = compile(&reference, body).run([&x[..], &x, &at]).unwrap();
            assert_eq!(model.run([&x[..], &x, &at]).unwrap(), expected, "{body} on {device}");
            assert_eq!(model.report().launches, launches + 1, "{body} on {device}");
            model.run_into([Input::output(0), Input::from(&x), Input::from(&at)], [&mut output]).unwrap();
            assert_eq!(output.to_tensor().unwrap(), expected[0], "{body} on {device}");
            let report = model.report();
            assert_eq!(report.launches, launches, "{body} on {device}");
            assert_eq!(model.run([&x[..], &x, &[]]).unwrap()[0].as_slice::<i32>().unwrap(), x, "{body}");
            assert!(report.arena_bytes < 4 * x.len() as u64 || device.to_string() == "cpu", "{body}");
        }
    }
}

#[test]
fn a_scatter_spares_a_temporary_that_is_read_again() {
    let (x, at, reference) = ([1, 2, 3, 4, 5], [1, 2, 3, 2], Device::open("reference").unwrap());
    for body in [
        "let first = scatter(x, at, 7); scatter(first, at + 1, 9) + first",
        "let first = scatter(x, at, 7); scatter(first, at + 1, first[at])",
        "let first = scatter(x, at, 7); scatter(first, at + 1, 9) - flip(scatter(first, at - 1, 8))",
        "scatter(scatter(x, at, 7), at + 1, x[at])",
        "cumsum(scatter(scatter(x * 2, at, 7), at + 1, 9), 0)",
    ] {
        let expected = compile(&reference, body).run([&x, &x, &at[..]]).unwrap();
        for device in ["cpu", "emu:gfx1152"].map(|name| Device::open(name).unwrap()) {
            let (model, mut output) = (compile(&device, body), resident(&device, &x));
            model.run_into([Input::output(0), Input::from(&x), Input::from(&at)], [&mut output]).unwrap();
            assert_eq!(output.to_tensor().unwrap(), expected[0], "{body} on {device}");
        }
    }
}

#[test]
fn rows_are_normalised_in_place() {
    let cases = [
        ("layer_norm(x, gain, gain)", true),
        ("softmax(x + other)", true),
        ("x - mean(x, 0)", true),
        ("x - 0.5 * other * sqrt(sum(x * x) / sum(other * other))", true),
        ("softmax(x + flip(x, 1))", false),
    ];
    for device in ["cpu", "emu:gfx1152"].map(|name| Device::open(name).unwrap()) {
        for (body, is_in_place) in cases {
            let source = format!("pub fn f(x: f32[m, n], other: f32[m, n], gain: f32[n]) {{ {body} }}");
            let model = device.compile(&Graph::parse(&source, None).unwrap()).unwrap();
            // Rows that are held, streamed, and split among workgroups.
            for [m, n] in [[37, 5], [9, 1001], [1, 70_001]] {
                let tensor = |shape: &[usize], period: usize| {
                    let elements =
                        (0..shape.iter().product()).map(|at: usize| (at * at % period) as f32 / 16.0);
                    Tensor::new(shape, &Vec::from_iter(elements)).unwrap()
                };
                let (x, other, gain) = (tensor(&[m, n], 101), tensor(&[m, n], 13), tensor(&[n], 7));
                let (expected, mut state) =
                    (model.run([&x, &other, &gain]).unwrap(), DeviceTensor::new(&device, &x).unwrap());
                model
                    .run_into([Input::output(0), Input::from(&other), Input::from(&gain)], [&mut state])
                    .unwrap();
                assert_eq!(state.to_tensor().unwrap(), expected[0], "{body} on {device} at {m} by {n}");
                assert_eq!(was_in_place(&model), is_in_place, "{body} on {device} at {m} by {n}");
            }
        }
    }
}

#[test]
fn a_step_beside_a_sum_of_its_input_is_in_place() {
    let (x, other) = (Vec::from_iter(0..70_003), vec![3; 70_003]);
    for device in ["cpu", "emu:gfx1152"].map(|name| Device::open(name).unwrap()) {
        let model = compile(&device, "(x - other, sum(x & other, 0, keepdims = true))");
        let expected = model.run([&x[..], &other, &[0]]).unwrap();
        let mut state = [resident(&device, &x), resident(&device, &[0])];
        model.run_into([Input::output(0), Input::from(&other), Input::from(&[0])], &mut state).unwrap();
        assert!(
            state.map(|tensor| tensor.to_tensor().unwrap()) == expected[..] && was_in_place(&model),
            "{device}"
        );
    }
}

#[test]
fn an_input_is_overwritten_only_once_every_index_is_known_to_be_good() {
    let (x, good, bad) = (Vec::from_iter(0..70_003), [2, 5], [2, 70_003]);
    for device in ["cpu", "emu:gfx1152", "emu:gfx1032"].map(|name| Device::open(name).unwrap()) {
        let model = compile(&device, "x + scatter_add(other, at, 1)");
        let (mut on_device, mut on_host, mut expected) = (resident(&device, &x), x.clone(), x.clone());
        // The later runs are replayed.
        for at in [good, bad, good, good, good, bad, good] {
            let inputs = || [Input::output(0), Input::from(&x), Input::from(&at)];
            let outcomes =
                [model.run_into(inputs(), [&mut on_host[..]]), model.run_into(inputs(), [&mut on_device])];
            assert_eq!(outcomes.map(|outcome| outcome.is_ok()), [at == good; 2], "{device}");
            if at == good {
                for (sum, &element) in expected.iter_mut().zip(&x) {
                    *sum += element + i32::from(good.contains(&element));
                }
            }
            assert!(
                elements(&on_device) == expected && on_host == expected && was_in_place(&model),
                "{device}"
            );
        }
    }
}
