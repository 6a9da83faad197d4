//! The place of each of a program's buffers, for `--emit plan`.

use wavefuse_ir::Target;
use wavefuse_ir::target::Vendor;
use wavefuse_runtime::device::Sharing;
use wavefuse_runtime::memory::Rules;

use crate::Device;

/// The place of each buffer and the reason: on the device, or else on each kind that a target's chips are.
pub fn describe(program: &wavefuse_ir::Program, device: Option<&Device>) -> String {
    let signature = &program.signature;
    if let Some(device) = device {
        let (placer, title) = (&device.placer, device.name());
        let code = placer.device.select(program).map(|code| placer.rules.describe(title, code, signature));
        return code.unwrap_or_else(|| format!("{title} runs none of this code\n"));
    }
    let [apu, card] = [(Sharing::Integrated, "an APU"), (Sharing::Discrete, "a discrete card")];
    let known = program.executables.iter().filter_map(|code| Some((code, Target::named(&code.isa).ok()?)));
    let texts = known.flat_map(|(code, target)| {
        // A chip's name does not tell: gfx942 is both, and HSA_OVERRIDE_GFX_VERSION gives any chip another's.
        let kinds = match target.vendor {
            Vendor::Amd => vec![apu, card],
            Vendor::Nvidia => vec![card],
            Vendor::Cpu => vec![(Sharing::Host, "the CPU")],
        };
        kinds.into_iter().map(move |(kind, title)| Rules::new(target, kind).describe(title, code, signature))
    });
    texts.collect()
}
