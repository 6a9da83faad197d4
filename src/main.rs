//! The `wavefuse` command.

fn main() -> std::process::ExitCode {
    wavefuse::cli::main()
}
