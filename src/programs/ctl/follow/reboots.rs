//! The right to reboot: the window, and then a slot from the FleetLock server.

use jiff::Timestamp;

use super::fleet_lock::{Answer, Client};
use super::settings::Settings;
use super::state::{Slot, Stored, Wait};
use crate::base::error::Result;
use crate::host::Host;
use crate::schedule::Window;

pub fn closed_window(settings: &Settings) -> Option<Wait> {
    match Window::at(settings.window.as_ref()?, Timestamp::now()) {
        Window::Open(_) => None,
        closed => Some(Wait::Window(closed.to_string())),
    }
}

/// Returns whether the host may reboot now. If not, the state says what it is waiting for.
pub fn ask(host: &Host, settings: &Settings, state: &mut Stored<'_>) -> Result<bool> {
    state.awaiting = closed_window(settings);
    let (None, Some(server)) = (&state.awaiting, &settings.fleet_lock) else {
        return Ok(state.awaiting.is_none());
    };
    if state.slot.as_ref().is_some_and(|slot| slot.client.server != *server) {
        release(settings, state)?;
    }
    let client = match &state.slot {
        Some(slot) => slot.client.clone(),
        None => {
            let client = Client::new(server, host)?;
            state.slot = Some(Slot { client: client.clone(), is_granted: false, used_for: None });
            state.save()?;
            client
        }
    };
    let answer = client.lock();
    state.awaiting = match &answer {
        Ok(Answer::Granted) => None,
        Ok(Answer::Denied(why)) => Some(Wait::Slot(why.clone())),
        Err(_) => Some(Wait::Slot("the request failed".into())),
    };
    if let Answer::Denied(_) = answer? {
        return Ok(false);
    }
    log::info!("took {client}");
    state.slot.iter_mut().for_each(|slot| slot.is_granted = true);
    Ok(true)
}

pub fn release(settings: &Settings, state: &mut Stored<'_>) -> Result<()> {
    let Some(Slot { client, is_granted, .. }) = &state.slot else { return Ok(()) };
    match client.unlock() {
        Ok(()) if *is_granted => log::info!("gave back {client}"),
        Ok(()) => {}
        // A server that the settings no longer name may be gone for good.
        Err(error) if settings.fleet_lock.as_ref() != Some(&client.server) => log::warn!("{error}"),
        Err(error) => return Err(error),
    }
    state.slot = None;
    Ok(())
}
