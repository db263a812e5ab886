//! `fips`, with a stand-in for the distribution's tool.

use nodeprep_manifest::{
    proof::State,
    report::{Code, Outcome, Status},
};
use serde_json::{Value, json};

use super::{Booted, hardening_programs::POLICY, script, step};

const FLAG: &str = "/proc/sys/crypto/fips_enabled";
const REBOOT: &str = "systemctl --no-block reboot";
const TOOL: &str = "fips-mode-setup";

fn node(mut fields: Value) -> Booted {
    fields["fips_mode"] = true.into();
    let node = Booted::with(fields);
    node.write(POLICY, "DEFAULT\n");
    reboot(&node);
    node
}

fn reboot(node: &Booted) {
    node.reboot();
    let is_on = node.read("/proc/cmdline").contains("fips=1");
    node.write(FLAG, if is_on { "1\n" } else { "0\n" });
}

#[test]
fn it_shares_one_reboot_with_the_kernels_arguments_and_a_main_script() {
    let scripts = [script("driver", "true", json!({ "reboot": true }))];
    for (fields, first) in [
        (json!({}), "fips"),
        (json!({ "kernel_args": ["audit=1"] }), "fips"),
        (json!({ "scripts": scripts }), "script:driver"),
        (
            json!({ "scripts": scripts, "kernel_args": ["audit=1"] }),
            "script:driver",
        ),
    ] {
        let node = node(fields);
        node.fails(first, Code::Rebooting);
        reboot(&node);
        assert_eq!(step(&node.joins(), "fips").status, Status::Unchanged);
        assert_eq!([node.calls(REBOOT), node.calls(TOOL)], [1, 1]);
    }
}

#[test]
fn a_baked_image_needs_no_reboot() {
    let node = node(json!({}));
    assert_eq!(node.bake().result, Outcome::Ready);
    reboot(&node);
    node.joins();
    assert_eq!([node.calls(REBOOT), node.calls(TOOL)], [0, 1]);
}

#[test]
fn a_tool_that_failed_runs_again_and_a_kernel_that_stays_out_of_the_mode_reboots_once() {
    let node = node(json!({}));
    node.system.state().answers.push_back((TOOL, 1, "no space"));
    node.fails("fips", Code::ToolFailed);
    node.fails("fips", Code::Rebooting);
    reboot(&node);
    node.write(FLAG, "0\n");
    assert!(node.fails("fips", Code::NotProven).contains("has rebooted"));
    assert_eq!(node.calls(REBOOT), 1);
}

#[test]
fn an_image_that_cannot_is_refused_unchanged_and_one_that_has_the_mode_is_proven() {
    let without_mode = node(json!({}));
    without_mode.remove(FLAG);
    let ubuntu = node(json!({ "os": "ubuntu" }));
    for node in [&without_mode, &ubuntu] {
        let detail = node.fails("fips", Code::WrongImage);
        assert!(detail.contains("use a FIPS image"), "{detail}");
        assert_eq!(node.calls(REBOOT) + node.calls(TOOL), 0);
    }
    ubuntu.write(FLAG, "1\n");
    assert_eq!(step(&ubuntu.joins(), "fips").status, Status::Unchanged);
}

#[test]
fn another_policy_under_pods_is_drift_and_a_stricter_one_is_not() {
    let node = node(json!({ "watch": { "every_seconds": 60, "on_drift": "repair" } }));
    node.bake();
    reboot(&node);
    node.joins();
    let node = node.in_cluster();
    node.write(POLICY, "FIPS:OSPP\n");
    assert_eq!(node.watch().steps["fips"], State::Proven);
    node.write(POLICY, "LEGACY\n");
    assert_eq!(node.watch().steps_in(State::Drifted), ["fips"]);
    assert_eq!([node.calls(REBOOT), node.calls(TOOL)], [0, 1]);
}
