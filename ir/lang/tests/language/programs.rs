//! Functions, calls, statements and entries.

use wavefuse_ir::DType;
use wavefuse_lang::{Module, from_checked_text, from_text};

use crate::{graph, run};

const TOUR: &str = "
//! A file's own comment.
const WIDTH: usize = 2 * HALF; /* Items come in any order. */
const HALF = 1;
const SHIFT: f32 = 1;

/// The entry.
pub fn tour(x: f32[n, WIDTH], weight weight: f32[WIDTH], scale: f32) -> (sums: f32[n], last: f32[]) {
    let (low, (high,)) = ends(x * weight); // A tuple pattern.
    let [rows, _] = x.shape;
    let mut sums: f32[rows] = low + high.twice();
    for step in 0..3 {
        sums += step * scale;
    }
    let nested = ((1, SHIFT), 3);
    let sums = { let shift = nested.0.1; sums + shift };
    return (sums, convert::<f16, f32>(repeat(count = 2, x = sums as f16)[-1]));
}

fn ends<T>(x: T[n, k]) { (x[.., 0], (x[.., k - 1],)) }
fn twice(x) { 2 * x }
fn repeat<T>(x: T[n], count: usize) -> T[count * n] { x.broadcast(count, n).flatten() }
fn convert<A, B>(x: A) -> B { x as B }
";

#[test]
fn a_tour_of_the_syntax() {
    assert_eq!(
        run(TOUR, &["[[1.0, 2.0], [3.0, 4.0]]", "[1.0, 10.0]", "2.0"]),
        "f32[2] 48.0 90.0; f32[] 90.0"
    );
    assert_eq!(
        graph(TOUR).signature().to_string(),
        "fn tour(x: f32[n, 2], weight weight: f32[2], scale: f32[]) -> (sums: f32[n], last: f32[])"
    );
}

#[test]
fn the_same_program_however_it_is_saved() {
    assert_eq!(
        graph(&format!("\u{feff}{}", TOUR.replace('\n', "\r\n\r\n").replace("    ", "\t"))),
        graph(TOUR)
    );
    assert_eq!(graph(&TOUR.replace('\n', "\r")), graph(TOUR));
    let (embedded, lines) = Module::new(TOUR.parse().unwrap()).unwrap().text();
    assert_eq!(from_checked_text(&embedded, "tour.rs", &lines, "tour", &[]).unwrap(), graph(TOUR));
}

#[test]
fn entries() {
    let text = "pub fn a(x: f32) { x }  pub fn b<T>(x: T) { x }  fn c<T = u8>(x: T) { (x, x & 1) }";
    let signature = |entry| match from_text(text, "test.wf", entry) {
        Ok(graph) => graph.signature().to_string(),
        Err(error) => error.to_string(),
    };
    assert_eq!(signature(Some("a")), "fn a(x: f32[]) -> (output: f32[])");
    assert_eq!(signature(Some("b<bf16>")), "fn b(x: bf16[]) -> (output: bf16[])");
    assert_eq!(signature(Some("c")), "fn c(x: u8[]) -> (output0: u8[], output1: u8[])");
    assert_eq!(
        signature(None),
        "test.wf: 2 functions are `pub`, so the entry must be named: one of `a`, `b`, `c`"
    );
    assert_eq!(signature(Some("d")), "test.wf: the entry `d` is not one of `a`, `b`, `c`");
    assert!(signature(Some("b")).contains("nothing says which type `T` is"));
    assert!(
        from_checked_text(text, "c.rs", &[], "c", &[DType::F32])
            .unwrap_err()
            .to_string()
            .contains("`&` takes integers")
    );
}

#[test]
fn a_function_hides_the_librarys_but_not_its_method() {
    assert_eq!(
        run("fn relu(x) { x.relu() + 1 }  pub fn f(x: i64[n]) { relu(x) }", &["[-1, 1]"]),
        "i64[2] 1 2"
    );
}

#[test]
fn graph_text() {
    let mlp = "pub fn mlp(x: f16[batch, 768], w: f16[768, 3072], b: f16[3072]) -> f16[batch, 3072] { gelu(x @ w + b) }";
    insta::assert_snapshot!("mlp", graph(mlp));
    insta::assert_snapshot!("softmax", graph("pub fn f(x: bf16[rows, n]) { softmax(x) }"));
    insta::assert_snapshot!(
        "rms_norm",
        graph("pub fn f(x: f32[rows, 64], weight w: f32[64]) { rms_norm(x, w) }")
    );
    let embed =
        "pub fn f(ids: i32[b, s], words: f32[100, 8], places: f32[512, 8]) { words[ids] + places[..s] }";
    insta::assert_snapshot!("embed", graph(embed));
    insta::assert_snapshot!("rotate", graph("pub fn f(x: f32[n]) { concat([x[1..], x[..1]]) }"));
}

#[test]
fn the_manual_is_complete_and_its_programs_build() {
    let manual = include_str!("../../../../docs/language.md");
    for name in wavefuse_lang::library::names() {
        assert!(
            ["`", "("].iter().any(|end| manual.contains(&format!("`{name}{end}"))),
            "`{name}` is missing"
        );
    }
    let programs: Vec<&str> = manual.split("```").filter_map(|block| block.strip_prefix("wf\n")).collect();
    assert!(programs.len() >= 3);
    programs.into_iter().for_each(|program| drop(graph(program)));
}
