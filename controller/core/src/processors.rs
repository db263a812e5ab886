//! The processors of an instance type.

/// What an image must support of one instance type.
#[derive(Debug, Clone, Copy)]
pub struct Processors {
    pub is_arm: bool,
    pub has_nvidia: bool,
    pub has_neuron: bool,
}

impl Processors {
    /// By EC2's naming rules, where EC2 cannot be asked: in `m7gd.large`, `m` is the series, and
    /// the `g` among the options after the generation is Graviton.
    pub fn named(instance_type: &str) -> Self {
        let family = instance_type.split('.').next().unwrap_or_default();
        let (series, options) = family
            .split_once(|c: char| c.is_ascii_digit())
            .unwrap_or((family, ""));
        Self {
            is_arm: family == "a1" || options.contains('g'),
            has_nvidia: matches!(series, "g" | "gr" | "p") && family != "g4ad",
            has_neuron: matches!(series, "inf" | "trn"),
        }
    }

    /// The architecture, as `uname -m` spells it.
    pub fn machine(self) -> &'static str {
        if self.is_arm { "aarch64" } else { "x86_64" }
    }
}
