//! The host's journal: what earlier daemons and logind have left in it, and our pending record.

use serde::Deserialize;

use super::os::{FINALIZE_UNIT, Os};
use super::{Host, SYSTEMD_RUNNING};
use crate::base::error::Result;
use crate::plan::os::Deployments;
use crate::sys::command::Runner;
use crate::sys::logging::printable;

const PENDING: &str = "MESSAGE_ID=machine-config-daemon-pending-state";
const SESSION_STARTED: &str = "MESSAGE_ID=8d45620c1a4348dbb17410da57c60c66";
/// Tells our records from the Go daemon's.
const SIGNATURE: &str = "RECORDED_BY=machine-config";
/// Where OSTree leaves the error of a finalisation. Releases before 2022.4 only log it.
const FAILURE_STAMP: &str = "/boot/ostree/finalize-failure.stamp";
/// It logs the stamp in the next boot, and removes it.
const STAMP_UNIT: &str = "ostree-boot-complete.service";

pub struct Journal<'a> {
    host: &'a Host,
    runner: &'a Runner,
}

/// A config that a Go daemon has written and means to reboot into, as its `state.json` has it.
#[derive(Deserialize)]
pub struct GoPending {
    #[serde(rename = "pendingConfig")]
    pub config: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Entry {
    message: String,
    boot_id: String,
    pending: String,
    recorded_by: Option<String>,
}

impl<'a> Journal<'a> {
    pub fn if_running(host: &'a Host) -> Result<Option<Self>> {
        Ok(host.runner_if(SYSTEMD_RUNNING)?.map(|runner| Self { host, runner }))
    }

    /// Only the last record counts.
    pub fn go_pending(&self) -> Result<Option<GoPending>> {
        let last = self.journalctl(&["--output=json", "--lines=1", PENDING, "_UID=0"])?;
        let Entry { message, boot_id, pending, recorded_by } =
            serde_json::from_str(&last).unwrap_or_default();
        Ok((pending == "1" && recorded_by.is_none())
            .then_some(GoPending { config: message, boot_id }))
    }

    /// Leaves the record that a Go daemon needs to finish an update of ours.
    pub fn record_pending(&self, config: &str, is_pending: bool) -> Result<()> {
        let fields = format!(
            "{PENDING}\nMESSAGE={}\nBOOT_ID={}\nPENDING={}\n{SIGNATURE}\n",
            printable(config),
            printable(&self.host.boot_id()?.unwrap_or_default()),
            u8::from(is_pending)
        );
        self.runner.run("logger", &["--journald"], fields.as_bytes()).map(drop)
    }

    pub fn logins_in_this_boot(&self) -> Result<usize> {
        let query = ["--boot", "--output=cat", "--unit=systemd-logind.service", SESSION_STARTED];
        Ok(self.journalctl(&query)?.lines().count())
    }

    /// What OSTree said if it failed to finalise a deployment at the last shutdown.
    pub fn finalization_failure(&self) -> Result<Option<String>> {
        if let Some(stamp) = self.host.read_file(FAILURE_STAMP)? {
            return Ok(Some(format!("error: {}", String::from_utf8_lossy(&stamp).trim())));
        }
        let error_of = |boot, unit| {
            let log = self.journalctl(&[boot, "--output=cat", "--unit", unit, "_UID=0"])?;
            Ok(log.lines().find(|line| line.starts_with("error:")).map(String::from))
        };
        match error_of("--boot=0", STAMP_UNIT)? {
            Some(line) => {
                Ok(Some(line.replace(&format!("{FINALIZE_UNIT} failed on previous boot: "), "")))
            }
            None => error_of("--boot=-1", FINALIZE_UNIT),
        }
    }

    /// Logs what whoever reads our log would otherwise have to log in for.
    pub fn log_system_state(&self) {
        let mut commands = vec![
            ("journalctl", &["--list-boots"][..]),
            ("systemctl", &["list-units", "--state=failed", "--no-legend"]),
        ];
        if let Some(tool) = Os::if_image_based(self.host).and_then(|os| os.tool()) {
            commands.insert(0, (tool.name(), &["status"]));
        }
        for (program, arguments) in commands {
            match self.runner.run(program, arguments, b"") {
                Ok(output) => {
                    log::info!("{program} {}:", arguments.join(" "));
                    output.lines().for_each(|line| log::info!("  {line}"));
                }
                Err(error) => log::warn!("{error}"),
            }
        }
    }

    fn journalctl(&self, arguments: &[&str]) -> Result<String> {
        self.runner.run("journalctl", &[&["--quiet"], arguments].concat(), b"")
    }
}
