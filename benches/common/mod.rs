//! What the benchmarks with a `main` of their own share.

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// The user's arguments, without the one that `cargo bench` adds.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| argument != "--bench").collect()
}
