//! The order in which a push asks its nodes. One listing of the group serves wave after wave.

use nodeprep_manifest::Digest;

use super::{trial, wave::Targets};
use crate::{
    model::kubernetes::Node,
    plan::Growth,
    updates::{Open, Witness},
    world::journal::Stage,
};

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub growth: Growth,
    /// The most nodes of a wave that doubles.
    pub widest: usize,
}

/// The Ready nodes that were behind when the group was last listed, and have not been in a wave since.
#[derive(Default)]
pub(super) struct Queue(Vec<Waiting>);

pub(super) struct Waiting {
    pub node: Witness,
    base: Digest,
    is_leaving: bool,
    /// Whether it is still exposed, and so unlikely to prove anything.
    is_exposed: bool,
    /// Whether an earlier rollout may have given it, or asked it for, something else.
    may_have_other: bool,
}

impl Queue {
    pub fn new(behind: &[&Node], targets: &Targets) -> Self {
        let ready = behind.iter().filter(|node| node.is_ready);
        let updates: Vec<(&Node, Option<u64>)> = ready.map(|it| (*it, it.update())).collect();
        let highest = updates.iter().filter_map(|(_, update)| *update).max();
        let mut waiting = Vec::new();
        for (node, update) in updates {
            let Some(target) = targets.of(node) else {
                continue;
            };
            let is_settled = node.requested().is_none_or(|it| Some(it) == update);
            waiting.push(Waiting {
                node: Witness::of(node),
                base: target.base,
                is_leaving: trial::is_leaving(node),
                is_exposed: !node.exposed().is_empty(),
                may_have_other: !is_settled || update == highest,
            });
        }
        Self(waiting)
    }

    /// Takes out the next nodes to ask, all of one channel. A channel's first wave is one node, and then they grow.
    pub fn next_wave(&mut self, open: &Open, pace: Pace) -> Vec<Waiting> {
        let is_tried = |base: &Digest| open.tried.contains(base) || open.proven.contains(base);
        // Those that may go come last. Of the others, a channel that has had no wave comes first.
        self.0.sort_by_key(|it| {
            (
                it.is_leaving,
                is_tried(&it.base),
                open.proven.contains(&it.base),
                !it.may_have_other,
                it.is_exposed,
            )
        });
        let Some(base) = self.0.first().map(|first| first.base) else {
            return Vec::new();
        };
        let doubled = 2usize.saturating_pow(open.waves_passed);
        let doubled = doubled.min(pace.widest.max(1));
        let size = match pace.growth {
            _ if !is_tried(&base) => 1,
            // Exposed nodes have not shown what the update does to a node that can unload the module.
            _ if open.stage == Stage::Rolling && !open.proven.contains(&base) => doubled,
            Growth::Double => doubled,
            Growth::Tenfold => 10usize.saturating_pow(open.waves_passed),
            Growth::All => usize::MAX,
        };
        let of_channel = self.0.extract_if(.., |it| it.base == base);
        of_channel.take(size).collect()
    }
}

impl Waiting {
    /// Whether it would take the same place now that it is `node`.
    pub fn is_unchanged(&self, node: &Node, targets: &Targets) -> bool {
        node.is_ready && targets.is_behind(node) && trial::is_leaving(node) == self.is_leaving
    }
}
