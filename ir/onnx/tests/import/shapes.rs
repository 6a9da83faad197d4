//! Symbolic dimensions, arithmetic on shapes, and inputs that decide a shape.

use wavefuse_ir::{Graph, Op};

use crate::support::*;

fn output_type(graph: &Graph) -> String {
    graph.signature().outputs[0].ty.to_string()
}

#[test]
fn arithmetic_on_shapes_leaves_only_a_view() {
    let lines = "zero := i64[] 0; axes := i64[1] 0; rest := i64[3] 0 -1 2; minus := i64[] -1; one := i64[] 1
        shape = Shape x; batch = Gather shape zero; first = Unsqueeze batch axes
        target = Concat first rest axis=0; is_free = Equal target minus; kept = Where is_free minus target
        y = Reshape x kept";
    let graph = import(13, graph("x:f32[batch,length,6]", lines, "y"));
    assert_eq!(output_type(&graph), "f32[batch, length, 3, 2]");
    assert!(graph.nodes().all(|(_, node)| matches!(node.op, Op::Input(_) | Op::View { .. })));
    assert_gives(&graph, &["f32[2,3,6]"], &["f32[2,3,3,2]"]);
}

#[test]
fn a_size_that_turns_out_to_be_zero_copies_an_extent() {
    let lines = "rest := i64[1] -1; width = Shape x start=1; target = Concat width rest axis=0
        y = Reshape x target";
    let model = model(15, graph("x:f32[a,b]", lines, "y"));
    let general = import_for(&model, &[]).unwrap();
    assert_gives(&general, &["f32[3,2]"], &["f32[2,3]"]);
    assert_fails(run(&general, &["f32[3,0]"]), "needs b not to be 0");
    assert_gives(&import_for(&model, &[("x", "f32[3,0]")]).unwrap(), &["f32[3,0]"], &["f32[3,0]"]);
}

#[test]
fn a_range_and_a_fill_follow_a_length() {
    let lines = "one := i64[] 1; two := i64[] 2; length = Size x; shape = Shape x
        odd = Range one length two; zeros = ConstantOfShape shape; wide = Expand two shape";
    let graph = import(13, graph("x:f32[n]", lines, "odd zeros wide"));
    assert_gives(&graph, &["f32[4]"], &["i64[2] 1 3", "f32[4] 0 0 0 0", "i64[4] 2 2 2 2"]);
    assert_gives(&graph, &["f32[0]"], &["i64[0]", "f32[0]", "i64[0]"]);
}

#[test]
fn sizes_may_pass_through_floats() {
    let lines = "half := f32[] 0.5; three := f32[] 3; shape = Shape x; size = Cast shape to=1
        scaled = Mul size half; low = Floor scaled; third = Div size three; high = Ceil third
        both = Concat low high axis=0; whole = Cast both to=7; y = ConstantOfShape whole";
    let graph = import(13, graph("x:f32[n]", lines, "y"));
    for n in 0..8 {
        assert_eq!(run(&graph, &[&format!("f32[{n}]")]).unwrap()[0].shape(), [n / 2, usize::div_ceil(n, 3)]);
    }
}

#[test]
fn rounded_quotients_of_sizes_give_the_same_for_symbols_as_for_numbers() {
    let imported = |extent: &str, lines: &str, last: &str| {
        let lines = format!(
            "k := f32[] 41; two := f32[] 2; forty := f32[] 40; axes := i64[1] 0; size = Size x
            n = Cast size to=1; q = Div n k; {lines}; low = Floor p; whole = Cast low to=7; {last}"
        );
        import(13, graph(&format!("x:f32[{extent}]"), &lines, "y"))
    };
    let (value, shape) = ("y = Identity whole", "shape = Unsqueeze whole axes; y = ConstantOfShape shape");
    assert_gives(&imported("n", "p = Mul q k", value), &["f32[1]"], &["i64[] 0"]);
    for (lines, last) in [
        ("p = Mul q k", value),
        ("m = Mul q n; p = Mul m k", value),
        ("m = Mul n forty; r = Div m k; s = Sub n q; t = Equal s r; p = Cast t to=1", value),
        ("m = Mul n k; s = Add m two; r = Div s k; t = Sub r n; p = Mul t k", value),
        // These never miss a whole number, and so may still decide a shape.
        ("p = Add q two", shape),
        ("p = Mul q two", shape),
        ("p = Div q two", shape),
        ("m = Ceil q; p = Mul m k", shape),
    ] {
        let general = imported("n", lines, last);
        for n in 0..90 {
            let (input, fixed) = (format!("f32[{n}]"), imported(&n.to_string(), lines, last));
            assert_eq!(run(&general, &[&input]), run(&fixed, &[&input]), "{lines} at {n}");
        }
    }
}

#[test]
fn integer_division_of_sizes_is_cut_towards_zero() {
    let lines = "five := i64[] 5; two := i64[] 2; n = Size x; less = Sub n five
        quotient = Div less two; modulus = Mod less two; remainder = Mod less two fmod=1";
    let graph = import(13, graph("x:f32[n]", lines, "quotient modulus remainder"));
    assert_gives(&graph, &["f32[2]"], &["i64[] -1", "i64[] 1", "i64[] -1"]);
    assert_gives(&graph, &["f32[8]"], &["i64[] 1", "i64[] 1", "i64[] 1"]);
}

#[test]
fn arithmetic_on_sizes_that_wraps_or_divides_by_zero_gives_no_wrong_number() {
    let imported = |lines: &str| import(13, graph("x:f32[n]", &format!("n = Size x; {lines}"), "y"));
    let hashed = imported("k := i64[] 4611686018427387905; m := i64[] 7; p = Mul n k; y = Mod p m");
    assert_gives(&hashed, &["f32[4]"], &["i64[] 4"]);

    let narrow = imported("k := i32[] 1000000000; c = Cast n to=6; p = Mul c k; y = Div p k");
    assert_gives(&narrow, &["f32[2]"], &["i32[] 2"]);
    assert_fails(run(&narrow, &["f32[3]"]), "must fit in i32");

    let quotient = imported("y = Div n n");
    assert_gives(&quotient, &["f32[3]"], &["i64[] 1"]);
    assert_fails(run(&quotient, &["f32[0]"]), "its divisor n to be 1 or more");
}

#[test]
fn a_range_may_take_a_step_of_any_size() {
    let lines = "a := i64[] 2; b := i64[] 5; step := i64[] 9223372036854775807; y = Range a b step";
    assert_gives(&import(13, graph("", lines, "y")), &[], &["i64[1] 2"]);
}

#[test]
fn slices_clamp_alike_on_fixed_and_symbolic_axes() {
    let bounds = [i64::MIN, -4, -1, 0, 1, 3, i32::MAX.into(), i64::MAX];
    let cases = bounds.iter().flat_map(|&start| bounds.map(|end| (start, end)));
    for ((start, end), step) in cases.flat_map(|bounds| [1, 2, -1, -3, i64::MIN].map(|step| (bounds, step))) {
        let lines =
            format!("s := i64[1] {start}; e := i64[1] {end}; k := i64[1] {step}; y = Slice x s e _ k");
        let symbolic = import(13, graph("x:i64[n]", &lines, "y"));
        for n in [0, 1, 2, 5] {
            let absolute = |bound: i64| if bound < 0 { bound + n } else { bound };
            let positions: Vec<i64> = match step > 0 {
                true => (absolute(start).max(0)..absolute(end).min(n)).collect(),
                false => (absolute(end).clamp(-1, n) + 1..=absolute(start).max(0).min(n - 1)).rev().collect(),
            };
            let expected = Vec::from_iter(positions.into_iter().step_by(step.unsigned_abs() as usize));
            let input = format!("i64[{n}]");
            for graph in [&symbolic, &import(13, graph(&format!("x:{input}"), &lines, "y"))] {
                let found = run(graph, &[&input]).unwrap();
                assert_eq!(found[0].as_slice::<i64>().unwrap(), expected, "{start}:{end}:{step} of {n}");
            }
        }
    }
}

#[test]
fn a_table_that_is_cut_to_the_length_limits_it() {
    let lines = "table := f32[4] 10 20 30 40; zero := i64[1] 0; length = Shape x
        positions = Slice table zero length; y = Add x positions";
    let graph = import(13, graph("x:f32[n]", lines, "y"));
    assert_gives(&graph, &["f32[3]"], &["f32[3] 10 21 32"]);
    assert_fails(run(&graph, &["f32[5]"]), "but here n = 5");
}

#[test]
fn the_last_position_broadcasts() {
    let lines =
        "last := i64[1] -1; end := i64[1] 9223372036854775807; tail = Slice x last end; y = Sub x tail";
    assert_gives(&import(13, graph("x:f32[n]", lines, "y")), &["f32[3]"], &["f32[3] -2 -1 0"]);
}

#[test]
fn dimensions_with_any_name_or_none_become_symbols() {
    let model = model(13, graph("a:f32[?,past+\"1\"] b:f32[-1,past+\"1\"] a_0:f32[a_0]", "y = Add a b", "y"));
    let graph = import_for(&model, &[]).unwrap();
    assert_eq!(graph.signature().inputs[0].ty.to_string(), r#"f32[a_0_, "past+\"1\""]"#);
    assert_gives(&graph, &["f32[2,1]", "f32[2,1]", "f32[7]"], &["f32[2,1] 0 2"]);
    assert_fails(run(&graph, &["f32[2,1]", "f32[1,1]", "f32[7]"]), "Add node `/y` needs");

    let sized = import_for(&model, &[("a", "f32[2,1]"), ("b", "f32[1,1]")]).unwrap();
    assert_gives(&sized, &["f32[2,1]", "f32[1,1] 5", "f32[7]"], &["f32[2,1] 5 6"]);
}

#[test]
fn the_word_for_no_name_ties_no_dimensions_together() {
    let mut graph = graph("x:f32[None,None,a,a]", "y = Identity x", "y");
    let ty = graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap();
    ty.shape.as_mut().unwrap().dim[2..].iter_mut().for_each(|dimension| dimension.dim_param = "-1".into());
    assert_eq!(output_type(&import(13, graph)), "f32[x_0, x_1, x_2, x_3]");
}

#[test]
fn a_name_that_the_tensors_contradict_is_dropped_if_the_nodes_allow_it() {
    let imported = |lines: &str, ids: &str| {
        let model = model(13, graph("ids:f32[batch,length] mask:f32[batch,length]", lines, "y"));
        import_for(&model, &[("ids", ids), ("mask", "f32[1,3]")]).unwrap()
    };
    let joined = "y = Concat ids mask axis=1";
    assert_eq!(imported(joined, "f32[1,3]").signature().inputs[1].ty.to_string(), "f32[batch, length]");
    let apart = imported(joined, "f32[1,2]");
    assert_eq!(apart.signature().inputs[1].ty.to_string(), "f32[batch, mask_1]");
    assert_gives(&apart, &["f32[1,1]", "f32[1,2]"], &["f32[1,3] 0 0 1"]);

    let sum = |ids| run(&imported("y = Add ids mask", ids), &[ids, "f32[1,3]"]);
    assert_eq!(sum("f32[1,1] 5").unwrap(), [tensor("f32[1,3] 5 6 7")]);
    assert_fails(sum("f32[1,2]"), "length = 2");
}

#[test]
fn inputs_that_decide_a_shape_take_their_given_values() {
    let lines = "rows = Reshape x shape; y = ReduceSum rows axes keepdims=0";
    let model = model(13, graph("x:f32[n] shape:i64[2] axes:i64[k]", lines, "y"));
    assert_fails(import_for(&model, &[]), "depends on the values of the input `shape`");
    let given = [("x", "f32[6]"), ("shape", "i64[2] -1 2"), ("axes", "i64[1] 1")];
    let graph = import_for(&model, &given).unwrap();
    assert_gives(&graph, &["f32[4]"], &["f32[2] 1 5"]);
    assert_fails(import_for(&model, &[("shape", "i32[2] 3 2")]), "the model expects i64[2]");
}

#[test]
fn an_input_with_an_initializer_may_be_left_out() {
    let model = model(13, graph("x:f32[2] bias:f32[2]", "bias := f32[2] 10 20; y = Add x bias", "y"));
    assert_gives(&import_for(&model, &[]).unwrap(), &["f32[2]"], &["f32[2] 10 21"]);
    let graph = import_for(&model, &[("bias", "f32[2]")]).unwrap();
    assert_gives(&graph, &["f32[2]", "f32[2] 5 5"], &["f32[2] 5 6"]);
}

#[test]
fn a_size_that_f32_would_round_is_worked_out_as_written() {
    let lines =
        "size = Shape x end=1; real = Cast size to=1; factor := f32[] 1.0009765625; scaled = Mul real factor
        y = Cast scaled to=7";
    let model = model(18, graph("x:u8[n,0]", lines, "y"));
    let general = import_for(&model, &[]).unwrap();
    assert_gives(&general, &["u8[1024,0]"], &["i64[1] 1025"]);
    // The product is 17423.999, and the nearest f32 is 17424.
    assert_fails(run(&general, &["u8[17407,0]"]), "as f32 would round it");
    assert_gives(&import_for(&model, &[("x", "u8[17407,0]")]).unwrap(), &["u8[17407,0]"], &["i64[1] 17424"]);
}
