//! Programs: executables, buffers and steps.

use std::sync::Arc;

use prost::Message;
use wavefuse_ir::program::{
    Buffer, BufferId, EntryPoint, Executable, Gemm, GemmShape, Launch, Operand, Role, Route, RoutedGemm,
    Step, Update,
};
use wavefuse_ir::{Expr, Program, Target, Tensor};

use super::signature::limit_shape;
use super::{Stored, pick_tensors, restore, restore_notes, stored_struct, variant};
use crate::schema::{self, StepKind};
use crate::{FormatError, Result, damaged};

/// `constants` are the numbers of the program's constants among the tensors that are kept beside it.
pub fn store_program(program: &Program, constants: Vec<u64>) -> schema::Program {
    let Program { signature, constants: _, executables, origins: _ } = program;
    schema::Program { signature: signature.store(), constants, executables: executables.store() }
}

/// The program, verified. Its machine code cannot be. `notes` are encoded [`schema::Notes`].
pub fn restore_program(form: schema::Program, notes: &[u8], tensors: &[Arc<Tensor>]) -> Result<Program> {
    if let Some(foreign) = form.executables.iter().find(|code| Target::named(&code.isa).is_err()) {
        return Err(FormatError::Unknown(format!("code for a target, `{}`,", foreign.isa.escape_debug())));
    }
    let mut program = Program {
        signature: restore(form.signature)?,
        constants: pick_tensors(&form.constants, tensors)?,
        executables: restore(form.executables)?,
        origins: Default::default(),
    };
    program.verify().map_err(damaged)?;
    restore_notes(schema::Notes::decode(notes).unwrap_or_default(), &mut program);
    Ok(program)
}

stored_struct!(Executable { isa, cpu_features, modules, kernels, buffers, prepare, steps, updates; notes });
stored_struct!(Update { input, output });
stored_struct!(EntryPoint { name, module, workgroup_size, launch_shared_bytes });
stored_struct!(Buffer { role, ty });
stored_struct!(Route { name, conditions, steps });
stored_struct!(Gemm { shape, left, right, bias, activation, result });
stored_struct!(Operand { buffer, offset, is_transposed, leading, batch_stride });

impl Stored for BufferId {
    type Form = u64;

    fn store(&self) -> u64 {
        self.0.store()
    }

    fn restore(form: u64) -> Result<Self> {
        restore(form).map(Self)
    }
}

impl Stored for Role {
    type Form = Option<schema::Role>;

    fn store(&self) -> Self::Form {
        Some(match self {
            Role::Input(number) => schema::Role::Input(number.store()),
            Role::Output(number) => schema::Role::Output(number.store()),
            Role::Constant(number) => schema::Role::Constant(number.store()),
            Role::Prepared => schema::Role::Prepared(()),
            Role::Temporary => schema::Role::Temporary(()),
            Role::Fault(message) => schema::Role::Fault(message.clone()),
        })
    }

    fn restore(form: Self::Form) -> Result<Self> {
        Ok(match variant(form, "a buffer")? {
            schema::Role::Input(number) => Role::Input(restore(number)?),
            schema::Role::Output(number) => Role::Output(restore(number)?),
            schema::Role::Constant(number) => Role::Constant(restore(number)?),
            schema::Role::Prepared(()) => Role::Prepared,
            schema::Role::Temporary(()) => Role::Temporary,
            schema::Role::Fault(message) => Role::Fault(message),
        })
    }
}

impl Stored for Step {
    type Form = schema::Step;

    fn store(&self) -> schema::Step {
        let kind = match self {
            Step::Launch(launch) => StepKind::Launch(Box::new(launch.store())),
            Step::Choose { non_negative, then, otherwise } => StepKind::Choose(Box::new(schema::Choose {
                non_negative: non_negative.store(),
                then: then.store(),
                otherwise: otherwise.store(),
            })),
            Step::RoutedGemm(routed) => StepKind::RoutedGemm(Box::new(routed.store())),
            Step::Gemm(gemm) => StepKind::Gemm(Box::new(gemm.store())),
        };
        schema::Step { kind: Some(kind) }
    }

    fn restore(form: schema::Step) -> Result<Self> {
        Ok(match variant(form.kind, "a step")? {
            StepKind::Launch(launch) => Step::Launch(restore(*launch)?),
            StepKind::Choose(choice) => Step::Choose {
                non_negative: restore(choice.non_negative)?,
                then: restore(choice.then)?,
                otherwise: restore(choice.otherwise)?,
            },
            StepKind::RoutedGemm(routed) => Step::RoutedGemm(Box::new(restore(*routed)?)),
            StepKind::Gemm(gemm) => Step::Gemm(Box::new(restore(*gemm)?)),
        })
    }
}

impl Stored for Launch {
    type Form = schema::Launch;

    fn store(&self) -> schema::Launch {
        let Self { kernel, grid: [x, y], reads, writes, scalars } = self;
        schema::Launch {
            kernel: kernel.store(),
            grid_x: x.store(),
            grid_y: y.store(),
            reads: reads.store(),
            writes: writes.store(),
            scalars: scalars.store(),
        }
    }

    fn restore(form: schema::Launch) -> Result<Self> {
        Ok(Self {
            kernel: restore(form.kernel)?,
            grid: [restore(form.grid_x)?, restore(form.grid_y)?],
            reads: restore(form.reads)?,
            writes: restore(form.writes)?,
            scalars: restore(form.scalars)?,
        })
    }
}

impl Stored for RoutedGemm {
    type Form = schema::RoutedGemm;

    fn store(&self) -> schema::RoutedGemm {
        let Self { shape, count, key, reads, writes, routes } = self;
        schema::RoutedGemm {
            shape: shape.store(),
            count: count.store(),
            key: key.store(),
            reads: reads.store(),
            writes: writes.store(),
            routes: routes.store(),
        }
    }

    fn restore(form: schema::RoutedGemm) -> Result<Self> {
        Ok(Self {
            shape: restore(form.shape)?,
            count: restore(form.count)?,
            key: form.key,
            reads: restore(form.reads)?,
            writes: restore(form.writes)?,
            routes: restore(form.routes)?,
        })
    }
}

impl Stored for GemmShape {
    type Form = schema::GemmShape;

    fn store(&self) -> schema::GemmShape {
        let Self { dtype, batch, m, n, k } = self;
        let [batch, m, n, k] = [batch, m, n, k].map(Stored::store);
        schema::GemmShape { dtype: dtype.store(), batch, m, n, k }
    }

    fn restore(form: schema::GemmShape) -> Result<Self> {
        let result_shape: [Expr; 3] = [restore(form.batch)?, restore(form.m)?, restore(form.n)?];
        limit_shape(&result_shape)?;
        let [batch, m, n] = result_shape;
        Ok(Self { dtype: restore(form.dtype)?, batch, m, n, k: restore(form.k)? })
    }
}
