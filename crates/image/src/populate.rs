//! Fills the partitions: each one's `files` in order, and then the root filesystem's hostname and users.
//!
//! `entries` changes a tree by itself. An entry that runs a command needs a `Session`, which sees the other partitions
//! too, and which lasts while one such entry follows another.

use super::chroot::{self, Mount, Script, Session};
use super::inputs::Inputs;
use super::layout::Part;
use super::owners::Owners;
use super::tree::{Id, ROOT, Tree};
use super::{accounts, dpkg, entries, roots};
use boardrig_core::{Error, Result, Span};
use boardrig_recipe::{At, ImageEntry, Jobs, Shell, Text, guard};
use std::collections::{BTreeMap, HashMap};

struct Filler<'f, 'a> {
    parts: &'f mut [Part<'a>],
    inputs: &'f mut Inputs<'a>,
    owners: Owners<'a>,
    /// With the other partitions that it has mounted.
    session: Option<(Session, Vec<(String, usize)>)>,
    /// Each mounted partition as an entry first found it. That entry finds it so in the root's other slots too.
    found: Vec<(&'a Span, usize, Tree)>,
    /// Where commands saw each partition. A root has the empty path.
    mount_points: BTreeMap<usize, String>,
    /// The roots that got the hostname and the users ahead of a command, each with the first node after that.
    with_accounts: HashMap<usize, Id>,
}

/// Returns the indexes of the root filesystem's slots.
pub fn populate<'a>(parts: &mut [Part<'a>], inputs: &mut Inputs<'a>) -> Result<Vec<usize>> {
    let recipe = inputs.request.recipe;
    let mut files = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let Some(partition) = part.recipe.filter(|partition| !partition.files.is_empty()) else { continue };
        files.push((index, &partition.files));
        for slot in roots::unlisted_slots(parts, index) {
            let number = parts[slot].slot.number;
            inputs.ctx.info(format!(
                "partition {number} `{}` is another slot of `{}`, and gets its files",
                parts[slot].name, part.name
            ));
            files.push((slot, &partition.files));
        }
    }
    let mut filler = Filler {
        parts,
        inputs,
        owners: Owners::default(),
        session: None,
        found: Vec::new(),
        mount_points: BTreeMap::new(),
        with_accounts: HashMap::new(),
    };
    for (index, entries) in files {
        filler.parts[index].rewrite = true;
        for entry in entries {
            filler.apply(entry, index).map_err(|error| filler.parts[index].blame(error.at(&entry.span)))?;
        }
        filler.session = None;
    }
    let Filler { parts, inputs, owners, mount_points, with_accounts, .. } = filler;
    for (index, point) in mount_points {
        chroot::remove_leftovers(parts[index].tree(), &point, &inputs.ctx.log)?;
    }

    let roots = match roots::find(parts) {
        Err(error) if recipe.needs_root() => return Err(error),
        found => found.unwrap_or_else(|_| Vec::from_iter(roots::systems(parts).filter(|index| parts[*index].rewrite))),
    };
    if recipe.needs_root() && roots.iter().any(|root| parts[*root].volume.as_ref().is_some_and(|one| !one.is_posix())) {
        return Err(Error::failed(
            "`hostname`, `users`, `modules` and `first_boot` need a root filesystem other than FAT",
        ));
    }
    for root in &roots {
        parts[*root].rewrite |= recipe.needs_root();
        let early = with_accounts.get(root).copied();
        let tree = parts[*root].tree();
        tree.start_layer();
        if let Some(name) = &recipe.hostname
            && !still_holds(tree, "/etc/hostname", early)
        {
            accounts::set_hostname(tree, name)?;
        }
        if !still_holds(tree, "/etc/passwd", early) || !still_holds(tree, "/etc/shadow", early) {
            add_users(parts, *root, inputs)?;
        }
        accounts::join_groups(parts[*root].tree(), &recipe.users, true)?;
        warn_of_hidden_files(parts, *root, inputs)?;
    }
    owners.give_all(parts, &roots)?;
    Ok(roots)
}

/// Whether a file is as it was set ahead of the commands, or as they have changed it. `early` is the first node since.
fn still_holds(tree: &Tree, path: &str, early: Option<Id>) -> bool {
    early.zip(tree.find(path)).is_some_and(|(early, id)| id < early || tree.is_from_command(id))
}

/// Makes the users, and their homes on whichever partition the board mounts there.
fn add_users(parts: &mut [Part], root: usize, inputs: &Inputs) -> Result<()> {
    let users = &inputs.request.recipe.users;
    if users.is_empty() {
        return Ok(());
    }
    let points = chroot::mounted_partitions(parts, root)?;
    for home in accounts::add_users(parts[root].tree(), users, inputs)? {
        let (index, path) = chroot::locate(&home.path, &points).unwrap_or((root, &home.path));
        parts[index].rewrite |= home.make(parts[index].tree(), path)?;
    }
    Ok(())
}

/// A boot loader may read such a file all the same, so this is no error.
fn warn_of_hidden_files(parts: &[Part], root: usize, inputs: &Inputs) -> Result<()> {
    let points = chroot::mounted_partitions(parts, root)?;
    let entries = parts[root].recipe.iter().flat_map(|partition| &partition.files);
    for path in entries.filter_map(|entry| entry.to.as_ref().or(entry.edit.as_ref())) {
        if let Some((index, _)) = chroot::locate(path, &points) {
            let name = &parts[index].name;
            inputs
                .ctx
                .warn(format!("the board mounts partition `{name}` over {}; put the entry into that one", path.value));
        }
    }
    Ok(())
}

impl<'a> Filler<'_, 'a> {
    fn apply(&mut self, entry: &'a At<ImageEntry>, index: usize) -> Result<()> {
        if let Some(command) = &entry.run {
            return self.run_command(command, &entry.span, index);
        }
        let tree = self.parts[index].tree();
        tree.start_layer();
        let Some(from) = &entry.packages else {
            self.session = None;
            let ids = entries::apply(entry, tree, self.inputs)?;
            if let Some(owner) = &entry.owner {
                self.owners.add(owner, ids, self.parts, index);
            }
            return Ok(());
        };
        if let Some((other, _)) = chroot::locate("/var/lib/dpkg", &chroot::mounted_partitions(self.parts, index)?) {
            let error = Error::failed(format!("dpkg's database is on partition `{}`", self.parts[other].name));
            return Err(error.help("copy the packages to /tmp, and install them with `{run: dpkg -i /tmp/*.deb}`"));
        }
        let tree = self.parts[index].tree();
        let nodes = tree.nodes.len();
        let installation = dpkg::prepare(from, entry.unpack, tree, self.inputs)?;
        if tree.nodes.len() != nodes {
            self.session = None;
        }
        let Some(mut installation) = installation else { return Ok(()) };
        self.run(
            &format!("dpkg, installing `{}`,", from.value),
            std::mem::take(&mut installation.script),
            &entry.span,
            index,
        )?;
        installation.check(self.parts[index].tree())
    }

    fn run_command(&mut self, command: &Text, span: &'a Span, index: usize) -> Result<()> {
        let recipe = self.inputs.request.recipe;
        let has_accounts = recipe.hostname.is_some() || !recipe.users.is_empty();
        if has_accounts
            && !self.with_accounts.contains_key(&index)
            && roots::find(self.parts).is_ok_and(|roots| roots.contains(&index))
        {
            self.session = None;
            if let Some(name) = &recipe.hostname {
                accounts::set_hostname(self.parts[index].tree(), name)?;
            }
            add_users(self.parts, index, self.inputs)?;
            accounts::join_groups(self.parts[index].tree(), &recipe.users, false)?;
            self.with_accounts.insert(index, self.parts[index].tree().nodes.len());
        }
        let secrets = self.inputs.request.secrets;
        let script =
            Script { text: guard(command, Shell::Sh, Jobs::MustEnd)?, env: secrets.clone(), files: Vec::new() };
        let counts = Vec::from_iter(
            self.parts.iter().map(|part| part.volume.as_ref().map_or(0, |volume| volume.tree.nodes.len())),
        );
        self.run("the command", script, span, index)?;
        if !secrets.is_empty() {
            for (volume, count) in
                self.parts.iter_mut().zip(counts).filter_map(|(part, count)| Some((part.volume.as_mut()?, count)))
            {
                volume.tree.secret.extend(count..volume.tree.nodes.len());
            }
        }
        Ok(())
    }

    fn run(&mut self, what: &str, script: Script, span: &'a Span, index: usize) -> Result<()> {
        let points = chroot::mounted_partitions(self.parts, index)?;
        let has_new_owners = self.owners.give_known(self.parts, index);
        // What the slots of a root share is changed for the first of them alone.
        let mut others = Vec::new();
        let mut shared = Vec::new();
        for (point, other) in &points {
            self.mount_points.insert(*other, point.clone());
            if let Some((.., tree)) = self.found.iter().find(|(entry, part, _)| *entry == span && part == other) {
                shared.push(*other);
                others.push(tree.clone());
            } else {
                others.push(self.parts[*other].tree().clone());
                self.found.push((span, *other, self.parts[*other].tree().clone()));
            }
        }
        self.mount_points.insert(index, String::new());
        self.session.take_if(|(_, mounted)| *mounted != points || has_new_owners || !shared.is_empty());
        let mut mounts = vec![Mount { at: "/".to_owned(), tree: self.parts[index].tree() }];
        mounts.extend(points.iter().zip(&mut others).map(|((at, _), tree)| Mount { at: at.clone(), tree }));
        let mut session = match self.session.take() {
            Some((session, _)) => session,
            None => Session::start(&mut mounts, self.inputs)?,
        };
        self.inputs.ctx.status(format!("running {}", what.trim_end_matches(',')));
        session.run(what, script, &mut mounts, self.inputs)?;
        for ((_, other), tree) in points.iter().zip(others).filter(|((_, other), _)| !shared.contains(other)) {
            let part = &mut self.parts[*other];
            part.rewrite |= tree.nodes.len() != part.tree().nodes.len() || names(&tree) != names(part.tree());
            *part.tree() = tree;
        }
        if shared.is_empty() {
            self.session = Some((session, points));
        }
        Ok(())
    }
}

/// The names in the top folder, whose node alone stays the same when a command changes it.
fn names(tree: &Tree) -> Vec<&str> {
    tree.children(ROOT).map(|(name, _)| name).collect()
}
