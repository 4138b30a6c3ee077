//! Holds the board against its type: architecture, C library, image, modules, `setup`, devices, probes and `needs`.

use super::super::preflight::{self, Answers};
use super::{Checker, Found, Passed, Problem};
use boardrig_core::{Error, Result};
use boardrig_recipe::{BoardType, Shell, Text};
use std::sync::Arc;

impl Checker<'_> {
    pub(super) fn check_platform(&mut self) -> Result<()> {
        let BoardType { arch, libc, .. } = &*self.subject.device.board_type;
        let inspected = self.session.clone().and_then(|session| {
            self.facts = preflight::inspect(&session, &self.subject.device, self.ctx)?.facts;
            Ok(())
        });
        if arch.is_some() {
            let only = BoardType { arch: arch.clone(), ..BoardType::default() };
            self.record_essential("arch", inspected.clone().and_then(|()| self.compare("arch", only)))?;
        }
        if libc.is_some() {
            let only = BoardType { libc: libc.clone(), ..BoardType::default() };
            self.record_essential("libc", inspected.and_then(|()| self.compare("libc", only)))?;
        }
        if let Some(image) = self.subject.device.image()
            && self.record("image", self.compare_image(image))?.is_some()
        {
            self.working_type.image = None;
        }
        Ok(())
    }

    fn compare(&self, fact: &str, board_type: BoardType) -> Found {
        preflight::check_platform(&self.device_of(board_type), &self.facts)?;
        Ok(Passed::new(self.facts.get(fact).cloned().unwrap_or_default()))
    }

    fn compare_image(&self, name: &Text) -> Found {
        let device = &self.subject.device;
        let provisioning = self.subject.provisioning.as_ref().map_err(|error| Problem::Untried(error.clone()))?;
        let session = self.session.clone()?;
        let image = provisioning.images.get(device.recipe_name()).ok_or_else(Error::crashed)?;
        // An emulated board has just booted it.
        if device.board.qemu.is_none()
            && let Some(mismatch) = session.image_mismatch(&image.identity, self.ctx)?
        {
            let target = match device.board.flash {
                Some(_) => format!("--board {}", device.name),
                None => "--to DEVICE".to_owned(),
            };
            let help = format!("a check never flashes; write it with `boardrig flash {} {target}`", name.value);
            return Err(Error::lab(mismatch).help(help).at(&name.span).into());
        }
        Ok(Passed::new(image.identity.to_string()))
    }

    /// Loads the modules and runs `setup`, and then looks for the devices that those should bring.
    pub(super) fn prepare(&mut self) -> Result<()> {
        let device = self.subject.device.clone();
        let BoardType { modules, setup, devices, .. } = &*device.board_type;
        let mut images = self.subject.provisioning.iter().flat_map(|provisioning| provisioning.images.values());
        if !modules.is_empty() || images.any(|image| !image.devices.is_empty()) {
            let found = self.load_modules();
            self.unprepared = self.record_essential("modules", found)?;
        }
        let found = self.set_up();
        if setup.is_some() {
            self.unprepared = self.record_essential("setup", found)?;
        } else if let Err(Problem::Failed(error)) = found {
            self.record_essential("setup", Err(error.into()))?;
        }
        for path in devices {
            let only = self.device_of(BoardType { devices: vec![path.clone()], ..BoardType::default() });
            let found = self.prepared_session().and_then(|session| {
                preflight::check_present(&session, &only, Shell::default(), self.ctx)?;
                Ok(Passed::new("it is there"))
            });
            self.record(&format!("device {}", path.value), found)?;
        }
        Ok(())
    }

    fn load_modules(&mut self) -> Found {
        let ctx = self.ctx;
        let provisioning = self.subject.provisioning.as_ref().map_err(|error| Problem::Untried(error.clone()))?;
        let help = "look at the kernel's log on the board, and at the type's `modules` and `image`";
        provisioning.apply(self.leased()?, ctx).map_err(|error| error.or_help(help))?;
        Ok(Passed::new("they are loaded, and their devices are there"))
    }

    fn set_up(&mut self) -> Found {
        let ctx = self.ctx;
        let of_any_platform = self.device_of(BoardType { arch: None, libc: None, ..self.working_type.clone() });
        if let Some(problem) = self.unprepared.clone() {
            return Err(problem);
        }
        let leased = self.leased()?;
        leased.device = Arc::new(of_any_platform);
        leased.set_up(ctx).map_err(|error| error.or_help("correct the type's `setup`, which may need `sudo: true`"))?;
        Ok(Passed::new("it succeeded"))
    }

    pub(super) fn run_probes(&self) -> Result<Answers, Problem> {
        let device = &self.subject.device;
        self.ctx.status(format!("probing {}", device.name));
        Ok(preflight::probe(&*self.prepared_session()?, device, self.ctx)?)
    }

    pub(super) fn report_probes(&mut self, answers: Result<Answers, Problem>) -> Result<()> {
        let device = self.subject.device.clone();
        for (name, script) in &device.board_type.probes {
            let found = answers.clone().and_then(|answers| self.read_answer(name, script, &answers));
            self.record(&format!("probe {name}"), found)?;
        }
        for (backend, needs) in &self.subject.needs {
            for need in needs {
                let found = answers.clone().and_then(|answers| {
                    let answer = answers.get(&need.probe);
                    if let Some(Err(_)) = answer {
                        return Err(Problem::Blocked(format!("probe {}", need.probe)));
                    }
                    preflight::check_needs(&device, std::slice::from_ref(need), &answers)?;
                    Ok(Passed::new(format!("the board's {} is {}", need.probe, need.version.value)))
                });
                if let Some(problem) = self.record(&format!("needs {backend} {}", need.probe), found)? {
                    self.refused.entry(backend.clone()).or_insert(problem);
                }
            }
        }
        Ok(())
    }

    fn read_answer(&self, name: &str, script: &Text, answers: &Answers) -> Found {
        match answers.get(name).ok_or_else(Error::crashed)? {
            Ok(answer) => Ok(Passed::new(answer)),
            Err(cause) => {
                let help = "install what it runs, or correct it in the type's `probes`; it may need `sudo: true`";
                Err(Error::lab(format!("it {cause}")).help(help).at(&script.span).into())
            }
        }
    }
}
