//! A mistake in a `graph!` block is a Rust compile error at its operator.

#[test]
fn mistakes_are_compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
