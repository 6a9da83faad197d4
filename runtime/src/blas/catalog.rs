//! A device's libraries, opened on first use, and the calls that have been prepared with them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use super::{Call, Libraries, Problem, Provider, Search};
use crate::error::{Result, RuntimeError};
use crate::lock;

/// Past this many prepared calls, those that no plan holds are forgotten. A model has a few dozen for each set
/// of sizes, so this bounds the memory of a process whose sizes never repeat, and of no other.
const CACHED_CALLS: usize = 1024;

type Open = Box<dyn FnOnce() -> Libraries + Send>;
/// By the provider's name, the problem and the solution.
type Calls = HashMap<(&'static str, Problem, String), Arc<dyn Call>>;

/// The libraries of one device.
pub(crate) struct Catalog {
    libraries: LazyLock<Libraries, Open>,
    calls: Mutex<Calls>,
}

impl Catalog {
    /// `open` is called for the first GEMM that could use a library, as it may take seconds.
    pub fn new(open: impl FnOnce() -> Libraries + Send + 'static) -> Self {
        let open: Open = Box::new(open);
        Self { libraries: LazyLock::new(open), calls: Mutex::default() }
    }

    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    /// A library's call, which the layers of a model share. An empty `solution` is its first choice.
    pub fn prepare(
        &self,
        provider: &dyn Provider,
        problem: Problem,
        solution: &str,
    ) -> Result<Arc<dyn Call>> {
        let (mut calls, key) = (lock(&self.calls), (provider.name(), problem, solution.to_owned()));
        if let Some(call) = calls.get(&key) {
            return Ok(call.clone());
        }
        let first = || {
            let declined = || RuntimeError::Unavailable(format!("{} declines the GEMM", provider.name()));
            provider.solutions(&problem, Search::FirstChoice)?.into_iter().next().ok_or_else(declined)
        };
        let solution = if solution.is_empty() { &first()? } else { solution };
        let call: Arc<dyn Call> = provider.prepare(&problem, solution)?.into();
        if calls.len() >= CACHED_CALLS {
            calls.clear();
        }
        calls.insert(key, call.clone());
        Ok(call)
    }
}
