//! The tables in, as C++ assertions about HIP's headers out. `runtime/tests/hip/run` compiles them.

use super::{CONSTANTS, FIELDS, LAUNCH_MARKERS, Properties, SIGNATURES};

/// `assertions.cpp` defines the other names.
fn in_cpp(rust: &str) -> String {
    match rust.strip_prefix('*').and_then(|rest| rest.trim().split_once(' ')) {
        Some((_, pointee)) => in_cpp(pointee) + "*",
        None => rust.into(),
    }
}

#[test]
#[ignore = "runtime/tests/hip/run calls it"]
fn write_assertions() {
    let functions = SIGNATURES.iter().map(|(name, arguments, result)| {
        let arguments = Vec::from_iter(arguments.iter().map(|argument| in_cpp(argument))).join(", ");
        format!("FUNCTION({name}, {}({arguments}))", in_cpp(result))
    });
    let constants = CONSTANTS.iter().map(|(name, value)| format!("CONSTANT({name}, {value})"));
    let fields =
        FIELDS.iter().map(|(name, bytes)| format!("FIELD({name}, {}, {})", bytes.start, bytes.len()));
    let markers = (["BUFFER_POINTER", "BUFFER_SIZE", "END"].iter().zip(LAUNCH_MARKERS))
        .map(|(name, value)| format!("MARKER(HIP_LAUNCH_PARAM_{name}, {value})"));
    let layout = format!("LAYOUT({}, {})", size_of::<Properties>(), align_of::<Properties>());
    let lines = Vec::from_iter(functions.chain(constants).chain(fields).chain(markers).chain([layout]));
    std::fs::write(std::env::var("WAVEFUSE_HIP_ASSERTIONS").unwrap(), lines.join("\n") + "\n").unwrap();
}
