//! Fills the partitions: each one's `files` in order, and then the root filesystem's hostname and users.
//!
//! `entries` changes a tree by itself. An entry that runs a command needs a `Session`, which sees the other partitions
//! too, and which lasts while one such entry follows another.

use super::chroot::{self, Mount, Script, Session};
use super::inputs::Inputs;
use super::layout::Part;
use super::tree::{Id, Origin, OwnerIds, ROOT, Tree};
use super::{accounts, dpkg, entries, roots};
use boardrig_core::{Error, Result, Span};
use boardrig_recipe::{At, ImageEntry, Jobs, Owner, Shell, Text, guard};
use std::collections::HashSet;

/// Nodes whose owner is set once the image has that user.
struct Owned<'a> {
    partition: usize,
    owner: &'a At<Owner>,
    ids: HashSet<Id>,
}

struct Filler<'f, 'a> {
    parts: &'f mut [Part<'a>],
    inputs: &'f mut Inputs<'a>,
    owned: Vec<Owned<'a>>,
    /// With the other partitions that it has mounted.
    session: Option<(Session, Vec<(String, usize)>)>,
    /// The entries that have run a command.
    done: Vec<&'a Span>,
    /// The partitions that have got the hostname and the users for their commands.
    with_accounts: HashSet<usize>,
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
    let mut filler =
        Filler { parts, inputs, owned: Vec::new(), session: None, done: Vec::new(), with_accounts: HashSet::new() };
    for (index, entries) in files {
        filler.parts[index].rewrite = true;
        for entry in entries {
            filler.apply(entry, index).map_err(|error| filler.parts[index].blame(error.at(&entry.span)))?;
        }
        filler.session = None;
    }
    let Filler { parts, inputs, owned, .. } = filler;
    for volume in parts.iter_mut().filter_map(|part| part.volume.as_mut()) {
        chroot::remove_leftovers(&mut volume.tree, &inputs.ctx.log)?;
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
        add_accounts(parts[*root].tree(), true, inputs)?;
    }
    for nodes in owned {
        // Names are those of the partition's own system, or else of the root filesystem.
        let own = nodes.partition;
        let is_system = roots.contains(&own) || parts[own].tree().find("/etc/passwd").is_some();
        let system = if is_system { own } else { roots.first().copied().unwrap_or(own) };
        let owner = accounts::resolve(nodes.owner, parts[system].tree())?;
        nodes.give_to(owner, parts[own].tree());
    }
    Ok(roots)
}

/// Sets the hostname and the users. Until `is_final`, a group may still be missing.
fn add_accounts(tree: &mut Tree, is_final: bool, inputs: &Inputs) -> Result<()> {
    let recipe = inputs.request.recipe;
    tree.start_layer();
    if let Some(name) = &recipe.hostname {
        accounts::set_hostname(tree, name)?;
    }
    if recipe.users.is_empty() { Ok(()) } else { accounts::add_users(tree, &recipe.users, is_final, inputs) }
}

impl Owned<'_> {
    /// Also to what commands have put in the nodes' places.
    fn give_to(&self, owner: OwnerIds, tree: &mut Tree) {
        let successors = tree.origins.iter().filter_map(|(id, origin)| match origin {
            Origin::Command { before: Some(before) } if self.ids.contains(before) => Some(id),
            _ => None,
        });
        for id in successors.chain(&self.ids) {
            tree.nodes[*id].meta.owner = owner;
        }
    }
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
            self.owned.extend(entry.owner.as_ref().map(|owner| Owned {
                partition: index,
                owner,
                ids: HashSet::from_iter(ids),
            }));
            return Ok(());
        };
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
            && roots::find(self.parts).is_ok_and(|roots| roots.contains(&index))
            && self.with_accounts.insert(index)
        {
            self.session = None;
            add_accounts(self.parts[index].tree(), false, self.inputs)?;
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
        self.session.take_if(|(_, mounted)| *mounted != points);
        if self.session.is_none() {
            self.give_known_owners(index);
        }
        // What the slots of a root share is changed for the first of them alone.
        let is_repeat = self.done.contains(&span);
        self.done.push(span);
        let mut others = Vec::from_iter(points.iter().map(|(_, other)| self.parts[*other].tree().clone()));
        let mut mounts = vec![Mount { at: "/".to_owned(), tree: self.parts[index].tree() }];
        mounts.extend(points.iter().zip(&mut others).map(|((at, _), tree)| Mount { at: at.clone(), tree }));
        let mut session = match self.session.take() {
            Some((session, _)) => session,
            None => Session::start(&mut mounts, self.inputs)?,
        };
        self.inputs.ctx.status(format!("running {}", what.trim_end_matches(',')));
        session.run(what, script, &mut mounts, self.inputs)?;
        if is_repeat && !points.is_empty() {
            return Ok(());
        }
        for ((_, other), tree) in points.iter().zip(others) {
            let part = &mut self.parts[*other];
            part.rewrite |= tree.nodes.len() != part.tree().nodes.len() || names(&tree) != names(part.tree());
            *part.tree() = tree;
        }
        self.session = Some((session, points));
        Ok(())
    }

    /// A command should find files with their owners, as far as the root has those users by now.
    fn give_known_owners(&mut self, root: usize) {
        let parts = &mut *self.parts;
        self.owned.retain(|nodes| {
            let Ok(owner) = accounts::resolve(nodes.owner, parts[root].tree()) else { return true };
            nodes.give_to(owner, parts[nodes.partition].tree());
            false
        });
    }
}

/// The names in the top folder, whose node alone stays the same when a command changes it.
fn names(tree: &Tree) -> Vec<&str> {
    tree.children(ROOT).map(|(name, _)| name).collect()
}
