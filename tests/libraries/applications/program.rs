//! A program with wavefuse in it, whose `main` knows nothing of trials.

mod multiply;

use std::io::Write;

fn main() {
    let log =
        std::fs::File::options().create(true).append(true).open(std::env::var_os("STANDIN_LOG").unwrap());
    log.unwrap().write_all(format!("{} application main\n", std::process::id()).as_bytes()).unwrap();
    multiply::multiply(|| {});
}
