//! What the compiler may do to a graph.

use serde::{Deserialize, Serialize};

/// Which algebraic rewrites the compiler may apply. None of them assumes that values are finite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RuleSet {
    /// No rewrites.
    None,
    /// Only those that change no result.
    Exact,
    /// Also those that keep the accuracy of what was written, such as fused attention and one-pass statistics.
    #[default]
    Accurate,
    /// Also those that can cost accuracy or overflow, such as any order for a chain of matrix products.
    Reassociate,
}

/// How to compile. The default gives the fastest code that keeps the accuracy of the graph.
///
/// ```
/// use wavefuse::{Options, RuleSet};
///
/// let plain = Options::default().rules(RuleSet::None).fuse(false);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    rules: RuleSet,
    fuse: bool,
    pub(crate) cache: bool,
}

/// Options in a `.wfp` file. The types below fix their bytes, whatever becomes of the public ones.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stored(#[serde(with = "OptionsFormat")] pub Options);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Options")]
struct OptionsFormat {
    #[serde(with = "RuleSetFormat")]
    rules: RuleSet,
    fuse: bool,
    #[serde(skip, default = "caches_by_default")]
    cache: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RuleSet")]
enum RuleSetFormat {
    None,
    Exact,
    Reassociate,
    Accurate,
}

fn caches_by_default() -> bool {
    true
}

impl Default for Options {
    fn default() -> Self {
        Self { rules: RuleSet::default(), fuse: true, cache: true }
    }
}

impl Options {
    /// Chooses the rewrites.
    #[must_use]
    pub fn rules(self, rules: RuleSet) -> Self {
        Self { rules, ..self }
    }

    /// Chooses whether operations are merged into larger kernels.
    #[must_use]
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// Chooses whether a [`Device`](crate::Device) keeps what it compiles under `XDG_CACHE_HOME`, and looks
    /// there first. By default it does.
    #[must_use]
    pub fn cache(self, cache: bool) -> Self {
        Self { cache, ..self }
    }

    /// As a program's file keeps them.
    pub(crate) fn stored(&self) -> Stored {
        Stored(self.clone().cache(caches_by_default()))
    }

    pub(crate) fn for_compiler(&self) -> wavefuse_compiler::Options {
        let rules = match self.rules {
            RuleSet::None => wavefuse_compiler::RuleSet::None,
            RuleSet::Exact => wavefuse_compiler::RuleSet::Exact,
            RuleSet::Accurate => wavefuse_compiler::RuleSet::Accurate,
            RuleSet::Reassociate => wavefuse_compiler::RuleSet::Reassociate,
        };
        wavefuse_compiler::Options { rules, fuse: self.fuse }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_options_keep_their_bytes() {
        for (rules, fuse, bytes) in [
            (RuleSet::None, true, [0, 1]),
            (RuleSet::Exact, false, [1, 0]),
            (RuleSet::Reassociate, true, [2, 1]),
        ] {
            let options = Options::default().rules(rules).fuse(fuse);
            assert_eq!(postcard::to_stdvec(&options.stored()).unwrap(), bytes);
            assert_eq!(postcard::from_bytes::<Stored>(&bytes).unwrap().0, options);
        }
    }
}
