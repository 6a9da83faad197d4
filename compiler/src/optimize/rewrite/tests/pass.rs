//! The pass as a whole: what it reaches, what it keeps, and that it ends on large graphs.

use proptest::prelude::RngExt;
use wavefuse_ir::interpret::{InterpretError, interpret};
use wavefuse_ir::{Graph, Tensor, comma_separated};

use super::super::egraph::Loaded;
use super::super::{RuleSet, rewrite};
use super::{assert_close, assert_exact, graph, multiply_adds, seeded};

fn optimized(parameters: &str, body: &str) -> Graph {
    rewrite(&graph(parameters, body), RuleSet::Reassociate)
}

/// The fewest multiply-adds for matrices of which number `k` is `extents[k]` by `extents[k + 1]`.
fn textbook_chain(extents: &[u64]) -> u64 {
    let mut least = vec![vec![0; extents.len()]; extents.len()];
    for length in 2..extents.len() {
        for (start, end) in (0..extents.len() - length).map(|start| (start, start + length)) {
            let by_split =
                |k: usize| least[start][k] + least[k][end] + extents[start] * extents[k] * extents[end];
            least[start][end] = (start + 1..end).map(by_split).min().unwrap();
        }
    }
    least[0][extents.len() - 1]
}

/// The chain from left to right, with vectors at the ends whose extent is 1.
fn chain(extents: &[u64]) -> Graph {
    let shape = |pair: &[u64]| comma_separated(pair.iter().filter(|&&extent| extent > 1));
    let parameters = extents.windows(2).enumerate().map(|(k, pair)| format!("m{k}: f32[{}]", shape(pair)));
    graph(
        &comma_separated(parameters),
        &Vec::from_iter((1..extents.len()).map(|k| format!("m{}", k - 1))).join(" @ "),
    )
}

#[test]
fn a_chain_gets_the_textbook_order() {
    assert_eq!(multiply_adds(&rewrite(&chain(&[30, 35, 15, 5, 10, 20, 25]), RuleSet::Reassociate)), 15125);
    let mut random = seeded();
    for case in 0..120 {
        let mut extents = Vec::from_iter((0..4 + case / 3).map(|_| random.random_range(2..3000)));
        match case % 3 {
            0 => extents.push(1),
            1 => extents.insert(0, 1),
            _ => {}
        }
        let found = multiply_adds(&rewrite(&chain(&extents), RuleSet::Reassociate));
        assert_eq!(found, textbook_chain(&extents), "{extents:?}");
    }
}

#[test]
fn a_chain_longer_than_one_search_still_ends_in_gemvs() {
    let after = rewrite(&chain(&[&[100; 152][..], &[1]].concat()), RuleSet::Reassociate);
    assert_eq!(multiply_adds(&after), 151 * 100 * 100);
}

#[test]
fn low_rank_update() {
    let parameters = "x: bf16[16, 4096], w: bf16[4096, 4096], a: bf16[4096, 16], b: bf16[16, 4096]";
    let before = graph(parameters, "x @ (w + a @ b)");
    assert_eq!(rewrite(&before, RuleSet::None), before);
    assert_eq!(rewrite(&before, RuleSet::Exact), before);
    insta::assert_snapshot!(rewrite(&before, RuleSet::Reassociate), @r"
    fn f(x: bf16[16, 4096], w: bf16[4096, 4096], a: bf16[4096, 16], b: bf16[16, 4096]) -> (output: bf16[16, 4096]) {
      %0: bf16[16, 4096] = input x
      %1: bf16[4096, 4096] = input w
      %2: bf16[4096, 16] = input a
      %3: bf16[16, 4096] = input b
      %4: bf16[16, 4096] = contract %0, %1
      %5: bf16[16, 16] = contract %0, %2
      %6: bf16[16, 4096] = contract %5, %3
      %7: bf16[16, 4096] = add %4, %6
      return %7
    }
    ");
}

#[test]
fn attention_scale() {
    let parameters = "x: f32[n, 64], weight wq: f32[64, 64], weight bq: f32[64], k: f32[4, 16, n]";
    let body = "(x @ wq + bq).reshape(n, 4, 16).permute(1, 0, 2) @ k / sqrt(16.0)";
    insta::assert_snapshot!(optimized(parameters, body), @r"
    fn f(x: f32[n, 64], weight wq: f32[64, 64], weight bq: f32[64], k: f32[4, 16, n]) -> (output: f32[4, n, n]) {
      %0: f32[n, 64] = input x
      %1: f32[64, 64] = input wq
      %2: f32[64] = input bq
      %3: f32[4, 16, n] = input k
      %4: f32[64, 64] = fill 0.25
      %5: f32[64, 64] = mul %1, %4
      %6: f32[n, 64] = contract %0, %5
      %7: f32[64] = fill 0.25
      %8: f32[64] = mul %2, %7
      %9: f32[n, 64] = view %8[#1]
      %10: f32[n, 64] = add %6, %9
      %11: f32[4, n, 16] = view %10[#1, 16 * #0 + #2]
      %12: f32[4, n, n] = contract %11, %3
      return %12
    }
    ");
}

#[test]
fn rules_build_on_each_other() {
    let parameters = "x: f32[n, 32], weight a: f32[32, 48], weight b: f32[48, 8], weight c: f32[32, 8]";
    insta::assert_snapshot!(optimized(parameters, "(-(-(x @ a)) @ b + (x * 1) @ c) * 3"), @r"
    fn f(x: f32[n, 32], weight a: f32[32, 48], weight b: f32[48, 8], weight c: f32[32, 8]) -> (output: f32[n, 8]) {
      %0: f32[n, 32] = input x
      %1: f32[32, 48] = input a
      %2: f32[48, 8] = input b
      %3: f32[32, 8] = input c
      %4: f32[48, 8] = fill 3.0
      %5: f32[48, 8] = mul %2, %4
      %6: f32[32, 8] = contract %1, %5
      %7: f32[32, 8] = fill 3.0
      %8: f32[32, 8] = mul %3, %7
      %9: f32[32, 8] = add %6, %8
      %10: f32[n, 8] = contract %0, %9
      return %10
    }
    ");
}

#[test]
fn requirements_and_failing_gathers_are_kept() {
    let before = graph("x: f32[n], i: i32[2]", "(x[..3] * 1, select(false, x[i], 1.0) * 1, x[i] as i32 * 0)");
    let after = rewrite(&before, RuleSet::Reassociate);
    assert_ne!(before, after);
    assert_eq!(before.signature(), after.signature());
    let inputs = [Tensor::new(&[3], &[1.0_f32, 2.0, 3.0]).unwrap(), Tensor::new(&[2], &[0, 3]).unwrap()];
    let failure = interpret(&after, &inputs.each_ref().map(Tensor::view));
    assert!(matches!(failure, Err(InterpretError::IndexOutOfRange { index: 3, extent: 3, origin: Some(_) })));
}

#[test]
fn shared_work_is_counted_once() {
    let before = graph("x: f32[400]", "let mut x = x; for _ in 0..64 { x = (x + x) * 0.5 * 1; } x");
    let after = rewrite(&before, RuleSet::Reassociate);
    assert_eq!(after.nodes().len(), 130);
    assert_exact(&before, &after);
}

#[test]
fn every_layer_of_a_graph_of_100_000_nodes_is_rewritten() {
    const LAYERS: u64 = 12_500;
    let parameters = "x: f32[2, 512], w: f32[512, 512], a: f32[512, 2], b: f32[2, 512]";
    let layer = "a = sin(a); x = x + tanh(-(-(x @ (w + a @ b))));";
    let before =
        graph(parameters, &format!("let (mut x, mut a) = (x, a); for _ in 0..{LAYERS} {{ {layer} }} x"));
    assert!(before.nodes().len() > 100_000);
    assert_eq!(
        multiply_adds(&rewrite(&before, RuleSet::Reassociate)),
        LAYERS * (2 * 512 * 512 + 2 * 2 * 2 * 512)
    );
}

/// Integers make every rule exact, so any slip in an index or a sign shows.
#[test]
fn random_algebra_keeps_its_values_and_never_costs_more() {
    const STEPS: &[&str] = &[
        "A @ B",
        "A @ B",
        "A @ B.mT",
        "A.mT @ B",
        "A + B",
        "A - B",
        "-A",
        "A * 1",
        "A * 3",
        "A * s",
        "A * s[.., None]",
        "A + s",
        "A @ B + A @ w",
        "A @ (B + u @ u.T)",
        "(A @ s)[..., None] + B",
        "A @ B * s",
        "flip(A, -1)",
        "A[..., ..1] @ B[..., ..1, ..]",
        "A @ broadcast(s, 6, 6)",
    ];
    let parameters = "v0: i32[6, 6], v1: i32[n, 6, 6], v2: i32[2, 1, 6, 6], weight v3: i32[6, 6], \
                      weight w: i32[6, 6], weight s: i32[6], u: i32[6, 1]";
    let (mut random, mut changed) = (seeded(), 0);
    for _ in 0..400 {
        let count = random.random_range(6..14);
        let statement = |k: usize| {
            let [a, b] = [k - 2, 0].map(|first| format!("v{}", random.random_range(first..k)));
            format!(
                "let v{k} = {};",
                STEPS[random.random_range(0..STEPS.len())].replace('A', &a).replace('B', &b)
            )
        };
        let statements: String = (4..count).map(statement).collect();
        let before = graph(
            parameters,
            &format!("{statements} (v{} @ s, v{})", count - 1, random.random_range(0..count)),
        );
        let after = rewrite(&before, RuleSet::Reassociate);
        assert_close(&before, &after);
        let cost = |graph| Loaded::new(graph, RuleSet::Reassociate.permissions()).cost;
        assert!(cost(&after) <= cost(&before));
        assert_eq!(after, rewrite(&before, RuleSet::Reassociate));
        changed += usize::from(after != before);
    }
    assert!(changed > 200, "only {changed} graphs changed");
}
