//! The manual shows what the programs print.

#[test]
fn the_rollout_guide_has_the_role_that_a_blocked_apply_prints() {
    assert!(include_str!("../../../docs/rollout.md").contains(nodeprep_core::planner::access::ROLE));
}
