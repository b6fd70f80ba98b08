//! What `status` and `follow` report of the source.

use serde::Serialize;

use super::state::{Outage, State, Wait};
use crate::base::error::Result;
use crate::host::Host;
use crate::lifecycle::Revision;
use crate::lifecycle::history::History;
use crate::lifecycle::record::Record;
use crate::programs::ctl::generations::date;
use crate::programs::ctl::page::{Page, Style, span};
use crate::sys::now;

#[derive(Serialize)]
pub struct Following {
    source: String,
    /// What the host's config came from. None if it came from elsewhere.
    current: Option<Revision>,
    /// What the source had when it was last reached.
    latest: Option<Revision>,
    awaiting: Option<Wait>,
    failure: Option<String>,
    unreachable: Option<Outage>,
    /// The FleetLock slot that the host holds.
    slot: Option<String>,
}

impl Following {
    pub fn read(host: &Host) -> Result<Option<Self>> {
        let Some(mut state) = State::read(host)? else { return Ok(None) };
        let identity = host.current_identity()?;
        state.note_current(identity.as_ref());
        let State { source, latest, applied, awaiting, failure, unreachable, slot, .. } = state;
        let current = match applied.filter(|it| it.identity == identity) {
            Some(applied) => Some(applied.revision),
            None => History::of(host)?.at(identity).and_then(|it| it.revision.clone()),
        };
        let slot = slot.filter(|slot| slot.is_granted).map(|slot| slot.client.to_string());
        let latest = latest.map(|it| it.revision);
        Ok(Some(Self { source, current, latest, awaiting, failure, unreachable, slot }))
    }

    /// Whether the host's config came from the source.
    pub fn is_current(&self) -> bool {
        self.current.is_some()
    }

    /// Each row has a label, a text, and whether it needs attention.
    pub fn rows(&self) -> Vec<(&'static str, String, bool)> {
        let mut rows = vec![("Source:", self.source.clone(), false)];
        rows.push(match &self.current {
            Some(current) => ("At:", current.to_string(), false),
            None => ("At:", "no config from the source".into(), true),
        });
        let unapplied = self.latest.as_ref().filter(|_| self.latest != self.current);
        let outage = |Outage { since, error }: &Outage| {
            let age = span(now().saturating_sub(*since));
            format!("unreachable since {} ({age} ago): {error}", date(*since))
        };
        let notable = [
            ("Latest:", unapplied.map(|latest| format!("{latest}; not applied"))),
            ("Awaiting:", self.awaiting.as_ref().map(Wait::to_string)),
            ("Last pass:", self.failure.as_ref().map(|why| format!("failed: {why}"))),
            ("Fetch:", self.unreachable.as_ref().map(outage)),
            ("FleetLock:", self.slot.as_ref().map(|slot| format!("holds {slot}"))),
        ];
        rows.extend(notable.into_iter().filter_map(|(label, text)| Some((label, text?, true))));
        rows
    }

    /// The end of a pass's report.
    pub(super) fn summarize(&self, page: &mut Page) {
        if let Some(current) = &self.current {
            page.line(Style::Plain, format_args!("The host is at {current}."));
        }
        if let Some((latest, wait)) = self.latest.as_ref().zip(self.awaiting.as_ref()) {
            let latest = latest.short();
            page.line(Style::Yellow, format_args!("The reboot for {latest} awaits {wait}."));
        }
    }
}
