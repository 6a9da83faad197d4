//! Marks this package's own tests, so that they leave the user's cache alone. Cargo passes the variable to
//! what `cargo test` runs here, and to no application that depends on wavefuse.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=WAVEFUSE_OWN_TESTS=1");
}
