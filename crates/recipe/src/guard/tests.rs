//! Runs guarded scripts in real shells.

use super::*;
use std::process::Command;

fn check(cases: &[(&str, i32, &str)]) {
    check_in(&[Shell::Sh, Shell::Bash], cases);
}

/// Runs each script in dash, BusyBox, mksh and bash, as far as they are `wanted`, and expects its status and its output.
fn check_in(wanted: &[Shell], cases: &[(&str, i32, &str)]) {
    let shells: [(Shell, &[&str]); 6] = [
        (Shell::Sh, &["dash", "-eu"]),
        (Shell::Sh, &["busybox", "sh", "-eu"]),
        (Shell::Sh, &["mksh", "-eu"]),
        (Shell::Sh, &["bash", "--posix", "-eu"]),
        // As a BusyBox that was built without `command`.
        (Shell::Sh, &["bash", "--posix", "-euc", r#"enable -n command; script=$1; shift; eval "$script""#]),
        (Shell::Bash, Shell::Bash.command()),
    ];
    let mut wrong = Vec::new();
    for (script, status, output) in cases {
        for (shell, command) in shells.into_iter().filter(|(shell, _)| wanted.contains(shell)) {
            let guarded = guard(script, shell, Jobs::MustEnd).unwrap();
            let dir = tempfile::tempdir().unwrap();
            let ran =
                Command::new(command[0]).args(&command[1..]).args(["-c", &guarded]).current_dir(&dir).output().unwrap();
            if ran.status.code() != Some(*status) || String::from_utf8_lossy(&ran.stdout).trim() != *output {
                wrong.push(format!("{command:?} {script}: {ran:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_pipeline_fails_with_any_of_its_commands() {
    check(&[
        ("sh -c 'echo half; exit 3' | cat; echo after", 3, "half"),
        ("echo a | sh -c 'cat; exit 4' | cat", 4, "a"),
        ("(exit 3) | (exit 5)", 5, ""),
        ("f() { false; echo went on; }\nf | cat", 1, ""),
        ("x=$(false | cat); echo after", 1, ""),
        ("x=\"`false | cat`\"; echo after", 1, ""),
        ("for i in 1; do case a in (a|b) false |\n cat;; esac done; echo after", 1, ""),
        ("{ false | cat; } | cat", 1, ""),
        ("sh -c 'kill -9 $$' | cat", 137, ""),
        ("exec false | cat", 1, ""),
        ("false | cat || echo handled", 0, "handled"),
        ("if false | cat; then echo yes; else echo no; fi; ! false | cat", 0, "no"),
    ]);
}

#[test]
fn a_sound_pipeline_works_as_before() {
    check(&[
        ("yes | head -n 1", 0, "y"),
        ("while :; do echo a; done | tr a b | head -n 1", 0, "b"),
        ("cat <<E | tr a b # it's | fine\na | 'a\nE\necho c|cat", 0, "b | 'b\nc"),
        ("(exit 7) || echo $? | cat", 0, "7"),
        ("exec 9>&1; echo a >&9 | cat", 0, "a"),
        ("echo '|' \"|$(echo a | cat)\" \\| $((1 | 2)) ${x:-a|b} >&1 2>&1", 0, "| |a | 3 a|b"),
        ("set -- a b; echo \"$@\" | while read -r x y; do echo $y $1; done", 0, "b a"),
        ("f() { echo a | cat; }; { f | cat; } 2>/dev/null >&1 </dev/null | (f; cat)", 0, "a\na"),
        ("echo é | (cat) | { cat; }", 0, "é"),
    ]);
}

#[test]
fn a_job_that_fails_fails_the_script() {
    check(&[
        ("(exit 3) & true & wait; echo after", 3, ""),
        ("(exit 3) & a=$!; true & wait $a $!", 3, ""),
        ("(exit 3) &", 3, ""),
        ("(exit 3) & exit 0", 3, ""),
        ("(exit 3) & trap 'echo bye' EXIT", 3, "bye"),
        ("echo a | while read -r x; do (exit 3) & wait; done", 3, ""),
        ("false | cat & wait", 1, ""),
        ("false | cat & true; wait; : kill", 1, ""),
        ("no-such-program & wait", 127, ""),
        ("tail -f /dev/null >/dev/null 2>&1 & (sleep 5; kill $!) >/dev/null 2>&1 &", 1, ""),
    ]);
}

#[test]
fn a_job_that_the_script_sees_to_is_its_own_affair() {
    check(&[
        ("(exit 3) & wait $! || echo handled $?", 0, "handled 3"),
        ("tail -f /dev/null & kill -9 $!; wait", 0, ""),
        // bash can lose a TERM that reaches a job before it has started, so the script waits for that.
        ("trap 'kill $!; echo $?' EXIT; mkfifo up; sh -c 'echo >up; exec tail -f /dev/null' & read -r x <up", 0, "0"),
        ("trap 'echo $?' EXIT; true & exit 4", 4, "4"),
        ("echo a | cat & wait; echo b&", 0, "a\nb"),
    ]);
}

#[test]
fn a_tested_question_has_the_status_of_its_answer() {
    let cases = [
        "if tool | grep -q BAD; then echo found; fi",
        "if false; then :; elif tool | LC_ALL=C /bin/grep -q BAD; then echo found; fi",
        "tool | grep -q BAD && echo found",
        "! tool | grep -q BAD || echo found",
        "until tool | grep -q BAD; do exit 9; done; echo found",
        "while tool | read -r x; do echo found; break; done",
        "if x=$(tool | grep BAD); then echo found; fi",
        "if tool | { read -r x; [ $x = BAD ]; }; then echo found; fi",
        "if tool | awk '/BAD/ { n++ } END { exit !n }'; then echo found; fi",
        "is_bad() { tool | grep -q BAD; }; ask() { is_bad; }; if ask; then echo found; fi",
        "has() { grep -q $1; }; if tool | has BAD; then echo found; fi",
        "set +e; tool | grep -q BAD; [ $? != 0 ] || echo found",
    ];
    for case in cases {
        check(&[(&format!("tool() {{ echo BAD; return 3; }}\n{case}"), 0, "found")]);
    }
    check(&[
        ("(echo a; exit 3) | grep -q a", 3, ""),
        ("true && (echo a; exit 3) | grep -q a", 3, ""),
        ("(echo a; exit 3) | tee log || exit 7", 7, "a"),
        ("(echo a; exit 3) | while read -r x; do [ $x = a ]; done || exit 7", 7, ""),
        ("if true; then (echo a; exit 3) | grep -q a; fi", 3, ""),
    ]);
    let asserted = ["(echo a; exit 3) | grep -q a || exit 7", "if ! (echo a; exit 3) | grep -q a; then exit 7; fi"];
    check_in(&[Shell::Sh], &asserted.map(|script| (script, 0, "")));
    check_in(&[Shell::Bash], &asserted.map(|script| (script, 7, "")));
}

#[test]
fn sigpipe_fails_a_stage_that_had_more_to_write() {
    check(&[
        ("yes | tee copy | head -n 1", 141, "y"),
        ("yes | tee copy | head -n 1 & wait", 1, "y"),
        ("if seq 90000 | tee copy | grep -q 1; then wc -l <copy; fi", 0, "90000"),
        ("yes | tee /dev/null | head -n 1", 0, "y"),
        ("yes | xargs -n 9 echo | head -c 1", 0, "y"),
        ("echo a | xargs sh -c 'kill -9 $$' | cat || echo failed", 0, "failed"),
    ]);
    check_in(
        &[Shell::Bash],
        &[("sh -c 'yes && touch done' | head -n 1", 141, "y"), ("{ yes; echo >done; } | head -n 1", 141, "y")],
    );
}

#[test]
fn the_rewrite_changes_nothing_that_a_script_prints() {
    check(&[
        (r#"echo "`echo \"x&y|z\" | cat`""#, 0, "x&y|z"),
        (r"echo `echo \`echo in | cat\` | cat`", 0, "in"),
        (r#"x="`echo \"o'k\"`"; echo $x | cat"#, 0, "o'k"),
        (r#"x='l"r'; echo "${x%'"'*}" "${y:-it}'s" | cat"#, 0, "l it's"),
        ("readonly status=a failed=b job=c state=d name=e last=f IFS=:; true & wait; echo $status$job | cat", 0, "ac"),
        ("(exit 3) | cat & wait $! || echo handled $?", 0, "handled 3"),
        ("echo 'trap \"echo bye\" EXIT; trap : INT' >lib; . ./lib; true & wait\necho a | cat", 0, "a\nbye"),
        ("echo 'trap \"echo bye\" EXIT' >lib; . ./lib; (exit 3) &", 3, "bye"),
    ]);
    check_in(
        &[Shell::Bash],
        &[
            ("sleep 9 & jobs|wc -l; kill $!", 0, "1"),
            (": word; echo $_ | cat", 0, "word"),
            (
                "f() { trap 'echo c' EXIT; echo a | cat & wait; false || echo $? | cat; }; export -f f; bash -ec f 2>&1",
                0,
                "a\n1\nc",
            ),
            ("(sleep 0.1; exit 3) & wait -n || true; wait", 0, ""),
            ("(sleep 0.1; exit 3) & (sleep 0.3; exit 3) & wait -n || true; wait", 3, ""),
            ("tail -f /dev/null & kill -9 %1", 0, ""),
            ("(echo a; exit 3) | grep -q a || echo ${PIPESTATUS[0]}", 0, "3"),
        ],
    );
}

#[test]
fn a_job_is_not_lost_with_the_shell_that_started_it() {
    check(&[
        ("trap 'code=$?; echo bye; exit $code' EXIT; (sleep 0.2; exit 3) &", 3, "bye"),
        ("bye() { echo bye; exit 0; }; trap bye EXIT; (sleep 0.2; exit 3) &", 3, "bye"),
        ("(exit 3) & exec echo last", 3, "last"),
        ("trap 'echo no' EXIT; true & exec 3>&1; exec echo last; echo no", 0, "last"),
        ("echo a | while read -r x; do (until [ -e go ]; do sleep 0.1; done; exit 3) & done; touch go; sleep 1", 1, ""),
    ]);
    check_in(
        &[Shell::Bash],
        &[("coproc reader { :; }; (exit 3) & wait", 3, ""), ("for i in 1; { (exit 3) & }", 3, "")],
    );
    assert!(guard("a & if", Shell::Bash, Jobs::MustEnd).unwrap_err().message.contains("jobs cannot be checked"));
}

#[test]
fn a_trace_ends_with_the_scripts_own_commands() {
    let guarded = guard("set -x; true & true | true; false", Shell::Sh, Jobs::MustEnd).unwrap();
    let trace = String::from_utf8(Command::new("dash").args(["-euc", &guarded]).output().unwrap().stderr).unwrap();
    assert!(trace.contains("false") && trace.lines().count() <= 6, "{trace}");
}

#[test]
fn only_sh_is_refused_for_what_cannot_be_followed() {
    let script = "true\nif a | b; then";
    assert_eq!(guard(script, Shell::Sh, Jobs::MustEnd).unwrap_err().message, "the script has a syntax error at line 2");
    assert_eq!(guard(script, Shell::Bash, Jobs::MustEnd).unwrap(), script);
    let bash = "a=(x '|'); [[ a =~ (a|b) ]]; for ((i = 0; i < 1; i++)); do cat <(yes) |& head -n 1; done &>/dev/null";
    let outline = outline(bash, Shell::Bash).unwrap();
    assert_eq!((outline.pipelines.len(), outline.jobs.len()), (1, 0));
}

#[test]
fn every_shell_file_of_the_project_is_followed() {
    let root = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let entries = ["src", "crates", "recipes", "images"].map(|folder| walkdir::WalkDir::new(root.join(folder)));
    let mut count = 0;
    for entry in entries.into_iter().flatten().flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "sh") {
            let guarded = guard(&std::fs::read_to_string(entry.path()).unwrap(), Shell::Sh, Jobs::MustEnd).unwrap();
            assert!(Command::new("dash").args(["-nc", &guarded]).status().unwrap().success(), "{entry:?}");
            count += 1;
        }
    }
    assert!(count > 10);
}
