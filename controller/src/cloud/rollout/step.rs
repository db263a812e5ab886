//! The next step in rolling a self-managed group, as a pure function of how the group stands.
//!
//! Nothing is remembered between steps but the size without surge, which is written down before the
//! group grows. So a roll can be cut off after any step, or turned round, and carried on from a new look.

/// One instance of the group.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Seat {
    pub id: String,
    pub zone: String,
    /// Whether it has the version that the roll moves to.
    pub is_current: bool,
    /// Whether it has registered as a node.
    pub has_node: bool,
    pub is_ready: bool,
    /// Whether nodeprep has cordoned it.
    pub is_draining: bool,
    /// Whether it has been drained.
    pub is_empty: bool,
}

impl Seat {
    pub fn serves(&self) -> bool {
        self.is_ready && !self.is_draining
    }
}

/// How the group stands.
#[derive(Debug, Clone, Default)]
pub struct Situation {
    pub seats: Vec<Seat>,
    pub min: i32,
    pub max: i32,
    pub desired: i32,
    /// The size without surge, if it has been written down.
    pub recorded: Option<i32>,
    /// Whether its latest launch failed.
    pub cannot_launch: bool,
}

/// What the roll keeps to.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub max_unavailable: i32,
    /// Whether there is room for more instances. If so, no capacity at all is given up.
    pub may_surge: bool,
    /// The group's greatest size, which only the surge may exceed.
    pub max: i32,
    /// Whether the version that is being left is the bad one.
    pub is_returning: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Write the size without surge down.
    Record(i32),
    Resize {
        desired: Option<i32>,
        max: i32,
    },
    Cordon(String),
    Uncordon(String),
    /// Evict the pods of every cordoned node.
    Evict,
    Terminate {
        id: String,
        shrinks: bool,
    },
    /// Wait for instances to be launched and become Ready.
    Wait,
    Done,
}

impl Situation {
    fn count(&self, holds: impl Fn(&Seat) -> bool) -> i32 {
        self.seats.iter().filter(|seat| holds(seat)).count().try_into().unwrap_or(i32::MAX)
    }

    fn crowd(&self, seat: &Seat) -> i32 {
        self.count(|other| other.zone == seat.zone)
    }

    /// Of the seats for which it `holds`, one in the zone that has most.
    fn most_crowded(&self, holds: impl Fn(&Seat) -> bool) -> Option<&Seat> {
        self.seats.iter().rev().filter(|seat| holds(seat)).max_by_key(|seat| self.crowd(seat))
    }

    /// The size to end with. It follows an autoscaler that has moved the group by more than a surge could.
    pub fn size(&self, rules: Rules) -> i32 {
        let size = self.recorded.unwrap_or(self.desired).clamp(self.desired - rules.max_unavailable, self.desired);
        size.min(rules.max).max(self.min)
    }
}

pub fn next(now: &Situation, rules: Rules) -> Step {
    let size = now.size(rules);
    let (old, surplus) = (now.count(|seat| !seat.is_current), now.desired - size);
    let resize = |desired: i32| Step::Resize { desired: Some(desired), max: now.max.max(desired) };
    if (old > 0 || surplus > 0) && now.recorded != Some(size) {
        return Step::Record(size);
    }
    // A current node is drained only to give the surge back, at the very end.
    let spared = now.seats.iter().filter(|seat| seat.is_current && seat.is_draining);
    if let Some(seat) = spared.into_iter().nth(if old == 0 && surplus > 0 { 1 } else { 0 }) {
        return Step::Uncordon(seat.id.clone());
    }

    // While new nodes are not seen to work, nothing is concluded from an old one's silence.
    let is_settled = now.count(|_| true) >= now.desired && now.count(|seat| seat.is_current && !seat.is_ready) == 0;
    let gives_up_on = |seat: &Seat| !seat.is_current && !seat.is_ready && (is_settled || rules.is_returning);
    let surge = if rules.may_surge { rules.max_unavailable.min(old) } else { 0 };
    // A bad node that never served needs nothing in its place before it goes.
    if surplus < surge && !(rules.is_returning && now.seats.iter().any(gives_up_on)) {
        return resize(size + surge);
    }
    let is_spent = |seat: &&Seat| (seat.is_draining && seat.is_empty) || (!seat.has_node && gives_up_on(seat));
    if let Some(seat) = now.seats.iter().find(is_spent) {
        // Auto Scaling evens zones out by terminating nodes undrained, so the group shrinks only in its fullest.
        let is_fullest = now.seats.iter().all(|other| now.crowd(other) <= now.crowd(seat));
        let shrinks = seat.is_current || (old <= surplus && (is_fullest || !seat.is_ready));
        return Step::Terminate { id: seat.id.clone(), shrinks };
    }

    let draining = now.count(|seat| seat.is_draining);
    let floor = if rules.may_surge { size } else { size - rules.max_unavailable };
    let can_spare_one = now.count(Seat::serves) > floor;
    let leaving = now
        .most_crowded(|seat| !seat.is_draining && gives_up_on(seat))
        .or_else(|| now.most_crowded(|seat| can_spare_one && !seat.is_current && seat.serves()))
        .or_else(|| now.most_crowded(|_| old == 0 && surplus > 0 && is_settled && draining == 0));
    match leaving.filter(|_| draining < rules.max_unavailable) {
        Some(seat) => Step::Cordon(seat.id.clone()),
        None if draining > 0 => Step::Evict,
        None if old > 0 => Step::Wait,
        None if surplus > 0 && now.cannot_launch && now.count(|_| true) < now.desired => {
            resize(size.max(now.count(|_| true)))
        }
        None if surplus > 0 => Step::Wait,
        None if now.max != rules.max => Step::Resize { desired: None, max: rules.max },
        None if is_settled => Step::Done,
        None => Step::Wait,
    }
}
