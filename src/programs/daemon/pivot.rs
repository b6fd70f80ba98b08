//! `pivot`: stage another image, apart from any config and with no reboot.

use super::PROGRAM;
use super::describe::log_plan;
use crate::base::error::{Context, Error, Result};
use crate::config::document;
use crate::host::Host;
use crate::lifecycle::{Update, UpdateKind};
use crate::plan::os::{Declared, OsTarget};
use crate::plan::{Edits, Planner};
use crate::sys::signals::DeferredStop;

const PULLSPEC: &str = "/etc/pivot/image-pullspec";

/// With no image, takes the one in `PULLSPEC`, and removes that file in the same transaction.
pub fn run(host: &Host, image: Option<&str>) -> Result<()> {
    host.check_privilege()?;
    let named = match image {
        Some(image) => image.to_owned(),
        None => {
            let bytes = host.read_file(PULLSPEC)?.unwrap_or_default();
            document::decode(&bytes).context(|| PULLSPEC)?.into()
        }
    };
    let target = named.trim();
    if target.is_empty() {
        return Err(Error::new(format!("{PULLSPEC} names no image")));
    }
    let current_state = host.current_state()?;
    if let Err(why) = host.planner(&current_state).os {
        return Err(Error::new(format!("cannot pivot, as {}", why.reason())));
    }
    if let Some(pinned) = current_state.image_url().filter(|pinned| *pinned != target) {
        log::warn!("the host's config asks for {pinned}, so this will count as drift");
    }

    let consume =
        |edits: &mut Edits<'_>| image.map_or_else(|| edits.remove(PULLSPEC).map(drop), |_| Ok(()));
    let make_plan = |planner: &Planner<'_>| {
        planner.plan_os(
            target,
            &OsTarget::Image { image: target.into() },
            &Declared::default(),
            consume,
        )
    };
    let (update, _) = Update::prepare_unattended(host, PROGRAM, UpdateKind::Os, make_plan)?;
    log_plan(host, &update.plan);
    update.download_and_carry_out(&DeferredStop::begin()?)?;
    match update.plan.staging() {
        Some(_) => log::info!("{target} is staged for the next reboot"),
        None => log::info!("{target} is booted already"),
    }
    Ok(())
}
