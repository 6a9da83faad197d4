//! An executable whose code is on a device. It makes the plan for each set of sizes, and keeps the latest.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use wavefuse_ir::Bindings;
use wavefuse_ir::program::{BufferId, Executable, Step};

use crate::device::{Device, Function};
use crate::error::Result;
use crate::lock;
use crate::plan::Plan;
use crate::plan::Site;
use crate::plan::sizes::{buffer_bytes, taken};
use crate::tune::{Outcome, Router, TuneError};

/// How many sets of sizes keep their plans.
const CACHED_PLANS: usize = 64;

/// An executable whose code is on a device.
pub struct Planner {
    pub(crate) device: Arc<dyn Device>,
    pub(crate) router: Arc<Router>,
    /// Without its modules, which the device has.
    pub(crate) executable: Executable,
    /// One for each of its kernels.
    pub(crate) functions: Vec<Function>,
    /// The symbols that the weights bind.
    pub(crate) bindings: Bindings,
    runs: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    /// The most recently used is last.
    plans: Vec<Arc<Plan>>,
    forced_candidate: Option<usize>,
}

impl Planner {
    pub(crate) fn new(
        device: Arc<dyn Device>,
        router: Arc<Router>,
        executable: &Executable,
        functions: Vec<Function>,
        bindings: Bindings,
    ) -> Self {
        let executable = Executable { modules: Vec::new(), ..executable.clone() };
        Self { device, router, executable, functions, bindings, runs: Mutex::default() }
    }

    /// The size of a buffer. It saturates.
    pub(crate) fn bytes(&self, id: BufferId, bindings: &Bindings) -> u64 {
        buffer_bytes(&self.executable.buffers[id.0], bindings)
    }

    /// The plan of the steps that run at load.
    pub(crate) fn for_load(&self) -> Result<Plan> {
        Plan::new(self, &self.executable.prepare, &self.bindings, &|site| self.router.choose(site, true))
    }

    /// The plan of a run at these sizes. Other runs wait while it is made, so they disturb no race of its products.
    pub(crate) fn for_run(&self, bindings: Bindings) -> Result<Arc<Plan>> {
        let Runs { plans, forced_candidate } = &mut *lock(&self.runs);
        let plan = match plans.iter().rposition(|plan| plan.bindings == bindings) {
            Some(position) => plans.remove(position),
            None => Arc::new(Plan::new(self, &self.executable.steps, &bindings, &|site| {
                let all = |number: usize| {
                    site.candidates([site.kernels(), site.first_choices()].concat()).take(number + 1)
                };
                forced_candidate
                    .and_then(|number| all(number).last())
                    .map_or_else(|| self.router.choose(site, false), Ok)
            })?),
        };
        if plans.len() == CACHED_PLANS {
            plans.remove(0);
        }
        plans.push(plan.clone());
        Ok(plan)
    }

    /// Has each product take its candidate of this number, or its last, whatever the table says.
    pub fn force_candidate(&self, forced_candidate: Option<usize>) {
        *lock(&self.runs) = Runs { plans: Vec::new(), forced_candidate };
    }

    /// Searches fully for each distinct product of a run at these sizes, which must suit the signature. It
    /// gives each one's name and outcomes, and `progress` hears what fraction is done.
    pub fn tune(
        &self,
        bindings: &Bindings,
        progress: &mut dyn FnMut(f64),
    ) -> std::result::Result<Vec<(String, Vec<Outcome>)>, TuneError> {
        let (mut sites, mut names) = (Vec::new(), BTreeSet::new());
        for step in taken(&self.executable.steps, bindings) {
            if let Step::Product(product) = step {
                let site = Site { planner: self, product, bindings };
                sites.extend((!site.is_empty() && names.insert(site.name())).then_some(site));
            }
        }
        let tuned = sites.iter().enumerate().map(|(done, site)| {
            let outcomes =
                self.router.tune(site, &mut |part| progress((done as f64 + part) / sites.len() as f64));
            lock(&self.runs).plans.clear();
            Ok((site.name(), outcomes?))
        });
        tuned.collect()
    }
}
