//! `checks`, which look and change nothing.

use nodeprep_manifest::{
    proof::State,
    report::{Code, Outcome, Status},
};
use serde_json::{Value, json};

use super::{Booted, script, step};

fn check(run: &str, more: Value) -> Value {
    let mut check = json!({ "run": run, "timeout_seconds": 5 });
    let more = more.as_object().unwrap().clone();
    check.as_object_mut().unwrap().extend(more);
    check
}

#[test]
fn they_run_once_in_a_boot_after_all_that_changes_the_node_and_never_in_a_bake() {
    let node = Booted::with(json!({
        "checks": { "last": check("echo $NODEPREP_CLUSTER >>$ROOT/runs", json!({})) },
        "scripts": [script("last", "echo script >>$ROOT/runs", json!({}))],
        "services": ["aide"],
    }));
    assert_eq!(node.bake().result, Outcome::Ready);
    assert!(!node.has("/runs"));
    assert_eq!(step(&node.joins(), "checks").status, Status::Unchanged);
    assert_eq!(node.read("/runs"), "script\nprod\n");
    let calls = node.system.state().calls.clone();
    let place = |end: &str| calls.iter().position(|call| call.ends_with(end)).unwrap();
    assert!(place("start aide") < place("/+last"), "{calls:#?}");
}

#[test]
fn all_run_when_some_fail_and_only_the_output_that_was_asked_for_is_shown() {
    let mut checks = json!({
        "quiet": check("echo private; exit 3", json!({})),
        "shown": check("printf '\\n is\\t%s\\nsecond' $(cat $ROOT/etc/token); exit 1", json!({ "show_output": true })),
        "spare": check("touch $ROOT/spare; false", json!({ "optional": true })),
    });
    for number in 0..9 {
        checks[format!("z{number}")] = check("echo >>$ROOT/runs", json!({}));
    }
    let files = json!({ "/etc/token": { "source": { "secret": "ssm:/token" }, "mode": 0o600 } });
    let node = Booted::with(json!({ "checks": checks, "files": files }));
    assert_eq!(
        node.fails("checks", Code::CheckFailed),
        "2 checks failed: quiet, shown\nquiet: it exited with code 3\nshown: it exited with code 1: is [secret]"
    );
    assert_eq!(node.read("/runs").len(), 9);
    assert!(node.has("/spare") && !node.read("/dev/console").contains("private"));
}

#[test]
fn an_optional_one_keeps_no_node_out_and_a_later_failure_is_drift_that_starts_no_repair() {
    let node = Booted::with(json!({
        "watch": { "every_seconds": 60, "on_drift": "repair" },
        "checks": {
            "clean": check("echo >>$ROOT/runs; test ! -e $ROOT/dirt", json!({})),
            "spare": check("false", json!({ "optional": true })),
        },
    }));
    let report = node.joins();
    assert_eq!(step(&report, "optional-checks").status, Status::Failed);
    let node = node.in_cluster();
    assert_eq!(node.watch().steps_in(State::Drifted), ["optional-checks"]);
    node.write("/dirt", "");
    assert_eq!(
        node.watch().steps_in(State::Drifted),
        ["checks", "optional-checks"]
    );
    assert_eq!(node.read("/runs").len(), 3);
}
