//! What the programs of the recorded node do, as far as the agent can tell. Only `bash` and `cp` are real.

use std::{fs, os::unix::process::ExitStatusExt, process};

use nodeprep_agent::sys::{Command, Finished};

use super::{CMDLINE, hardening_programs, recording::Recording, rpm};

const MENU: &str = "/boot/grub/grub.cfg";

pub fn run(system: &Recording, command: &Command) -> Finished {
    let words: Vec<&str> = command.words.iter().map(String::as_str).collect();
    let planted = system
        .state()
        .answers
        .pop_front_if(|(start, ..)| words.join(" ").starts_with(*start));
    let (code, output) = planted.map_or_else(
        || answer(system, command, &words),
        |(_, code, output)| (code, output.into()),
    );
    Finished {
        status: Ok(process::ExitStatus::from_raw(code << 8)),
        output,
    }
}

fn answer(system: &Recording, command: &Command, words: &[&str]) -> (i32, String) {
    let real = |process: &mut process::Command| {
        let output = process.env("ROOT", system.path("")).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    let write = |path: &str, text: &str| {
        system.append(path, "");
        fs::write(system.path(path), text).unwrap();
    };
    if let Some(answer) = hardening_programs::answer(system, words) {
        return answer;
    }
    match *words {
        ["bash", ref options @ .., file] => {
            let labels = command
                .env
                .iter()
                .filter(|(name, _)| name == "NODEPREP_LABELS");
            let labels = labels.map(|(name, path)| (name, system.path(path)));
            return real(
                process::Command::new("bash")
                    .args(options)
                    .arg(system.path(file))
                    .envs(command.env.clone())
                    .envs(labels),
            );
        }
        ["cp", ref options @ .., from, to] => {
            return real(
                process::Command::new("cp")
                    .args(options)
                    .args([system.path(from), system.path(to)]),
            );
        }
        ["systemctl", "is-system-running"] => return (1, "starting\n".into()),
        ["systemctl", ref rest @ ..] => return (0, systemctl(system, rest)),
        ["update-ca-trust", "extract"] => {
            let anchors = fs::read_dir(system.path("/etc/pki/ca-trust/source/anchors")).unwrap();
            let bundle: String = anchors
                .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
                .collect();
            write("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", &bundle);
        }
        ["rpm" | "dnf", ..] => return rpm::answer(system, words),
        ["modprobe", "--remove", name] => {
            fs::remove_dir_all(system.path(&format!("/sys/module/{name}"))).unwrap()
        }
        ["modprobe", name] => write(&format!("/sys/module/{name}/refcnt"), "0\n"),
        ["blkid", .., device] => {
            return system
                .state()
                .signatures
                .get(device)
                .map_or((2, String::new()), |it| (0, it.clone()));
        }
        ["mdadm", "--create", array, ref rest @ ..] => {
            for member in rest.iter().filter(|word| word.starts_with("/dev/")) {
                system.state().signatures.insert(
                    (*member).into(),
                    "TYPE=linux_raid_member\nLABEL=any:nodeprep".into(),
                );
                write(&format!("/sys/block/{}/holders/md127", &member[5..]), "");
            }
            for (path, text) in [
                ("/sys/block/md127/md/array_state", "clean"),
                ("/sys/block/md127/dev", "9:127"),
                (array, ""),
            ] {
                write(path, text);
            }
            fs::create_dir_all(system.path("/disks/dev/md127")).unwrap();
            fs::create_dir_all(system.path("/disks/dev/md")).unwrap();
            std::os::unix::fs::symlink("../md127", system.path("/disks/dev/md/nodeprep")).unwrap();
        }
        ["mkfs.xfs", .., "-L", label, device] => {
            system.state().signatures.insert(
                device.replace("md/nodeprep", "md127"),
                format!("TYPE=xfs\nLABEL={label}"),
            );
        }
        ["grubby", "--info=DEFAULT"] => {
            return (
                0,
                format!("index=0\nargs=\"{}\"\n", entry(system).join(" ")),
            );
        }
        // It removes the first equal argument, and an added one replaces all of its name.
        ["grubby", "--update-kernel=ALL", option] => {
            let (mut entry, (option, given)) = (entry(system), option.split_once('=').unwrap());
            let name = |word: &str| word.split('=').next().unwrap().to_owned();
            if option == "--args" {
                entry.retain(|word| given.split(' ').all(|new| name(new) != name(word)));
                entry.extend(given.split(' ').map(Into::into));
            } else {
                given
                    .split(' ')
                    .for_each(|old| drop(entry.extract_if(.., |word| word == old).next()));
            }
            write(MENU, &format!("\tlinux\t{}\n", entry.join(" ")));
        }
        ["update-grub"] => {
            let script = r#"for f in "$ROOT"/etc/default/grub.d/*.cfg; do [ -e "$f" ] && . "$f"; done; echo $GRUB_CMDLINE_LINUX_DEFAULT ${GRUB_FORCE_PARTUUID:+panic=-1}"#;
            let (_, line) = real(
                process::Command::new("bash")
                    .args(["-c", script])
                    .env("GRUB_CMDLINE_LINUX_DEFAULT", CMDLINE),
            );
            write(MENU, &format!("\tlinux\t{line}"));
        }
        ["journalctl", .., unit] => return (0, format!("the last words of {unit}")),
        ["restorecon" | "/etc/eks/bootstrap.sh" | "apt-get", ..] => {}
        _ => panic!("no program answers to {words:?}"),
    }
    (0, String::new())
}

fn entry(system: &Recording) -> Vec<String> {
    system
        .read(MENU)
        .split_whitespace()
        .skip(1)
        .map(Into::into)
        .collect()
}

fn systemctl(system: &Recording, words: &[&str]) -> String {
    let mut state = system.state();
    let mut words = words
        .iter()
        .filter(|word| !word.starts_with("--"))
        .map(ToString::to_string);
    let (verb, now, mut shown) = (words.next().unwrap(), state.now, Vec::new());
    for unit in words {
        match &*verb {
            "show" => {
                let (active, since) = state
                    .units
                    .get(&unit)
                    .copied()
                    .unwrap_or(("inactive", Default::default()));
                let file = if state.enabled.contains(&unit) {
                    "enabled"
                } else {
                    "disabled"
                };
                let has_job = state.jobs.get(&unit).is_some_and(|end| now < *end)
                    || (unit == "nodeadm-run.service" && !state.is_manual);
                let job = if has_job { "7" } else { "" };
                let started = since.as_micros();
                shown.push(format!(
                    "LoadState=loaded\nActiveState={active}\nUnitFileState={file}\nJob={job}\nMainPID=42\nExecMainStartTimestampMonotonic={started}\n"
                ));
            }
            "start" | "restart" | "try-restart" => drop(state.units.insert(unit, ("active", now))),
            "stop" | "reset-failed" => {
                state.jobs.remove(&unit);
                state.units.remove(&unit);
            }
            "enable" => drop(state.enabled.insert(unit)),
            "disable" => drop(state.enabled.remove(&unit)),
            _ => panic!("systemctl has no {verb}"),
        }
    }
    shown.join("\n")
}
