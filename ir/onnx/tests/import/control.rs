//! Functions, branches, loops and sequences.

use wavefuse_onnx::proto;

use crate::support::*;

fn function(name: &str, lines: &str) -> proto::Function {
    let (input, output) = (vec!["a".into(), "spare".into()], vec!["b".into()]);
    proto::Function {
        name: name.into(),
        input,
        output,
        node: graph("", lines, "").node,
        ..Default::default()
    }
}

#[test]
fn functions_expand_with_their_attributes_and_defaults() {
    let leaky = proto::Function {
        attribute_proto: vec![attribute("slope=0.5")],
        ..function("Leaky", "c = LeakyRelu a alpha=@slope; b = Clip c _ spare")
    };
    let lines = "top := f32[] 2; y = Leaky x; z = Leaky x top slope=0.25";
    let mut model = proto::Model { functions: vec![leaky], ..model(16, graph("x:f32[2]", lines, "y z")) };
    assert_gives(&import_for(&model, &[]).unwrap(), &["f32[2] -4 4"], &["f32[2] -2 4", "f32[2] -1 2"]);
    model.graph = Some(graph("x:f32[2]", "y = Leaky x steep=1", "y"));
    assert_fails(import_for(&model, &[]), "no attribute `steep`");
}

#[test]
fn functions_that_never_end_are_refused() {
    let functions = vec![function("Twice", "c = Twice a; b = Twice c")];
    let model = proto::Model { functions, ..model(16, graph("x:f32[2]", "y = Twice x", "y")) };
    assert_fails(import_for(&model, &[]), "recursive");
}

fn branching(inputs: &str, lines: &str, otherwise: &str) -> proto::Model {
    let outer = with_subgraph(graph(inputs, lines, "y"), "then_branch", graph("", "a = Neg x", "a"));
    model(16, with_subgraph(outer, "else_branch", graph("", otherwise, "b")))
}

#[test]
fn a_branch_is_chosen_at_import_or_selected_in_each_run() {
    let by_rank =
        "one := i64[] 1; shape = Shape x; rank = Size shape; is_vector = Equal rank one; y = If is_vector";
    let chosen = import_for(&branching("x:f32[n]", by_rank, "b = Mystery x"), &[]).unwrap();
    assert_gives(&chosen, &["f32[1] 3"], &["f32[1] -3"]);

    let alike = import_for(&branching("x:f32[n] flag:bool[]", "y = If flag", "b = Add x x"), &[]).unwrap();
    assert_gives(&alike, &["f32[1] 3", "bool[] 1"], &["f32[1] -3"]);
    assert_gives(&alike, &["f32[1] 3", "bool[] 0"], &["f32[1] 6"]);

    let guarded = branching("x:f32[n] flag:bool[] at:i64[n]", "y = If flag", "b = Gather x at");
    assert_fails(import_for(&guarded, &[]), "the input `flag`");

    let unlike = branching("x:f32[n] flag:bool[]", "y = If flag", "b = Concat x x axis=0");
    assert_fails(import_for(&unlike, &[]), "the input `flag`");
    assert_gives(&import_for(&unlike, &[("flag", "bool[] 0")]).unwrap(), &["f32[1] 3"], &["f32[2] 3 3"]);
}

#[test]
fn a_loop_is_unrolled_for_the_given_length() {
    let body = graph("i go sum", "item = Gather x i; next = Add sum item", "go next next");
    let outer = graph("x:f32[n]", "zero := f32[] 0; n = Size x; total sums = Loop n _ zero", "total sums");
    let model = model(16, with_subgraph(outer, "body", body));
    assert_fails(import_for(&model, &[]), "a fixed size for `n`");
    let graph = import_for(&model, &[("x", "f32[3]")]).unwrap();
    assert_gives(&graph, &["f32[3] 1 2 3"], &["f32[] 6", "f32[3] 1 3 6"]);
}

#[test]
fn a_loop_ends_on_its_condition_or_is_refused() {
    let looping = |limit: i64| {
        let body = graph("i go sum", "more = Less i limit; next = Add sum sum", "more next");
        let lines = format!("limit := i64[] {limit}; yes := bool[] 1; y = Loop _ yes x");
        import_for(&model(16, with_subgraph(graph("x:f32[]", &lines, "y"), "body", body)), &[])
    };
    assert_gives(&looping(2).unwrap(), &["f32[] 1"], &["f32[] 8"]);
    assert_fails(looping(i64::MAX), "the number of its steps is above the limit of 65536");
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let lines = "last sums = Scan first x num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] \
        scan_output_axes=[-1] scan_output_directions=[1]";
    let body = graph("sum item", "next = Add sum item", "next next");
    let graph = import(16, with_subgraph(graph("first:f32[n] x:f32[n,3]", lines, "last sums"), "body", body));
    assert_gives(&graph, &["f32[2] 0 10", "f32[2,3]"], &["f32[2] 3 22", "f32[2,3] 3 3 2 22 19 15"]);
}

#[test]
fn sequences_live_within_a_model() {
    let lines = "first := i64[] 0; last := i64[] -1; columns = SplitToSequence x axis=1 keepdims=0
        tail = SequenceAt columns last; fewer = SequenceErase columns; turned = SequenceInsert fewer tail first
        y = ConcatFromSequence turned axis=1 new_axis=1; count = SequenceLength fewer";
    let graph = import(16, graph("x:f32[n,3]", lines, "y count"));
    assert_gives(&graph, &["f32[2,3]"], &["f32[2,3] 2 0 1 5 3 4", "i64[] 2"]);
}
