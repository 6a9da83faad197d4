//! The text form of programs: for each executable, a line for each buffer and for each step.

use std::fmt;

use super::{
    BufferId, Executable, Gemm, GemmShape, Launch, Operand, Program, Role, Route, Routed, Signature, Step,
    Subject,
};
use crate::comma_separated;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.signature)?;
        self.executables.iter().try_for_each(|executable| executable.write(f, &self.signature))
    }
}

impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &Signature::default())
    }
}

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.0)
    }
}

impl fmt::Display for GemmShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GemmShape { dtype, batch, m, n, k } = self;
        write!(f, "{dtype} [batch {batch}, m {m}, n {n}, k {k}]")
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operand { buffer, offset, is_transposed, leading, batch_stride } = self;
        let lines = if *is_transposed { "columns" } else { "rows" };
        write!(f, "{buffer}[from {offset}, {lines} {leading}, batches {batch_stride}]")
    }
}

impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gemm {} @ {}", self.left, self.right)?;
        self.bias.map_or(Ok(()), |bias| write!(f, " + {bias}"))?;
        self.activation.map_or(Ok(()), |activation| write!(f, " then {activation:?}"))?;
        write!(f, " writes [{}]", self.result)
    }
}

impl Executable {
    /// Inputs and outputs go by their names in `signature`, or else by number.
    fn write(&self, f: &mut fmt::Formatter<'_>, signature: &Signature) -> fmt::Result {
        writeln!(f, "executable {} {{", self.isa)?;
        let name = |parameters: &[crate::Parameter], number: usize| {
            parameters.get(number).map_or(number.to_string(), |found| found.name.escape_debug().to_string())
        };
        for (index, buffer) in self.buffers.iter().enumerate() {
            write!(f, "  {}: {} = ", BufferId(index), buffer.ty)?;
            match buffer.role {
                Role::Input(number) => writeln!(f, "input {}", name(&signature.inputs, number)),
                Role::Output(number) => writeln!(f, "output {}", name(&signature.outputs, number)),
                Role::Constant(number) => writeln!(f, "constant {number}"),
                Role::Prepared => writeln!(f, "prepared"),
                Role::Temporary => writeln!(f, "temporary"),
                Role::Fault(ref message) => writeln!(f, "fault {message:?}"),
            }?;
        }
        for update in &self.updates {
            let verb = if update.is_of_temporary(&self.buffers) { "updates" } else { "may update" };
            writeln!(f, "  {} {verb} {} in place", update.output, update.input)?;
        }
        if !self.prepare.is_empty() {
            self.write_block(f, "prepare", &self.prepare, "  ")?;
        }
        self.write_block(f, "run", &self.steps, "  ")?;
        writeln!(f, "}}")
    }

    fn write_block(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        steps: &[Step],
        indent: &str,
    ) -> fmt::Result {
        writeln!(f, "{indent}{title} {{")?;
        let inner = format!("{indent}  ");
        for step in steps {
            match step {
                Step::Launch(launch) => writeln!(f, "{inner}{}", self.describe(launch))?,
                Step::Choose { non_negative, then, otherwise } => {
                    self.write_block(f, &format!("if {non_negative} >= 0"), then, &inner)?;
                    self.write_block(f, "else", otherwise, &inner)?;
                }
                Step::Routed(routed) => self.write_routed(f, routed, &inner)?,
                Step::Gemm(gemm) => writeln!(f, "{inner}{gemm}")?,
            }
        }
        writeln!(f, "{indent}}}")
    }

    fn write_routed(&self, f: &mut fmt::Formatter<'_>, routed: &Routed, indent: &str) -> fmt::Result {
        let key = &routed.key;
        match &routed.subject {
            Subject::Gemms { shape, count: 1 } => writeln!(f, "{indent}product {shape} {key:?} {{"),
            Subject::Gemms { shape, count } => writeln!(f, "{indent}product {count} x {shape} {key:?} {{"),
            Subject::Kernel { extents } => {
                writeln!(f, "{indent}kernel [{}] {key:?} {{", comma_separated(extents))
            }
        }?;
        for Route { name, conditions, cost, steps } in &routed.routes {
            let conditions: String = conditions.iter().map(|test| format!(" if {test} >= 0")).collect();
            let cost = if *cost == 0.into() { String::new() } else { format!(" costs {cost}") };
            self.write_block(f, &format!("route {name}{conditions}{cost}"), steps, &format!("{indent}  "))?;
        }
        writeln!(f, "{indent}}}")
    }

    fn describe(&self, Launch { kernel, grid, reads, writes, scalars }: &Launch) -> String {
        let (name, lanes) = self.kernels.get(*kernel).map_or(("?", 0), |k| (&*k.name, k.workgroup_size));
        let (grid, reads, writes) = (comma_separated(grid), comma_separated(reads), comma_separated(writes));
        let mut text = format!("launch {name} grid [{grid}] lanes {lanes} reads [{reads}] writes [{writes}]");
        if !scalars.is_empty() {
            text += &format!(" scalars [{}]", comma_separated(scalars));
        }
        text
    }
}
