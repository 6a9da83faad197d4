//! Judges the result of each candidate in a race by that of the default kernel.

use super::comparison::Tolerance;
use super::samples::Recipe;
use super::testbed::{Testbed, Trial};
use crate::error::Result;
use crate::plan::{Plan, Site};

/// Noise is measured in so many runs. One could by chance move an output of a single element very little.
const NUDGED_RUNS: u64 = 4;

pub struct Referee {
    /// What the default kernel gave.
    pub expected: Trial,
    recipe: Recipe,
    tolerance: Tolerance,
    /// That of each output. It is only measured once a candidate has differed, as few ever do.
    noise: Option<Vec<f64>>,
}

impl Referee {
    /// Fills the testbed with data on which the `default` kernel gives numbers and no fault, and runs that kernel.
    pub fn new(site: &Site<'_>, testbed: &mut Testbed<'_>, default: &Plan) -> Result<Self> {
        let mut run = |recipe| testbed.fill_inputs(site, recipe).and_then(|()| testbed.run(default));
        let mut recipe = Recipe::new(site);
        let mut expected = run(recipe)?;
        if expected.has_faulted {
            recipe.has_zero_indices = true;
            expected = run(recipe)?;
        }
        if !expected.samples.iter().all(|sample| sample.is_telling()) {
            recipe.is_positive = true;
            expected = run(recipe)?;
        }
        Ok(Self { expected, recipe, tolerance: Tolerance::new(site), noise: None })
    }

    /// Why the candidate that gave `found` is refused, if it is.
    pub fn objection(
        &mut self,
        site: &Site<'_>,
        testbed: &mut Testbed<'_>,
        default: &Plan,
        found: &Trial,
    ) -> Result<Option<String>> {
        if found.has_faulted != self.expected.has_faulted {
            return Ok(Some("it disagrees on whether an index is out of range".into()));
        }
        let difference = self.difference(found);
        if difference.is_none() || self.noise.is_some() || !self.tolerance.has_rounded_sums {
            return Ok(difference);
        }
        let noise = self.measure_noise(site, testbed, default);
        // Later candidates need the data as it was, even after a failure.
        testbed.fill_inputs(site, self.recipe)?;
        self.noise = Some(noise?);
        Ok(self.difference(found))
    }

    fn difference(&self, found: &Trial) -> Option<String> {
        let mut outputs = self.expected.samples.iter().zip(&found.samples).enumerate();
        outputs.find_map(|(output, (expected, found))| {
            expected.difference(found, self.tolerance, self.noise.as_ref().map_or(0.0, |noise| noise[output]))
        })
    }

    fn measure_noise(&self, site: &Site<'_>, testbed: &mut Testbed<'_>, default: &Plan) -> Result<Vec<f64>> {
        let mut trials = Vec::new();
        for seed in 0..NUDGED_RUNS {
            testbed.fill_inputs(site, Recipe { nudge: Some(seed), ..self.recipe })?;
            trials.push(testbed.run(default)?);
        }
        let noise = self.expected.samples.iter().enumerate().map(|(output, expected)| {
            expected.noise(&Vec::from_iter(trials.iter().map(|trial| &trial.samples[output])), self.tolerance)
        });
        Ok(noise.collect())
    }
}
