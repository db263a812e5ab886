//! Carries scripts over unchanged, apart from the call that joins the cluster.

use nodeprep_manifest::{Phase, When};

use super::{
    bootstrap::Joining,
    fields::Fields,
    sheet::Table,
    shell::{
        Command, {self},
    },
};

/// Words in a script, and the typed step that would do their work and prove it.
const HINTS: [(&[&str], &str); 13] = [
    (&["/var/lib/cloud/scripts/eksctl", "/etc/eksctl"], "only eksctl puts its files on a node, so do without them"),
    (&["bootstrap.sh"], "the node is bootstrapped after this script, so make sure that it does not call that too"),
    (&["mkfs", "mdadm", "setup-local-disks"], "`[node.disks]` would make and mount the file system"),
    (&["update-ca-trust", "update-ca-certificates"], "`[node.certs]` would install the certificate"),
    (&["hosts.toml", "registry.mirrors"], "`[node.mirrors]` would set up the mirror"),
    (&["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"], "`[node.proxy]` would reach every service"),
    (&["sysctl"], "`[node.sysctl]` would set it on every boot"),
    (&["modprobe"], "`[node.modules]` would load it on every boot"),
    (
        &["yum install", "dnf install", "apt-get install", "apt install"],
        "`node.packages` would wait for the package manager's lock",
    ),
    (&["containerd/config.toml"], "`[node.containerd]` would survive the bootstrap, which rewrites that file"),
    (&["kubelet-config.json", "kubelet/config.json"], "`[node.kubelet]` would set it"),
    (&["start kubelet"], "kubelet cannot start before this script has ended; remove that, or set `phase = \"joined\"`"),
    (&["reboot", "shutdown -r"], "use `reboot = true` instead, which cannot loop"),
];

/// When a script ran where it came from.
#[derive(Debug, Clone, Copy)]
pub struct Timing(pub When, pub Phase);

pub const ONCE: Timing = Timing(When::Once, Phase::Main);

/// Adds `text` to the scripts of `table`. What ran after the node's bootstrap stays after it.
pub fn carry(table: &mut Table, joining: &mut Joining, name: &str, text: &str, timing: Timing) {
    let timing = if joining.was_called && timing.1 == Phase::Main { Timing(timing.0, Phase::Joined) } else { timing };
    let commands = if is_shell(text) { shell::commands(text, joining.variables.clone()) } else { Vec::new() };
    let calls: Vec<&Command> = commands.iter().filter(|command| call(command).is_some()).collect();
    for command in &calls {
        joining.was_called = true;
        match call(command) {
            Some(Call::BootstrapSh(arguments)) => joining.bootstrap_sh(table, arguments),
            _ => {
                let documents = commands.iter().filter_map(|command| command.here_document.as_ref());
                let parsed = documents.filter_map(|text| Fields::parse(text.as_bytes()).ok()).flatten();
                parsed
                    .filter(|fields| fields.peek("kind") == "NodeConfig")
                    .for_each(|fields| joining.node_config(table, fields));
                table.leave_out("the call to `nodeadm init`, since the image runs nodeadm itself");
            }
        }
    }
    let Some(first) = calls.first() else {
        add(table, name, text, timing);
        return;
    };

    // `true` keeps the syntax around a call whole.
    let without_calls = |start: usize, end: usize| {
        let mut piece = text[start..end].to_owned();
        let gone = commands.iter().filter(|command| call(command).is_some() || is_eksctl_helper(command));
        for span in gone.rev().map(|command| &command.span).filter(|span| start <= span.start && span.end <= end) {
            piece.replace_range(span.start - start..span.end - start, "true");
        }
        piece
    };
    let (before, after) = commands.split_at(commands.partition_point(|command| command.span.start < first.span.start));
    for command in before.iter().filter(|command| command.words.first().is_some_and(|word| word == "export")) {
        let names: Vec<&str> = command.words[1..].iter().filter_map(|word| word.split('=').next()).collect();
        table.leave_out(format!("`export {}` no longer reaches the bootstrap", names.join(" ")));
    }
    if text[first.span.clone()].split("bootstrap.sh").next().is_some_and(|prefix| prefix.contains('=')) {
        table.leave_out("the variables that were set for the bootstrap's call alone");
    }
    let has_no_effect = |command: &Command| {
        only_prepares(command)
            && !command.is_redirected
            && !["$(", "`"].iter().any(|sign| text[command.span.clone()].contains(sign))
    };
    if !first.stands_alone {
        let script = add(table, name, &without_calls(0, text.len()), timing);
        return script.ask("the bootstrap's call is `true` here, so all of this now runs before kubelet starts");
    }
    if !before.iter().all(has_no_effect) {
        add(table, name, &without_calls(0, first.span.start), timing);
    }
    if !after[1..].iter().all(has_no_effect) {
        let interpreter = text.lines().next().filter(|line| line.starts_with("#!"));
        let settings = before.iter().filter(|command| {
            command.stands_alone && only_prepares(command) && !is_eksctl_helper(command) && !command.is_redirected
        });
        let preamble = interpreter.into_iter().chain(settings.map(|command| &text[command.span.clone()]));
        let preamble: String = preamble.map(|line| format!("{line}\n")).collect();
        let rest = without_calls(first.span.end, text.len());
        let text = preamble + rest.trim_start_matches([' ', '\t', ';']).trim_start_matches('\n');
        add(table, &format!("{name}-joined"), &text, Timing(timing.0, Phase::Joined)).note(
            "This followed the bootstrap's call. It has the options and variables from before that, but no functions.",
        );
    }
}

fn add<'a>(table: &'a mut Table, name: &str, text: &str, Timing(when, phase): Timing) -> &'a mut Table {
    let script = table.script(name);
    script.set("when", when.as_str());
    script.set("phase", (phase != Phase::Main).then(|| phase.as_str()));
    for (words, hint) in HINTS {
        let mut code = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#'));
        let found = code.find_map(|(line, number)| Some((words.iter().find(|word| line.contains(**word))?, number)));
        found.into_iter().for_each(|(word, number)| script.note(format!("Line {number} has `{word}`: {hint}.")));
    }
    script.set("run", text);
    script
}

fn is_shell(text: &str) -> bool {
    let interpreter = text.lines().next().and_then(|line| line.strip_prefix("#!"));
    interpreter.is_none_or(|line| line.split_whitespace().any(|word| word.ends_with("sh")))
}

enum Call<'a> {
    BootstrapSh(&'a [String]),
    Nodeadm,
}

fn call(command: &Command) -> Option<Call<'_>> {
    let is_wrapper =
        |word: &&String| word.starts_with('-') || matches!(word.rsplit('/').next(), Some("bash" | "sh" | "sudo"));
    match &command.words[command.words.iter().take_while(is_wrapper).count()..] {
        [program, arguments @ ..] if program == "/etc/eks/bootstrap.sh" => Some(Call::BootstrapSh(arguments)),
        [program, verb, ..] if program.rsplit('/').next() == Some("nodeadm") && verb == "init" => Some(Call::Nodeadm),
        _ => None,
    }
}

/// eksctl puts this on its nodes, to set the variables of a bootstrap command.
fn is_eksctl_helper(command: &Command) -> bool {
    command.words.get(1).is_some_and(|file| file.ends_with("/eksctl/bootstrap.helper.sh"))
}

/// Whether it only sets the shell's own options and variables.
fn only_prepares(command: &Command) -> bool {
    is_eksctl_helper(command)
        || command.words.first().is_none_or(|word| ["set", "export", "readonly"].contains(&word.as_str()))
}
