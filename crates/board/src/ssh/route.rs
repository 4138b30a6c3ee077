//! From a recipe and `~/.ssh/config` to the hosts to pass through. OpenSSH reads its own configuration, with `ssh -G`.

use boardrig_core::{Error, Result, TaskContext, fs, process};
use boardrig_recipe::{Secret, ShortOr, Ssh};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

const MAX_JUMPS: usize = 8;

/// One server on the way, with every setting decided.
pub struct Hop {
    /// What the recipe says of it.
    pub stated: Ssh,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub identities: Vec<PathBuf>,
    /// Whether to leave out the agent's keys that are not among `identities`.
    pub identities_only: bool,
    pub agent: Option<PathBuf>,
    /// A command whose stdin and stdout lead to the server.
    pub proxy: Option<String>,
    pub is_jump: bool,
    /// One more key to try.
    pub spare_key: Option<Secret>,
}

impl Hop {
    pub fn address(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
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
        let (mut hop, configured) = configure(stated, ctx)?;
        next = match hop.stated.jump.clone().or(configured.map(ShortOr::Short)) {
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
        hop.spare_key = ssh.key.clone();
    }
    Ok(hops)
}

/// Settles one host, and returns the ProxyJump that the configuration gives it.
fn configure(stated: Ssh, ctx: &TaskContext) -> Result<(Hop, Option<String>)> {
    let (user, host, port) = Ssh::split_address(&stated.host).map_err(Error::usage)?;
    let (user, port) = (stated.user.clone().or(user), stated.port.map(u16::from).or(port));
    let home = std::env::home_dir().unwrap_or_default();
    let file = match &stated.config {
        Some(file) => Some(file.existing_path()?),
        None => Some(home.join(".ssh/config")).filter(|file| file.is_file()),
    };
    let settings = match (file, fs::find_program("ssh")) {
        (Some(file), Some(program)) => {
            let mut command = Command::new(program);
            command.arg("-G").arg("-F").arg(&file);
            command.args(user.iter().flat_map(|user| ["-l", user])).args(port.map(|port| format!("-p{port}")));
            command.args(["--", &host]);
            let quiet = TaskContext::quiet(&ctx.cancel);
            process::capture(command, Some(Duration::from_secs(20)), &quiet).map_err(|error| {
                match ctx.cancel.check() {
                    Ok(()) => {
                        Error::usage(format!("ssh cannot read {}: {}", file.display(), quiet.log.tail(3).join("; ")))
                    }
                    Err(_) => error,
                }
            })?
        }
        (Some(file), None) => {
            ctx.warn(format!("{} is ignored, because the `ssh` program that reads it is missing", file.display()));
            String::new()
        }
        (None, _) => String::new(),
    };
    let all = |key: &'static str| settings.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '));
    let one = |key| all(key).next().map(str::to_owned);
    let user = user.or(one("user")).or_else(local_user);
    let user = user.ok_or_else(|| Error::usage("no user is given").help("add `user:` under `ssh:`"))?;
    let (name, port) =
        (one("hostname").unwrap_or(host.clone()), port.or_else(|| one("port")?.parse().ok()).unwrap_or(22));
    let expand = |text: &str| {
        let (port, home, local) = (port.to_string(), home.to_string_lossy(), local_user().unwrap_or_default());
        let tokens =
            [("%h", name.as_str()), ("%p", &port), ("%r", &user), ("%n", &host), ("%d", &home), ("%u", &local)];
        let piece =
            |piece: &str| tokens.iter().fold(piece.to_owned(), |text, (token, value)| text.replace(token, value));
        text.split("%%").map(piece).collect::<Vec<_>>().join("%")
    };
    let path = |text: &str| home.join(expand(text.strip_prefix("~/").unwrap_or(text)));
    let mut identities: Vec<PathBuf> = all("identityfile").map(path).collect();
    if identities.is_empty() {
        identities = ["id_ed25519", "id_ecdsa", "id_rsa"].map(|name| home.join(".ssh").join(name)).into();
    }
    let agent = match one("identityagent").as_deref() {
        Some("none") => None,
        None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
        Some(socket) => {
            socket.strip_prefix('$').map_or(Some(path(socket)), |name| std::env::var_os(name).map(PathBuf::from))
        }
    };
    let (proxy, identities_only) =
        (one("proxycommand").map(|line| expand(&line)), one("identitiesonly").as_deref() == Some("yes"));
    let hop = Hop {
        stated,
        host: name,
        port,
        user,
        identities,
        identities_only,
        agent,
        proxy,
        is_jump: false,
        spare_key: None,
    };
    Ok((hop, one("proxyjump")))
}

fn local_user() -> Option<String> {
    crate::lease::login_name().or_else(|| rustix::process::getuid().is_root().then(|| "root".to_owned()))
}
