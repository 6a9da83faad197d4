//! Tells the compiler where the LLVM that it links keeps its libraries, so that it can find that LLVM's linker.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(directory) = std::env::var("DEP_LLVM_22_LIBDIR") {
        println!("cargo::rustc-env=WAVEFUSE_LLVM_LIBDIR={directory}");
    }
}
