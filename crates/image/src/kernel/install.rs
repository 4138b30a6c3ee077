//! Adds modules to a root filesystem, having checked on this machine what the board's kernel would check at boot.
//!
//! An image has no `Module.symvers`, but each of its own modules records the vermagic and the symbol versions of the
//! kernel that it came with. Those are the reference.

use super::module::{self, Module};
use super::set::Member;
use super::{ModuleSet, depmod};
use crate::dpkg::compare_versions;
use crate::inputs::Inputs;
use crate::tree::{Node, Tree};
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

/// One kernel's modules by name.
pub type Kernel = BTreeMap<String, ModuleFile>;

/// A module in the image.
pub struct ModuleFile {
    /// Below the kernel's folder.
    pub path: String,
    pub module: Module,
}

/// The kernels that a filesystem has modules for.
pub fn releases(tree: &Tree) -> Vec<String> {
    let folders = tree.find(MODULES).into_iter().flat_map(|id| tree.children(id)).filter(|(_, id)| tree.is_folder(*id));
    folders.map(|(name, _)| name.to_owned()).collect()
}

/// Checks and adds the modules of each input in `wanted`. Also writes the index of any kernel that lacks a current one,
/// as one from a Debian package does. `booted` are the kernels that the board is known to start.
pub fn install(wanted: &[Text], booted: &[String], tree: &mut Tree, inputs: &Inputs) -> Result<Vec<Installed>> {
    let sets = wanted.iter().map(|written| ModuleSet::read(inputs.all(written)).map_err(|error| blame(written, error)));
    let sets = sets.collect::<Result<Vec<_>>>()?;
    let added: Vec<&Member> = sets.iter().flat_map(|set| &set.modules).collect();
    let releases = releases(tree);
    let mut kernels = BTreeMap::new();
    for release in &releases {
        let folder = format!("{MODULES}/{release}");
        let paths = module_paths(tree, &folder);
        // Overlays that come without a module are checked against every kernel.
        let has_bare_overlays = sets.iter().any(|set| set.modules.is_empty());
        let is_target = has_bare_overlays || added.iter().any(|member| member.module.release() == release);
        if is_target || depmod::is_stale(tree, &folder, &paths)? {
            kernels.insert(release.as_str(), load(tree, &folder, paths, inputs.ctx)?);
        }
    }
    let names: BTreeSet<&str> = added.iter().map(|member| member.module.name.as_str()).collect();
    let mut installed = Vec::new();
    for (written, set) in wanted.iter().zip(&sets) {
        for Member { module, .. } in &set.modules {
            let Some(kernel) = kernels.get(module.release()) else {
                return Err(blame(written, other_release(module, &releases)));
            };
            check_is_booted(module, &added, booted, &releases, inputs.ctx).map_err(|error| blame(written, error))?;
            if let Some(why) = mismatch(module, kernel, &names, inputs.ctx) {
                let error = Error::failed(format!("{} {why}", module.name));
                return Err(blame(written, error.help("build it against the very kernel of the image")));
            }
        }
        check_overlays(set, &added, &kernels, tree).map_err(|error| blame(written, error))?;
        installed.push(Installed {
            names: set.modules.iter().map(|member| member.module.name.clone()).collect(),
            vermagic: set.modules.first().map(|member| member.module.vermagic.clone()),
            devices: set.notes.devices.clone(),
        });
    }
    for Member { module, elf, .. } in added {
        let name = &module.name;
        // depmod prefers `updates` to the kernel's own module of that name.
        let path = format!("updates/{name}.ko");
        tree.put(&format!("{MODULES}/{}/{path}", module.release()), Node::file(elf, 0o644))?;
        tree.put(&format!("/etc/modules-load.d/{name}.conf"), Node::file(format!("{name}\n"), 0o644))?;
        let kernel = kernels.get_mut(module.release()).expect("it was checked");
        kernel.insert(name.clone(), ModuleFile { path, module: module.clone() });
    }
    kernels.iter().try_for_each(|(release, kernel)| depmod::write(tree, &format!("{MODULES}/{release}"), kernel))?;
    Ok(installed)
}

fn blame(written: &Text, error: Error) -> Error {
    error.during(format!("cannot add `{}`", written.value)).at(&written.span)
}

/// Each module's path by its name. Links such as `build` are not followed.
fn module_paths(tree: &Tree, folder: &str) -> BTreeMap<String, String> {
    let visits = tree.find(folder).into_iter().flat_map(|id| tree.walk(id)).filter(|visit| !tree.is_folder(visit.id));
    let mut found: Vec<_> =
        visits.filter_map(|visit| Some((module::name_of(visit.name)?, visit.path[1..].to_owned()))).collect();
    // Of two modules with one name, the later one wins.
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
            Ok(module) => drop(kernel.insert(name, ModuleFile { path, module })),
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

/// Refuses a module that only a kernel gets which the board does not boot. Where nothing says which it boots, that is
/// the newest of each flavour.
fn check_is_booted(
    module: &Module,
    added: &[&Member],
    booted: &[String],
    releases: &[String],
    ctx: &TaskContext,
) -> Result<()> {
    let served = added.iter().filter(|other| other.module.name == module.name).map(|other| other.module.release());
    let served = Vec::from_iter(served);
    let mut likely = Vec::from_iter(booted.iter().map(String::as_str));
    if likely.is_empty() {
        let same = releases.iter().map(String::as_str).filter(|release| flavour(release) == flavour(module.release()));
        likely.extend(same.max_by(|one, other| compare_versions(one, other)));
    }
    if !likely.iter().any(|release| served.contains(release)) {
        let message = format!(
            "{} is built for kernel {}, but the image boots {}",
            module.name,
            module.release(),
            text::list(likely)
        );
        return Err(Error::failed(message)
            .help("build it for that kernel, or `remove` the modules of a kernel that is not used"));
    }
    for release in releases.iter().filter(|release| booted.is_empty() && flavour(release) != flavour(module.release()))
    {
        if !served.contains(&release.as_str()) {
            ctx.warn(format!("a board that boots the image's other kernel, {release}, gets no {}", module.name));
        }
    }
    Ok(())
}

/// What follows the numbers in a release: `rpt-rpi-v8` of `6.6.31+rpt-rpi-v8`.
fn flavour(release: &str) -> &str {
    release.trim_start_matches(|c: char| !c.is_alphabetic())
}

/// Why the kernel would refuse a module, as the rest of a sentence about it. `added` names all new modules.
fn mismatch(module: &Module, kernel: &Kernel, added: &BTreeSet<&str>, ctx: &TaskContext) -> Option<String> {
    let Module { name, architecture, vermagic, depends, .. } = module;
    if let Some(missing) = depends.iter().find(|name| !kernel.contains_key(*name) && !added.contains(name.as_str())) {
        return Some(format!("needs the module {missing}, which the image lacks"));
    }
    // A vendor's stray module may itself be stale, so those that were built with the kernel go first.
    let has_own = kernel.values().any(|file| file.path.starts_with("kernel/"));
    let references = kernel.values().filter(|file| !has_own || file.path.starts_with("kernel/"));
    let Some(ModuleFile { module: reference, .. }) = references.clone().next() else {
        ctx.warn(format!("the image's kernel has no module to compare {name} with, so only its release is checked"));
        return None;
    };
    if *architecture != reference.architecture {
        return Some(format!("is built for {architecture}, but the image's kernel is for {}", reference.architecture));
    }
    if *vermagic != reference.vermagic {
        return Some(format!("has the vermagic `{vermagic}`, but the image's kernel has `{}`", reference.vermagic));
    }
    let mut differences = Vec::new();
    for (symbol, ours) in &module.versions {
        let Some(theirs) = references.clone().find_map(|file| file.module.versions.get(symbol)) else { continue };
        // The symbols of a module that is being replaced may change.
        let mut replaced = added.iter().filter_map(|name| kernel.get(*name));
        if theirs != ours && !replaced.any(|old| old.module.exports.contains(symbol)) {
            differences.push(format!("{symbol} ({ours:#010x}, not {theirs:#010x})"));
        }
    }
    if differences.is_empty() {
        return None;
    }
    Some(format!("disagrees with the image's kernel about the version of {}", text::list(differences)))
}

/// Refuses an overlay's node that no driver claims. At boot that is no error: its device just never appears.
fn check_overlays(set: &ModuleSet, added: &[&Member], kernels: &BTreeMap<&str, Kernel>, tree: &Tree) -> Result<()> {
    let mut modules: Vec<&Module> = added.iter().map(|member| &member.module).collect();
    let aliases = modules.iter().flat_map(|module| &module.aliases);
    let offered = aliases.filter_map(|alias| Some(alias.strip_prefix("of:")?.split_once("*C")?.1));
    let offered: Vec<_> = offered.filter(|name| !name.ends_with('*')).map(|name| format!("`{name}`")).collect();
    let offer = if offered.is_empty() { String::new() } else { format!("the modules drive {}; ", text::list(offered)) };
    let mut built_in = Vec::new();
    for (release, kernel) in kernels {
        if set.modules.first().is_none_or(|member| member.module.release() == *release) {
            built_in.extend(depmod::built_in_aliases(tree, &format!("{MODULES}/{release}"))?);
            modules.extend(kernel.values().map(|file| &file.module));
        }
    }
    for (file, overlay) in &set.overlays {
        for (node, compatibles) in overlay.added_devices() {
            let has_driver = compatibles.iter().any(|compatible| {
                set.notes.built_in.contains(compatible)
                    || modules.iter().any(|module| module.drives(compatible))
                    || built_in.iter().any(|(alias, _)| module::alias_matches(alias, compatible))
                    || added.iter().any(|member| member.has_string(compatible))
            });
            if !has_driver {
                let message = format!("no driver matches `{}`, which {file} adds as {node}", compatibles.join("`, `"));
                let help = "if the driver is part of the kernel itself, list the string under `built_in`";
                return Err(Error::failed(message).help(format!("{offer}{help}")));
            }
        }
    }
    Ok(())
}
