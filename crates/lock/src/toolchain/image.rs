//! A container toolchain's image: from a registry or the engine, from an archive, or from a Dockerfile.
//!
//! Engines give one image different ids, and `docker save` drops its registry digest, so an image is pinned by its
//! layers and settings. The registry digest is kept beside that, to get it back once its tag has moved.

use super::dockerfile::Dockerfile;
use super::site::{Memo, Stack};
use super::{Pin, Request, archived, dockerignore};
use boardrig_core::{Cause, Class, Digest, Error, Result, TaskContext, fs, text};
use boardrig_exec::container::{Build, Engine, Image, split_name};
use boardrig_recipe::{Container, Text};
use boardrig_store::Files;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// An image's entry in the lock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImagePin {
    content: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    manifest: Option<Digest>,
}

/// The image at the bottom of a toolchain's stack.
pub struct Base {
    pub image: Image,
    pub identity: Digest,
    pub summary: String,
    /// Its name in a release's archive. One that is loaded from an input needs none.
    pub archived_as: Option<Digest>,
}

/// Pins a container recipe's image, and gets it into the engine.
pub struct ImageProvider<'a> {
    pub recipe: &'a Container,
    pub request: &'a Request<'a>,
    pub ctx: &'a TaskContext,
}

impl ImageProvider<'_> {
    /// Completes the pin, with the engine's help only where a name has to be looked up.
    pub fn pin(&self, pin: &mut Pin) -> Result<()> {
        if let Some(written) = &self.recipe.archive {
            return self.pin_archive(written, pin).map(drop);
        }
        let names = match &self.recipe.dockerfile {
            Some(path) => Dockerfile::read(path, self.recipe)?.bases(),
            None => self.recipe.image.iter().map(|name| name.value.clone()).collect(),
        };
        pin.images.retain(|pinned, _| names.iter().any(|name| label(name) == *pinned));
        for name in &names {
            if !pin.images.contains_key(&label(name)) {
                self.named(name, pin)?;
            }
        }
        Ok(())
    }

    /// Gets the image into the engine.
    pub fn provide(&self, pin: &mut Pin) -> Result<Base> {
        match (&self.recipe.archive, &self.recipe.dockerfile, &self.recipe.image) {
            (Some(archive), ..) => self.loaded(archive, pin),
            (_, Some(dockerfile), _) => self.built(dockerfile, pin),
            (.., Some(name)) => self.named(name, pin),
            _ => Err(Error::usage(format!("{} names no image", self.request.id))),
        }
    }

    /// What the image follows from, besides the pin and the inputs.
    pub fn inputs_digest(&self) -> Result<Digest> {
        let mut files = None;
        if let Some(path) = &self.recipe.dockerfile {
            files = Some((Dockerfile::read(path, self.recipe)?.text(&BTreeMap::new()), self.context(path)?.digest()));
        }
        Ok(Digest::of_json(&(files, super::values(&self.recipe.image), &self.recipe.args, self.recipe.network)))
    }

    fn named(&self, name: &str, pin: &mut Pin) -> Result<Base> {
        let pinned = pin.images.get(&label(name));
        if pinned.is_none() && self.request.lockfile.policy.locked {
            let error = Error::usage(format!("the image {name} has no pin, and `--locked` forbids adding one"));
            return Err(error.help("run `boardrig lock` and commit the result"));
        }
        let engine = Engine::get(self.ctx)?;
        let local = engine.image(name, &self.ctx.cancel)?;
        let image = match pinned {
            Some(pinned) => self.pinned(name, pinned, local, &engine)?,
            None => self.newest(name, local, &engine)?,
        };
        pin.images.entry(label(name)).or_insert(ImagePin { content: image.content, manifest: manifest(name, &image) });
        Ok(Base {
            identity: image.content,
            summary: format!("image {}", label(name)),
            archived_as: Some(image.content),
            image,
        })
    }

    fn pull(&self, name: &str, engine: &Engine) -> Result<Image> {
        self.request.lockfile.need_network(&format!("pull {name}"))?;
        engine.pull(name, self.ctx)
    }

    /// The engine's image, as for `docker run`. An update asks the registry, if the image came from one.
    fn newest(&self, name: &str, local: Option<Image>, engine: &Engine) -> Result<Image> {
        let Some(image) = local else { return self.pull(name, engine) };
        if self.request.lockfile.is_updating(self.request.id) && manifest(name, &image).is_some() {
            match self.pull(name, engine) {
                Err(error) if error.class == Class::Failed => {
                    self.ctx.warn(format!("pinning the engine's own {name}: {error}"));
                }
                pulled => return pulled,
            }
        }
        Ok(image)
    }

    /// The pinned image, by its registry digest if its tag has moved.
    fn pinned(&self, name: &str, pinned: &ImagePin, local: Option<Image>, engine: &Engine) -> Result<Image> {
        let is_at_hand = local.as_ref().is_some_and(|image| image.content == pinned.content);
        let archived = if is_at_hand { None } else { archived::load_image(&pinned.content, self.request, self.ctx)? };
        let image = match (archived.or(local), pinned.manifest) {
            (Some(image), digest) if image.content == pinned.content || digest.is_none() => image,
            (_, None) => self.pull(name, engine)?,
            (local, Some(manifest)) => {
                if local.is_some() {
                    let id = self.request.id;
                    self.ctx.warn(format!("the tag {name} has moved, and {id} stays with the pinned image"));
                }
                self.by_manifest(name, manifest, engine)?
            }
        };
        if image.content != pinned.content {
            let [found, pinned] = [image.content, pinned.content].map(|content| content.short());
            return Err(self.moved(name, format!("its content is {found}, and the lock has {pinned}")));
        }
        Ok(image)
    }

    fn by_manifest(&self, name: &str, manifest: Digest, engine: &Engine) -> Result<Image> {
        let exact = by_digest(name, manifest);
        if let Some(image) = engine.image(&exact, &self.ctx.cancel)? {
            return Ok(image);
        }
        match self.pull(&exact, engine) {
            Err(error) if error.is(Cause::Missing) => {
                Err(self.moved(name, format!("the registry no longer has sha256:{manifest}")))
            }
            pulled => pulled,
        }
    }

    fn moved(&self, name: &str, detail: String) -> Error {
        let id = self.request.id;
        Error::failed(format!("the tag {name} has moved since it was pinned: {detail}"))
            .help(format!("restore the pinned image, or accept the new one with `boardrig lock --update {id}`"))
    }

    /// The archive and its hash. One that a recipe makes is pinned there, and a plain file here.
    fn pin_archive(&self, written: &Text, pin: &mut Pin) -> Result<(&boardrig_store::Item, Digest)> {
        let files = self.request.inputs.get("archive").into_iter().flat_map(|files| files.0.values());
        let files: Vec<_> = files.filter_map(|item| Some((item, item.entry.sha256()?))).collect();
        let [(item, sha256)] = files[..] else {
            let error = Error::failed(format!("{} has {}", written.value, text::count(files.len(), "file")));
            let help = "name the one that `docker save` wrote; for a recipe's output, as `NAME:FILE`";
            return Err(error.at(&written.span).help(help));
        };
        if written.is_path() && *pin.archive.get_or_insert(sha256) != sha256 {
            let error = Error::failed(format!("{} differs from its pin: its SHA-256 is now {sha256}", written.value));
            let help = format!("restore it, or accept it with `boardrig lock --update {}`", self.request.id);
            return Err(error.help(help));
        }
        Ok((item, sha256))
    }

    fn loaded(&self, written: &Text, pin: &mut Pin) -> Result<Base> {
        let (archive, sha256) = self.pin_archive(written, pin)?;
        let engine = Engine::get(self.ctx)?;
        let cache_dir = &self.request.lockfile.cache_dir;
        let identity = Digest::of_json(&(sha256, super::values(&self.recipe.image)));
        let summary = format!("archive {}", sha256.short());
        // The archive's own tag may be moved at any time, so the image is found again by its id.
        let memo = Memo::about(cache_dir, &("archive", identity, &engine.address));
        let known = || memo.get::<String>().map_or(Ok(None), |id| engine.image(&id, &self.ctx.cancel));
        if let Some(image) = known()? {
            return Ok(Base { image, identity, summary, archived_as: None });
        }
        // Two archives may use one tag, so loading and looking it up go together.
        let _lock = fs::lock(&cache_dir.join("locks/load-image"), "another image to load", self.ctx)?;
        if let Some(image) = known()? {
            return Ok(Base { image, identity, summary, archived_as: None });
        }
        self.ctx.status(format!("loading {}", written.value));
        let help = "`archive` takes a whole file from `docker save`, plain or compressed";
        let names = engine.load(archive, self.ctx).map_err(|error| help_if_failed(error, help))?;
        let chosen = names.iter().filter(|name| self.recipe.image.iter().all(|wanted| label(wanted) == label(name)));
        let mut images: Vec<Image> = chosen.map(|name| engine.made(name, self.ctx)).collect::<Result<_>>()?;
        images.dedup_by_key(|image| image.content);
        let Ok([image]) = <[Image; 1]>::try_from(images) else {
            let error = Error::failed(format!("cannot tell which image of {} to use", written.value)).at(&written.span);
            return Err(error.help(format!("set `image` to one of: {}", text::list(&names))));
        };
        memo.put(&image.id)?;
        Ok(Base { image, identity, summary, archived_as: None })
    }

    fn context(&self, dockerfile: &Text) -> Result<Files> {
        let path = dockerfile.existing_path()?;
        let folder = self.recipe.context.as_ref().map_or_else(|| Ok(path.with_file_name("")), Text::existing_path)?;
        let mut files = dockerignore::scan(&folder, &path, self.request.index, &self.ctx.cancel)?;
        for name in self.recipe.inputs.keys() {
            files.add_folder(name, self.request.inputs.get(&format!("context_{name}")).cloned().unwrap_or_default());
        }
        Ok(files)
    }

    fn built(&self, path: &Text, pin: &mut Pin) -> Result<Base> {
        let Request { id, lockfile, .. } = self.request;
        self.pin(pin)?;
        let dockerfile = Dockerfile::read(path, self.recipe)?;
        let context = self.context(path)?;
        let Container { args, network, .. } = self.recipe;
        let contents: Vec<Digest> = pin.images.values().map(|base| base.content).collect();
        let key = Digest::of_json(&(dockerfile.text(&BTreeMap::new()), context.digest(), contents, args, network));
        let engine = Engine::get(self.ctx)?;
        let name = format!("boardrig/toolchain:{key}");
        let lock = lockfile.cache_dir.join(format!("locks/build-{}", key.short()));
        let _lock = fs::lock(&lock, "another run to build it", self.ctx)?;
        let afresh = *network && lockfile.is_updating(id);
        let mut known = if afresh { None } else { archived::load_image(&key, self.request, self.ctx)? };
        if known.is_none() && !afresh {
            known = engine.image(&name, &self.ctx.cancel)?;
        }
        let image = match known {
            Some(image) => image,
            None => {
                if *network {
                    lockfile.need_network(&format!("build the image of {id}"))?;
                }
                let ids =
                    dockerfile.bases().into_iter().map(|base| Ok((base.clone(), self.named(&base, pin)?.image.id)));
                let text = dockerfile.text(&ids.collect::<Result<_>>()?);
                self.ctx.status("building the image");
                let build =
                    Build { name: &name, dockerfile: &text, context: &context, args, network: *network, afresh };
                let help =
                    "if it downloads: a build has no network, so add the files under `inputs`, or set `network: true`";
                let built = engine.build(&build, self.ctx);
                built.map_err(|error| if *network { error } else { help_if_failed(error, help) })?
            }
        };
        // What a build took from the network shows only in its layers.
        let identity = Digest::of_json(&(key, network.then_some(image.content)));
        Ok(Base { image, identity, summary: format!("Dockerfile {}", key.short()), archived_as: Some(key) })
    }
}

/// Adds help to a failure of the work itself that has none.
fn help_if_failed(error: Error, help: &str) -> Error {
    if error.class == Class::Failed { error.or_help(help) } else { error }
}

/// The stack with the pinned image as its base, if the image's registry is known to have it.
pub fn published<'a>(name: &str, pin: &Pin, stack: Stack<'a>) -> Option<Stack<'a>> {
    let pinned = pin.images.get(&label(name))?;
    let published = Some(by_digest(name, pinned.manifest?));
    Some(Stack { identity: pinned.content, summary: vec![format!("image {}", label(name))], published, ..stack })
}

fn by_digest(name: &str, manifest: Digest) -> String {
    format!("{}@sha256:{manifest}", &name[..name.len() - split_name(name).2.len()])
}

/// A name without its registry, which may be a mirror, in the form that all engines agree on.
fn label(name: &str) -> String {
    let (_, repository, version) = split_name(name);
    format!("{}{}", repository.trim_start_matches("library/"), if version.is_empty() { ":latest" } else { version })
}

/// The digest that the image has in the registry of this name.
fn manifest(name: &str, image: &Image) -> Option<Digest> {
    fn home(name: &str) -> (&str, &str) {
        let (host, repository, _) = split_name(name);
        (host.unwrap_or("docker.io"), repository.trim_start_matches("library/"))
    }
    image.origins.iter().find(|origin| home(origin) == home(name))?.split_once('@')?.1.parse().ok()
}
