//! What stands in the way of an import. Obstacles add up, so that a model's are all reported at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use wavefuse_ir::text::printable;
use wavefuse_ir::{BindError, GraphError, TensorError};

/// Functions can repeat a cause a million times, so only the first few thousand places are kept.
const MAX_CAUSES: usize = 4096;

/// One or more reasons why a model cannot be imported, each with the nodes that it concerns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Obstacle {
    /// Each cause with its place, which is empty for the file as a whole.
    causes: Vec<(String, String)>,
    /// The inputs whose values would remove some of the causes.
    pub(crate) needs: BTreeSet<String>,
}

impl Obstacle {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self { causes: vec![(cause.to_string(), String::new())], needs: BTreeSet::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    pub(crate) fn add(&mut self, other: Obstacle) {
        self.causes.extend(other.causes.into_iter().take(MAX_CAUSES - self.causes.len()));
        self.needs.extend(other.needs);
    }

    /// Adds the obstacle of a result, or gives its value.
    pub(crate) fn note<T>(&mut self, result: Result<T, Obstacle>) -> Option<T> {
        result.map_err(|other| self.add(other)).ok()
    }

    /// Says where the causes are. Those that have a place already lie inside this one.
    pub(crate) fn at(mut self, place: &str) -> Self {
        for (_, inner) in &mut self.causes {
            *inner = if inner.is_empty() { place.into() } else { format!("{inner} in {place}") };
        }
        self
    }

    /// `value`, if nothing was added.
    pub(crate) fn or<T>(self, value: T) -> Result<T, Obstacle> {
        if self.is_empty() { Ok(value) } else { Err(self) }
    }
}

/// A name from a file, as messages show it.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", name.escape_debug())
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut order, mut places) = (Vec::new(), BTreeMap::<&str, Vec<&str>>::new());
        let mut seen = BTreeSet::new();
        for (cause, place) in self.causes.iter().filter(|&entry| seen.insert(entry)) {
            let same = places.entry(cause).or_default();
            order.extend(same.is_empty().then_some(cause.as_str()));
            same.push(place);
        }
        let line = |cause: &str| match places[cause].join(", ") {
            places if places.is_empty() => printable(cause),
            places => printable(format!("{places}: {cause}")),
        };
        if let [only] = order[..] {
            return f.write_str(&line(only));
        }
        write!(f, "{} things keep this model from being imported:", order.len())?;
        order.into_iter().try_for_each(|cause| write!(f, "\n  {}", line(cause)))
    }
}

impl std::error::Error for Obstacle {}

macro_rules! causes {
    ($($error:ty),*) => {$(
        impl From<$error> for Obstacle {
            fn from(error: $error) -> Self {
                Self::new(error)
            }
        }
    )*};
}
causes!(BindError, GraphError, TensorError, String, &str);
