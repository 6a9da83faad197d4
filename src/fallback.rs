//! Tells the user when `auto` passes over an AMD GPU, who would otherwise see only a slow program.

use std::io::{self, Write};
use std::sync::Once;

use wavefuse_runtime::Machine;
use wavefuse_runtime::device::hip::Survey;
use wavefuse_runtime::diagnosis::Diagnosis;

use crate::{Device, Error};

/// Writes to standard error, once in a process.
pub(crate) fn warn(refusal: &Error, chosen: &Device) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| write_warning(&Machine::this(), refusal, chosen, &mut io::stderr()));
}

fn write_warning(machine: &Machine, refusal: &Error, chosen: &Device, to: &mut impl Write) {
    let diagnosis = Diagnosis::new(machine, Survey::take(), None);
    if let Some(warning) = diagnosis.fallback_warning(&refusal.to_string(), chosen.name()) {
        _ = writeln!(to, "{warning}");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn auto_warns_if_it_passes_over_an_amd_gpu() {
        let root = tempfile::tempdir().unwrap();
        let card = root.path().join("sys/bus/pci/devices/0000:03:00.0");
        fs::create_dir_all(&card).unwrap();
        fs::write(card.join("vendor"), "0x1002\n").unwrap();
        fs::write(card.join("class"), "0x030000\n").unwrap();
        let (machine, mut written) = (Machine { root: root.path().into(), ..Machine::this() }, Vec::new());
        let device = Device::auto(|refusal, chosen| write_warning(&machine, refusal, chosen, &mut written));
        let expected = match device.unwrap().name() {
            "hip:0" => String::new(),
            other => format!(
                "warning: wavefuse is using {other}, not an AMD GPU: the driver amdgpu is not loaded for the \
                 AMD GPU at 0000:03:00.0; run `wavefuse doctor`\n"
            ),
        };
        assert_eq!(String::from_utf8(written).unwrap(), expected);
    }
}
