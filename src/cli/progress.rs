//! Shows long work on standard error, if that is a terminal, and leaves no trace of it.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wavefuse_ir::text::printable;

/// A bar of `length` steps, which goes when it is dropped.
pub fn bar(message: &str, length: usize) -> ProgressBar {
    start(ProgressBar::new(length as u64), "{spinner} {msg} [{bar:30}] {pos}/{len} {elapsed}", message)
}

/// Does work of unknown length under a spinner.
pub fn during<T>(message: &str, work: impl FnOnce() -> T) -> T {
    let _spinner = start(ProgressBar::new_spinner(), "{spinner} {msg} {elapsed}", message);
    work()
}

fn start(bar: ProgressBar, template: &str, message: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar = bar.with_style(style).with_message(printable(message)).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}
