//! The hostname, users and their SSH keys.
//!
//! Many roots have no `useradd`, so the account files in `/etc` are edited as text. A
//! `Database` is one of those files.

use super::inputs::Inputs;
use super::secrets;
use super::tree::{Node, OwnerIds, ROOT, Tree, join};
use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH, text};
use boardrig_recipe::{At, ImageUser, Owner};
use std::collections::BTreeMap;

/// A file such as `/etc/passwd`: rows of fields, of which the first is the name and the third the id.
struct Database {
    path: &'static str,
    rows: Vec<Vec<String>>,
}

impl Database {
    /// Until its scripts have run, a Debian root has only base-passwd's master copies.
    fn open(tree: &Tree, path: &'static str, fields: usize, root: &str) -> Result<Database> {
        let master = format!("/usr/share/base-passwd/{}.master", path.trim_start_matches("/etc/"));
        let text = tree.text(path)?.or(tree.text(&master)?).unwrap_or_else(|| root.to_owned());
        let mut rows: Vec<Vec<String>> =
            text.lines().map(|line| line.split(':').map(str::to_owned).collect()).collect();
        for row in rows.iter_mut().filter(|row| row.len() > 1) {
            row.resize(fields.max(row.len()), String::new());
        }
        Ok(Database { path, rows })
    }

    fn users(tree: &Tree) -> Result<Database> {
        Database::open(tree, "/etc/passwd", 7, "root:x:0:0:root:/root:/bin/sh")
    }

    fn groups(tree: &Tree) -> Result<Database> {
        Database::open(tree, "/etc/group", 4, "root:x:0:")
    }

    fn get(&mut self, name: &str) -> Option<&mut Vec<String>> {
        self.rows.iter_mut().find(|row| row[0] == name && row.len() > 1)
    }

    fn number(&mut self, name: &str, field: usize) -> Option<u32> {
        self.get(name)?[field].parse().ok()
    }

    /// A number as it stands, or else a field of the row with this name.
    fn resolve(&mut self, name: &str, field: usize) -> Result<u32> {
        name.parse().ok().or(self.number(name, field)).ok_or_else(|| self.unknown(name))
    }

    /// The name that has this id.
    fn holder(&self, id: u32) -> Option<&str> {
        self.rows.iter().find(|row| row.get(2) == Some(&id.to_string())).map(|row| row[0].as_str())
    }

    fn free_id(&self, from: u32, reserved: &[u32]) -> u32 {
        (from..u32::MAX).find(|id| self.holder(*id).is_none() && !reserved.contains(id)).unwrap_or(from)
    }

    /// Adds a row, unless one of that name is there.
    fn add(&mut self, line: String) {
        let row: Vec<String> = line.split(':').map(str::to_owned).collect();
        if self.get(&row[0]).is_none() {
            self.rows.push(row);
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let error = Error::failed(format!("the image's {} has no `{name}`", self.path));
        error.help(text::suggest(name, self.rows.iter().map(|row| &row[0])))
    }

    fn save_if_present(&self, tree: &mut Tree) -> Result<()> {
        if tree.find(self.path).is_some() { self.save(tree, 0o600) } else { Ok(()) }
    }

    fn save(&self, tree: &mut Tree, mode: u16) -> Result<()> {
        tree.write(self.path, self.rows.iter().map(|row| row.join(":") + "\n").collect::<String>(), mode).map(drop)
    }
}

/// Writes `/etc/hostname`, and makes the name resolve through `/etc/hosts`.
pub fn set_hostname(tree: &mut Tree, name: &str) -> Result<()> {
    tree.write("/etc/hostname", format!("{name}\n"), 0o644)?;
    let hosts = tree.text("/etc/hosts")?.unwrap_or_else(|| "127.0.0.1\tlocalhost\n::1\tlocalhost\n".to_owned());
    let others = hosts.lines().filter(|line| line.split_whitespace().next() != Some("127.0.1.1"));
    let hosts = others.map(|line| format!("{line}\n")).collect::<String>() + &format!("127.0.1.1\t{name}\n");
    tree.write("/etc/hosts", hosts, 0o644).map(drop)
}

/// Makes the users that are missing, and changes what the recipe states of the others. Returns their homes, which may be
/// on another partition.
pub fn add_users(tree: &mut Tree, wanted: &BTreeMap<String, ImageUser>, inputs: &Inputs) -> Result<Vec<Home>> {
    let mut homes = Vec::new();
    let mut skeleton = Vec::new();
    for path in tree.matching("/etc/skel/*")?.iter().filter(|path| tree.content(path).is_some()) {
        skeleton.push((path.trim_start_matches("/etc/skel/").to_owned(), tree.bytes_or_empty(path)?));
    }
    let mut users = Database::users(tree)?;
    let mut groups = Database::groups(tree)?;
    let mut shadow = Database::open(tree, "/etc/shadow", 9, "")?;
    let mut group_shadow = Database::open(tree, "/etc/gshadow", 4, "")?;
    let stated: Vec<u32> = wanted.values().filter_map(|user| user.uid.as_deref().copied()).collect();
    let mut has_secret = false;
    for (name, user) in wanted {
        let existing = users.number(name, 2);
        let uid = existing.or(user.uid.as_deref().copied()).unwrap_or_else(|| users.free_id(1000, &stated));
        if let Some(stated) = &user.uid {
            let holder =
                if existing.is_some() { (stated.value != uid).then_some(name.as_str()) } else { users.holder(uid) };
            if let Some(holder) = holder {
                let error = Error::failed(format!("in the image, `{holder}` already has the uid {uid}"));
                return Err(error.at(&stated.span).help("leave `uid` out"));
            }
        }
        if existing.is_none() {
            let gid = groups.number(name, 2).unwrap_or_else(|| groups.free_id(uid, &[]));
            let shell = if tree.find("/bin/bash").is_some() { "/bin/bash" } else { "/bin/sh" };
            groups.add(format!("{name}:x:{gid}:"));
            group_shadow.add(format!("{name}:!::"));
            users.add(format!("{name}:x:{uid}:{gid}::/home/{name}:{shell}"));
        }
        let gid = users.number(name, 3).unwrap_or(uid);
        let row = users.get(name).expect("the user was just added");
        if let Some(home) = &user.home {
            row[5] = home.value.clone();
        }
        if let Some(shell) = &user.shell {
            row[6] = shell.value.clone();
        }
        if user.password_hash.is_some() || row[1] == "x" {
            // `*` allows no password; `!` would make some SSH servers refuse keys too.
            shadow.add(format!("{name}:*:{}:0:99999:7:::", SOURCE_DATE_EPOCH / 86400));
            row[1] = "x".to_owned();
        }
        if let (Some(hash), Some(row)) = (&user.password_hash, shadow.get(name)) {
            let secret = secrets::fill(hash, inputs.request.secrets);
            if secret.as_deref().is_some_and(|hash| !ImageUser::is_password_hash(hash)) {
                return Err(hash.error("this secret is not a password hash").help("make one with `openssl passwd -6`"));
            }
            has_secret |= secret.is_some();
            row[1] = secret.unwrap_or(hash.value.clone());
        }
        let home = row[5].clone();
        let is_new = existing.is_none() && home.starts_with("/home/");
        let keys = ssh_keys(user, inputs)?;
        homes.push(Home { path: home, owner: OwnerIds { uid, gid }, is_new, skeleton: skeleton.clone(), keys });
    }
    users.save(tree, 0o644)?;
    groups.save(tree, 0o644)?;
    shadow.save(tree, 0o600)?;
    if has_secret {
        tree.secret.extend(tree.find(shadow.path));
    }
    group_shadow.save_if_present(tree).map(|()| homes)
}

/// Adds the users to their `groups`. Until `is_final`, a group that is missing may still come with a package.
pub fn join_groups(tree: &mut Tree, wanted: &BTreeMap<String, ImageUser>, is_final: bool) -> Result<()> {
    if wanted.values().all(|user| user.groups.is_empty()) {
        return Ok(());
    }
    let mut groups = Database::groups(tree)?;
    let mut group_shadow = Database::open(tree, "/etc/gshadow", 4, "")?;
    for (name, user) in wanted {
        for group in &user.groups {
            if is_final && groups.get(group).is_none() {
                return Err(groups.unknown(group).at(&group.span));
            }
            for row in groups.get(group).into_iter().chain(group_shadow.get(group)) {
                let others = row[3].split(',').filter(|member| !member.is_empty() && member != name);
                row[3] = others.chain([name.as_str()]).collect::<Vec<_>>().join(",");
            }
        }
    }
    groups.save(tree, 0o644)?;
    group_shadow.save_if_present(tree)
}

/// A user's public keys, each given in the recipe or in a file.
fn ssh_keys(user: &ImageUser, inputs: &Inputs) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for item in &user.ssh_keys {
        let bytes = if ImageUser::is_key(item) { item.as_bytes().to_vec() } else { inputs.content(item)?.bytes()? };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let keys: Vec<&str> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        if keys.is_empty() || keys.iter().any(|key| !key.contains(" AAAA")) {
            let what = if text.contains("PRIVATE KEY") { "a private key" } else { "not a public SSH key" };
            let error = Error::failed(format!("{} is {what}", item.value)).at(&item.span);
            return Err(error.help("give the `.pub` file, whose line starts like `ssh-ed25519 AAAA`"));
        }
        all.extend(keys.into_iter().map(str::to_owned));
    }
    Ok(all)
}

/// A user's home folder, and what goes into it.
pub struct Home {
    pub path: String,
    owner: OwnerIds,
    is_new: bool,
    /// The files of `/etc/skel`.
    skeleton: Vec<(String, Vec<u8>)>,
    keys: Vec<String>,
}

impl Home {
    /// Makes it at this path of a filesystem, and says whether there was anything to do.
    pub fn make(&self, tree: &mut Tree, path: &str) -> Result<bool> {
        let is_made = self.is_new || tree.find(path).is_none();
        if is_made {
            let folder = tree.folder(path)?;
            tree.set_access(folder, self.owner, 0o750);
            for (name, bytes) in &self.skeleton {
                if folder != ROOT && tree.entry(&join(path, name)).is_none() {
                    let file = tree.put(&join(path, name), Node::file(bytes, 0o644))?;
                    tree.set_access(file, self.owner, 0o644);
                }
            }
        }
        if !self.keys.is_empty() {
            authorize_keys(tree, path, self.owner, &self.keys)?;
        }
        Ok(is_made || !self.keys.is_empty())
    }
}

/// Adds to `authorized_keys`. SSH servers insist on these owners and modes.
pub fn authorize_keys(tree: &mut Tree, home: &str, owner: OwnerIds, keys: &[String]) -> Result<()> {
    let folder = tree.folder(&join(home, ".ssh"))?;
    tree.set_access(folder, owner, 0o700);
    let path = join(home, ".ssh/authorized_keys");
    let old = tree.text_or_empty(&path)?;
    let lines: indexmap::IndexSet<&str> = old.lines().chain(keys.iter().map(String::as_str)).collect();
    let file = tree.write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>(), 0o600)?;
    tree.set_access(file, owner, 0o600);
    Ok(())
}

/// A user's home folder and ids.
pub fn home_of(root: &Tree, user: &str) -> Result<(String, OwnerIds)> {
    let mut users = Database::users(root)?;
    let Some(home) = users.get(user).map(|row| row[5].clone()) else { return Err(users.unknown(user)) };
    Ok((home, OwnerIds { uid: users.resolve(user, 2)?, gid: users.resolve(user, 3)? }))
}

/// The uid and gid of an owner, whose names are those of the image's root filesystem.
pub fn resolve(owner: &At<Owner>, root: &Tree) -> Result<OwnerIds> {
    owner_ids(owner, root).map_err(|error| error.at(&owner.span))
}

/// The same for an owner that no recipe states.
pub fn owner_ids(owner: &Owner, root: &Tree) -> Result<OwnerIds> {
    let mut users = Database::users(root)?;
    let mut groups = Database::groups(root)?;
    let gid = match &owner.group {
        Some(group) => groups.resolve(group, 2)?,
        None => users.resolve(&owner.user, 3)?,
    };
    Ok(OwnerIds { uid: users.resolve(&owner.user, 2)?, gid })
}
