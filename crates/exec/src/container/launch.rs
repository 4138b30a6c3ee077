//! The shell scripts that start a job inside its container. They need a POSIX shell and no other program.
//!
//! `launch` takes the secrets from stdin, where no record of the engine holds them, and writes the script's exit
//! status, the number of kills and the name of what it left running to a file: without that file, nothing proves that an
//! entrypoint ran the script at all.

use super::Run;
use crate::LEFTOVERS;
use boardrig_core::{Context, Result, fs, text::shell_word};

/// Below the job's folder. No input has this name.
const FOLDER: &str = "in/.boardrig";
/// The status file, below the job's folder.
pub const STATUS: &str = "status";
/// Holds the id of the last process that starts before the script. Those with higher ids are the script's.
const WATCHDOG: &str = "watchdog";
/// The container's exit status when it cannot see the job's folder.
pub const NOT_MOUNTED: i64 = 97;

/// Asks the kernel how many of the container's processes it has killed for memory, since not every engine tells.
const COUNT_KILLS: &str = r#"count_kills() {
  kills=0
  for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ ! -r $file ] || while read -r key value; do [ "$key" != oom_kill ] || kills=$value; done <$file
  done
}"#;

/// Reads the start-up files as a terminal's login would. Many `.bashrc` files return early for any other shell.
const LOGIN: &str = r#"exec 2>&3 3>&-; image_path=$PATH; PS1=${PS1:-$ }
[ ! -r /etc/profile ] || command . /etc/profile
PATH=$image_path:$PATH
for file in ~/.bash_profile ~/.bash_login ~/.profile; do if [ -r "$file" ]; then command . "$file"; break; fi; done
[ ! -r ~/.bashrc ] || command . ~/.bashrc
export PATH; exec /bin/sh "$0""#;

/// The container's command.
pub fn command(run: &Run) -> Vec<String> {
    let boot = format!(r#"[ -f "$0" ] || exit {NOT_MOUNTED}; . "$0""#);
    ["/bin/sh".to_owned(), "-c".to_owned(), boot, format!("{}/{FOLDER}/launch", run.root)].into()
}

/// The one line that `launch` reads.
pub fn secrets(run: &Run) -> String {
    let mut line = String::new();
    for (name, value) in run.secrets {
        line += &format!("export {name}={};", shell_word(value).replace('\n', r#"'"$boardrig_newline"'"#));
    }
    line + "\n"
}

/// Writes `launch`, `start` and the step's `script` into the job's folder. Each one runs the next.
pub fn write(run: &Run) -> Result<()> {
    let root = run.root;
    let folder = format!("{root}/{FOLDER}");
    let start = if run.settings.login {
        let pick_shell = "shell=/bin/sh; ! command -v bash >/dev/null || shell='bash --norc -i'";
        format!("{pick_shell}\n$shell -c {} {folder}/start 3>&2 2>/dev/null", shell_word(LOGIN))
    } else {
        format!("HOME={root}/home /bin/sh {folder}/start")
    };
    let launch = format!(
        r#"exec 2>&1; : >{root}/{STATUS}
boardrig_newline='
'
if IFS= read -r boardrig_secrets; then eval "$boardrig_secrets"; exec 8<&0; else exec 8</dev/null; fi
exec </dev/null
{COUNT_KILLS}
{LEFTOVERS}
count_kills; before=$kills
{start}
status=$?; leftover=
if [ $status = 0 ] && [ -r /proc/$$/stat ] && read -r watchdog <{root}/{WATCHDOG}; then
  follows_watchdog() {{ [ "$1" -gt "$watchdog" ]; }}
  read -r stat </proc/$$/stat; set -- ${{stat##*\)}}; await_leftovers "$4" follows_watchdog {root}/out
fi
count_kills
echo $status $((kills - before)) $leftover >{root}/{STATUS}
"#
    );
    // boardrig keeps stdin open, and sends a second line to arm this. If it dies, the script must not work on.
    let watchdog = "{ read -r _ && { read -r _; kill -9 $$; }; } <&8 >/dev/null 2>&1";
    let mut lines = vec![format!("( {watchdog} & echo $! >{root}/{WATCHDOG} ); exec 8<&-")];
    lines.extend(run.settings.path.iter().rev().map(|dir| format!("export PATH={}:\"$PATH\"", shell_word(dir))));
    lines.push(format!("shell=$(command -v {0}) || {{ echo 'the image has no {0}'; exit 127; }}", run.shell[0]));
    lines.push(format!("set -- \"$shell\" {} {folder}/script; unset shell", run.shell[1..].join(" ")));
    lines.push(format!("umask 022; cd {root}/work || exit; unset OLDPWD HOSTNAME"));
    let env = run.env.iter().filter(|(name, _)| !run.secrets.contains_key(*name));
    lines.extend(env.map(|(name, value)| format!("export {name}={}", shell_word(value))));
    lines.push("exec \"$@\"\n".to_owned());
    let folder = run.dir.join(FOLDER);
    fs::create_dir(&folder)?;
    for (name, text) in [("launch", launch.as_str()), ("start", &lines.join("\n")), ("script", run.script)] {
        std::fs::write(folder.join(name), text).context(|| "cannot write the script")?;
    }
    Ok(())
}
