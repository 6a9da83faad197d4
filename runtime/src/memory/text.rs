//! The places of an executable's buffers as text, for `--emit plan`.

use std::fmt::Write;

use wavefuse_ir::Signature;
use wavefuse_ir::program::{BufferId, Executable, Role};

use super::{Decision, Need, Rules, count_reads};

/// What a user calls a buffer, if it is a tensor of the host's.
pub fn buffer_name(role: &Role, signature: &Signature) -> Option<String> {
    match *role {
        Role::Input(number) => Some(signature.inputs[number].name.clone()),
        Role::Output(number) => Some(signature.outputs[number].name.clone()),
        Role::Constant(number) => Some(format!("constant {number}")),
        _ => None,
    }
}

impl Rules {
    /// A line for each buffer, under a title that says which device this is.
    pub fn describe(&self, title: &str, executable: &Executable, signature: &Signature) -> String {
        let mut text = format!("placement of {} on {title} {{\n", executable.isa);
        for (id, (buffer, reads)) in executable.buffers.iter().zip(count_reads(executable)).enumerate() {
            let need = Need::of(&buffer.role, signature, reads);
            let Decision { place, reason, .. } =
                need.map_or_else(|decision| decision, |need| self.decide(need));
            let name = buffer_name(&buffer.role, signature).map(|name| format!(" {}", name.escape_debug()));
            _ = writeln!(text, "  {}{}: {place}, as {reason}", BufferId(id), name.unwrap_or_default());
        }
        text + "}\n"
    }
}
