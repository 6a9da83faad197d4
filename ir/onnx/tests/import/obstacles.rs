//! What a model that cannot be imported is told.

use crate::support::*;

#[test]
fn every_obstacle_is_listed_with_its_nodes() {
    let lines = "a = Mystery x; b = Relu a leak=0.5; c = Mystery b; d = Gelu c approximate=fast
        e = ReduceSum x axes=[0]; f = Add x missing; g = Transpose x perm=1; unused = Unknown x
        y = Sum d e f g";
    insta::assert_snapshot!(import_for(&model(20, graph("x:f32[2]", lines, "y")), &[]).unwrap_err(), @r"
    6 things keep this model from being imported:
      Mystery node `/a`, Mystery node `/c`: the operator `Mystery` is not supported
      Relu node `/b`: the attribute `leak` is not supported
      Gelu node `/d`: `approximate` = `fast` is not supported, only none, tanh
      ReduceSum node `/e`: the attribute `axes` is not supported here, in opset 20
      Add node `/f`: nothing defines `missing`
      Transpose node `/g`: the attribute `perm` must be of the type Ints
    ");
}

#[test]
fn subgraphs_past_an_obstacle_are_searched_too() {
    let outer = graph("x:f32[2]", "flag = Mystery x; y = If flag", "y");
    let outer = with_subgraph(outer, "then_branch", graph("", "inner = Enigma x", "inner"));
    let outer = with_subgraph(outer, "else_branch", graph("", "same = Identity x", "same"));
    assert_fails(import_for(&model(13, outer), &[]), "Enigma node `/inner` in If node `/y`: the operator");
}

#[test]
fn malformed_graphs_are_refused() {
    for (opset, lines, cause) in [
        (13, "a = Relu y; y = Relu a", "has a cycle"),
        (13, "y = Relu x; y = Abs x", "`y` is defined twice"),
        (13, "y = Relu x x", "the input `x` is not supported"),
        (13, "z y = Relu x", "the output `y` is not supported"),
        (13, "y = Add x", "a tensor as input 1"),
        (13, "y = Cast x to=17", "float8e4m3fn"),
        (13, "s := i64[2] 4611686018427387904 4; y = Reshape x s", "above the limit"),
        (13, "s := i64[2] 4611686018427387904 -4; y = ConstantOfShape s", "limit"),
        (13, "s := i64[1] -4; y = Tile x s", "negative"),
        (13, "y = Softmax x axis=-9223372036854775808", "has the axis"),
        (13, "zero := i64[] 0; y = Range zero zero zero", "step cannot be 0"),
        (6, "y = Add x x", "opset 6 is not supported"),
        (99, "y = Add x x", "opset 99 is not supported"),
    ] {
        assert_fails(import_for(&model(opset, graph("x:f32[2]", lines, "y")), &[]), cause);
    }
}

#[test]
fn nodes_may_come_in_any_order_and_depth() {
    let lines = (0..20_000).rev().map(|at| format!("v{} = Identity v{at};", at + 1));
    let graph = import(13, graph("v0:f32[2]", &String::from_iter(lines), "v20000"));
    assert_gives(&graph, &["f32[2]"], &["f32[2]"]);
}
