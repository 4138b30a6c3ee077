//! Runs container steps as Kubernetes Jobs, with the same scripts, paths and user as on an engine.
//!
//! Inputs and outputs pass through `v1/jobs/` in the shared cache's bucket, and are checked by hash on arrival. A Job
//! that the cluster loses is made again; one whose script fails is not.

mod api;
mod manifest;
mod output;
mod watch;

use super::{Engine, Image, Run, Settings, images, launch, owner, transfer};
use crate::{Executor, Job};
use api::{Api, MANY_TRIES, TWO_TRIES};
use boardrig_core::{
    Cancel, Cause, Class, Context, Digest, Error, HashingWriter, Result, Retry, TaskContext, fs, locked, text,
};
use boardrig_recipe::Kubernetes;
use boardrig_store::{Inputs, shared::Shared};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use manifest::{InputArchive, JobSpec, MANAGED_BY, NETWORK};
use reqwest::Method;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Seek, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use watch::{Ending, Watch};

const ATTEMPTS: usize = 3;
const HOUR: Duration = Duration::from_secs(3600);
/// The longest that S3 honours a signed address.
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// One run's use of a cluster, which all of its toolchains share.
pub struct Cluster {
    settings: Kubernetes,
    shared: Arc<Shared>,
    api: OnceLock<Result<Api>>,
    running: AtomicUsize,
    /// The archives that this run has made sure of, by what they hold. Each cell of a matrix needs the same ones.
    sent: Mutex<HashMap<Digest, Arc<Mutex<Option<Digest>>>>>,
}

/// Where a toolchain's image is.
pub enum PodImage {
    /// `NAME@DIGEST`.
    Published(String),
    /// To be pushed when the first Job needs it.
    InEngine(Arc<Engine>, Image),
}

/// Runs one toolchain's scripts on the cluster.
pub struct ClusterExecutor {
    pub cluster: Arc<Cluster>,
    pub image: Mutex<PodImage>,
    /// A `user` of `image` leaves it to the image.
    pub settings: Settings,
}

/// A place among the Jobs that may exist at once.
struct Slot<'a>(&'a AtomicUsize);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Cluster {
    /// Nothing is contacted until a step has to run.
    pub fn new(settings: Kubernetes, shared: Arc<Shared>) -> Cluster {
        Cluster { settings, shared, api: OnceLock::new(), running: AtomicUsize::new(0), sent: Mutex::default() }
    }

    /// How many Jobs may exist at once.
    pub fn jobs(&self) -> usize {
        self.settings.jobs.map_or(32, |jobs| jobs.max(1).into())
    }

    fn slot(&self, cancel: &Cancel) -> Result<Slot<'_>> {
        while self.running.fetch_update(SeqCst, SeqCst, |jobs| (jobs < self.jobs()).then_some(jobs + 1)).is_err() {
            cancel.sleep(Cancel::POLL)?;
        }
        Ok(Slot(&self.running))
    }

    /// Connects, and removes the Jobs that crashed runs on this machine left.
    fn connect(&self, ctx: &TaskContext) -> Result<Api> {
        let api = Api::connect(&self.settings, ctx)?;
        let jobs =
            api.list(&format!("jobs?labelSelector={}%3D{}", MANAGED_BY.0, MANAGED_BY.1), TWO_TRIES, &ctx.cancel)?;
        let orphans = jobs.iter().filter_map(|job| {
            let (name, gone) = owner::parse(job["metadata"]["annotations"][owner::LABEL].as_str()?)?;
            (gone? && job["metadata"]["name"] == name).then_some(name)
        });
        let removed = orphans.filter(|name| remove(&api, name).is_ok()).count();
        if removed > 0 {
            ctx.info(format!("removed {} of a run that crashed", text::count(removed, "job")));
        }
        if !api.list("networkpolicies", Retry::new(1, 0), &ctx.cancel).unwrap_or_default().iter().any(restricts_steps) {
            let namespace = &api.namespace;
            ctx.warn(format!(
                "steps can reach the network: no NetworkPolicy of {namespace} is seen to limit pods with {NETWORK}=none"
            ));
        }
        Ok(api)
    }

    /// Puts an archive into the bucket unless it is there, and returns its hash.
    fn send(
        &self,
        what: Digest,
        again: bool,
        cancel: &Cancel,
        pack: impl Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Digest> {
        let bucket = &self.shared.bucket;
        let entry = locked(&self.sent).entry(what).or_default().clone();
        let mut sent = locked(&entry);
        if !again && let Some(sha256) = *sent {
            return Ok(sha256);
        }
        let mut hashing = HashingWriter::new(io::sink());
        pack(&mut hashing).context(|| "cannot read the inputs")?;
        let sha256 = hashing.finish().0;
        let name = archive_name(&sha256);
        if again || !bucket.has(&name, cancel).map_err(|error| self.bucket_error(error))? {
            let uploaded = bucket.put(&name, cancel, |to| {
                let mut packer = GzEncoder::new(to, Compression::fast());
                pack(&mut packer).and_then(|()| packer.try_finish()).context(|| "cannot send the inputs")
            });
            uploaded.map_err(|error| self.bucket_error(error))?;
        }
        Ok(*sent.insert(sha256))
    }

    fn bucket_error(&self, error: Error) -> Error {
        if error.class != Class::Lab && !error.is(Cause::Denied) {
            return error;
        }
        let error = error.during(format!("the cluster needs the shared cache at {}", self.shared.bucket.location()));
        error.with_class(Class::Lab).help("check the bucket, or build here with BOARDRIG_CLUSTER=off")
    }

    /// Sees one Job from its creation to its removal.
    fn attempt(
        &self,
        api: &Api,
        run: &Run,
        user: &[u32],
        inputs: &Inputs,
        again: bool,
        ctx: &TaskContext,
    ) -> Result<Ending> {
        let cancel = &ctx.cancel;
        let bucket = &self.shared.bucket;
        let wait = self.settings.wait.map_or(HOUR, |wait| wait.0);
        let deadline = run.timeout.map_or(WEEK, |timeout| (wait + timeout + HOUR).min(WEEK));
        let archive =
            |sha256, folder| InputArchive { url: bucket.url_to_get(&archive_name(&sha256), deadline), sha256, folder };
        ctx.status("sending the inputs");
        let own = Digest::of(run.dir.as_os_str().as_encoded_bytes());
        let mut archives =
            vec![archive(self.send(own, again, cancel, |to| transfer::pack(run, true, to))?, ".".to_owned())];
        for (name, files) in inputs {
            let sha256 = self.send(files.digest(), again, cancel, |to| images::pack(files, &[], to, cancel))?;
            archives.push(archive(sha256, format!(".{}/in/{name}", run.root)));
        }
        let (name, labels) = owner::identify(run.task);
        let object = format!("v1/jobs/{name}.tar.gz");
        let outputs = bucket.url_to_put(&object, deadline);
        let job_spec = JobSpec { settings: &self.settings, run, user, archives: &archives, outputs, deadline };
        cancel.check()?;
        // Ctrl-C waits for the creation, or the Job could appear after its removal.
        let create = api.request(Method::POST, "jobs").json(&job_spec.job(&name, &labels[owner::LABEL]));
        let ending = api.call(create, TWO_TRIES, &Cancel::default()).and_then(|_| {
            if !run.secrets.is_empty() {
                let job = api.call(api.request(Method::GET, &format!("jobs/{name}")), MANY_TRIES, cancel)?;
                api.call(api.request(Method::POST, "secrets").json(&job_spec.secret(&job)), MANY_TRIES, cancel)?;
            }
            Watch { api, job: &name, run, wait, ctx }.follow()
        });
        if let Err(error) = remove(api, &name) {
            ctx.warn(format!("the job {name} may be left for the next run to remove: {error}"));
        }
        match ending? {
            Ending::Published(sha256) => self.collect(&object, sha256, run, ctx),
            other => Ok(other),
        }
    }

    fn collect(&self, object: &str, sha256: Digest, run: &Run, ctx: &TaskContext) -> Result<Ending> {
        let bucket = &self.shared.bucket;
        let failed = "cannot collect the outputs";
        let mut archive = tempfile::tempfile_in(run.dir).context(|| failed)?;
        let body = bucket.get(object, ctx).map_err(|error| self.bucket_error(error))?;
        let copied = body.map(|body| fs::copy_hashing(body, &archive, &ctx.cancel)).transpose().context(|| failed)?;
        let _ = bucket.delete(object, &ctx.cancel);
        if copied.map(|(found, _)| found) != Some(sha256) {
            return Ok(Ending::Lost("its outputs were damaged in the bucket".to_owned()));
        }
        archive.rewind().and_then(|()| transfer::unpack(GzDecoder::new(archive), run.dir)).context(|| failed)?;
        Ok(Ending::Published(sha256))
    }
}

fn archive_name(sha256: &Digest) -> String {
    format!("v1/jobs/{sha256}.tar.gz")
}

fn remove(api: &Api, job: &str) -> Result<()> {
    let resource = format!("jobs/{job}?propagationPolicy=Background");
    api.call(api.request(Method::DELETE, &resource), TWO_TRIES, &Cancel::default()).map(drop)
}

/// Whether a NetworkPolicy limits what the pods of steps without `network` can reach.
fn restricts_steps(policy: &Value) -> bool {
    let spec = &policy["spec"];
    let selected = &spec["podSelector"];
    let applies = selected.as_object().is_some_and(|all| all.is_empty()) || selected["matchLabels"][NETWORK] == "none";
    applies && spec["policyTypes"].as_array().is_some_and(|types| types.iter().any(|kind| kind == "Egress"))
}

impl ClusterExecutor {
    fn user(&self) -> Result<Vec<u32>> {
        match self.settings.user.as_deref() {
            None => Ok(vec![rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()]),
            Some("image") => Ok(Vec::new()),
            Some(user) => user.split(':').map(str::parse).collect::<Result<_, _>>().map_err(|_| {
                Error::failed(format!("Kubernetes cannot run a container as `{user}`"))
                    .help("write `user` as `UID[:GID]`")
            }),
        }
    }

    fn published_image(&self, ctx: &TaskContext) -> Result<String> {
        let mut image = locked(&self.image);
        let name = match (&*image, &self.cluster.settings.registry) {
            (PodImage::Published(name), _) => name.clone(),
            (PodImage::InEngine(engine, image), Some(registry)) => engine.push(image, &registry.0, ctx)?,
            (PodImage::InEngine(..), None) => {
                return Err(Error::lab("the cluster cannot get the toolchain's image, which no registry has")
                    .help("set the cluster's `registry` in boardrig.yaml to a repository that you may push to"));
            }
        };
        *image = PodImage::Published(name.clone());
        Ok(name)
    }
}

impl Executor for ClusterExecutor {
    fn run(&self, job: &Job, ctx: &TaskContext) -> Result<()> {
        let user = self.user()?;
        let api = self.cluster.api.get_or_init(|| self.cluster.connect(ctx)).as_ref().map_err(Error::clone)?;
        let image = self.published_image(ctx)?;
        let _slot = self.cluster.slot(&ctx.cancel)?;
        let rendered = job.render_guarded(super::place(job).0)?;
        // The inputs go from the store straight to the bucket.
        Job { inputs: &Inputs::new(), secrets: BTreeMap::new(), ..*job }.stage(&rendered, &ctx.cancel)?;
        let run = Run::of(job, &rendered, &image, &self.settings);
        launch::write(&run)?;
        let mut causes = Vec::new();
        let mut again = false;
        loop {
            let cause = match self.cluster.attempt(api, &run, &user, job.inputs, again, ctx)? {
                Ending::Published(_) => return Ok(()),
                Ending::Lost(cause) => cause,
                Ending::NoInputs(cause) => {
                    again = true;
                    cause
                }
            };
            causes.push(cause.clone());
            if causes.len() == ATTEMPTS {
                causes.dedup();
                let causes = causes.join("; then ");
                return Err(Error::lab(format!("the cluster lost the step {ATTEMPTS} times: {causes}")));
            }
            ctx.warn(format!("starting it again, because {cause}"));
            ctx.log.discard();
        }
    }
}
