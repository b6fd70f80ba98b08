//! From an aim to the settings that go and the settings that come.

use super::arguments::{MAX_LINE, TUNING_FILE, Tuning};
use super::goal::Settings;
use super::{Aim, Deployments, OsPlan, OsUpdate, packages, rivals};
use crate::base::error::{Error, Result};
use crate::plan::{OsRelease, Planner, Tree};

#[derive(Default)]
pub(super) struct Request<'a> {
    /// What the booted deployment was made with.
    pub old: Settings,
    pub new: Settings,
    pub tuning: Tuning,
    pub extensions_image: &'a str,
    /// Whether the OS is asked to be other than it was last asked to be.
    pub is_changed: bool,
}

impl Request<'_> {
    pub fn is_empty(&self) -> bool {
        [&self.old, &self.new] == [&Settings::default(); 2] && self.tuning.arguments().count() == 0
    }
}

impl Planner<'_> {
    /// Also notes what is wrong with it, whatever is booted.
    pub(super) fn request<'a>(
        &self,
        host: &dyn Deployments,
        tree: &Tree<'_>,
        aim: Aim<'a>,
        plan: &mut OsPlan,
    ) -> Result<Request<'a>> {
        let release = OsRelease::read(tree)?;
        let mut request = Request { is_changed: true, ..Request::default() };
        match aim {
            Aim::AsBooted | Aim::Unasked { .. } => return Ok(request),
            Aim::Arguments(os) => {
                request.old = self.settings(host, &release)?.0;
                let arguments = Settings::of(os, None, &release).arguments;
                request.new = Settings { arguments, ..request.old.clone() };
            }
            Aim::Back(os, image_override, booted) => {
                request.old = self.settings(host, &release)?.0;
                (request.new, request.extensions_image) =
                    (Settings::of(os, image_override, &release), &os.extensions_image);
                request.new.image = request.new.image.or(booted.map(String::from));
            }
            Aim::Config(os, image_override) => {
                let (settled, current) = self.settings(host, &release)?;
                (request.old, request.new) = (settled, Settings::of(os, image_override, &release));
                (request.is_changed, request.extensions_image) =
                    (request.new != current, &os.extensions_image);
                if request.new.image.is_none() {
                    let outstanding = self.outstanding(host)?;
                    request.new.image = outstanding.and_then(OsUpdate::image_gone_back_to).cloned();
                }
                let earlier =
                    self.current_state.config.as_ref().map(|config| &config.os.extensions[..]);
                if image_override.is_none() {
                    check_extensions(&os.extensions, earlier.unwrap_or_default(), &release, plan);
                }
            }
            Aim::Provisioned(os, image_override) => {
                (request.new, request.extensions_image) =
                    (Settings::of(os, image_override, &release), &os.extensions_image);
                request.old.arguments.clone_from(&request.new.arguments);
                if image_override.is_none() {
                    check_extensions(&os.extensions, &[], &release, plan);
                }
            }
            Aim::Image(_) if self.outstanding(host)?.is_some() => {
                return Err(Error::new("a config's update of the OS is waiting for a reboot"));
            }
            Aim::Image(image) => request.new.image = Some(image.into()),
        }
        let new = &request.new;
        if new.arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > MAX_LINE {
            plan.refuse("kernelArguments", format_args!("no kernel takes over {MAX_LINE} bytes"));
        }
        if new.image.is_some() {
            for unit in rivals(tree)? {
                let message = format!("{unit} would compete for the image; mask it in the config");
                match matches!(aim, Aim::Config(..)) && self.current_state.image_url().is_none() {
                    true => plan.refuse("osImageURL", message),
                    false => plan.warn("spec.osImageURL", message),
                }
            }
        }
        Ok(Request { tuning: read_tuning(tree, &release, plan)?, ..request })
    }

    /// What the booted deployment may have of ours, and what the current config asks for.
    pub(super) fn settings(
        &self,
        host: &dyn Deployments,
        release: &OsRelease,
    ) -> Result<(Settings, Settings)> {
        let (config, image_override) =
            (self.current_state.config.as_ref(), self.current_state.image.as_deref());
        let current = config
            .map(|config| Settings::of(&config.os, image_override, release))
            .unwrap_or_default();
        let settled = match &self.current_state.os_update {
            Some(pending) if pending.is_outstanding(host.booted()?) => pending.settled.clone(),
            Some(pending) if !pending.goal.is_met_by(host.booted()?) => {
                pending.goal.with_leftovers(&current, &pending.settled)
            }
            _ => current.clone(),
        };
        Ok((settled, current))
    }
}

fn check_extensions(names: &[String], earlier: &[String], release: &OsRelease, plan: &mut OsPlan) {
    for name in names {
        match packages::of_extension(name, release) {
            Ok(_) => {}
            // A Go daemon that knows it may have installed it.
            Err(why) if earlier.contains(name) => {
                plan.warn("spec.extensions", format_args!("{why}, so it is left as it is"))
            }
            Err(why) => plan.refuse("extensions", why),
        }
    }
}

fn read_tuning(tree: &Tree<'_>, release: &OsRelease, plan: &mut OsPlan) -> Result<Tuning> {
    let text = tree.read_text(TUNING_FILE)?.unwrap_or_default();
    if text.len() > 4 * MAX_LINE {
        plan.warn(TUNING_FILE, "is too long, and is ignored");
        return Ok(Tuning::default());
    }
    let tuning = Tuning::parse(&text, release);
    for argument in &tuning.ignored {
        plan.warn(TUNING_FILE, format_args!("{argument:?} is not allowed here, and is ignored"));
    }
    Ok(tuning)
}
