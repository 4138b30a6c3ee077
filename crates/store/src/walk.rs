//! Lists a folder, and decides what each link in it stands for.
//!
//! A script works on a copy of its input folder. A link that leads out of it would dangle there, or lead to a file that
//! no key covers and that the script could overwrite. So such a link gives way to what it leads to, unless it is
//! about another machine: the absolute links of a root file system are.

use super::Files;
use boardrig_core::{Cancel, Context, Error, Result};
use std::path::{Path, PathBuf};

/// Top folders of a Linux system, between which a root file system has links.
const SYSTEM: [&str; 10] = ["bin", "boot", "etc", "lib", "lib32", "lib64", "run", "sbin", "usr", "var"];
/// Those that hold no stored file on any machine.
const VIRTUAL: [&str; 3] = ["dev", "proc", "sys"];

/// What becomes of the links in a folder.
#[derive(Clone, Copy)]
pub enum Links<'a> {
    /// Every link stays a link, as in an output or an image's overlay.
    Keep,
    /// A link that leads out of the folder is followed, but not into the project's `out/`, which is given.
    Follow { out: &'a Path },
}

/// One entry of a folder.
pub struct Found {
    /// Below the folder.
    pub name: PathBuf,
    pub path: PathBuf,
    pub role: Role,
}

/// What an entry stands for.
pub enum Role {
    /// Whatever is at the path, be it a link.
    Itself,
    /// What the link at the path leads to.
    Followed,
    /// A link with this other target, which leads to the same entry in a copy of the folder.
    Relinked(PathBuf),
}

pub(super) struct Walk<'a> {
    pub links: Links<'a>,
    /// A step that takes a whole project must not see boardrig's own state, or it would never be cached.
    pub skips_state: bool,
    pub cancel: &'a Cancel,
}

/// All that a build sees of an input folder.
pub fn walk_input(folder: &Path, links: Links, cancel: &Cancel) -> Result<Vec<Found>> {
    Walk { links, skips_state: true, cancel }.list(folder)
}

impl Walk<'_> {
    pub fn list(&self, folder: &Path) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        self.add(folder, Path::new(""), &mut Vec::new(), &mut found)?;
        Ok(found)
    }

    /// `trail` holds the real paths of the folders that links have led through.
    fn add(&self, folder: &Path, prefix: &Path, trail: &mut Vec<PathBuf>, found: &mut Vec<Found>) -> Result<()> {
        let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| !(self.skips_state && is_state(entry))) {
            self.cancel.check()?;
            let entry = entry.context(reading(folder))?;
            let path = entry.path();
            let inner = path.strip_prefix(folder).context(reading(folder))?;
            let name = prefix.join(inner);
            let mut role = Role::Itself;
            if let Links::Follow { out } = self.links
                && entry.path_is_symlink()
            {
                let real_folder = folder.canonicalize().context(reading(folder))?;
                role = link_role(&real_folder, inner, out, trail)?;
                if matches!(role, Role::Followed) && path.is_dir() {
                    trail.push(real_folder);
                    self.add(path, &name, trail, found)?;
                    trail.pop();
                }
            }
            found.push(Found { name, path: path.to_owned(), role });
        }
        Ok(())
    }
}

/// The start of the message for a path that cannot be read.
pub(super) fn reading(path: &Path) -> impl Fn() -> String {
    move || format!("cannot read {}", path.display())
}

/// Whether this is the `.boardrig` or the `out` of a project.
fn is_state(entry: &walkdir::DirEntry) -> bool {
    let name = entry.file_name();
    (name == ".boardrig" || name == "out") && entry.path().with_file_name("boardrig.yaml").exists()
}

/// The role of the link at `inner` in `folder`, which is a real path.
fn link_role(folder: &Path, inner: &Path, out: &Path, trail: &[PathBuf]) -> Result<Role> {
    let link = folder.join(inner);
    let target = link.read_link().context(reading(&link))?;
    let real = link.canonicalize().ok();
    // A `..` behind another link leads elsewhere than its spelling says.
    let spelt = Files::linked(&inner.to_string_lossy(), &target.to_string_lossy());
    let stays_inside = spelt.is_some_and(|spelt| folder.join(spelt).canonicalize().ok() == real);
    if stays_inside || is_of_root_file_system(folder, inner, &target) {
        return Ok(Role::Itself);
    }
    let refusal = |what: &str| Error::failed(format!("{} is a link to {}, {what}", link.display(), target.display()));
    let Some(real) = real else {
        return Err(refusal("which does not exist")
            .help("restore its target or remove the link; to keep it as a link, pass the folder as a tar archive"));
    };
    if real.starts_with(out) && !folder.starts_with(out) {
        return Err(refusal("in out/, which a run may change at any moment")
            .help("make that output an input of its own, by a reference such as `STEP:FILE`"));
    }
    if let Ok(within) = real.strip_prefix(folder) {
        let up: PathBuf = inner.iter().skip(1).map(|_| "..").collect();
        let relative = up.join(within);
        return Ok(Role::Relinked(if relative.as_os_str().is_empty() { ".".into() } else { relative }));
    }
    if folder.starts_with(&real) || trail.iter().any(|earlier| earlier.starts_with(&real)) {
        return Err(refusal("which holds the input itself").help("remove the link, or make that folder the input"));
    }
    Ok(Role::Followed)
}

/// Whether a link is an absolute one that means a path on the machine whose root the folder is to be.
fn is_of_root_file_system(folder: &Path, inner: &Path, target: &Path) -> bool {
    let Ok(from_root) = target.strip_prefix("/") else { return false };
    let lies_in_system = inner.parent().into_iter().flatten().any(|name| SYSTEM.iter().any(|top| name == *top));
    // A link from `etc/` to a home or project folder of this machine is about this machine.
    inner.starts_with("etc") && !target.exists()
        || lies_in_system && SYSTEM.iter().any(|top| from_root.starts_with(top)) && !target.starts_with("/var/tmp")
        || VIRTUAL.iter().any(|top| from_root.starts_with(top)) && !target.starts_with("/dev/shm")
        || folder.join(from_root).symlink_metadata().is_ok()
}
