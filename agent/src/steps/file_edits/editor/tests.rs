//! The editor on the files that images have, and on random ones.

use proptest::{
    prelude::*,
    sample::{select, subsequence},
    test_runner::RngSeed,
};

use super::*;

/// A section, a name and a value.
type Triple = (Option<&'static str>, &'static str, &'static str);

fn wanted(settings: &[Triple], separator: Option<&'static str>) -> Vec<Wanted<'static>> {
    let want = |&(section, name, value): &Triple| Wanted {
        setting: Setting {
            section,
            name,
            value,
        },
        separator,
    };
    settings.iter().map(want).collect()
}

/// One whole run of the step.
fn run(content: &[u8], dialect: Dialect, wanted: &[Wanted], undo: &mut Undo) -> Vec<u8> {
    let mut editor = Editor::new(content, dialect);
    editor.edit(wanted, undo);
    undo.keep_only(wanted, dialect);
    for one in wanted {
        assert_eq!(
            editor.standing(one),
            Standing::Holds,
            "{one:?} in {:?}",
            editor.text
        );
    }
    editor.content()
}

#[track_caller]
fn edits_with(path: &str, wanted: &[Wanted], before: &str, after: &str) {
    let dialect = Dialect::of(path);
    let mut undo = Undo::default();
    let edited = run(before.as_bytes(), dialect, wanted, &mut undo);
    assert_eq!(String::from_utf8_lossy(&edited), after);
    let undone = run(&edited, dialect, &[], &mut undo);
    assert_eq!(String::from_utf8_lossy(&undone), before);
}

#[track_caller]
fn edits(path: &str, settings: &[Triple], before: &str, after: &str) {
    edits_with(path, &wanted(settings, None), before, after);
}

#[test]
fn a_setting_changes_where_it_stands_and_a_comment_is_none() {
    edits(
        "/etc/login.defs",
        &[(None, "UMASK", "027"), (None, "PASS_MIN_DAYS", "1")],
        "#UMASK 000\nUMASK\t\t022\nUMASK_OTHER\t1\n# PASS_MIN_DAYS\t0\nUMASK\t077 # old\n",
        "#UMASK 000\nUMASK\t\t027\nUMASK_OTHER\t1\n# PASS_MIN_DAYS\t0\nUMASK\t027\nPASS_MIN_DAYS\t1\n",
    );
}

#[test]
fn line_ends_and_a_byte_order_mark_stay() {
    let set = [(None, "a", "é")];
    edits(
        "/f",
        &set,
        "\u{feff}a = 1\r\nb = 2",
        "\u{feff}a = é\r\nb = 2",
    );
    edits("/f", &set, "b = 2\r\nc = 3", "b = 2\r\nc = 3\r\na = é\r\n");
    edits("/f", &set, "b=2\na=1", "b=2\na=é");
}

#[test]
fn the_separator_is_the_files_unless_it_is_given() {
    let set = [(None, "a", "1")];
    for (before, added) in [
        ("", "a=1\n"),
        ("# Set the least length.\n# minlen = 8\nflag\n", "a = 1\n"),
        ("if true; then\n  echo hi\n  X=1\nfi\n", "a=1\n"),
        ("passwd: files\n", "a: 1\n"),
        ("# x=1\npool ntp\n", "a 1\n"),
    ] {
        edits("/f", &set, before, &format!("{before}{added}"));
    }
    edits_with("/f", &wanted(&set, Some(" = ")), "a=1\n", "a = 1\n");
    edits_with("/f", &wanted(&set, Some(" ")), "a\t\t2\n", "a\t\t1\n");
}

#[test]
fn a_name_can_stand_alone() {
    let set = [
        (None, "audit", ""),
        (None, "silent", ""),
        (None, "deny", "5"),
    ];
    edits(
        "/etc/security/faillock.conf",
        &set,
        "# audit\nsilent = no\ndeny\nunlock_time = 9\n",
        "# audit\nsilent\ndeny = 5\nunlock_time = 9\naudit\n",
    );
    let reset = [(Some("Time"), "NTP", "")];
    edits(
        "/etc/systemd/timesyncd.conf",
        &reset,
        "[Time]\nNTP=a\n",
        "[Time]\nNTP=\n",
    );
}

#[test]
fn shell_keywords_tests_and_continued_lines_are_understood() {
    edits(
        "/etc/profile",
        &[(None, "TMOUT", "900"), (None, "A", "1"), (None, "B", "2")],
        "[ -n \"$x\" ]\n  readonly TMOUT=5\nexport TMOUT\nA=\"x\nB=y\"\nC=a \\\nB=z\n",
        "[ -n \"$x\" ]\n  readonly TMOUT=900\nexport TMOUT\nA=1\nC=a \\\nB=z\nB=2\n",
    );
}

#[test]
fn a_setting_stays_in_its_section() {
    edits(
        "/etc/dnf/dnf.conf",
        &[
            (None, "top", "1"),
            (Some("main"), "check", "1"),
            (Some("main"), "new", "2"),
            (Some("more"), "x", "3"),
        ],
        "[main]\ncheck=0\n\n# About extra.\n[ extra ]\ncheck=0\ntop=0\n",
        "top=1\n[main]\ncheck=1\nnew=2\n\n# About extra.\n[ extra ]\ncheck=0\ntop=0\n[more]\nx=3\n",
    );
}

#[test]
fn sshd_takes_any_case_and_gets_new_settings_before_what_it_includes_or_matches() {
    let set = [(None, "X11Forwarding", "no"), (None, "MaxAuthTries", "4")];
    edits(
        "/etc/ssh/sshd_config",
        &set,
        "# Top\nInclude a/*\nx11forwarding=yes\nMatch User a\n X11Forwarding yes\n MaxAuthTries 9\nmatch ALL\nX11FORWARDING yes\n",
        "# Top\nMaxAuthTries 4\nInclude a/*\nx11forwarding=no\nMatch User a\n X11Forwarding yes\n MaxAuthTries 9\nmatch ALL\nX11FORWARDING no\n",
    );
    edits(
        "/etc/ssh/sshd_config.d/a.conf",
        &set[1..],
        "Match User a\n MaxAuthTries 9\n",
        "MaxAuthTries 4\nMatch User a\n MaxAuthTries 9\n",
    );
}

#[test]
fn the_settings_of_sudoers_are_the_parameters_of_its_defaults() {
    edits(
        "/etc/sudoers",
        &[
            (None, "use_pty", ""),
            (None, "logfile", "\"/a,b\""),
            (None, "umask", "0077"),
        ],
        "Defaults\tenv_reset, \\\n !use_pty,logfile=/x # why\nDefaults:bob !use_pty\numask ALL=ALL\n#includedir /etc/sudoers.d\n",
        "Defaults\tenv_reset, \\\n use_pty,logfile=\"/a,b\" # why\nDefaults:bob !use_pty\numask ALL=ALL\nDefaults umask=0077\n#includedir /etc/sudoers.d\n",
    );
}

#[test]
fn what_someone_else_has_set_since_stays() {
    let mut undo = Undo::default();
    let set = wanted(
        &[(None, "a", "2"), (None, "b", "2"), (None, "c", "2")],
        None,
    );
    run(b"a=1\nb=1\n", Dialect::Plain, &set, &mut undo);
    let undone = run(b"new=0\na=3\nb=2\nc=3\n", Dialect::Plain, &[], &mut undo);
    assert_eq!(undone, b"new=0\na=3\nb=1\nc=3\n");
}

/// The lines that a random file is made of. Only those with `one` or `two` can be the manifest's.
const LINES: [&[u8]; 24] = [
    b"",
    b"  ",
    b"# one = 9",
    b";two=9",
    b"# caf\xe9 \\",
    b"one=0",
    b"  one = 1  ",
    b"ONE\t\t2 # note",
    b"one",
    b"two: x y",
    b"two 2",
    b"export two=\"q\"",
    b"ones=1",
    b"other \xff\xa0",
    b"other=a \\\n  b",
    b"[a]",
    b"[b] ; note",
    b"Match User x",
    b"Match all",
    b"Include /x",
    b"@includedir /x",
    b"Defaults one=0, !two",
    b"Defaults two",
    b"Defaults other",
];

fn files() -> impl Strategy<Value = Vec<u8>> {
    let line = (select(&LINES[..]), select(&["\n", "\n", "\r\n"][..]));
    let lines = prop::collection::vec(line, 0..12);
    (lines, any::<bool>()).prop_map(|(lines, is_ended)| {
        let mut content = Vec::new();
        for (at, (line, end)) in lines.iter().enumerate() {
            content.extend(*line);
            if is_ended || at + 1 < lines.len() {
                content.extend(end.bytes());
            }
        }
        content
    })
}

/// The settings of one manifest.
fn manifests(dialect: Dialect) -> impl Strategy<Value = Vec<Wanted<'static>>> {
    let sections: &[Option<&str>] = match dialect {
        Dialect::Plain => &[None, Some("a"), Some("c")],
        Dialect::Systemd => &[Some("a"), Some("c")],
        Dialect::Sshd | Dialect::SshClient | Dialect::Sudoers => &[None],
    };
    let places: Vec<_> = sections
        .iter()
        .flat_map(|it| [(*it, "one"), (*it, "two")])
        .collect();
    let values = prop::collection::vec(select(&["", "0", "1", "é x"][..]), places.len());
    let separator = select(&[None, None, Some("="), Some(" "), Some(" = ")][..]);
    let some = subsequence(places.clone(), 0..=places.len());
    (some, values, separator).prop_map(|(places, values, separator)| {
        let pairs = places.into_iter().zip(values);
        let settings: Vec<Triple> = pairs
            .map(|((section, name), value)| (section, name, value))
            .collect();
        wanted(&settings, separator)
    })
}

fn histories() -> impl Strategy<Value = (Dialect, Vec<Vec<Wanted<'static>>>)> {
    let dialects = [
        Dialect::Plain,
        Dialect::Systemd,
        Dialect::Sshd,
        Dialect::Sudoers,
    ];
    select(dialects.to_vec()).prop_flat_map(|dialect| {
        (
            Just(dialect),
            prop::collection::vec(manifests(dialect), 1..5),
        )
    })
}

/// The lines that no manifest here is about. The last may have gained a line end.
fn other_lines(content: &[u8]) -> Vec<String> {
    let is_ours = |line: &str| {
        let line = line.to_lowercase();
        let has_name = line.replace("ones", "").contains("one") || line.contains("two");
        (has_name && !line.starts_with(['#', ';']))
            || line.starts_with("[a]")
            || line.starts_with("[c]")
    };
    let text = text::decode(content);
    let lines = text.split_inclusive('\n').filter(|line| !is_ours(line));
    let mut lines: Vec<String> = lines.map(Into::into).collect();
    if let Some(last) = lines.last_mut() {
        last.truncate(last.trim_end_matches(['\r', '\n']).len());
    }
    lines
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(26),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn other_lines_stay_a_second_run_is_idle_and_the_original_comes_back(
        original in files(),
        (dialect, manifests) in histories(),
    ) {
        let mut content = original.clone();
        let mut undo = Undo::default();
        for wanted in &manifests {
            content = run(&content, dialect, wanted, &mut undo);
            prop_assert_eq!(other_lines(&content), other_lines(&original));
            let noted = undo.clone();
            prop_assert_eq!(&run(&content, dialect, wanted, &mut undo), &content);
            prop_assert_eq!(&undo, &noted);
        }
        let undone = run(&content, dialect, &[], &mut undo);
        prop_assert_eq!(text::decode(&undone), text::decode(&original));
        prop_assert_eq!(undo, Undo::default());
    }

    /// Each run is cut off once the ledger is written: before the file is, or after.
    #[test]
    fn the_original_comes_back_after_runs_that_were_cut_off(
        original in files(),
        (dialect, manifests) in histories(),
        is_written in prop::collection::vec(any::<bool>(), 5),
    ) {
        let mut content = original.clone();
        let mut undo = Undo::default();
        for (wanted, is_written) in manifests.iter().zip(is_written) {
            let mut editor = Editor::new(&content, dialect);
            editor.edit(wanted, &mut undo);
            if is_written {
                content = editor.content();
            }
        }
        let undone = run(&content, dialect, &[], &mut undo);
        prop_assert_eq!(text::decode(&undone), text::decode(&original));
    }
}
