//! Whether this processor has the architecture and the extensions that some code was compiled for.

use wavefuse_ir::program::Executable;

/// What the executable needs and this processor lacks. An extension that we cannot ask about is lacking.
pub fn missing_features(executable: &Executable) -> Vec<&str> {
    let features = executable.cpu_features.iter().map(String::as_str);
    features.filter(|&name| name != std::env::consts::ARCH && !has_extension(name)).collect()
}

/// The standard library's detectors take only literal names.
macro_rules! detect {
    ($detector:ident, $wanted:expr, $($name:tt)*) => {
        match $wanted {
            $($name => std::arch::$detector!($name),)*
            _ => false,
        }
    };
}

fn has_extension(name: &str) -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            detect!(is_x86_feature_detected, name, "sse" "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "popcnt"
                "cmpxchg16b" "lzcnt" "bmi1" "bmi2" "f16c" "fma" "avx" "avx2" "avxvnni" "avx512f" "avx512vl"
                "avx512dq" "avx512bw" "avx512vbmi" "avx512bitalg" "avx512vnni")
        }
        target_arch = "aarch64" => {
            detect!(is_aarch64_feature_detected, name, "neon" "lse" "fp16" "dotprod" "i8mm" "paca" "bti")
        }
        _ => { false }
    }
}
