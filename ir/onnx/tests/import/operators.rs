//! What differs between versions, and cases that ONNX's own tests leave out.

use wavefuse_onnx::proto;

use crate::support::*;

#[test]
fn each_opset_keeps_its_meaning() {
    let zeros = "f32[1,2,2] 0 0 0 0";
    for (opset, lines, input, output) in [
        (9, "y = Softmax x", zeros, "f32[1,2,2] 0.25 0.25 0.25 0.25"),
        (13, "y = Softmax x", zeros, "f32[1,2,2] 0.5 0.5 0.5 0.5"),
        (11, "y = Hardmax x", "f32[1,2,2]", "f32[1,2,2] 0 0 0 1"),
        (9, "y = Clip x min=0.5 max=2.5", "f32[1,2,2]", "f32[1,2,2] 0.5 1 2 2.5"),
        (9, "y = Clip x", "f32[1,2,2] -inf inf", "f32[1,2,2] -3.4028235e38 3.4028235e38 2 3"),
        (13, "y = Clip x", "f32[1,2,2] -inf inf", "f32[1,2,2] -inf inf 2 3"),
        (9, "y = Slice x starts=[1] ends=[9] axes=[2]", "f32[1,2,2]", "f32[1,2,1] 1 3"),
        (11, "z y = Split x axis=-1 split=[0,2]", "f32[1,2,2]", "f32[1,2,2]"),
        (11, "y = Squeeze x axes=[-3]", "f32[1,2,2]", "f32[2,2]"),
        (12, "y = ReduceSum x axes=[1] keepdims=0", "f32[1,2,2]", "f32[1,2] 2 4"),
        (17, "y = ReduceMean x axes=[1,2]", "f32[1,2,2]", "f32[1,1,1] 1.5"),
        (18, "y = ReduceSumSquare x noop_with_empty_axes=1", "f32[1,2,2]", "f32[1,2,2] 0 1 4 9"),
        (9, "z y = Dropout x", zeros, "f32[1,2,2] 1 1 1 1"),
    ] {
        assert_gives(&import(opset, graph("x:f32[n,2,2]", lines, "y")), &[input], &[output]);
    }
}

#[test]
fn each_index_of_a_tuple_is_held_to_its_own_axis() {
    let graph = import(13, graph("x:f32[n,3] at:i64[k,2]", "y = GatherND x at", "y"));
    assert_gives(&graph, &["f32[2,3]", "i64[2,2] -1 -3 0 -1"], &["f32[2] 3 2"]);
    assert_fails(run(&graph, &["f32[2,3]", "i64[1,2] 0 3"]), "out of range");
    assert_fails(run(&graph, &["f32[2,3]", "i64[1,2] 1 -4"]), "out of range");
}

#[test]
fn element_indices_may_cover_a_part_of_the_data() {
    let lines = "picked = GatherElements x at axis=1; y = ScatterElements x at picked axis=1 reduction=add";
    let graph = import(16, graph("x:f32[2,3] at:i32[1,2]", lines, "picked y"));
    assert_gives(&graph, &["f32[2,3]", "i32[1,2] -1 2"], &["f32[1,2] 2 2", "f32[2,3] 0 1 6 3 4 5"]);
}

#[test]
fn weights_of_four_bits_are_dequantized_by_blocks() {
    let holding = |data_type, lines| {
        let mut graph = graph("", lines, "y");
        graph.initializer.push(proto::Tensor {
            data_type,
            dims: vec![1, 5],
            ..stored("w", "u8[3] 33 143 7")
        });
        import_for(&model(21, graph), &[])
    };
    let lines = "scale := f32[1,2] 1 10; y = DequantizeLinear w scale block_size=3";
    assert_gives(&holding(21, lines).unwrap(), &[], &["f32[1,5] 1 2 15 80 70"]);
    assert_gives(&holding(22, lines).unwrap(), &[], &["f32[1,5] 1 2 -1 -80 70"]);
    assert_fails(holding(22, "y = Add w w"), "less than 8 bits");
}

#[test]
fn a_dilated_average_may_count_its_padding_unless_a_window_hangs_over() {
    let lines = "y = AveragePool x kernel_shape=[2] dilations=[2] strides=[2] pads=[2,0] ceil_mode=1 count_include_pad=1";
    assert_gives(&import(19, graph("x:f32[1,1,3]", lines, "y")), &["f32[1,1,3] 2 9 4"], &["f32[1,1,2] 1 3"]);
    assert_fails(import_for(&model(19, graph("x:f32[1,1,4]", lines, "y")), &[]), "no agreed meaning");
}

#[test]
fn a_window_that_may_hang_over_may_be_longer_than_its_axis() {
    for extent in ["2", "n"] {
        let lines = "y = MaxPool x kernel_shape=[3] strides=[2] ceil_mode=1";
        let graph = import(17, graph(&format!("x:f32[1,1,{extent}]"), lines, "y"));
        assert_gives(&graph, &["f32[1,1,2]"], &["f32[1,1,1] 1"]);
    }
}

#[test]
fn a_scale_stands_for_the_simplest_fraction_that_rounds_to_it() {
    let resized = |scale: f64| {
        let lines = format!(
            "s := f32[1] {scale}; y = Resize x _ s coordinate_transformation_mode=asymmetric nearest_mode=floor"
        );
        import_for(&model(13, graph("x:i64[n]", &lines, "y")), &[])
    };
    for (up, down) in [(1, 3), (1, 10), (6, 5), (7, 10), (5, 3), (1, 7), (2, 1), (1025, 2048)] {
        let found = run(&resized(up as f64 / down as f64).unwrap(), &["i64[210]"]).unwrap();
        let expected = Vec::from_iter((0..210 * up / down).map(|at| at * down / up));
        assert_eq!(found[0].as_slice::<i64>().unwrap(), expected, "{up} / {down}");
    }
    for scale in [0.0, -0.5, 1e-30, 1e30, f64::INFINITY, f64::NAN] {
        assert_fails(resized(scale), "a scale cannot be");
    }
}

#[test]
fn a_real_signal_may_lack_the_axis_of_its_parts() {
    let spectra = |signal: &str| {
        let lines = "step := i64[] 2; length := i64[] 4; y = STFT x step _ length";
        run(&import(17, graph(&format!("x:{signal}"), lines, "y")), &[signal]).unwrap()
    };
    assert_eq!(spectra("f32[2,8]"), spectra("f32[2,8,1]"));
}

#[test]
fn a_long_row_of_halves_does_not_overflow_its_softmax() {
    let lines =
        "zero := f16[] 0; length := i64[1] 131072; x = Expand zero length; p = Softmax x; y = ReduceMax p";
    assert_gives(&import(13, graph("", lines, "y")), &[], &["f16[1] 0.00000762939453125"]);
}

#[test]
fn a_division_by_a_root_is_imported_as_it_is_written() {
    let lines = "x := f32[2] 41 82; v := f32[1] 1681; root = Sqrt v; unit = Div x root; y = Floor unit";
    assert_gives(&import(18, graph("", lines, "y")), &[], &["f32[2] 1 2"]);
    let imported =
        import(18, graph("x:f32[rows,8] v:f32[rows,1]", "root = Sqrt v; y = Div x root", "y")).to_string();
    assert!(imported.contains("= div ") && !imported.contains("rsqrt"), "{imported}");
}

#[test]
fn the_manual_lists_the_operators() {
    let manual = include_str!("../../../../docs/onnx.md");
    let table = manual.split("\n## ").find(|section| section.starts_with("Operators")).unwrap();
    let rows = table.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").nth(1)).skip(1);
    let mut listed = Vec::from_iter(rows.flat_map(|row| row.trim_end_matches(" |").split(", ")));
    listed.sort();
    assert_eq!(listed, Vec::from_iter(wavefuse_onnx::operator_names()));
}
