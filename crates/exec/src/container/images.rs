//! Images in the engine: inspecting, pulling, pushing, loading and building them.
//!
//! The engine answers the long ones with a stream of events, which is read to its end, since an error may stand there.
//! Registry credentials are those of `docker login`.

use super::Engine;
use super::error::{Reason, RequestError};
use super::transfer::{self, header};
use boardrig_core::stream::Progress;
use boardrig_core::{Cancel, Cause, Class, Context, Digest, Error, Result, TaskContext};
use boardrig_store::{Entry, Files, Item};
use bollard::auth::DockerCredentials;
use bollard::query_parameters::{
    BuildImageOptions, CreateImageOptions, ImportImageOptions, PushImageOptions, TagImageOptions,
};
use docker_credential::{CredentialRetrievalError as NoCredential, DockerCredential};
use futures_util::{StreamExt, TryStreamExt};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use tar::EntryType;

const CHECK_NAME: &str = "check the name, and for a private image run `docker login`";

/// An image that the engine has.
#[derive(Clone, Debug)]
pub struct Image {
    /// Engines differ in the ids that they give to one image.
    pub id: String,
    /// Its layers and settings, which are the same on every engine.
    pub content: Digest,
    /// `NAME@DIGEST` for each registry that it came from.
    pub origins: Vec<String>,
    pub architecture: String,
    pub user: String,
    pub entrypoint: Vec<String>,
    /// Whether it was pulled, loaded or built just now.
    pub fresh: bool,
}

/// What to build an image from.
pub struct Build<'a> {
    pub name: &'a str,
    pub dockerfile: &'a str,
    pub context: &'a Files,
    pub args: &'a BTreeMap<String, String>,
    pub network: bool,
    /// Whether to ignore the engine's layer cache.
    pub afresh: bool,
}

/// The registry's host if there is one, the repository, and the rest from its `:` or `@` on.
pub fn split_name(name: &str) -> (Option<&str>, &str, &str) {
    let (host, rest) = match name.split_once('/') {
        Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (Some(host), rest),
        _ => (None, name),
    };
    let (repository, version) = rest.split_at(rest.find([':', '@']).unwrap_or(rest.len()));
    (host, repository, version)
}

impl Engine {
    /// The image with this name or id, if the engine has it.
    pub fn image(&self, name: &str, cancel: &Cancel) -> Result<Option<Image>> {
        let found = match self.try_call(&format!("inspect the image {name}"), self.docker.inspect_image(name), cancel) {
            Err(RequestError { reason: Reason::NotFound, .. }) => return Ok(None),
            found => found.map_err(|failed| failed.error)?,
        };
        let config = found.config.unwrap_or_default();
        let layers = found.root_fs.and_then(|root| root.layers);
        let lists = [layers, config.env, config.entrypoint.clone(), config.cmd].map(Option::unwrap_or_default);
        let texts =
            [found.architecture.clone(), config.user.clone(), config.working_dir].map(Option::unwrap_or_default);
        Ok(Some(Image {
            id: found.id.unwrap_or_default(),
            content: Digest::of_json(&(lists, texts)),
            origins: found.repo_digests.unwrap_or_default(),
            architecture: found.architecture.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            entrypoint: config.entrypoint.unwrap_or_default(),
            fresh: false,
        }))
    }

    /// Pulls with the credentials of `docker login`. If the registry has the repository but not this tag or digest, the
    /// error has `Cause::Missing`.
    pub fn pull(&self, name: &str, ctx: &TaskContext) -> Result<Image> {
        ctx.status(format!("pulling {name}"));
        let (host, _, version) = split_name(name);
        // Without a tag, the engine would pull all of them.
        let tag = if version.is_empty() { Some("latest".to_owned()) } else { None };
        let options = CreateImageOptions { from_image: Some(name.to_owned()), tag, ..Default::default() };
        let mut layers = HashMap::new();
        let events = self.docker.create_image(Some(options), None, credentials(host, ctx)).map_ok(|event| {
            if let (Some("Downloading"), Some(progress)) = (event.status.as_deref(), event.progress_detail) {
                layers.insert(event.id, progress);
                let done = layers.values().map(|layer| layer.current.unwrap_or(0).max(0) as u64).sum();
                let total = layers.values().map(|layer| layer.total.unwrap_or(0).max(0) as u64).sum();
                ctx.transfer(done, Some(total));
            }
        });
        let pulled = self.try_call(&format!("pull {name}"), events.try_collect::<()>(), &ctx.cancel);
        pulled.map_err(|RequestError { reason, error }| match reason {
            Reason::NoAnswer | Reason::DiskFull => error,
            Reason::UnknownManifest => error.because(Cause::Missing).help(CHECK_NAME),
            Reason::NotFound | Reason::RegistryRefused => error.help(CHECK_NAME),
            // The registry did not refuse, so it was not reached.
            _ => error.with_class(Class::Lab).help("check the engine's network, or load the image into the engine"),
        })?;
        self.made(name, ctx)
    }

    /// Pushes an image to a repository, and returns its `NAME@DIGEST` there.
    pub fn push(&self, image: &Image, repository: &str, ctx: &TaskContext) -> Result<String> {
        ctx.status(format!("pushing the image to {repository}"));
        let tag = Some(image.content.to_string());
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: tag.clone() };
        self.call("name the image", self.docker.tag_image(&image.id, Some(options)), &ctx.cancel)?;
        let options = PushImageOptions { tag, ..Default::default() };
        let events = self.docker.push_image(repository, Some(options), credentials(split_name(repository).0, ctx));
        let statuses = events.map_ok(|event| event.status.unwrap_or_default() + " ").try_collect::<String>();
        let pushed = self.try_call(&format!("push to {repository}"), statuses, &ctx.cancel);
        let statuses = pushed.map_err(|RequestError { reason, error }| match reason {
            Reason::NoAnswer => error,
            _ => error.with_class(Class::Lab).help("check the cluster's `registry`, and run `docker login`"),
        })?;
        let stated = statuses.rsplit(' ').filter(|word| word.starts_with("sha256:")).find_map(|word| word.parse().ok());
        let digest: Digest = stated.ok_or_else(|| self.lost(&format!("it ended without pushing to {repository}")))?;
        Ok(format!("{repository}@sha256:{digest}"))
    }

    /// Streams a `docker save` archive to the engine, and returns the names of the images in it.
    pub fn load(&self, archive: &Item, ctx: &TaskContext) -> Result<Vec<String>> {
        let options = ImportImageOptions { quiet: true, platform: None };
        let report: String = transfer::stream(
            |to| archive.write_to(Progress { to, done: &mut 0, total: archive.entry.size(), ctx }, &ctx.cancel),
            |body| {
                let events = self.docker.import_image_stream(options, body, None);
                let text = events.map_ok(|event| event.stream.unwrap_or_default());
                self.call("load the archive", text.try_collect(), &ctx.cancel)
            },
        )?;
        let lists =
            report.lines().filter(|line| line.starts_with("Loaded image")).filter_map(|line| line.split_once(": "));
        Ok(lists.flat_map(|(_, names)| names.split(',')).map(|name| name.trim().to_owned()).collect())
    }

    /// Writes an image as `docker save` does, without its tags.
    pub fn save(&self, image: &Image, mut to: impl Write, cancel: &Cancel) -> Result<()> {
        let mut chunks = self.docker.export_image(&image.id).boxed();
        while let Some(chunk) = self.call("save the image", chunks.try_next(), cancel)? {
            to.write_all(&chunk).context(|| "cannot save the image")?;
        }
        Ok(())
    }

    /// Builds an image from a Dockerfile, with the engine's output in the task's log.
    pub fn build(&self, build: &Build, ctx: &TaskContext) -> Result<Image> {
        const DOCKERFILE: &str = ".boardrig.Dockerfile";
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.to_owned(),
            t: Some(build.name.to_owned()),
            buildargs: Some(build.args.clone().into_iter().collect()),
            networkmode: if build.network { None } else { Some("none".to_owned()) },
            nocache: build.afresh,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        // The engine keeps these two out of a `COPY .` if the second names them.
        let ignore = format!("{DOCKERFILE}\n.dockerignore\n");
        let own = [(DOCKERFILE, build.dockerfile), (".dockerignore", &ignore)];
        transfer::stream(
            |to| pack(build.context, &own, to, &ctx.cancel).context(|| "cannot send the build's folder"),
            |body| {
                let events = self.docker.build_image(options, None, Some(bollard::body_try_stream(body)));
                let logged = events.map_ok(|event| ctx.log.write(event.stream.unwrap_or_default().as_bytes()));
                self.call("build the image", logged.try_collect::<()>(), &ctx.cancel)
            },
        )?;
        self.made(build.name, ctx)
    }

    /// An image that the engine has just reported.
    pub fn made(&self, name: &str, ctx: &TaskContext) -> Result<Image> {
        let image = self.image(name, &ctx.cancel)?.map(|image| Image { fresh: true, ..image });
        image.ok_or_else(|| self.lost(&format!("it ended without making {name}")))
    }
}

fn credentials(host: Option<&str>, ctx: &TaskContext) -> Option<DockerCredentials> {
    let server = host.filter(|host| !host.ends_with("docker.io")).unwrap_or("https://index.docker.io/v1/");
    let base = DockerCredentials { serveraddress: Some(server.to_owned()), ..Default::default() };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::IdentityToken(token)) => Some(DockerCredentials { identitytoken: Some(token), ..base }),
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Some(DockerCredentials { username: Some(user), password: Some(password), ..base })
        }
        // A helper also fails when it has nothing for this registry.
        Err(NoCredential::NoCredentialConfigured | NoCredential::HelperFailure { .. }) => None,
        Err(NoCredential::ConfigNotFound | NoCredential::ConfigReadError) => None,
        Err(cause) => {
            ctx.warn(format!("pulling without the credentials for {server}: {cause}"));
            None
        }
    }
}

/// Writes files as a tar stream. `own` adds text files by name, in place of any that have their names.
pub fn pack(files: &Files, own: &[(&str, &str)], to: &mut dyn Write, cancel: &Cancel) -> io::Result<()> {
    let mut tar = tar::Builder::new(to);
    for (name, item) in files.0.iter().filter(|(name, _)| own.iter().all(|(ours, _)| ours != name)) {
        match &item.entry {
            Entry::Folder => tar.append_data(&mut header(EntryType::Directory, 0o755, 0), name, io::empty())?,
            Entry::Link { target } => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target)?,
            Entry::File { size, executable, .. } => {
                // The header alone, so that the bytes can be checked against their hash on the way.
                let mode = if *executable { 0o755 } else { 0o644 };
                tar.append_data(&mut header(EntryType::Regular, mode, *size), name, io::empty())?;
                item.write_to(tar.get_mut(), cancel).map_err(io::Error::other::<Error>)?;
                tar.get_mut().write_all(&[0; 512][..(size.next_multiple_of(512) - size) as usize])?;
            }
        }
    }
    for (name, text) in own {
        tar.append_data(&mut header(EntryType::Regular, 0o644, text.len() as u64), name, text.as_bytes())?;
    }
    tar.finish()
}
