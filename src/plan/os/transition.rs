//! Works out the old and the new OS settings for an `OsTarget`.

use super::arguments::{MAX_LINE, TUNING_FILE, TuningFile};
use super::goal::OsSettings;
use super::{Declared, Deployments, OsPlan, OsTarget, OsUpdate, conflicting_updaters, packages};
use crate::base::error::{Error, Result};
use crate::plan::{OsRelease, Planner, Tree};

#[derive(Default)]
pub(super) struct Transition<'a> {
    /// What the booted deployment was made with.
    pub old: OsSettings,
    pub new: OsSettings,
    pub tuning: TuningFile,
    pub extensions_image: &'a str,
    /// Whether the requested OS differs from the previous request.
    pub is_changed: bool,
}

impl Transition<'_> {
    pub fn is_empty(&self) -> bool {
        [&self.old, &self.new] == [&OsSettings::default(); 2]
            && self.tuning.arguments().count() == 0
    }
}

impl Planner<'_> {
    /// Also adds to `plan` the problems that do not depend on the booted deployment.
    pub(super) fn transition<'a>(
        &self,
        host: &dyn Deployments,
        tree: &Tree<'_>,
        target: &OsTarget,
        declared: &'a Declared,
        plan: &mut OsPlan,
    ) -> Result<Transition<'a>> {
        let release = OsRelease::read(tree)?;
        let mut transition = Transition { is_changed: true, ..Transition::default() };
        let os = &declared.os;
        let image_override = declared.image_override.as_deref();
        match target {
            OsTarget::AsBooted | OsTarget::Untouched | OsTarget::Forgotten => {
                return Ok(transition);
            }
            OsTarget::ArgumentsOnly => {
                transition.old = self.settings(host, &release)?.0;
                let OsSettings { arguments, forbidden, .. } = OsSettings::of(os, None, &release);
                transition.new = OsSettings { arguments, forbidden, ..transition.old.clone() };
            }
            OsTarget::Back { image: booted } => {
                transition.old = self.settings(host, &release)?.0;
                (transition.new, transition.extensions_image) =
                    (OsSettings::of(os, image_override, &release), &os.extensions_image);
                transition.new.image = transition.new.image.or(booted.clone());
            }
            OsTarget::Forward => {
                let (booted_settings, current) = self.settings(host, &release)?;
                (transition.old, transition.new) =
                    (booted_settings, OsSettings::of(os, image_override, &release));
                (transition.is_changed, transition.extensions_image) =
                    (transition.new != current, &os.extensions_image);
                if transition.new.image.is_none() {
                    let outstanding = self.outstanding(host)?;
                    transition.new.image =
                        outstanding.and_then(OsUpdate::image_gone_back_to).cloned();
                }
                let earlier =
                    self.current_state.config.as_ref().map(|config| &config.os.extensions[..]);
                if image_override.is_none() {
                    check_extensions(&os.extensions, earlier.unwrap_or_default(), &release, plan);
                }
            }
            OsTarget::Provisioned => {
                (transition.new, transition.extensions_image) =
                    (OsSettings::of(os, image_override, &release), &os.extensions_image);
                transition.old.arguments.clone_from(&transition.new.arguments);
                if image_override.is_none() {
                    check_extensions(&os.extensions, &[], &release, plan);
                }
            }
            OsTarget::Image { .. } if self.outstanding(host)?.is_some() => {
                return Err(Error::new(
                    "a config's update of the OS is waiting for a reboot; reboot first",
                ));
            }
            OsTarget::Image { image } => transition.new.image = Some(image.into()),
        }
        let new = &transition.new;
        if new.arguments.iter().map(|argument| argument.len() + 1).sum::<usize>() > MAX_LINE {
            plan.refuse(
                "kernelArguments",
                format_args!("no kernel takes over {MAX_LINE} bytes of arguments; remove some"),
            );
        }
        if new.image.is_some() {
            for unit in conflicting_updaters(tree)? {
                let message = format!("{unit} would compete for the image; mask it in the config");
                match matches!(target, OsTarget::Forward)
                    && self.current_state.image_url().is_none()
                {
                    true => plan.refuse("osImageURL", message),
                    false => plan.warn("spec.osImageURL", message),
                }
            }
        }
        Ok(Transition { tuning: read_tuning(tree, &release, plan)?, ..transition })
    }

    /// What the booted deployment may have of ours, and what the current config asks for.
    pub(super) fn settings(
        &self,
        host: &dyn Deployments,
        release: &OsRelease,
    ) -> Result<(OsSettings, OsSettings)> {
        let (config, image_override) =
            (self.current_state.config.as_ref(), self.current_state.image.as_deref());
        let current = config
            .map(|config| OsSettings::of(&config.whole_os(), image_override, release))
            .unwrap_or_default();
        let booted_settings = match &self.current_state.os_update {
            Some(pending) if pending.is_outstanding(host.booted()?) => {
                pending.booted_settings.clone()
            }
            Some(pending) if !pending.goal.is_met_by(host.booted()?) => {
                pending.goal.with_leftovers(&current, &pending.booted_settings)
            }
            _ => current.clone(),
        };
        Ok((booted_settings, current))
    }
}

fn check_extensions(names: &[String], earlier: &[String], release: &OsRelease, plan: &mut OsPlan) {
    for name in names {
        match packages::of_extension(name, release) {
            Ok(_) => {}
            // Only warn: a Go daemon that knows this extension may have installed it.
            Err(why) if earlier.contains(name) => {
                plan.warn("spec.extensions", format_args!("{why}, so it is left as it is"))
            }
            Err(why) => plan.refuse("extensions", why),
        }
    }
}

fn read_tuning(tree: &Tree<'_>, release: &OsRelease, plan: &mut OsPlan) -> Result<TuningFile> {
    let text = tree.read_text(TUNING_FILE)?.unwrap_or_default();
    if text.len() > 4 * MAX_LINE {
        plan.warn(TUNING_FILE, "is too long, and is ignored");
        return Ok(TuningFile::default());
    }
    let tuning = TuningFile::parse(&text, release);
    for argument in &tuning.ignored {
        plan.warn(TUNING_FILE, format_args!("{argument:?} is not allowed here, and is ignored"));
    }
    Ok(tuning)
}
