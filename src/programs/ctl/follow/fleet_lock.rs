//! The client of the FleetLock protocol: a counting semaphore over HTTP, with a slot for each host
//! that may be down. Both requests may be repeated freely.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::error::{Context, Error, Result};
use crate::config::sha256;
use crate::host::Host;
use crate::sys::fetch;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    url: String,
    group: String,
}

/// What identifies one host's slot. It is recorded, so that it can be given back whatever has
/// become of the settings or of the host's name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Client {
    #[serde(flatten)]
    pub server: Server,
    id: String,
}

pub enum Answer {
    Granted,
    /// With the server's reason.
    Denied(String),
}

#[derive(Deserialize)]
struct ServerError {
    kind: String,
    value: String,
}

impl Server {
    /// An error comes with the name of the setting that is wrong.
    pub fn new(url: &str, group: Option<String>) -> Result<Self, (&'static str, String)> {
        let group = group.unwrap_or("default".into());
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
        if !fetch::is_url(url) || url.contains(['?', '#']) || url.contains("/v1/") {
            Err(("fleetLock", "expected the server's base URL, such as http://HOST:3333".into()))
        } else if group.is_empty() || !group.chars().all(is_allowed) {
            Err(("fleetLockGroup", "a group's name has only letters, digits, . and -".into()))
        } else {
            Ok(Self { url: url.trim_end_matches('/').into(), group })
        }
    }
}

impl Client {
    /// The ID is not Zincati's, as Zincati gives its own slot back whenever it starts. The name keeps
    /// clones apart, and the digest keeps the machine ID private.
    pub fn new(server: &Server, host: &Host) -> Result<Self> {
        let machine = host.read_file("/etc/machine-id")?.unwrap_or_default();
        let digest = sha256(&[b"machine-config fleet lock ", machine.trim_ascii()].concat());
        Ok(Self { server: server.clone(), id: format!("{}-{digest:.16}", host.name()?) })
    }

    /// Fails if the request was not understood, so that waiting would not help.
    pub fn lock(&self) -> Result<Answer> {
        self.request("pre-reboot").context(|| format!("asking for {self}"))
    }

    pub fn unlock(&self) -> Result<()> {
        let unlocked = self.request("steady-state").and_then(|answer| match answer {
            Answer::Granted => Ok(()),
            Answer::Denied(why) => Err(Error::new(why)),
        });
        unlocked.context(|| format!("giving back {self}"))
    }

    fn request(&self, operation: &str) -> Result<Answer> {
        let Self { server: Server { url, group }, id } = self;
        let body = json!({"client_params": {"id": id, "group": group}}).to_string();
        let url = format!("{url}/v1/{operation}");
        let (status, reply) = fetch::post_json(&url, &[("fleet-lock-protocol", "true")], &body)?;
        // Servers differ in the status of "all slots are taken": 409, 423 and 500 are in use.
        match (status.as_u16(), serde_json::from_slice(&reply)) {
            (200, _) => Ok(Answer::Granted),
            (400..=404, Ok(ServerError { kind, value })) => {
                Err(Error::new(format!("{value:.200} ({kind:.50})")))
            }
            (_, Ok(ServerError { value, .. })) => Ok(Answer::Denied(format!("{value:.200}"))),
            (409 | 423, Err(_)) => Ok(Answer::Denied(format!("the server answered {status}"))),
            (_, Err(_)) => Err(Error::new(format!("the server answered {status}"))),
        }
    }
}

impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { server: Server { url, group }, id } = self;
        write!(f, "a slot of the group {group} at {}, as {id}", fetch::redact(url))
    }
}
