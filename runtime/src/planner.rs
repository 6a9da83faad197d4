//! An executable whose code is on a device. It makes the plan for each set of sizes, and keeps the latest.

use std::sync::{Arc, Mutex};

use wavefuse_ir::Bindings;
use wavefuse_ir::program::Executable;

use crate::device::{Device, Function};
use crate::error::Result;
use crate::lock;
use crate::plan::Plan;
use crate::routing::Router;

/// How many sets of sizes keep their plans.
const CACHED_PLANS: usize = 64;

/// An executable whose code is on a device.
pub struct Planner {
    pub(crate) device: Arc<dyn Device>,
    /// Without its modules, which the device has.
    pub(crate) executable: Executable,
    /// One for each of its kernels.
    pub(crate) functions: Vec<Function>,
    /// The symbols that the weights bind.
    pub(crate) bindings: Bindings,
    router: Arc<Router>,
    /// The most recently used is last.
    plans: Mutex<Vec<Arc<Plan>>>,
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
        Self { device, executable, functions, bindings, router, plans: Mutex::default() }
    }

    /// What chooses the routes of its products.
    pub fn router(&self) -> &Router {
        &self.router
    }

    /// The plan of the steps that run at load.
    pub(crate) fn for_load(&self) -> Result<Plan> {
        Plan::new(self, &self.executable.prepare, self.bindings.clone())
    }

    /// The plan of a run at these sizes.
    pub(crate) fn for_run(&self, bindings: Bindings) -> Result<Arc<Plan>> {
        let mut plans = lock(&self.plans);
        let plan = match plans.iter().rposition(|plan| plan.bindings == bindings) {
            Some(position) => plans.remove(position),
            None => Arc::new(Plan::new(self, &self.executable.steps, bindings)?),
        };
        if plans.len() == CACHED_PLANS {
            plans.remove(0);
        }
        plans.push(plan.clone());
        Ok(plan)
    }
}
