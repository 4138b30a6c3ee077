//! What building an image needs beyond its inputs: its secrets, and what its package sources ask for.

use super::implicit::Implicit;
use super::{Builder, Keyed, Workspace, outputs};
use crate::plan::{Bindings, Input, Plan, Task, Work};
use boardrig_core::{Class, Error, Result, TaskContext, fs};
use boardrig_exec::Variation;
use boardrig_image::{Request, Wanted};
use boardrig_recipe::Image;
use boardrig_store::{Files, Inputs};
use std::collections::BTreeMap;
use std::path::Path;

impl<'a> Builder<'a> {
    pub(super) fn of_image(
        task: &'a Task<'a>,
        inputs: Inputs,
        plan: &Plan,
        workspace: &'a Workspace,
        ctx: &TaskContext,
    ) -> Result<Self> {
        let Work::Image(image, bindings) = &task.work else {
            return Err(Error::failed(format!("{} is not a build", task.id)));
        };
        let wanted = wanted(bindings, plan);
        let keyed = Keyed::of_image(task, image, bindings, &inputs, &wanted);
        let secrets = image.secrets.reveal(&ctx.log).map_err(|error| error.with_class(Class::Failed));
        let mut implicit = Implicit::default();
        for name in image.secrets.0.keys() {
            implicit.add_secret(&task.id, name, secrets.as_ref().ok().and_then(|secrets| secrets.get(name)));
        }
        Ok(Builder { task, inputs, keyed, implicit, script: None, secrets, wanted, workspace })
    }

    pub(super) fn build_image(
        &self,
        image: &Image,
        bindings: &Bindings,
        dir: &Path,
        variation: Option<&Variation>,
        ctx: &TaskContext,
    ) -> Result<Files> {
        let secrets = self.secrets.as_ref().map_err(Error::clone)?;
        // CI gives an empty variable for a secret that a job may not see.
        if let Some((name, _)) = secrets.iter().find(|(_, value)| value.is_empty()) {
            return Err(Error::failed(format!("the secret {name} is empty")).help("give it a value"));
        }
        let out = dir.join("out");
        let scratch = dir.join("work");
        fs::create_dir(&out)?;
        fs::create_dir(&scratch)?;
        // What is in a closed folder stays private, in the store and in `out/`, and is never shared.
        if !secrets.is_empty() || outputs::has_private(&self.inputs) {
            fs::set_mode(&out, 0o700)?;
        }
        // An image's commands always have the same path, time zone, host name and umask. Only the date can reach them.
        let prelude = variation.map(|variation| variation.date_prelude("/dev/shims")).unwrap_or_default();
        let request = Request {
            name: &self.task.recipe.name,
            recipe: image,
            inputs: &self.inputs,
            words: &bindings.iter().map(|(name, input)| (name.clone(), input.words())).collect(),
            wanted: &self.wanted,
            secrets,
            prelude: &prelude,
            identity: self.keyed.key,
            out: &out,
            scratch: &scratch,
            store: &self.workspace.store,
        };
        boardrig_image::build(request, ctx)
    }
}

/// For each input that is a whole `debian` source, what the source asks for.
fn wanted(bindings: &Bindings, plan: &Plan) -> BTreeMap<String, Wanted> {
    let mut wanted = BTreeMap::new();
    for (name, input) in bindings {
        if let Input::Outputs { task, file: None } = input
            && let Work::Fetch(source) = &plan.tasks[*task].work
            && let Some(debian) = &source.debian
        {
            let requests = debian.0.packages.iter().map(|request| request.value.clone()).collect();
            wanted.insert(name.clone(), Wanted { requests, essential: debian.0.essential });
        }
    }
    wanted
}
