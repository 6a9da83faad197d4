//! What makes a program well formed: all that the runtime relies on, short of the machine code itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{
    Buffer, BufferId, Executable, Gemm, Launch, Program, Role, Route, Routed, Step, Subject, Update,
};
use crate::graph::MAX_NODES;
use crate::target::COMPUTE_UNITS;
use crate::{DType, Expr, Target};

/// Why a program is not well formed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the executable for {isa} is malformed: {reason}")]
pub struct MalformedProgram {
    /// The instruction set of the executable at fault.
    pub isa: String,
    /// The rule that it breaks.
    pub reason: String,
}

macro_rules! require {
    ($holds:expr, $($reason:tt)*) => {
        if !$holds {
            return Err(format!($($reason)*));
        }
    };
}

impl Program {
    /// Checks that indices are in range, roles are respected, buffers are written before they are read,
    /// and expressions use only symbols that are bound by then.
    pub fn verify(&self) -> Result<(), MalformedProgram> {
        self.executables.iter().try_for_each(|executable| {
            self.verify_executable(executable)
                .map_err(|reason| MalformedProgram { isa: executable.isa.clone(), reason })
        })
    }

    fn verify_executable(&self, executable: &Executable) -> Result<(), String> {
        let Executable { isa, modules, kernels, buffers, .. } = executable;
        require!(Target::named(isa).is_ok(), "that is no target");
        let takes_the_name = self.signature.symbols_bound_by(|_| true).contains(COMPUTE_UNITS);
        require!(!takes_the_name, "no dimension may be called `{COMPUTE_UNITS}`");
        for kernel in kernels {
            require!(kernel.module < modules.len(), "the module of `{}` is missing", kernel.name);
            require!(kernel.workgroup_size > 0, "`{}` has no lanes", kernel.name);
        }
        let mut outputs = vec![None; self.signature.outputs.len()];
        for (index, buffer) in buffers.iter().enumerate() {
            let id = BufferId(index);
            require!(self.fits_role(buffer), "{id} cannot be {} as {:?}", buffer.ty, buffer.role);
            if let Role::Output(number) = buffer.role {
                require!(outputs[number].replace(id).is_none(), "output {number} has two buffers");
            }
        }
        let mut overwritten = BTreeSet::new();
        for &Update { input, output, is_element_wise } in &executable.updates {
            let fits = buffers.get(input.0).zip(buffers.get(output.0)).is_some_and(|(old, new)| {
                let has_roles = match (&old.role, &new.role) {
                    (Role::Input(_), Role::Output(_)) => true,
                    // Those of temporaries come in the order of their steps, so they form no circle.
                    (Role::Temporary, Role::Temporary | Role::Output(_)) => {
                        !is_element_wise && overwritten.insert(input) && !overwritten.contains(&output)
                    }
                    _ => false,
                };
                has_roles && old.ty.bytes() == new.ty.bytes()
            });
            require!(fits, "{output} cannot update {input}");
        }
        let all = [Step::all(&executable.prepare), Step::all(&executable.steps)].concat();
        let unrouted = all.iter().map(|step| match step {
            Step::Gemm(_) => 1,
            Step::Routed(routed) => -(routed.routes.iter().flat_map(Route::gemms).count() as i64),
            _ => 0,
        });
        require!(unrouted.sum::<i64>() == 0, "a library call is no step of a route");
        let mut walk = Walk {
            program: self,
            executable,
            at_load: true,
            symbols: self.signature.symbols_bound_by(|input| input.is_weight),
            written: BTreeSet::new(),
        };
        walk.steps(&executable.prepare)?;
        walk.written.retain(|id| buffers[id.0].role == Role::Prepared);
        (walk.at_load, walk.symbols) = (false, self.signature.symbols_bound_by(|_| true));
        walk.steps(&executable.steps)?;
        for (output, id) in self.signature.outputs.iter().zip(outputs) {
            let is_written = id.is_some_and(|id| walk.written.contains(&id));
            require!(is_written || output.ty.is_empty(), "the output `{}` is not written", output.name);
        }
        Ok(())
    }

    /// Whether what the role names exists, and has the buffer's size.
    fn fits_role(&self, Buffer { role, ty }: &Buffer) -> bool {
        let bytes = match *role {
            Role::Input(number) => self.signature.inputs.get(number).map(|input| input.ty.bytes()),
            Role::Output(number) => self.signature.outputs.get(number).map(|output| output.ty.bytes()),
            Role::Constant(number) => self.constants.get(number).map(|c| (c.bytes().len() as i64).into()),
            Role::Fault(_) => Some((DType::U32.bytes() as i64).into()),
            Role::Prepared | Role::Temporary => return true,
        };
        bytes == Some(ty.bytes())
    }
}

/// A walk through the steps of one executable, in order.
struct Walk<'a> {
    program: &'a Program,
    executable: &'a Executable,
    at_load: bool,
    symbols: BTreeSet<Arc<str>>,
    written: BTreeSet<BufferId>,
}

impl Walk<'_> {
    /// Gives the buffers that `steps` are the first to write, whichever way their choices go.
    fn steps(&mut self, steps: &[Step]) -> Result<BTreeSet<BufferId>, String> {
        let mut added = BTreeSet::new();
        for step in steps {
            let writes = match step {
                Step::Launch(launch) => self.launch(launch).map(|()| launch.writes.clone())?,
                Step::Choose { non_negative, then, otherwise } => {
                    self.expression(non_negative)?;
                    self.branch(then)?.intersection(&self.branch(otherwise)?).copied().collect()
                }
                Step::Routed(routed) => self.routed(routed).map(|()| routed.writes.clone())?,
                Step::Gemm(gemm) => self.gemm(gemm).map(|()| vec![gemm.result])?,
            };
            added.extend(writes.into_iter().filter(|&id| self.written.insert(id)));
        }
        Ok(added)
    }

    /// Checks one alternative, and gives the buffers that it fills. They do not count as written for the next.
    fn branch(&mut self, steps: &[Step]) -> Result<BTreeSet<BufferId>, String> {
        let added = self.steps(steps)?;
        for id in &added {
            self.written.remove(id);
        }
        Ok(added)
    }

    fn launch(&self, Launch { kernel, grid, reads, writes, scalars }: &Launch) -> Result<(), String> {
        let name = &self.executable.kernels.get(*kernel).ok_or(format!("kernel {kernel} is missing"))?.name;
        grid.iter().chain(scalars).try_for_each(|expression| self.expression(expression))?;
        self.accesses(name, reads, writes)
    }

    fn routed(&mut self, routed: &Routed) -> Result<(), String> {
        let Routed { subject, reads, writes, ranges, routes, .. } = routed;
        match subject {
            Subject::Gemms { count, .. } => {
                require!((1..=MAX_NODES).contains(count), "a routed GEMM cannot cover {count} contractions");
            }
            Subject::Kernel { .. } => {
                require!(routes.iter().all(Route::is_own), "only a GEMM may call a library")
            }
        }
        let of_routes = routes.iter().flat_map(|route| route.conditions.iter().chain([&route.cost]));
        let of_ranges = ranges.iter().flat_map(|range| [&range.start, &range.end]);
        for expression in subject.extents().into_iter().chain(of_routes).chain(of_ranges) {
            self.expression(expression)?;
        }
        self.accesses("a routed step", reads, writes)?;
        require!(routes.iter().any(Route::is_own), "a routed step has no kernel of ours");
        let mut names = BTreeSet::new();
        for Route { name, steps, .. } in routes {
            require!(names.insert(name), "a routed step has two routes called `{name}`");
            let is_nested = Step::all(steps).iter().any(|step| matches!(step, Step::Routed(_)));
            require!(!is_nested, "the route `{name}` holds a routed step");
            let added = self.branch(steps)?;
            for id in writes {
                let is_written = added.contains(id) || self.written.contains(id);
                require!(
                    is_written || self.buffer(*id)?.ty.is_empty(),
                    "the route `{name}` does not write {id}"
                );
            }
        }
        Ok(())
    }

    fn gemm(&self, gemm: &Gemm) -> Result<(), String> {
        let Gemm { shape, left, right, bias, result, .. } = gemm;
        let layouts = [left, right].into_iter().flat_map(|it| [&it.offset, &it.leading, &it.batch_stride]);
        shape.extents().into_iter().chain(layouts).try_for_each(|expression| self.expression(expression))?;
        self.accesses("gemm", &gemm.reads(), &[*result])?;
        let ty = |id: &BufferId| &self.executable.buffers[id.0].ty;
        let fits = [left, right].iter().all(|operand| ty(&operand.buffer).dtype == shape.dtype)
            && [shape.dtype, shape.dtype.widened()].contains(&ty(result).dtype)
            && ty(result).elements() == &shape.batch * &shape.m * &shape.n
            && bias.iter().all(|bias| ty(bias).dtype == ty(result).dtype && ty(bias).elements() == shape.n);
        require!(fits, "the buffers of `{gemm}` do not suit {shape}");
        Ok(())
    }

    fn accesses(&self, name: &str, reads: &[BufferId], writes: &[BufferId]) -> Result<(), String> {
        for id in reads {
            let Buffer { role, ty } = self.buffer(*id)?;
            let is_filled = match *role {
                Role::Input(number) => !self.at_load || self.program.signature.inputs[number].is_weight,
                Role::Constant(_) | Role::Fault(_) => true,
                Role::Output(_) | Role::Prepared | Role::Temporary => self.written.contains(id),
            };
            require!(is_filled || ty.is_empty(), "`{name}` reads {id} before it is filled");
        }
        let mut arguments: BTreeSet<_> = reads.iter().collect();
        for id in writes {
            let role = &self.buffer(*id)?.role;
            let is_writable = match role {
                Role::Input(_) | Role::Constant(_) => false,
                Role::Output(_) => !self.at_load,
                Role::Prepared => self.at_load,
                Role::Temporary | Role::Fault(_) => true,
            };
            require!(is_writable, "`{name}` may not write {id}, which is {role:?}");
            require!(arguments.insert(id), "`{name}` writes {id}, and takes it twice");
        }
        Ok(())
    }

    fn buffer(&self, id: BufferId) -> Result<&Buffer, String> {
        let buffer = self.executable.buffers.get(id.0).ok_or_else(|| format!("{id} is missing"))?;
        buffer.ty.shape.iter().try_for_each(|extent| self.expression(extent)).map(|()| buffer)
    }

    fn expression(&self, expression: &Expr) -> Result<(), String> {
        let is_known = |name: &Arc<str>| self.symbols.contains(name) || &**name == COMPUTE_UNITS;
        let is_bound = !expression.has_variables() && expression.symbols().iter().all(is_known);
        require!(is_bound, "`{expression}` has no value where it is used");
        Ok(())
    }
}
