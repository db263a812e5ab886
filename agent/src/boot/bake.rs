//! Does ahead, on the machine that builds an image, what an image can hold.

use nodeprep_manifest::{
    layout::paths,
    report::{Code, Report},
};
use time::Date;

use super::{
    accept::{Accepted, Request, accept_base},
    gate,
    record::Run,
    run::converge_and_prove,
};
use crate::{
    Failure, Result,
    engine::{Bake, Spec},
    platform::{Host, Route},
    steps,
};

/// It leaves no report and no manifest, and the gate as it is.
pub fn bake(host: &Host, request: &Request, today: Date) -> Result<Report> {
    let _lock = if host.runs_programs() {
        Some(gate::lock(host)?)
    } else {
        None
    };
    let mut run = Run::begin(host);
    let accepted = accept_whole(host, request, today)?;
    run.verified(host, &accepted);
    // The builder may be on another network than the nodes.
    let route = &Route {
        proxy: None,
        ..accepted.route.clone()
    };
    let tasks = steps::before_the_gate(Spec {
        route,
        is_baking: true,
        ..accepted.spec()
    });
    let tasks = tasks.into_iter().map(|task| match task.declaration.bake {
        Bake::Run => task,
        Bake::Skip => task.idle(),
    });
    converge_and_prove(host, route, tasks.collect(), &mut run);
    run.conclude(host);
    Ok(run.report)
}

/// A live group's base lacks its packages, modules and services. `nodeprep build` writes all of it beside that.
fn accept_whole(host: &Host, request: &Request, today: Date) -> Result<Accepted> {
    let (named, _) = accept_base(host, request, today)?;
    let manifest = named.verified.manifest();
    if manifest.live_sections.is_empty() || manifest.base() != *manifest {
        return Ok(named);
    }
    let name = paths::names::WHOLE_MANIFEST;
    let only_base = |why: &str| {
        let message = format!(
            "this is only the base of a live group's manifest, and {why}; put the {name} of the same `nodeprep build` beside it"
        );
        Failure::new(Code::NoManifest, message)
    };
    let Some(path) = &request.manifest else {
        return Err(only_base("`--manifest` names no file"));
    };
    let beside = Request {
        manifest: Some(path.with_file_name(name)),
        digest: None,
        ..request.clone()
    };
    let (whole, _) = accept_base(host, &beside, today).map_err(|failure| match failure.code {
        Code::NoManifest => only_base("the rest is missing"),
        _ => failure,
    })?;
    if whole.verified.manifest().base() != *manifest {
        return Err(only_base("the rest is another base's"));
    }
    Ok(whole)
}
