//! Routes each matrix product to whoever computes it fastest: one of our kernels, or a library.

mod provider;
pub mod rocm;

use std::sync::{Arc, LazyLock};

pub use provider::{Addresses, BlasMatrix, Call, Layout, Libraries, Problem, Provider, Search};

type Open = Box<dyn FnOnce() -> Libraries + Send>;

/// Chooses the routes of one device's products.
pub struct Router {
    /// Opened for the first product that could use one.
    libraries: Arc<LazyLock<Libraries, Open>>,
}

impl Router {
    /// One that may use the libraries that `open` gives.
    pub fn new(open: impl FnOnce() -> Libraries + Send + 'static) -> Self {
        Self { libraries: Arc::new(LazyLock::new(Box::new(open))) }
    }

    /// The device's libraries.
    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }
}

impl Default for Router {
    /// One that has only our own kernels.
    fn default() -> Self {
        Self::new(Libraries::default)
    }
}
