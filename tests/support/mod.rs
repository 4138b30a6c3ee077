//! Runs the real binary on a throwaway project.
#![allow(dead_code, reason = "each test program uses a part of this")]

use serde_json::Value;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const BINARY: &str = env!("CARGO_BIN_EXE_boardrig");
pub const NOBODY: u32 = 65534;

/// Runs a script that must succeed in a folder, which is made if need be, and returns its trimmed stdout.
///
/// The shell ignores a failure after `!`, before `&&` and before `|`, so a check must not stand there.
#[track_caller]
pub fn sh(dir: &Path, script: &str) -> String {
    fs::create_dir_all(dir).unwrap();
    let mut command = Command::new("sh");
    command.args(["-euc", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")]).current_dir(dir);
    let output = command.env("LC_ALL", "C.UTF-8").env("MTOOLS_SKIP_CHECK", "1").stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{script}\n{stdout}{stderr}");
    stdout.trim().to_owned()
}

/// Ends a test that does not run as root. `tests/launch` then runs it again with sudo.
pub fn need_root() {
    if rustix::process::geteuid().is_root() {
        return;
    }
    if let Some(request) = std::env::var_os("BOARDRIG_TEST_ROOT_REQUEST") {
        fs::write(request, "root").unwrap();
    }
    panic!("this test needs root, which tests/run gives it");
}

/// The machine's Docker engine is root's, unless this account has been let in.
pub fn need_engine() {
    if !Command::new("docker").arg("version").output().is_ok_and(|done| done.status.success()) {
        need_root();
    }
}

/// The folder for what is made once and kept between runs. Under sudo it is not the build folder, which stays its owner's.
pub fn kept_dir() -> PathBuf {
    let folder = std::env::var_os("BOARDRIG_TEST_KEPT_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    fs::create_dir_all(&folder).unwrap();
    folder.into()
}

/// The folder of programs of a conda-forge environment, which is made once and kept.
pub fn conda_forge(packages: &[&str]) -> PathBuf {
    let prefix = kept_dir().join(packages.join("+"));
    let turn = fs::File::create(prefix.with_added_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !prefix.join("whole").exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"]).arg(&prefix);
        let done = create.args(packages).output().expect("micromamba is installed");
        assert!(done.status.success(), "{done:?}");
        fs::write(prefix.join("whole"), "").unwrap();
    }
    prefix.join("bin")
}

/// A project in `project/`, with its own `home/` and `cache/` beside it.
pub struct Rig {
    pub dir: tempfile::TempDir,
    pub env: Vec<(String, String)>,
    /// A program that is given boardrig's command line, and runs that somewhere else.
    pub launcher: Option<PathBuf>,
}

impl Rig {
    /// A project whose `recipes/main.yaml` is `recipes`.
    pub fn new(recipes: &str) -> Rig {
        let rig = Rig::empty();
        rig.write("boardrig.yaml", "format: 1\n");
        rig.recipes(recipes);
        rig
    }

    pub fn empty() -> Rig {
        let rig = Rig {
            dir: tempfile::Builder::new().prefix("boardrig-test-").tempdir().unwrap(),
            env: Vec::new(),
            launcher: None,
        };
        fs::create_dir(rig.root()).unwrap();
        fs::create_dir(rig.outside("home")).unwrap();
        rig
    }

    pub fn root(&self) -> PathBuf {
        self.dir.path().join("project")
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    /// A path beside the project, for what scripts and tests tell each other.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Replaces `recipes/main.yaml`. `@TMP@` stands for the folder that `outside` points into.
    pub fn recipes(&self, text: &str) {
        self.write("recipes/main.yaml", text.replace("@TMP@", self.dir.path().to_str().unwrap()));
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|cause| panic!("{relative}: {cause}"))
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&self.root(), script)
    }

    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.to_owned(), value.to_string()));
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.launcher.as_deref().unwrap_or(Path::new(BINARY)));
        if self.launcher.is_some() {
            command.arg(BINARY);
        }
        command.args(args).current_dir(self.root()).stdin(Stdio::null()).env_remove("SSH_AUTH_SOCK");
        command.env("XDG_CACHE_HOME", self.outside("cache")).env("HOME", self.outside("home"));
        command.env_remove("XDG_STATE_HOME").env_remove("SUDO_UID");
        command.envs(self.env.clone());
        allow_neighbours(&mut command);
        command
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        self.start(args).wait()
    }

    /// Runs with `--json`, and expects this exit code.
    #[track_caller]
    pub fn json(&self, args: &[&str], exit: i32) -> Outcome {
        self.run(&[args, &["--json"]].concat()).exits(exit)
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::new(self.command(args))
    }

    /// Starts a script with `boardrig` on its PATH. It runs as `nobody`, to whom the whole rig is given, which takes root.
    pub fn without_root(&self, script: &str) -> Running {
        self.as_nobody(NOBODY, "nobody:200000:65536\n", script)
    }

    /// The same, without the subordinate ids that `useradd` gives an account.
    pub fn without_root_or_ids(&self, script: &str) -> Running {
        self.without_root_in(NOBODY, script)
    }

    /// The same, with `nobody` in this group.
    pub fn without_root_in(&self, group: u32, script: &str) -> Running {
        self.as_nobody(group, "", script)
    }

    fn as_nobody(&self, group: u32, subordinate_ids: &str, script: &str) -> Running {
        need_root();
        let binary = self.outside("bin/boardrig");
        if !binary.exists() {
            fs::create_dir_all(self.outside("bin")).unwrap();
            assert!(Command::new("cp").arg(BINARY).arg(&binary).status().unwrap().success());
        }
        // Only these processes see the ids, so the machine's accounts stay as they are.
        let ids = self.outside(&format!("ids-{}", subordinate_ids.len()));
        fs::write(&ids, subordinate_ids).unwrap();
        let lend = r#"mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec setpriv "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation=slave", "sh", "-ec", lend]).arg(ids);
        command.args([format!("--reuid={NOBODY}"), format!("--regid={group}")]).args(["--clear-groups", "sh"]);
        command.args(["-euc", script]).current_dir(self.root()).stdin(Stdio::null()).env_remove("SSH_AUTH_SOCK");
        command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", self.outside("bin").display()));
        command.envs(self.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
        let owner = format!("{NOBODY}:{NOBODY}");
        assert!(Command::new("chown").args(["-hR", &owner]).arg(self.dir.path()).status().unwrap().success());
        Running::new(command)
    }
}

/// Tests run side by side, and their boards are this machine. So a board may be busy, and may get slower as another test
/// starts. A test that sets or removes one of the variables keeps its choice.
fn allow_neighbours(command: &mut Command) {
    for (variable, value) in [("BOARDRIG_MAX_IDLE_LOAD", "100%"), ("BOARDRIG_ALLOW_UNSTEADY", "1")] {
        if command.get_envs().all(|(name, _)| name != variable) {
            command.env(variable, value);
        }
    }
}

/// A process that is killed if the test ends first.
pub struct Running {
    pub child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub fn new(mut command: Command) -> Running {
        allow_neighbours(&mut command);
        let (stdout, stderr) = (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).process_group(0);
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// `name` is as `kill` takes it, such as `INT`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap();
        assert!(sent.success(), "the process has ended already: {}", self.stderr());
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    pub fn wait(mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        let stdout = String::from_utf8_lossy(&fs::read(self.stdout.path()).unwrap()).into_owned();
        Outcome { code, stdout, stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Expects the text on stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "`{text}` is missing\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {}\n{}", self.stdout, self.stderr))
    }

    /// Never empty, so that a check of every task checks something.
    #[track_caller]
    pub fn tasks(&self) -> Vec<Value> {
        let tasks = self.json()["tasks"].as_array().expect("a list of tasks").clone();
        assert!(!tasks.is_empty(), "there are no tasks: {}\n{}", self.stdout, self.stderr);
        tasks
    }

    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        self.tasks()
            .into_iter()
            .find(|task| task["id"] == id)
            .unwrap_or_else(|| panic!("no task {id}: {}", self.stdout))
    }

    /// A text field of a task, or the empty string.
    #[track_caller]
    pub fn field(&self, id: &str, field: &str) -> String {
        self.task(id)[field].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn status(&self, id: &str) -> String {
        self.field(id, "status")
    }
}

/// Waits for something that must happen. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_for_file(path: &Path) {
    wait_until(&format!("{} exists", path.display()), || path.exists());
}

/// Whether the process whose id is in this file still runs.
pub fn is_alive(pid_file: &Path) -> bool {
    let pid = fs::read_to_string(pid_file).unwrap();
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.rsplit_once(") ").unwrap().1.starts_with('Z'))
}
