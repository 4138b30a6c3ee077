//! The hostname, users and their SSH keys, written straight into `/etc`.

use super::inputs::Inputs;
use super::tree::{Id, Node, ROOT, Tree, join};
use boardrig_core::{Error, Result, SOURCE_DATE_EPOCH, text};
use boardrig_recipe::{At, ImageUser, Owner, Text};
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
        let row = |line: &str| {
            let mut row: Vec<String> = line.split(':').map(str::to_owned).collect();
            row.resize(if line.contains(':') { fields.max(row.len()) } else { 1 }, String::new());
            row
        };
        Ok(Database { path, rows: text.lines().map(row).collect() })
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

    fn save(&self, tree: &mut Tree, mode: u16) -> Result<()> {
        tree.write(self.path, self.rows.iter().map(|row| row.join(":") + "\n").collect::<String>(), mode).map(drop)
    }
}

pub fn set_hostname(tree: &mut Tree, name: &str) -> Result<()> {
    tree.write("/etc/hostname", format!("{name}\n"), 0o644)?;
    let hosts = tree.text("/etc/hosts")?.unwrap_or_else(|| "127.0.0.1\tlocalhost\n::1\tlocalhost\n".to_owned());
    let others = hosts.lines().filter(|line| line.split_whitespace().next() != Some("127.0.1.1"));
    let hosts = others.map(|line| format!("{line}\n")).collect::<String>() + &format!("127.0.1.1\t{name}\n");
    tree.write("/etc/hosts", hosts, 0o644).map(drop)
}

/// Makes the users that are missing, and changes what the recipe states of the others.
pub fn add_users(tree: &mut Tree, wanted: &BTreeMap<String, ImageUser>, inputs: &Inputs) -> Result<()> {
    let (mut users, mut groups) = (Database::users(tree)?, Database::groups(tree)?);
    let mut shadow = Database::open(tree, "/etc/shadow", 9, "")?;
    let mut group_shadow = Database::open(tree, "/etc/gshadow", 4, "")?;
    let stated: Vec<u32> = wanted.values().filter_map(|user| user.uid.as_deref().copied()).collect();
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
        for (field, value) in [(5, &user.home), (6, &user.shell)] {
            value.iter().for_each(|value| row[field] = value.value.clone());
        }
        if user.password_hash.is_some() || row[1] == "x" {
            // `*` allows no password; `!` would make some SSH servers refuse keys too.
            shadow.add(format!("{name}:*:{}:0:99999:7:::", SOURCE_DATE_EPOCH / 86400));
            row[1] = "x".to_owned();
        }
        if let (Some(hash), Some(row)) = (&user.password_hash, shadow.get(name)) {
            row[1] = hash.value.clone();
        }
        let home = row[5].clone();
        for group in &user.groups {
            if groups.get(group).is_none() {
                return Err(groups.unknown(group).at(&group.span));
            }
            for row in groups.get(group).into_iter().chain(group_shadow.get(group)) {
                let others = row[3].split(',').filter(|member| !member.is_empty() && member != name);
                row[3] = others.chain([name.as_str()]).collect::<Vec<_>>().join(",");
            }
        }
        furnish(tree, &home, (uid, gid), existing.is_none(), &keys(user, inputs)?)?;
    }
    users.save(tree, 0o644)?;
    groups.save(tree, 0o644)?;
    shadow.save(tree, 0o600)?;
    if tree.find(group_shadow.path).is_some() { group_shadow.save(tree, 0o600) } else { Ok(()) }
}

fn keys(user: &ImageUser, inputs: &Inputs) -> Result<Vec<String>> {
    let of = |item: &Text| {
        let bytes = if ImageUser::is_key(item) { item.as_bytes().to_vec() } else { inputs.content(item)?.bytes()? };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        let keys: Vec<String> =
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect();
        if keys.is_empty() || keys.iter().any(|key| !key.contains(" AAAA")) {
            let what = if text.contains("PRIVATE KEY") { "a private key" } else { "not a public SSH key" };
            let error = Error::failed(format!("{} is {what}", item.value)).at(&item.span);
            return Err(error.help("give the `.pub` file, whose line starts like `ssh-ed25519 AAAA`"));
        }
        Ok(keys)
    };
    Ok(user.ssh_keys.iter().map(of).collect::<Result<Vec<_>>>()?.concat())
}

/// Gives a user a home, and adds keys to those that it has. SSH servers insist on these owners and modes.
fn furnish(tree: &mut Tree, home: &str, (uid, gid): (u32, u32), is_new: bool, keys: &[String]) -> Result<()> {
    let own = |tree: &mut Tree, id: Id, mode: Option<u16>| {
        let meta = &mut tree.nodes[id].meta;
        (meta.uid, meta.gid, meta.mode) = (uid, gid, mode.unwrap_or(meta.mode));
    };
    if tree.find(home).is_none() || is_new && home.starts_with("/home/") {
        let id = tree.folder(home)?;
        own(tree, id, Some(0o750));
        let skeleton = tree.matching("/etc/skel/*")?;
        for (path, name) in skeleton.iter().filter_map(|path| Some((path, path.rsplit_once('/')?.1))) {
            if let Some(content) = tree.content(path).filter(|_| id != ROOT && tree.entry(&join(home, name)).is_none())
            {
                let copy = tree.put(&join(home, name), Node::file(content.bytes()?, 0o644))?;
                own(tree, copy, None);
            }
        }
    }
    if keys.is_empty() {
        return Ok(());
    }
    let (folder, path) = (tree.folder(&join(home, ".ssh"))?, join(home, ".ssh/authorized_keys"));
    own(tree, folder, Some(0o700));
    let old = tree.text(&path)?.unwrap_or_default();
    let lines: indexmap::IndexSet<&str> = old.lines().chain(keys.iter().map(String::as_str)).collect();
    let file = tree.write(&path, lines.iter().map(|line| format!("{line}\n")).collect::<String>(), 0o600)?;
    own(tree, file, Some(0o600));
    Ok(())
}

/// The uid and gid of an owner, whose names are those of the image's root filesystem.
pub fn resolve(owner: &At<Owner>, root: &Tree) -> Result<(u32, u32)> {
    let (mut users, mut groups) = (Database::users(root)?, Database::groups(root)?);
    let id = |database: &mut Database, name: &str, field: usize| {
        name.parse().ok().or(database.number(name, field)).ok_or_else(|| database.unknown(name).at(&owner.span))
    };
    let gid = match &owner.group {
        Some(group) => id(&mut groups, group, 2)?,
        None => id(&mut users, &owner.user, 3)?,
    };
    Ok((id(&mut users, &owner.user, 2)?, gid))
}
