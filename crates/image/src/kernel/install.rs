//! Adds modules to a root filesystem, having checked on this machine what the board's kernel would check at boot.
//!
//! An image has no `Module.symvers`, but each of its own modules records the vermagic and the symbol versions of the
//! kernel that it came with. Those are the reference.

use super::module::{self, Module};
use super::{ModuleSet, depmod};
use crate::inputs::Inputs;
use crate::tree::{Kind, Node, Tree};
use boardrig_core::{Error, Result, TaskContext, text};
use boardrig_recipe::Text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MODULES: &str = "/lib/modules";

/// What the manifest records of one item of `modules`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub names: Vec<String>,
    pub vermagic: Option<String>,
    /// Paths that must appear once the board has booted.
    pub devices: Vec<String>,
}

/// One kernel's modules by name, each with its path below the kernel's folder.
pub type Kernel = BTreeMap<String, (String, Module)>;

/// The kernels that a filesystem has modules for.
pub fn releases(tree: &Tree) -> Vec<String> {
    let folders = tree.find(MODULES).into_iter().flat_map(|id| tree.children(id)).filter(|(_, id)| tree.is_folder(*id));
    folders.map(|(name, _)| name.to_owned()).collect()
}

/// Also writes the index of any kernel that lacks a current one, as one from a Debian package does.
pub fn install(wanted: &[Text], tree: &mut Tree, inputs: &Inputs) -> Result<Vec<Installed>> {
    let blame =
        |written: &Text, error: Error| error.during(format!("cannot add `{}`", written.value)).at(&written.span);
    let read = |written| ModuleSet::read(inputs.all(written)).map_err(|error| blame(written, error));
    let sets = wanted.iter().map(read).collect::<Result<Vec<_>>>()?;
    let added = || sets.iter().flat_map(|set| &set.modules);
    let releases = releases(tree);
    let mut kernels = BTreeMap::new();
    for release in &releases {
        let (folder, paths) = (format!("{MODULES}/{release}"), module_paths(tree, release));
        let is_target =
            added().any(|member| member.module.release() == release) || sets.iter().any(|set| set.modules.is_empty());
        if is_target || depmod::is_stale(tree, &folder, &paths)? {
            kernels.insert(release.as_str(), load(tree, &folder, paths, inputs.ctx)?);
        }
    }
    let names: BTreeSet<&str> = added().map(|member| member.module.name.as_str()).collect();
    for (written, set) in wanted.iter().zip(&sets) {
        for module in set.modules.iter().map(|member| &member.module) {
            let kernel =
                kernels.get(module.release()).ok_or_else(|| blame(written, other_release(module, &releases)))?;
            check(module, kernel, &names, inputs.ctx).map_err(|error| blame(written, error))?;
        }
        check_overlays(set, &sets, &kernels, tree).map_err(|error| blame(written, error))?;
    }
    for member in added() {
        let (Module { name, .. }, release) = (&member.module, member.module.release());
        // depmod prefers `updates` to the kernel's own module of that name.
        let path = format!("updates/{name}.ko");
        tree.put(&format!("{MODULES}/{release}/{path}"), Node::file(&member.elf, 0o644))?;
        tree.put(&format!("/etc/modules-load.d/{name}.conf"), Node::file(format!("{name}\n"), 0o644))?;
        kernels.get_mut(release).expect("it was checked").insert(name.clone(), (path, member.module.clone()));
    }
    kernels.iter().try_for_each(|(release, kernel)| depmod::write(tree, &format!("{MODULES}/{release}"), kernel))?;
    let record = |set: &ModuleSet| Installed {
        names: set.modules.iter().map(|member| member.module.name.clone()).collect(),
        vermagic: set.modules.first().map(|member| member.module.vermagic.clone()),
        devices: set.notes.devices.clone(),
    };
    Ok(sets.iter().map(record).collect())
}

/// Each module's path by its name. Links such as `build` are not followed.
fn module_paths(tree: &Tree, release: &str) -> BTreeMap<String, String> {
    let mut found = Vec::new();
    let mut ahead = Vec::from_iter(tree.find(&format!("{MODULES}/{release}")).map(|id| (String::new(), id)));
    while let Some((folder, id)) = ahead.pop() {
        for (name, id) in tree.children(id) {
            match tree.nodes[id].kind {
                Kind::Folder(_) => ahead.push((format!("{folder}{name}/"), id)),
                _ => found.extend(module::name_of(name).map(|module| (module, format!("{folder}{name}")))),
            }
        }
    }
    found.sort_by_key(|(_, path)| (path.starts_with("updates/"), !path.starts_with("kernel/"), path.clone()));
    found.into_iter().collect()
}

fn load(tree: &Tree, folder: &str, paths: BTreeMap<String, String>, ctx: &TaskContext) -> Result<Kernel> {
    ctx.status(format!("indexing {folder}"));
    let mut kernel = Kernel::new();
    for (name, path) in paths {
        ctx.cancel.check()?;
        let Some(content) = tree.content(&format!("{folder}/{path}")) else { continue };
        match module::expand(&content.bytes()?).and_then(|elf| Module::parse(name.clone(), &elf)) {
            Ok(module) => drop(kernel.insert(name, (path, module))),
            Err(why) => ctx.warn(format!("{folder}/{path} is left out of the index: {why}")),
        }
    }
    Ok(kernel)
}

fn other_release(module: &Module, releases: &[String]) -> Error {
    let has = if releases.is_empty() { format!("no kernel in {MODULES}") } else { text::list(releases) };
    Error::failed(format!("{} is built for kernel {}, but the image has {has}", module.name, module.release()))
        .help("build it against the headers of the image's kernel")
}

fn check(module: &Module, kernel: &Kernel, added: &BTreeSet<&str>, ctx: &TaskContext) -> Result<()> {
    let refuse = |why: String| {
        Err(Error::failed(format!("{} {why}", module.name)).help("build it against the very kernel of the image"))
    };
    if let Some(missing) =
        module.depends.iter().find(|name| !kernel.contains_key(*name) && !added.contains(name.as_str()))
    {
        return refuse(format!("needs the module {missing}, which the image lacks"));
    }
    // A vendor's stray module may itself be stale, so those that were built with the kernel go first.
    let has_own = kernel.values().any(|(path, _)| path.starts_with("kernel/"));
    let references =
        || kernel.values().filter(|(path, _)| !has_own || path.starts_with("kernel/")).map(|(_, module)| module);
    let Some(reference) = references().next() else {
        ctx.warn(format!(
            "the image's kernel has no module to compare {} with, so only its release is checked",
            module.name
        ));
        return Ok(());
    };
    if module.architecture != reference.architecture {
        return refuse(format!(
            "is built for {}, but the image's kernel is for {}",
            module.architecture, reference.architecture
        ));
    }
    if module.vermagic != reference.vermagic {
        return refuse(format!(
            "has the vermagic `{}`, but the image's kernel has `{}`",
            module.vermagic, reference.vermagic
        ));
    }
    // The symbols of a module that is being replaced may change.
    let is_replaced = |symbol: &String| {
        added.iter().any(|name| kernel.get(*name).is_some_and(|(_, old)| old.exports.contains(symbol)))
    };
    let differs = |(symbol, ours): (&String, &u32)| {
        let theirs = references().find_map(|other| other.versions.get(symbol))?;
        (theirs != ours && !is_replaced(symbol)).then(|| format!("{symbol} ({ours:#010x}, not {theirs:#010x})"))
    };
    match module.versions.iter().filter_map(differs).collect::<Vec<_>>() {
        differences if differences.is_empty() => Ok(()),
        differences => {
            refuse(format!("disagrees with the image's kernel about the version of {}", text::list(differences)))
        }
    }
}

/// A node that no driver claims is no error at boot: its device just never appears.
fn check_overlays(set: &ModuleSet, all: &[ModuleSet], kernels: &BTreeMap<&str, Kernel>, tree: &Tree) -> Result<()> {
    let is_meant = |release: &str| set.modules.first().is_none_or(|member| member.module.release() == release);
    let kernels = || kernels.iter().filter(|(release, _)| is_meant(release));
    let built_in = kernels().map(|(release, _)| depmod::built_in_aliases(tree, &format!("{MODULES}/{release}")));
    let built_in = built_in.collect::<Result<Vec<_>>>()?.concat();
    let added = || all.iter().flat_map(|set| &set.modules);
    let has_driver = |compatible: &String| {
        // A driver without MODULE_DEVICE_TABLE has no alias, and still binds once it is loaded.
        let in_table = format!("\0{compatible}\0");
        set.notes.built_in.contains(compatible)
            || added().any(|member| {
                member.module.drives(compatible)
                    || member.elf.windows(in_table.len()).any(|bytes| bytes == in_table.as_bytes())
            })
            || kernels().flat_map(|(_, kernel)| kernel.values()).any(|(_, module)| module.drives(compatible))
            || built_in.iter().any(|(alias, _)| module::alias_matches(alias, compatible))
    };
    for (file, overlay) in &set.overlays {
        if let Some((node, compatibles)) =
            overlay.added_devices().into_iter().find(|(_, compatibles)| !compatibles.iter().any(has_driver))
        {
            let offered = added()
                .flat_map(|member| &member.module.aliases)
                .filter_map(|alias| Some(alias.strip_prefix("of:")?.split_once("*C")?.1));
            let offered: Vec<_> = offered.filter(|name| !name.ends_with('*')).map(|name| format!("`{name}`")).collect();
            let offer =
                if offered.is_empty() { String::new() } else { format!("the modules drive {}; ", text::list(offered)) };
            let error =
                Error::failed(format!("no driver matches `{}`, which {file} adds as {node}", compatibles.join("`, `")));
            return Err(error
                .help(format!("{offer}if the driver is part of the kernel itself, list the string under `built_in`")));
        }
    }
    Ok(())
}
