//! Operators on data for which a step in too narrow a type, or another rounding than ONNX's, would show.
//! Each result is worked out by hand, and must come out bit for bit on the reference, the CPU and two emulated chips.

use wavefuse::{Device, Graph, Tensor};
use wavefuse_onnx::proto::{self, Message};

use crate::{Sandbox, graph, model, tensor};

const DEVICES: [&str; 4] = ["reference", "cpu", "emu:gfx942", "emu:gfx1152"];

/// Each input is `name := tensor`, as an initializer is in `lines`. They give `y`.
#[track_caller]
fn assert_gives(opset: i64, inputs: &[&str], lines: &str, expected: &str) {
    assert_model_gives(|graph| model(opset, graph), inputs, lines, expected);
}

#[track_caller]
fn assert_model_gives(
    wrap: impl Fn(proto::Graph) -> proto::Model,
    inputs: &[&str],
    lines: &str,
    expected: &str,
) {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.split_once(" := ").unwrap()));
    let declared = inputs.iter().map(|(name, text)| format!("{name}:{} ", text.split(' ').next().unwrap()));
    let sandbox = Sandbox::new();
    sandbox.write("model.onnx", wrap(graph(&String::from_iter(declared), lines, "y")).encode_to_vec());
    let graph = Graph::open(sandbox.0.path().join("model.onnx"), None).unwrap();
    let tensors = Vec::from_iter(inputs.iter().map(|(_, text)| tensor(text)));
    let shown = |tensor: &Tensor| {
        let elements = Vec::from_iter((0..tensor.len()).map(|at| tensor.get(at).to_string()));
        format!("{:?} {}", tensor.view(), elements.join(" "))
    };
    for device in DEVICES {
        let found = Device::open(device).unwrap().compile(&graph).unwrap().run(&tensors).unwrap();
        assert_eq!(shown(&found[0]), shown(&tensor(expected)), "{lines} on {device}");
    }
}

#[test]
fn gemm_rounds_only_its_result() {
    let [a, b] = ["a := f16[1,2] 256 256", "b := f16[2,2] 256 128 256 128"];
    assert_gives(21, &[a, b], "y = Gemm a b alpha=0.125", "f16[1,2] 16384 8192");
    assert_gives(21, &[a, b, "c := f16[2] -60000 -65504"], "y = Gemm a b c", "f16[1,2] inf 32");
    assert_gives(21, &[a, b, "c := f16[2] -65504 -32000"], "y = Gemm a b c beta=2.0", "f16[1,2] 64 1536");
    // This alpha is 2^-30, which is 0 in f16.
    assert_gives(
        21,
        &[a, b],
        "y = Gemm a b alpha=9.313225746154785e-10",
        "f16[1,2] 0.0001220703125 0.00006103515625",
    );
    assert_gives(29, &["a := f16[2] 256 256", b], "y = Gemm a b alpha=0.125", "f16[2] 16384 8192");
    let grouped = ["a := bf16[1,2] 256 1", "b := bf16[1,2,1] 1 1", "c := bf16[1,1] -256"];
    assert_gives(29, &grouped, "group := i64[1,1] 0; y = GroupedMatMul a b group c", "bf16[1,1,1] 1");
}

#[test]
fn gemm_scales_integers_by_any_factor() {
    let operands = ["a := u32[1,1] 7", "b := u32[1,1] 6", "c := u32[1] 2"];
    assert_gives(21, &operands, "y = Gemm a b c beta=-1.0", "u32[1,1] 40");
    assert_gives(21, &["a := i32[1,1] 60000"], "y = Gemm a a alpha=0.25", "i32[1,1] 900000000");
}

#[test]
fn einsum_holds_partial_results_wide() {
    let chain = ["a := f16[1,2] 512 512", "b := f16[2,1] 512 512", "c := f16[1] 0.0009765625"];
    for operands in ["equation=ij,jk,k->i a b c", "equation=k,jk,ij->i c b a", "equation=jk,ij,k->i b a c"] {
        assert_gives(21, &chain, &format!("y = Einsum {operands}"), "f16[1] 512");
    }
    let [large, small] = ["a := f16[2] 49152 49152", "b := f16[2] 0.0001220703125 0.0001220703125"];
    assert_gives(21, &[large, small], "y = Einsum a b equation=i,j->j", "f16[2] 12 12");
    assert_gives(
        21,
        &[large, small],
        "y = Einsum b b a equation=i,i,i->i",
        "f16[2] 0.000732421875 0.000732421875",
    );
}

#[test]
fn operators_of_several_steps_round_once() {
    assert_gives(
        21,
        &["a := f16[2] 60000 2048", "b := f16[2] 60000 1", "c := f16[2] -60000 1"],
        "y = Sum a b c",
        "f16[2] 60000 2050",
    );
    assert_gives(
        21,
        &["x := f16[1,1,4] 60000 60000 60000 60000"],
        "y = AveragePool x kernel_shape=[3]",
        "f16[1,1,2] 60000 60000",
    );
    // -8.203125 / (1 + exp(1.702 * 8.203125)) is -118.93 times the least f16.
    assert_gives(24, &["x := f16[1] -8.203125"], "y = Swish x alpha=1.702", "f16[1] -0.0000070929527");
    let causal = ["x := f16[1,1,1] -300", "w := f16[1,1,1] 300"];
    assert_gives(27, &causal, "y = CausalConvWithState x w activation=silu", "f16[1,1,1] -0.0");
    let deformed = [
        "x := f16[1,1,1,1] 60000",
        "w := f16[1,1,1,1] 0.25",
        "by := f16[1,2,1,1] 0 0",
        "mask := f16[1,1,1,1] 2",
    ];
    assert_gives(22, &deformed, "y = DeformConv x w by _ mask", "f16[1,1,1,1] 30000");
}

#[test]
fn a_mean_by_gemm_is_taken_in_its_written_order() {
    let inputs = ["x := f16[2,2] 40960 40960 40960 40960", "mask := f16[1,2] 1 1"];
    let lines = "w := f16[2,4] 0.25 0.25 0.25 0.25 0.25 0.25 0.25 0.25; h = MatMul x w; y = MatMul mask h";
    assert_gives(21, &inputs, lines, "f16[1,4] 40960 40960 40960 40960");
}

#[test]
fn norms_keep_their_powers_in_range() {
    for (dtype, exponents) in
        [("bf16", [100, -100]), ("f32", [120, -149]), ("f64", [1000, -1000]), ("f16", [10, -24])]
    {
        // The rows are a large and a small power of two times [5, 12], and [5, 12] itself.
        let units = [exponents[0], exponents[1], 0].map(|exponent| 2_f64.powi(exponent));
        let x = format!(
            "x := {dtype}[1,3,2] {}",
            units.map(|unit| format!("{:e} {:e}", 5.0 * unit, -12.0 * unit)).join(" ")
        );
        let norms = format!("{dtype}[1,3,1] {}", units.map(|unit| format!("{:e}", 13.0 * unit)).join(" "));
        for lines in ["y = ReduceL2 x axes=[2]", "y = GlobalLpPool x", "y = LpPool x kernel_shape=[2]"] {
            assert_gives(17, &[&x], lines, &norms);
        }
    }
    assert_gives(
        21,
        &["x := f32[1,1,4] 200 0 0 1e-30"],
        "y = LpPool x kernel_shape=[2] p=20",
        "f32[1,1,3] 200 0 1e-30",
    );
    assert_gives(17, &["x := i32[2] 50000 120000"], "y = ReduceL2 x", "i32[1] 130000");
}

#[test]
fn divisions_stay_divisions() {
    // In f32, 41 times the reciprocal of 41 is below 1.
    let row = ["x := f32[1,2] 41 -41", "w := f32[2] 1 1"];
    assert_gives(23, &row, "y = RMSNormalization x w epsilon=0.0", "f32[1,2] 1 -1");
    let lines = "zero := f32[2] 0 0; variance := f32[2] 1681 1681; y = BatchNormalization x w zero zero variance epsilon=0.0";
    assert_gives(15, &row, lines, "f32[1,2] 1 -1");
    let lines =
        "k := f32[1,1,3] 1 1 1; n := f32[] 123; sums = Conv x k; mean = Div sums n; y = Cast mean to=2";
    assert_gives(21, &["x := f32[1,1,4] 41 41 41 164"], lines, "u8[1,1,2] 1 2");
}

#[test]
fn a_plain_area_keeps_its_value_when_it_is_resized() {
    let (white, expected) =
        (format!("x := f32[1,7]{}", " 255".repeat(7)), format!("f32[1,21]{}", " 255".repeat(21)));
    for filter in ["mode=linear", "mode=cubic", "mode=cubic antialias=1 exclude_outside=1"] {
        assert_gives(
            19,
            &[&white],
            &format!("size := i64[2] 1 21; y = Resize x _ _ size {filter}"),
            &expected,
        );
    }
    let lines = "size := i64[2] 2 1; y = Resize x _ _ size mode=linear";
    assert_gives(19, &["x := f32[2,2] 3e38 -3e38 -inf -inf"], lines, "f32[2,1] 0 -inf");
}

#[test]
fn equal_elements_are_normalised_to_zero() {
    // Three times each of these rounds, and a third of that is not the element again.
    for (dtype, element) in [("f32", "1000.1"), ("f64", "0.1")] {
        let (x, zeros) = (
            format!("x := {dtype}[1,1,3]{}", format!(" {element}").repeat(3)),
            format!("{dtype}[1,1,3] 0 0 0"),
        );
        for node in [
            "y = MeanVarianceNormalization x axes=[2]",
            "y = InstanceNormalization x one zero",
            "y mean variance = BatchNormalization x one zero zero one training_mode=1",
        ] {
            assert_gives(15, &[&x], &format!("one := {dtype}[1] 1; zero := {dtype}[1] 0; {node}"), &zeros);
        }
    }
}

#[test]
fn statistics_and_scales_in_f64_are_not_narrowed() {
    let lines = "one := f32[1] 1; zero := f32[1] 0; mean := f64[1] 16777216.5; variance := f64[1] 1
        y = BatchNormalization x one zero mean variance epsilon=0.0";
    assert_gives(15, &["x := f32[1,1] 16777216"], lines, "f32[1,1] -0.5");
    assert_gives(
        23,
        &["x := f32[1] 3", "w := f64[1] 0.1"],
        "y = RMSNormalization x w epsilon=0.0",
        "f64[1] 0.1",
    );
    assert_gives(21, &["x := f64[1] -1"], "y = LeakyRelu x", "f64[1] -0.009999999776482582");
}

#[test]
fn ties_go_to_the_even_level() {
    // The quotients are 0.5, 1.5, 2.5, 3.5 and 6.5.
    let (scales, levels) = ("one := f32[] 1; s := f32[] 14; z := u8[] 0; odd := u8[] 5", "5 7 7 9 11");
    let matrices = ["a := u8[5,1] 1 3 5 7 13", "b := u8[1,1] 7"];
    let lines = format!("{scales}; y = QLinearMatMul a one z b one z s odd");
    assert_gives(21, &matrices, &lines, &format!("u8[5,1] {levels}"));
    let lines = format!("{scales}; y = QLinearConv a one z b one z s odd");
    assert_gives(
        21,
        &["a := u8[1,1,5] 1 3 5 7 13", "b := u8[1,1,1] 7"],
        &lines,
        &format!("u8[1,1,5] {levels}"),
    );
    let lines = format!(
        "{scales}; b := u8[1,1] 7; left = DequantizeLinear a one; right = DequantizeLinear b one
        x = MatMul left right; y = QuantizeLinear x s odd"
    );
    assert_gives(21, &matrices[..1], &lines, &format!("u8[5,1] {levels}"));
    assert_gives(
        21,
        &["x := f32[4] 7 21 91 3570"],
        "y scale zero = DynamicQuantizeLinear x",
        "u8[4] 0 2 6 255",
    );
}

#[test]
fn scales_in_halves_are_worked_in_f32() {
    // The product of the operands' scales, 2^-26, is 0 in f16.
    let lines = "s := f16[] 0.0001220703125; z := u8[] 0; y = QLinearMatMul a s z a s z s z";
    assert_gives(21, &["a := u8[1,1] 200"], lines, "u8[1,1] 5");
    let lines = "s := f16[] 3; z := i16[] 0; y = QuantizeLinear x s z";
    assert_gives(21, &["x := f16[1] 20000"], lines, "i16[1] 6667");
    assert_gives(23, &["x := f16[1] 20000"], lines, "i16[1] 6668");
}

#[test]
fn shrink_meets_its_attributes_unrounded() {
    assert_gives(
        21,
        &["x := i8[6] -128 -3 -2 2 3 127"],
        "y = Shrink x lambd=2.5 bias=1.5",
        "i8[6] -126 -1 0 0 1 125",
    );
    assert_gives(21, &["x := i32[2] -1 1"], "y = Shrink x bias=3.25", "i32[2] 2 -2");
    assert_gives(21, &["x := u8[2] 0 9"], "y = Shrink x lambd=-0.5 bias=2.0", "u8[2] 2 7");
    assert_gives(21, &["x := i64[1] 9007199254740995"], "y = Shrink x bias=1.5", "i64[1] 9007199254740993");
    assert_gives(21, &["x := f16[1] 2050"], "y = Shrink x lambd=2049.5 bias=2049.25", "f16[1] 0.75");
}

#[test]
fn the_mean_of_integers_is_exact() {
    let x = "x := i64[5,2] 9223372036854775807 9223372036854775805 9007199254740993 9007199254740993 -3 0 4 -1 -4 1";
    assert_gives(
        17,
        &[x],
        "y = ReduceMean x axes=[1] keepdims=0",
        "i64[5] 9223372036854775806 9007199254740993 -1 1 -1",
    );
    assert_gives(
        17,
        &["x := u32[3] 4294967295 4294967295 4294967294"],
        "y = ReduceMean x",
        "u32[1] 4294967294",
    );
}

#[test]
fn an_integer_exponent_keeps_its_parity() {
    let lines = "y = Pow x n";
    assert_gives(
        21,
        &["x := f32[] -1", "n := i32[3] 16777217 16777218 -2147483647"],
        lines,
        "f32[3] -1 1 -1",
    );
    assert_gives(21, &["x := f64[2] -1 -0.5", "n := i64[] 9007199254740993"], lines, "f64[2] -1 -0.0");
    assert_gives(21, &["x := f16[] -1", "n := u16[2] 2049 2050"], lines, "f16[2] -1 1");
    assert_gives(21, &["x := f32[1] -1"], "n := i64[] 33554433; y = Pow x n", "f32[1] -1");
    assert_gives(21, &["x := i64[1] 3", "n := u8[] 39"], lines, "i64[1] 4052555153018976267");
}

#[test]
fn a_constant_power_is_as_accurate_as_any() {
    for (power, expected) in [(-2, "0.01"), (-5, "1e-5"), (-8, "1e-8"), (7, "1e7")] {
        assert_gives(
            21,
            &["x := f32[1] 10"],
            &format!("n := i64[] {power}; y = Pow x n"),
            &format!("f32[1] {expected}"),
        );
    }
}

#[test]
fn a_grid_reflects_exactly_from_far_outside() {
    // Less a multiple of 4, the positions are 0.25, 0 and -1.5.
    let inputs = ["x := f32[1,1,1,4] 8 16 32 64", "grid := f32[1,1,3,2] 4000000.25 0 3e30 0 -8000001.5 0"];
    assert_gives(21, &inputs, "y = GridSample x grid padding_mode=reflection", "f32[1,1,1,3] 32 24 12");
    let inputs = ["x := i64[1,1,1,2] 9007199254740993 -7", "grid := f32[1,1,3,2] -0.5 0 0.5 0 9 0"];
    assert_gives(21, &inputs, "y = GridSample x grid mode=nearest", "i64[1,1,1,3] 9007199254740993 -7 0");
}

#[test]
fn the_highest_import_of_a_domain_counts() {
    // Before opset 13, a softmax takes all axes from the second on.
    for imports in
        [[("", 11), ("", 13)], [("", 13), ("", 11)], [("", 11), ("ai.onnx", 13)], [("ai.onnx", 11), ("", 13)]]
    {
        let opsets = imports.map(|(domain, version)| proto::OperatorSet { domain: domain.into(), version });
        let wrap = |graph| proto::Model { opset_import: opsets.to_vec(), ..model(13, graph) };
        assert_model_gives(wrap, &["x := f32[1,2,1] 0 0"], "y = Softmax x", "f32[1,2,1] 1 1");
    }
}
