//! What the user can choose and ask about where tensors lie while a device works on them.

use wavefuse_runtime::placement::{Policy, Sharing};

use crate::{Device, Input};

/// Whether a device works on the host's tensors where they lie, or on copies of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Placement {
    /// Alias on an APU and on the CPU, and copy to a discrete card.
    #[default]
    Auto,
    /// Alias on any device. A tensor for which that fails is still copied, and the report says why.
    Alias,
    /// Copy on any device.
    Copy,
}

impl Device {
    /// The same device, with this placement for the models that are made from it.
    #[must_use]
    pub fn with_placement(mut self, placement: Placement) -> Self {
        self.placer.rules.policy = match placement {
            Placement::Auto => Policy::Auto,
            Placement::Alias => Policy::Alias,
            Placement::Copy => Policy::Copy,
        };
        self
    }

    /// Whether its memory is the host's: true of the CPU, and of a GPU whose driver calls it integrated.
    pub fn shares_memory(&self) -> bool {
        self.placer.rules.sharing != Sharing::Discrete
    }

    /// Whether a model would now read this tensor where it lies in host memory, with no copy.
    ///
    /// It tries the registration, so it takes as long. What a run did, and why, is in
    /// [`Report::placements`](crate::Report::placements).
    pub fn shares<'a>(&self, tensor: impl Into<Input<'a>>) -> bool {
        let input = tensor.into();
        // SAFETY: `input` borrows the memory.
        input.lend(&[]).is_ok_and(|lent| unsafe { self.placer.would_alias(&lent.tensor) })
    }
}

/// The place of each buffer and the reason: on the device, or else on each kind that a target's chips are.
#[cfg(feature = "cli")]
pub(crate) fn describe(program: &wavefuse_ir::Program, device: Option<&Device>) -> String {
    use wavefuse_ir::Target;
    use wavefuse_ir::target::Vendor;
    use wavefuse_runtime::placement::Rules;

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
