//! Images in the engine: looking at, pulling, loading and building them.

use super::engine::{Answer, is_missing};
use super::{Engine, transfer};
use boardrig_core::stream::Progress;
use boardrig_core::{Cancel, Class, Context, Digest, Error, Result, TaskContext, wait};
use boardrig_store::{Entry, Files, Item};
use bollard::auth::DockerCredentials;
use bollard::query_parameters::{
    BuildImageOptions, CreateImageOptions, ImportImageOptions, PushImageOptions, TagImageOptions,
};
use docker_credential::{CredentialRetrievalError as NoCredential, DockerCredential};
use futures_util::{Stream, StreamExt};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use tar::EntryType;

/// What registries say when they answer and refuse. Any other failure of a pull is the network's.
const REFUSALS: [&str; 8] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "denied",
    "unauthorized",
    "no basic auth",
    "no matching manifest",
    "no space left",
];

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
}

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
    pub fn image(&self, name: &str, cancel: &Cancel) -> Result<Option<Image>> {
        let found = match wait(self.docker.inspect_image(name), cancel)? {
            Err(cause) if is_missing(&cause) => return Ok(None),
            found => found.map_err(|cause| self.explain(&format!("inspect the image {name}"), cause))?,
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
        }))
    }

    /// Pulls with the credentials of `docker login`.
    pub fn pull(&self, name: &str, ctx: &TaskContext) -> Result<Image> {
        ctx.status(format!("pulling {name}"));
        let (host, _, version) = split_name(name);
        // Without a tag, the engine would pull all of them.
        let tag = version.is_empty().then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(name.to_owned()), tag, ..Default::default() };
        let mut layers = HashMap::new();
        let events = self.docker.create_image(Some(options), None, credentials(host, ctx));
        let pulled = self.follow(&format!("pull {name}"), events, &ctx.cancel, |event| {
            if let (Some("Downloading"), Some(progress)) = (event.status.as_deref(), event.progress_detail) {
                layers
                    .insert(event.id, [progress.current, progress.total].map(|bytes| bytes.unwrap_or(0).max(0) as u64));
                let sum = |at: usize| layers.values().map(|layer| layer[at]).sum();
                ctx.transfer(sum(0), Some(sum(1)));
            }
        });
        pulled.map_err(|error| match REFUSALS.iter().any(|sign| error.message.contains(sign)) {
            _ if error.class != Class::Failed || error.help.is_some() => error,
            true => error.help("check the name, and for a private image run `docker login`"),
            false => error.with_class(Class::Lab).help("check the engine's network, or load the image into the engine"),
        })?;
        self.made(name, ctx)
    }

    /// Pushes an image to a repository, and returns its `NAME@DIGEST` there.
    pub fn push(&self, image: &Image, repository: &str, ctx: &TaskContext) -> Result<String> {
        ctx.status(format!("pushing the image to {repository}"));
        let (tag, cancel) = (Some(image.content.to_string()), &ctx.cancel);
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: tag.clone() };
        self.call("name the image", self.docker.tag_image(&image.id, Some(options)), cancel)?;
        let options = PushImageOptions { tag, ..Default::default() };
        let events = self.docker.push_image(repository, Some(options), credentials(split_name(repository).0, ctx));
        let mut digest = None;
        let pushed = self.follow(&format!("push to {repository}"), events, cancel, |event| {
            let stated =
                event.status.iter().flat_map(|status| status.split(' ')).find(|word| word.starts_with("sha256:"));
            digest = stated.and_then(|word| word.parse::<Digest>().ok()).or(digest);
        });
        match (pushed, digest) {
            (Err(error), _) if error.class == Class::Failed => {
                Err(error.with_class(Class::Lab).help("check the cluster's `registry`, and run `docker login`"))
            }
            (Err(error), _) => Err(error),
            (_, Some(digest)) => Ok(format!("{repository}@sha256:{digest}")),
            (_, None) => Err(self.lost(&format!("it ended without pushing to {repository}"))),
        }
    }

    /// Streams a `docker save` archive to the engine, and returns the names of the images in it.
    pub fn load(&self, archive: &Item, ctx: &TaskContext) -> Result<Vec<String>> {
        let mut report = String::new();
        let produce = |to: &mut dyn Write| {
            archive.write_to(Progress { to, done: &mut 0, total: archive.entry.size(), ctx }, &ctx.cancel)
        };
        transfer::stream(produce, |body| {
            let events =
                self.docker.import_image_stream(ImportImageOptions { quiet: true, platform: None }, body, None);
            self.follow("load the archive", events, &ctx.cancel, |event| report.extend(event.stream))
        })?;
        let lists =
            report.lines().filter(|line| line.starts_with("Loaded image")).filter_map(|line| line.split_once(": "));
        Ok(lists.flat_map(|(_, names)| names.split(',')).map(|name| name.trim().to_owned()).collect())
    }

    pub fn build(&self, build: &Build, ctx: &TaskContext) -> Result<Image> {
        const DOCKERFILE: &str = ".boardrig.Dockerfile";
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.to_owned(),
            t: Some(build.name.to_owned()),
            buildargs: Some(build.args.clone().into_iter().collect()),
            networkmode: (!build.network).then(|| "none".to_owned()),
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
                self.follow("build the image", events, &ctx.cancel, |event| {
                    ctx.log.write(event.stream.unwrap_or_default().as_bytes());
                })
            },
        )?;
        self.made(build.name, ctx)
    }

    /// An image that the engine has just reported.
    pub fn made(&self, name: &str, ctx: &TaskContext) -> Result<Image> {
        self.image(name, &ctx.cancel)?.ok_or_else(|| self.lost(&format!("it ended without making {name}")))
    }

    /// Reads a response to its end, where an error may stand.
    fn follow<T>(
        &self,
        action: &str,
        events: impl Stream<Item = Answer<T>>,
        cancel: &Cancel,
        mut each: impl FnMut(T),
    ) -> Result<()> {
        let mut events = std::pin::pin!(events);
        while let Some(event) = self.call(action, async { events.next().await.transpose() }, cancel)? {
            each(event);
        }
        Ok(())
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
        Err(NoCredential::NoCredentialConfigured | NoCredential::ConfigNotFound | NoCredential::ConfigReadError) => {
            None
        }
        Err(NoCredential::HelperFailure { .. }) => None,
        Err(cause) => {
            ctx.warn(format!("pulling without the credentials for {server}: {cause}"));
            None
        }
    }
}

pub fn pack(files: &Files, own: &[(&str, &str)], to: &mut dyn Write, cancel: &Cancel) -> io::Result<()> {
    let mut tar = tar::Builder::new(to);
    for (name, item) in files.0.iter().filter(|(name, _)| own.iter().all(|(ours, _)| ours != name)) {
        match &item.entry {
            Entry::Folder => {
                tar.append_data(&mut transfer::header(EntryType::Directory, 0o755, 0), name, io::empty())?
            }
            Entry::Link { target } => {
                tar.append_link(&mut transfer::header(EntryType::Symlink, 0o777, 0), name, target)?
            }
            Entry::File { size, executable, .. } => {
                // The header alone, so that the bytes can be checked against their hash on the way.
                let mode = if *executable { 0o755 } else { 0o644 };
                tar.append_data(&mut transfer::header(EntryType::Regular, mode, *size), name, io::empty())?;
                item.write_to(tar.get_mut(), cancel).map_err(io::Error::other::<Error>)?;
                tar.get_mut().write_all(&[0; 512][..(size.next_multiple_of(512) - size) as usize])?;
            }
        }
    }
    for (name, text) in own {
        tar.append_data(&mut transfer::header(EntryType::Regular, 0o644, text.len() as u64), name, text.as_bytes())?;
    }
    tar.finish()
}
