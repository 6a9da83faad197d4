//! `wavefuse completions`.

use std::path::Path;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Command, Failure, deliver};

/// Write a script with which a shell completes subcommands and options
#[derive(Args)]
#[command(after_help = "Examples:
  source <(wavefuse completions bash)
  wavefuse completions fish > ~/.config/fish/completions/wavefuse.fish")]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn completions(Completions { shell }: &Completions) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Command::command(), "wavefuse", &mut script);
    Ok(deliver(Path::new("-"), &script)?)
}
