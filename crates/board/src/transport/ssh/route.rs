//! From a recipe and `~/.ssh/config` to the hosts to pass through. OpenSSH reads its own configuration, with `ssh -G`.

use boardrig_core::{Error, Result, TaskContext, fs, process};
use boardrig_recipe::{ShortOr, Ssh};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const MAX_JUMPS: usize = 8;

/// One server on the way, with every setting decided.
pub struct Hop {
    /// What the recipe says of it, with the configuration's ProxyJump if it states no `jump`.
    pub stated: Ssh,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub identities: Vec<PathBuf>,
    /// Each `CertificateFile`.
    pub certificates: Vec<PathBuf>,
    /// Whether to leave out the agent's keys that are not among `identities`.
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
    /// A command whose stdin and stdout lead to the server.
    pub proxy: Option<String>,
    pub is_jump: bool,
    /// For a jump host: the board's login, whose key is one more to try.
    pub on_behalf_of: Option<Ssh>,
}

impl Hop {
    /// `HOST:PORT`, for messages.
    pub fn address(&self) -> String {
        let host = if self.host.contains(':') { &format!("[{}]", self.host) } else { &self.host };
        format!("{host}:{}", self.port)
    }
}

/// The jump hosts in order, and then the board.
pub fn resolve(ssh: &Ssh, ctx: &TaskContext) -> Result<Vec<Hop>> {
    let mut hops: Vec<Hop> = Vec::new();
    let mut next = Some(ssh.clone());
    while let Some(stated) = next.take() {
        if hops.len() > MAX_JUMPS {
            return Err(Error::usage(format!("the way to {} has more than {MAX_JUMPS} jump hosts", ssh.host))
                .help("look for a ProxyJump that also matches the jump host itself"));
        }
        let mut hop = configure(stated, ctx)?;
        next = match hop.stated.jump.clone() {
            Some(ShortOr::Long(jump)) => Some(*jump),
            Some(ShortOr::Short(chain)) if chain != "none" => {
                let (earlier, last) = chain.rsplit_once(',').map_or((None, chain.as_str()), |(a, b)| (Some(a), b));
                let jump = earlier.map(|earlier| ShortOr::Short(earlier.to_owned()));
                Some(Ssh { host: last.trim().to_owned(), jump, ..Ssh::default() })
            }
            _ => None,
        };
        if let Some(jump) = &mut next {
            jump.config = jump.config.take().or_else(|| hop.stated.config.clone());
        }
        hop.is_jump = !hops.is_empty();
        hops.insert(0, hop);
    }
    // A jump host that has no key of its own is also offered the board's, but never its password.
    for hop in hops.iter_mut().filter(|hop| hop.is_jump) {
        hop.stated.passphrase = hop.stated.passphrase.take().or_else(|| ssh.passphrase.clone());
        hop.on_behalf_of = Some(ssh.clone());
    }
    Ok(hops)
}

/// What `ssh -G` prints for one host: lines of `key value`.
struct SshConfig(String);

impl SshConfig {
    fn read(file: &Path, host: &str, user: Option<&str>, port: Option<u16>, ctx: &TaskContext) -> Result<SshConfig> {
        let Some(program) = fs::find_program("ssh") else {
            ctx.warn(format!("{} is ignored, because the `ssh` program that reads it is missing", file.display()));
            return Ok(SshConfig(String::new()));
        };
        let mut command = Command::new(program);
        command.arg("-G").arg("-F").arg(file);
        command.args(user.iter().flat_map(|user| ["-l", user])).args(port.map(|port| format!("-p{port}")));
        command.args(["--", host]);
        let quiet = TaskContext::quiet(&ctx.cancel);
        let Ok(printed) = process::capture(command, Some(Duration::from_secs(20)), &quiet) else {
            ctx.cancel.check()?;
            return Err(Error::usage(format!("ssh cannot read {}: {}", file.display(), quiet.log.tail(3).join("; "))));
        };
        Ok(SshConfig(printed))
    }

    fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    fn get(&self, key: &'static str) -> Option<String> {
        self.all(key).next().map(str::to_owned)
    }
}

/// Settles one host. The recipe wins over the configuration.
fn configure(stated: Ssh, ctx: &TaskContext) -> Result<Hop> {
    let (user, alias, port) = Ssh::split_address(&stated.host).map_err(Error::usage)?;
    let user = stated.user.clone().or(user);
    let port = stated.port.map(u16::from).or(port);
    let home = std::env::home_dir().unwrap_or_default();
    let users_file = home.join(".ssh/config");
    let config = match &stated.config {
        Some(file) => SshConfig::read(&file.existing_path()?, &alias, user.as_deref(), port, ctx)?,
        None if users_file.is_file() => SshConfig::read(&users_file, &alias, user.as_deref(), port, ctx)?,
        None => SshConfig(String::new()),
    };
    let user = user.or(config.get("user")).or_else(local_user);
    let user = user.ok_or_else(|| Error::usage("no user is given").help("add `user:` under `ssh:`"))?;
    let host = config.get("hostname").unwrap_or(alias.clone());
    let port = port.or_else(|| config.get("port")?.parse().ok()).unwrap_or(22);
    let tokens = [
        ("%h", host.clone()),
        ("%p", port.to_string()),
        ("%r", user.clone()),
        ("%n", alias),
        ("%d", home.display().to_string()),
        ("%u", local_user().unwrap_or_default()),
    ];
    let path = |text: &str| home.join(expand(text.strip_prefix("~/").unwrap_or(text), &tokens));
    let mut identities: Vec<PathBuf> = config.all("identityfile").map(path).collect();
    if identities.is_empty() {
        identities = ["id_rsa", "id_ecdsa", "id_ed25519"].map(|name| home.join(".ssh").join(name)).into();
    }
    let agent = match config.get("identityagent").as_deref() {
        Some("none") => None,
        None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
        Some(variable) if variable.starts_with('$') => std::env::var_os(&variable[1..]).map(PathBuf::from),
        Some(socket) => Some(path(socket)),
    };
    Ok(Hop {
        stated: Ssh { jump: stated.jump.or(config.get("proxyjump").map(ShortOr::Short)), ..stated },
        host,
        port,
        user,
        identities,
        certificates: config.all("certificatefile").map(path).collect(),
        identities_only: config.get("identitiesonly").as_deref() == Some("yes"),
        agent,
        proxy: config.get("proxycommand").map(|line| expand(&line, &tokens)),
        is_jump: false,
        on_behalf_of: None,
    })
}

/// Replaces ssh_config's tokens, such as `%h`. `%%` is a percent sign.
fn expand(text: &str, tokens: &[(&str, String)]) -> String {
    let pieces = text.split("%%").map(str::to_owned);
    let expanded = pieces.map(|piece| tokens.iter().fold(piece, |piece, (token, value)| piece.replace(token, value)));
    expanded.collect::<Vec<_>>().join("%")
}

fn local_user() -> Option<String> {
    crate::session::holder::login_name().or_else(|| rustix::process::getuid().is_root().then(|| "root".to_owned()))
}
