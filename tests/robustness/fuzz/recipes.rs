//! Recipe files, and the small languages inside them.

use super::{fuzz, mangled, written};
use crate::support::Rig;
use crate::{capped, repository};
use boardrig_recipe::units::{Celsius, Duration, Percent, Size};
use boardrig_recipe::{Kind, Reference, Scope, VersionRange, task_id};
use boardrig_results::metrics::Condition;
use std::process::{Command, Stdio};

/// The catalog has every kind. Each round damages several of its files, since `check` reads on after an error.
#[test]
#[ignore = "slow"]
fn recipes_of_every_kind() {
    let rig = Rig::new("");
    rig.sh(&format!(
        "for folder in recipes boards images pipelines reports; do cp -r '{}'$folder .; done",
        repository("")
    ));
    rig.write("recipes/main.yaml", include_str!("../format-1/recipes/main.yaml"));
    rig.write("recipes/files/weights.bin", "");
    let names = rig.sh("find . -name files -prune -o -name '*.yaml' -path './*/*' -print | sort");
    let files: Vec<_> = names.lines().map(|name| (name, rig.read(name))).collect();
    let mut is_first = true;
    fuzz(8, |random| {
        let count = if std::mem::take(&mut is_first) { 0 } else { 30 };
        files.iter().for_each(|(name, sound)| rig.write(name, sound));
        for _ in 0..count {
            let (name, sound) = random.choice(&files).unwrap();
            rig.write(name, mangled(sound, random));
        }
        let check = capped(&rig, &["check", "--json"]);
        assert!(matches!(check.code, Some(0 | 2)), "{:?}\n{}", check.code, check.stderr);
        check.json()["exit"] == 0
    });
}

#[test]
fn references() {
    let sound = ["step/upper[lang=en,size=224]:out/a.txt", "upper", "benchmark/b[text=a%2Cb, n=1]", "weights:./w.bin"];
    fuzz(3000, |random| {
        let Ok(found) = Reference::parse(&mangled(random.choice(sound).unwrap(), random)) else { return false };
        assert!(found.file.iter().all(|file| !file.starts_with('/') && file.split('/').all(|part| part != "..")));
        let id = task_id(Kind::Step, &found.name, &found.axes);
        assert_eq!(Reference::parse(&id).unwrap().axes, found.axes, "{id}");
        true
    });
}

#[test]
fn units_and_version_ranges() {
    let sound = ["1h 30m", "1.5s", "64MiB", "1.5 GB", "55 °C", "2.5%", ">=1.24, <2", "glibc v2.3.*"];
    fuzz(3000, |random| {
        let text = mangled(random.choice(sound).unwrap(), random);
        let deadline = text.parse().map(|Duration(limit)| std::time::Instant::now() + limit);
        let numbers = [text.parse().map(|Celsius(value)| value), text.parse().map(|Percent(value)| value)];
        assert!(numbers.iter().flatten().all(|value| value.is_finite()), "{text}");
        let _ = VersionRange::after_name(&written(&text));
        let range = VersionRange::parse(&written(&text)).map(|range| range.admits(&mangled("npu 1.24.5", random)));
        deadline.is_ok() || text.parse::<Size>().is_ok() || range.is_ok()
    });
}

#[test]
fn conditions() {
    let sound = ["top1 >= 0.85", "latency_ms<20us", "top1 > 69.5%", "temp_c != 55 °C"];
    fuzz(3000, |random| {
        let Ok(condition) = Condition::parse(&written(&mangled(random.choice(sound).unwrap(), random))) else {
            return false;
        };
        let unit = random.choice([None, Some("ms"), Some("%")]).unwrap();
        let unmet = |values: &[f64]| condition.unmet(values, unit, std::iter::empty());
        assert!(unmet(&[]).is_some() && unmet(&[f64::NAN]).is_some(), "{condition:?}");
        unmet(&[f64::from_bits(random.u64(..))]);
        true
    });
}

#[test]
fn templates() {
    let sound = "echo {{ params.a }} {{ params.list | join(',') | raw }} é\n{% for n in range(3) %}{{ params.list[n - 1] }}\
        {% endfor %} ${#x} {%# no #%} {{ params.a[1:2] ~ 'x' * 2 if params.a else params.b }}\n";
    let scope = Scope::default().with("params", serde_json::json!({"a": "it's", "list": [1, 2.5, "c"]}));
    fuzz(1000, |random| {
        let template = written(&mangled(sound, random));
        scope.text(&template).is_ok() & scope.script(&template).is_ok()
    });
}

/// Whatever surrounds a value, the template is refused or the shell takes the value for text. The shell has no `PATH`.
#[test]
fn no_script_runs_a_value_as_code() {
    const AROUND: &[(&str, &str)] = &[
        ("'", "'"),
        ("\"", "\""),
        ("$'", "'"),
        ("`: ", "`"),
        ("$(: ", ")"),
        ("${x:-", "}"),
        ("${x#", "}"),
        ("$((", "))"),
        ("; (: ", ")"),
        ("; case a in a) : ", ";; esac"),
        ("; case a in (a) : ", ";; esac"),
        ("<<E\n", "\nE\n"),
        ("<<-'E'\n", "\n\tE\n"),
        ("#", "\n"),
        ("; { : ", "; }"),
    ];
    const LOOSE: &[&str] = &[
        " ", "\n", "\\", "\\\n", "'", "\"", "#", "$", ")", "(", "}", "`", "a", "E", "; : ", "case ", "esac", "<", "$#",
    ];
    fn words(random: &mut fastrand::Rng, depth: u8) -> String {
        let word = |_| match (random.u8(..6), random.choice(AROUND).unwrap()) {
            (0..3, (open, close)) if depth > 0 => format!("{open}{}{close}", words(random, depth - 1)),
            (3, _) => "{{ value }}".to_owned(),
            _ => (*random.choice(LOOSE).unwrap()).to_owned(),
        };
        (0..=depth.min(2)).map(word).collect()
    }
    let value = "$(echo >ran)`echo >ran`\"; echo >ran; \"'; echo >ran; '\nE\necho >ran\n";
    let (rig, scope) = (Rig::empty(), Scope::default().with("value", value));
    let shells = ["sh", "bash"].map(|shell| which::which(shell).unwrap());
    fuzz(600, |random| {
        let template = format!(": {} {{{{ value }}}}{}", words(random, 2), words(random, 1));
        let Ok(script) = scope.script(&written(&template)) else { return false };
        for shell in &shells {
            let mut command = Command::new(shell);
            command.args(["-euc", &script]).env_clear().env("PATH", rig.root()).current_dir(rig.root());
            command.stdin(Stdio::null()).output().unwrap();
            assert!(
                std::fs::remove_file(rig.path("ran")).is_err(),
                "{} ran the value in {template:?}",
                shell.display()
            );
        }
        true
    });
}
