//! What a wrong program is told.

use crate::mistake;

#[test]
fn a_mistake_shows_its_place_and_both_shapes() {
    let text = "\u{feff}pub fn f(x: f32[n, 3], w: f32[4, 5]) {\r\n\t/* é */ x @ w\r\n}\r\n";
    let expected = "test.wf:2:12: `@` takes equal inner extents, but got f32[n, 3] and f32[4, 5]\n    \
                    2 | \t/* é */ x @ w\n      | \t          ^";
    assert_eq!(mistake(text), expected);
}

#[test]
fn mistakes_in_expressions() {
    let bodies = r#"x + v
        x > x.T
        x * i
        i * 0.5
        i / 2.0
        (i as u8) + 256
        (x as f16) - 1e9
        x * (1 / 2)
        x * (1 / n)
        x / (1 / 0)
        2 ** 200
        exp(i)
        gelu(i)
        0 < x < 1
        sofmax(x)
        x.sum
        x.shap
        x as f33
        let total = x; totl
        { let y = x; y } + y
        sum(x, 2)
        sum(x, [0, -2])
        sum(x, axs = 1)
        sum(x, 0, axis = 1)
        exp(x, x)
        x.gather()
        x.reshape(n, 4)
        x.reshape(-1, -1)
        v.reshape(-1, 3)
        x[None].T
        x[0, 3]
        x[0, 0, 0]
        x[::0]
        x[x]
        x[i, i]
        x[None][0, .., i]
        argmax(v[..0])
        concat([x, v], 1)
        pad(x, (1, 1))
        split(v, 3)
        layer_norm(x, 1e-5)
        layer_norm(x, v)
        let (a, b) = x; a
        let y: f32[3, n] = x; y
        for k in 0..n { x += k; } x
        if i > 0 { i = i + 1; i } else { i }
        x[0] = 1; x
        x + 1;
        let y = x;
        x +
        x # note
        (x + 1
        "text""#;
    let report = bodies.lines().map(str::trim).map(|body| {
        let message = mistake(&format!("pub fn f(x: f32[n, 3], v: f32[4], i: i32[n, 3]) {{\n{body}\n}}"));
        format!("{body}\n    {}\n", message.lines().next().unwrap())
    });
    insta::assert_snapshot!(String::from_iter(report));
}

#[test]
fn mistakes_in_items() {
    let programs = "pub fn f(x: f32[n]) -> f32[n + 1] { x }
        pub fn f(x: f32[n]) -> (f32[n], f32[n]) { x }
        pub fn f(x: f32[2 * n]) { x }
        pub fn f(x: f32[N]) { x }
        pub fn f(x: f32[-1]) { x }
        pub fn f(x: float[n]) { x }
        pub fn f(x) { x }
        pub fn f(x: f32, x: f32) { x }
        pub fn f(x: f32) { x } fn f(x: f32) { x }
        pub fn f(x: f32) { g(x) } fn g(x) { f(x + 1) }
        const A = B; const B = A; pub fn f() { A }
        pub fn f(x: f32[n], y: f32[m]) { g(x, y) } fn g(a: f32[k], b: f32[k]) { a + b }
        pub fn f(x: f32[n, 2]) { g(x) } fn g<T>(a: T[k]) { a }
        pub fn f(x: f32[n]) { g(x) } fn g(a) { a & a }
        pub fn f(x: f32) { x } fn unused(a: f32[2], b: f32[3]) { a + b }
        pub fn f(x: f32) { () }
        let x = 1;
        // Nothing.";
    let report = programs
        .lines()
        .map(str::trim)
        .map(|program| format!("{program}\n    {}\n", mistake(program).lines().next().unwrap()));
    insta::assert_snapshot!(String::from_iter(report));
}
