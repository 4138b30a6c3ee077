//! Toolchains in a release's archive: container images, conda packages and wheels.
//!
//! Each level of a stack is kept under the digest of what it answers. So a level that a recipe has since changed is not
//! found there, and is fetched as usual.

use super::site::{Memo, Stack};
use super::{Packages, Request, dockerignore};
use boardrig_core::{Context, Digest, Result, TaskContext, fs};
use boardrig_exec::container::{Engine, Image};
use boardrig_recipe::{ARCHIVE_DIR, Text};
use boardrig_store::{self as store, Files, Item};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Below `ARCHIVE_DIR`.
pub const TOOLCHAINS: &str = "toolchains";

/// Files that a Dockerfile's build reads through one path of the recipe.
pub struct BuildFiles {
    pub written: Text,
    /// The path itself, or the folder that holds it.
    pub folder: PathBuf,
    pub files: Files,
}

/// Writes into `dir` what installing the toolchain takes, and returns what a machine still needs for that.
pub fn archive(request: &Request, dir: &Path, ctx: &TaskContext) -> Result<Vec<String>> {
    let (stack, _) = super::assemble(request, true, Some(dir), ctx)?;
    Ok(stack.needs)
}

/// The Dockerfile, its context and their lists of ignored files, if the toolchain is built from one.
pub fn build_files(request: &Request, ctx: &TaskContext) -> Result<Vec<BuildFiles>> {
    let Some(container) = &request.recipe.container else { return Ok(Vec::new()) };
    let Some(written) = &container.dockerfile else { return Ok(Vec::new()) };
    let dockerfile = written.existing_path()?;
    let folder = dockerfile.with_file_name("");
    let context_folder = container.context.as_ref().map_or(Ok(folder.clone()), Text::existing_path)?;
    let mut context = dockerignore::scan(&context_folder, &dockerfile, request.index, &ctx.cancel)?;
    let mut beside = Files::default();
    let [own_list, folders_list] = dockerignore::lists(&context_folder, &dockerfile);
    for path in [&dockerfile, &own_list, &folders_list] {
        let name = path.strip_prefix(&context_folder).ok().and_then(Path::to_str);
        // The build's key has such a link, and the build reads the file behind it. One place cannot hold both.
        if path.is_symlink() && name.is_some_and(|name| context.0.contains_key(name)) {
            let error = written.error(format!("{} is a link, and part of the build's context", path.display()));
            return Err(error.help("to archive it, replace the link by its file, or name it in .dockerignore"));
        }
    }
    add_file(&mut context, &folders_list, request, ctx)?;
    add_file(&mut beside, &own_list, request, ctx)?;
    add_file(&mut beside, &dockerfile, request, ctx)?;
    let Some(stated) = &container.context else {
        context.0.extend(beside.0);
        return Ok(vec![BuildFiles { written: written.clone(), folder, files: context }]);
    };
    Ok(vec![
        BuildFiles { written: written.clone(), folder, files: beside },
        BuildFiles { written: stated.clone(), folder: context_folder, files: context },
    ])
}

fn add_file(files: &mut Files, path: &Path, request: &Request, ctx: &TaskContext) -> Result<()> {
    if path.is_file() {
        files.0.extend(store::scan(path, Some(request.index), &ctx.cancel)?.0);
    }
    Ok(())
}

fn unpacked(request: &Request) -> PathBuf {
    request.lockfile.root.join(ARCHIVE_DIR).join(TOOLCHAINS)
}

/// The folder, below `TOOLCHAINS`, of an environment with these packages.
pub fn folder(packages: &Packages) -> String {
    Digest::of_json(packages).short()
}

/// What the unpacked archive has in that folder, if every pinned package is there and whole.
pub fn packages(packages: &Packages, stack: &Stack) -> Result<Option<Files>> {
    let folder = unpacked(stack.request).join(folder(packages));
    if !folder.is_dir() {
        return Ok(None);
    }
    let files = store::scan(&folder, Some(stack.request.index), &stack.ctx.cancel)?;
    let held: BTreeSet<Digest> = files.0.values().filter_map(|item| item.entry.sha256()).collect();
    Ok(packages.values().all(|package| held.contains(&package.sha256)).then_some(files))
}

fn image_file(name: &Digest) -> String {
    format!("{}.tar", name.short())
}

/// Writes an image into the archive's folder, as `docker save` would.
pub fn save_image(image: &Image, name: &Digest, dir: &Path, ctx: &TaskContext) -> Result<()> {
    let path = dir.join(image_file(name));
    if path.exists() {
        return Ok(());
    }
    ctx.status("saving the container image");
    let file = fs::with_parents(&path, || std::fs::File::create(&path));
    Engine::get(ctx)?.save(image, file.context(|| format!("cannot write {}", path.display()))?, &ctx.cancel)
}

/// The image that the unpacked archive has under this name, now in the engine. It has no tag, so it moves none.
pub fn load_image(name: &Digest, request: &Request, ctx: &TaskContext) -> Result<Option<Image>> {
    let path = unpacked(request).join(image_file(name));
    if !path.is_file() {
        return Ok(None);
    }
    let engine = Engine::get(ctx)?;
    let files = store::scan(&path, Some(request.index), &ctx.cancel)?;
    let memo = Memo::about(&request.lockfile.cache_dir, &("archived image", files.digest(), &engine.address));
    if let Some(id) = memo.get::<String>()
        && let Some(image) = engine.image(&id, &ctx.cancel)?
    {
        return Ok(Some(image));
    }
    ctx.status("loading the archived image");
    let saved: Item = files.0.into_values().next().expect("a file's scan has that file");
    let Some(id) = engine.load(&saved, ctx)?.pop() else { return Ok(None) };
    let image = engine.made(&id, ctx)?;
    memo.put(&image.id)?;
    Ok(Some(image))
}
