//! Finds a filesystem's ids, seeds and private keys: by the SSH servers' configuration, by content, and by the names in
//! `per-machine.txt`.

use crate::content::Content;
use crate::tree::{Kind, ROOT, Tree, Visit, join};
use boardrig_core::Result;
use boardrig_recipe::BakedIn;
use regex::bytes::Regex;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// No key file is larger, even with a chain of certificates.
const MAX_KEY: u64 = 32 << 10;
/// Programs and libraries, whose keys are public examples. A key there counts only by its name or by configuration.
const NOT_SEARCHED: [&str; 6] = ["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/snap/"];
const EXAMPLES: [&str; 9] =
    ["test", "tests", "testdata", "examples", "samples", "doc", "site-packages", "dist-packages", "node_modules"];
/// Where dropbear gets its options.
const DROPBEAR_OPTIONS: [&str; 8] = [
    "/etc/default/dropbear",
    "/etc/conf.d/dropbear",
    "/etc/init.d/*",
    "/etc/inittab",
    "/etc/rc.local",
    "/etc/systemd/system/*dropbear*",
    "/etc/systemd/system/*dropbear*/*",
    "/lib/systemd/system/*dropbear*",
];

/// PEM and OpenSSH keys, PuTTY's, dropbear's, and WireGuard's in a configuration.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(\s|\\n)+([A-Za-z0-9+/]{32}|Proc-Type)",
        r"\APuTTY-User-Key-File-",
        r"\A\x00\x00\x00.(ssh-(rsa|dss|ed25519)|ecdsa-sha2-nistp\d+)\x00[\x00-\xFF]{64}",
        r"^\s*(PrivateKey|private-key)\s*=\s*[A-Za-z0-9+/]{43}=",
    ];
    Regex::new(&format!("(?ms-u){}", forms.join("|"))).expect("the forms are valid")
});

/// A file that must differ from board to board.
pub struct Finding {
    pub kind: BakedIn,
    pub path: String,
    /// Whether a board does without it, or makes its own.
    pub can_be_made_anew: bool,
}

/// The host keys that the SSH servers are told to use, whether or not they exist.
#[derive(Default)]
pub struct HostKeys {
    pub openssh: BTreeSet<String>,
    pub dropbear: BTreeSet<String>,
}

/// What a filesystem has, except the `allowed` kinds.
pub fn find(tree: &Tree, allowed: &[BakedIn]) -> Result<Vec<Finding>> {
    let configured = configured_host_keys(tree)?;
    let configured =
        BTreeSet::from_iter(configured.openssh.iter().chain(&configured.dropbear).filter_map(|path| tree.find(path)));
    let known = known_paths();
    let mut found = Vec::new();
    for visit in tree.walk(ROOT) {
        let Kind::File(content) = &tree.nodes[visit.id].kind else { continue };
        if content.size == 0 {
            continue;
        }
        let named = known.iter().find(|(_, end)| visit.path.ends_with(end)).map(|(kind, _)| *kind);
        let (kind, can_be_made_anew) =
            if configured.contains(&visit.id) && !visit.name.ends_with(".pub") || is_named_host_key(visit.name) {
                (BakedIn::SshHostKeys, true)
            } else if let Some(kind) = named {
                if content.size > MAX_KEY
                    || matches!(content.bytes()?.trim_ascii(), b"" | b"uninitialized" | b"GenerateName=yes")
                {
                    continue;
                }
                (kind, true)
            } else if !is_private_key(&visit, content)? {
                continue;
            } else if ["/ssh/", "/dropbear/"].iter().any(|folder| visit.path.contains(folder)) {
                (BakedIn::SshHostKeys, false)
            } else if tree.is_from_recipe(visit.id) {
                continue;
            } else {
                (BakedIn::PrivateKeys, false)
            };
        if !allowed.contains(&kind) {
            found.push(Finding { kind, path: visit.path, can_be_made_anew });
        }
    }
    Ok(found)
}

fn known_paths() -> Vec<(BakedIn, &'static str)> {
    let mut known = Vec::new();
    for line in include_str!("per-machine.txt").lines() {
        let Some((name, end)) = line.split_once(' ') else { continue };
        let kinds = [BakedIn::MachineId, BakedIn::RandomSeeds, BakedIn::PrivateKeys];
        known.extend(kinds.into_iter().find(|kind| kind.name() == name).map(|kind| (kind, end.trim())));
    }
    known
}

fn is_named_host_key(name: &str) -> bool {
    name.starts_with("ssh_host_") && name.ends_with("_key")
        || name.starts_with("dropbear_") && name.ends_with("_host_key")
}

fn is_private_key(visit: &Visit, content: &Content) -> Result<bool> {
    let is_shipped = NOT_SEARCHED.iter().any(|folder| visit.path.starts_with(folder)) && !visit.path.contains("/etc/");
    // A user may be called `test`.
    let below_home = visit.path.strip_prefix("/home/").and_then(|rest| rest.split_once('/')).map(|(_, rest)| rest);
    let is_example = below_home.unwrap_or(&visit.path).split('/').any(|name| EXAMPLES.contains(&name));
    if content.size > MAX_KEY || is_shipped || is_example && !visit.path.contains("/.ssh/") {
        return Ok(false);
    }
    let bytes = content.bytes()?;
    // As `wg genkey` writes it. A public key looks the same.
    let is_bare_key =
        bytes.trim_ascii().len() == 44 && bytes.trim_ascii().ends_with(b"=") && !visit.name.contains("pub");
    Ok(is_bare_key && visit.path.contains("/wireguard/") || PRIVATE_KEY.is_match(&bytes))
}

/// Reads sshd's `HostKey` lines, through every `Include`, and the `-r` options of dropbear.
pub fn configured_host_keys(tree: &Tree) -> Result<HostKeys> {
    static DROPBEAR_KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?im)^[^#\n]*dropbear[^#\n]*?KEY="?(/[\w./-]+)|[\s"']-r\s*(/[\w./-]+)"#).expect("it is valid")
    });
    let mut keys = HostKeys::default();
    let mut ahead =
        Vec::from(["/etc/ssh/sshd_config", "/etc/sshd_config", "/usr/local/etc/sshd_config"].map(String::from));
    ahead.extend(tree.matching("/etc/ssh/sshd_config?*")?);
    let mut seen = BTreeSet::new();
    while let Some(path) = ahead.pop() {
        if !seen.insert(tree.find(&path)) {
            continue;
        }
        for line in String::from_utf8_lossy(&tree.bytes_or_empty(&path)?).lines() {
            let Some((keyword, value)) = line.trim().split_once([' ', '\t', '=']) else { continue };
            let value = value.trim_start_matches([' ', '\t', '=']);
            let quoted = value.strip_prefix('"').and_then(|rest| rest.split('"').next());
            let words = quoted.map_or(Vec::from_iter(value.split_whitespace()), |word| vec![word]);
            let mut paths = words
                .into_iter()
                .map(|word| if word.starts_with('/') { word.to_owned() } else { join("/etc/ssh", word) });
            if keyword.eq_ignore_ascii_case("HostKey") {
                keys.openssh.extend(paths.next());
            } else if keyword.eq_ignore_ascii_case("Include") {
                ahead.extend(paths.flat_map(|pattern| tree.matching(&pattern).unwrap_or_default()));
            }
        }
    }
    for pattern in DROPBEAR_OPTIONS {
        for path in tree.matching(pattern)? {
            let options = tree.bytes_or_empty(&path)?;
            let lines = options.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().starts_with(b"#"));
            for line in lines.filter(|line| String::from_utf8_lossy(line).to_lowercase().contains("dropbear")) {
                let named = DROPBEAR_KEY.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2)));
                keys.dropbear.extend(named.map(|path| String::from_utf8_lossy(path.as_bytes()).into_owned()));
            }
        }
    }
    // `-r` is also the shell's test for a readable file.
    keys.dropbear.retain(|path| match tree.content(path) {
        Some(content) => content.size <= MAX_KEY && content.bytes().is_ok_and(|bytes| PRIVATE_KEY.is_match(&bytes)),
        None => path.contains("key"),
    });
    Ok(keys)
}
