//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::prelude::*;

use crate::base::error::{Error, Result};
use crate::cli::inputs::{Children, Reader};
use crate::config::duration;
use crate::plan::service_name;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Command {
    #[default]
    Help,
    Version,
    Validate,
    Render,
    Plan,
    Apply,
    Follow,
    Verify,
    Repair,
    Status,
    Recover,
    Complete,
    Adopt,
    Hold,
    Release,
    Pools,
    Node,
    Wait,
    Pause,
    Resume,
    SwapDaemon,
    History,
    Diff,
    Why,
    Rollback,
    Prune,
    Confirm,
    Retry,
    Rescue,
}

const COMMANDS: [(&str, Command); 29] = [
    ("help", Command::Help),
    ("version", Command::Version),
    ("validate", Command::Validate),
    ("render", Command::Render),
    ("plan", Command::Plan),
    ("apply", Command::Apply),
    ("follow", Command::Follow),
    ("verify", Command::Verify),
    ("repair", Command::Repair),
    ("status", Command::Status),
    ("recover", Command::Recover),
    ("complete", Command::Complete),
    ("adopt", Command::Adopt),
    ("hold", Command::Hold),
    ("release", Command::Release),
    ("pools", Command::Pools),
    ("node", Command::Node),
    ("wait", Command::Wait),
    ("pause", Command::Pause),
    ("resume", Command::Resume),
    ("swap-daemon", Command::SwapDaemon),
    ("history", Command::History),
    ("diff", Command::Diff),
    ("why", Command::Why),
    ("rollback", Command::Rollback),
    ("prune", Command::Prune),
    ("confirm", Command::Confirm),
    ("retry", Command::Retry),
    ("rescue", Command::Rescue),
];

impl Command {
    fn takes_names(self) -> bool {
        matches!(
            self,
            Self::Pools | Self::Node | Self::Wait | Self::Pause | Self::Resume | Self::SwapDaemon
        )
    }
}

#[derive(Default)]
pub struct Args {
    pub command: Command,
    pub inputs: Vec<OsString>,
    pub root: Option<PathBuf>,
    pub json: bool,
    pub verbose: bool,
    pub ignition: bool,
    pub diff: bool,
    pub show_secrets: bool,
    pub from: Vec<OsString>,
    pub roles: Vec<String>,
    pub host: Option<String>,
    pub files_dir: Option<PathBuf>,
    pub offline: bool,
    pub accept_storage: bool,
    pub policy: Option<PathBuf>,
    pub restarts: Vec<String>,
    pub next_boot: bool,
    pub yes: bool,
    pub reboot: bool,
    pub allow_lockout: bool,
    pub desired: bool,
    pub cluster: bool,
    pub force: bool,
    pub undo: bool,
    pub watch: bool,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub node: Option<String>,
    pub timeout: Option<Duration>,
    pub trial: Option<Duration>,
    pub health_timeout: Option<Duration>,
    /// The operands of `diff` and `rollback`.
    pub generations: Vec<u32>,
    /// The operands that name pools, a node or an image.
    pub names: Vec<String>,
    pub follow: FollowOptions,
}

#[derive(Default)]
pub struct FollowOptions {
    pub branch: Option<String>,
    pub directory: Option<String>,
    pub signers: Option<PathBuf>,
    pub allow_unsigned: bool,
    pub allow_downgrade: bool,
    pub window: Option<String>,
    pub fleet_lock: Option<String>,
    pub fleet_lock_group: Option<String>,
    pub dry_run: bool,
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut args = Self::default();
        let mut parser = lexopt::Parser::from_args(arguments);
        let mut name = None;
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self::default()),
                Short('V') | Long("version") => {
                    return Ok(Self { command: Command::Version, ..Self::default() });
                }
                Long("root") => args.root = Some(parser.value()?.into()),
                Long("json") => args.json = true,
                Short('v') | Long("verbose") => args.verbose = true,
                Long("ignition") => args.ignition = true,
                Long("diff") => args.diff = true,
                Long("show-secrets") => args.show_secrets = true,
                Long("from") => args.from.push(parser.value()?),
                Long("role") => args.roles.push(parser.value()?.string()?),
                Long("host") => args.host = Some(parser.value()?.string()?),
                Short('d') | Long("files-dir") => args.files_dir = Some(parser.value()?.into()),
                Long("offline") => args.offline = true,
                Long("accept-storage") => args.accept_storage = true,
                Long("policy") => args.policy = Some(parser.value()?.into()),
                Long("restart") => args.restarts.push(
                    parser
                        .value()?
                        .parse_with(|name| service_name(name).ok_or("not the name of a unit"))?,
                ),
                Short('y') | Long("yes") => args.yes = true,
                Long("next-boot") => args.next_boot = true,
                Long("reboot") => args.reboot = true,
                Long("allow-lockout") => args.allow_lockout = true,
                Long("desired") => args.desired = true,
                Long("cluster") => {
                    args.cluster = true;
                    args.inputs.extend(parser.optional_value());
                }
                Long("force") => args.force = true,
                Long("undo") => args.undo = true,
                Short('w') | Long("watch") => args.watch = true,
                Long("kubeconfig") => args.kubeconfig = Some(parser.value()?.into()),
                Long("context") => args.context = Some(parser.value()?.string()?),
                Long("node") => args.node = Some(parser.value()?.string()?),
                Long("timeout") => {
                    args.timeout = Some(parser.value()?.parse_with(duration::parse)?)
                }
                Long("try") => args.trial = Some(parser.value()?.parse_with(duration::parse)?),
                Long("health-timeout") => {
                    args.health_timeout = Some(parser.value()?.parse_with(duration::parse)?)
                }
                Long("branch") => args.follow.branch = Some(parser.value()?.string()?),
                Long("directory") => args.follow.directory = Some(parser.value()?.string()?),
                Long("signers") => args.follow.signers = Some(parser.value()?.into()),
                Long("allow-unsigned") => args.follow.allow_unsigned = true,
                Long("allow-downgrade") => args.follow.allow_downgrade = true,
                Long("window") => args.follow.window = Some(parser.value()?.string()?),
                Long("fleet-lock") => args.follow.fleet_lock = Some(parser.value()?.string()?),
                Long("fleet-lock-group") => {
                    args.follow.fleet_lock_group = Some(parser.value()?.string()?)
                }
                Long("dry-run") => args.follow.dry_run = true,
                Value(word) if name.is_none() => name = Some(word.string()?),
                Value(input) => args.inputs.push(input),
                other => return Err(other.unexpected().into()),
            }
        }
        let name = name.ok_or_else(|| Error::unknown_command(None))?;
        let known = COMMANDS.iter().find(|(known, _)| *known == name);
        args.command = known.ok_or_else(|| Error::unknown_command(Some(&name)))?.1;
        if let Command::Diff | Command::Rollback = args.command {
            let number =
                |text: &str| text.parse().map_err(|_| "expected a number from `mcdctl history`");
            let numbers = args.inputs.drain(..).map(|word| word.parse_with(number));
            args.generations = numbers.collect::<Result<_, _>>()?;
        }
        if args.command.takes_names() {
            args.names =
                args.inputs.drain(..).map(|word| word.string()).collect::<Result<_, _>>()?;
        }
        args.diff |=
            args.command == Command::Diff || (args.command == Command::Plan && args.cluster);
        args.check().map_err(|fault| Error::Usage(format!("{name} {fault}")))?;
        Ok(args)
    }

    fn check(&self) -> Result<(), String> {
        use Command::*;
        let restricted: [(&str, bool, &[Command]); _] = [
            (
                "INPUT",
                !self.inputs.is_empty(),
                &[Validate, Render, Plan, Apply, Follow, Adopt, Hold, Why, Help],
            ),
            ("--ignition", self.ignition, &[Render]),
            ("--diff", self.diff, &[Plan, Verify, Diff, Apply, Follow, Repair, Rollback]),
            (
                "--show-secrets",
                self.show_secrets,
                &[Plan, Verify, Diff, Apply, Follow, Repair, Rollback],
            ),
            ("--from", !self.from.is_empty(), &[Plan]),
            ("--role", !self.roles.is_empty(), &[Validate, Render, Plan, Apply, Follow, Adopt]),
            (
                "--files-dir",
                self.files_dir.is_some(),
                &[Validate, Render, Plan, Apply, Follow, Adopt],
            ),
            ("--host", self.host.is_some(), &[Validate, Render, Plan]),
            ("--offline", self.offline, &[Validate, Render]),
            ("--accept-storage", self.accept_storage, &[Plan, Apply, Follow]),
            ("--policy", self.policy.is_some(), &[Plan, Apply, Repair, Rollback]),
            ("--restart", !self.restarts.is_empty(), &[Plan, Apply, Repair, Rollback]),
            ("--next-boot", self.next_boot, &[Plan, Apply, Repair, Rollback]),
            (
                "--yes",
                self.yes,
                &[Apply, Follow, Repair, Rollback, Recover, Complete, Adopt, Prune],
            ),
            ("--reboot", self.reboot, &[Apply, Follow, Repair, Rollback, Recover, Complete]),
            ("--desired", self.desired, &[Plan]),
            ("--cluster", self.cluster, &[Plan]),
            ("--force", self.force, &[Apply, Follow, SwapDaemon]),
            ("--undo", self.undo, &[SwapDaemon]),
            ("--watch", self.watch, &[Pools]),
            ("--node", self.node.is_some(), &[Hold, Release, Retry, Repair]),
            ("--allow-lockout", self.allow_lockout, &[Apply, Follow, Repair, Rollback]),
            ("--try", self.trial.is_some(), &[Apply]),
            ("--health-timeout", self.health_timeout.is_some(), &[Apply, Follow]),
            ("--branch", self.follow.branch.is_some(), &[Follow]),
            ("--directory", self.follow.directory.is_some(), &[Follow]),
            ("--signers", self.follow.signers.is_some(), &[Follow]),
            ("--allow-unsigned", self.follow.allow_unsigned, &[Follow]),
            ("--allow-downgrade", self.follow.allow_downgrade, &[Follow]),
            ("--window", self.follow.window.is_some(), &[Follow]),
            ("--fleet-lock", self.follow.fleet_lock.is_some(), &[Follow]),
            ("--fleet-lock-group", self.follow.fleet_lock_group.is_some(), &[Follow]),
            ("--dry-run", self.follow.dry_run, &[Follow]),
        ];
        if let Some((what, ..)) = restricted
            .iter()
            .find(|(_, given, commands)| *given && !commands.contains(&self.command))
        {
            return Err(format!("takes no {what}"));
        }
        if self.inputs.is_empty()
            && (matches!(self.command, Validate | Render | Adopt)
                || !self.from.is_empty()
                || self.cluster)
        {
            return Err("needs an INPUT".into());
        }
        match (self.command, self.generations.len()) {
            (Why, _) if self.inputs.len() != 1 => return Err("needs one PATH or UNIT".into()),
            (Follow, _) if self.inputs.len() > 1 => return Err("takes one SOURCE at most".into()),
            (Node, _) if self.names.len() != 1 => return Err("needs one NODE".into()),
            (Pause | Resume, _) if self.names.len() != 1 => return Err("needs one POOL".into()),
            (SwapDaemon, _) if self.names.len() != usize::from(!self.undo) => {
                return Err("needs either one IMAGE or --undo".into());
            }
            (Diff, 0 | 3..) => return Err("needs one generation or two".into()),
            (Rollback, 2..) => return Err("takes one generation at most".into()),
            _ => {}
        }
        if self.trial.is_some_and(|length| length.is_zero()) {
            return Err("--try needs more time than none".into());
        }
        if self.next_boot && !self.restarts.is_empty() {
            return Err("takes either --next-boot or --restart".into());
        }
        if self.desired && !(self.inputs.is_empty() && self.from.is_empty()) {
            return Err("--desired takes no INPUT".into());
        }
        // An unset shell variable must not come to mean this machine.
        if self.root.as_ref().is_some_and(|root| root.as_os_str().is_empty()) {
            return Err("was given an empty --root".into());
        }
        self.check_cluster_options()
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader {
            roles: &self.roles,
            files_dir: self.files_dir.as_deref(),
            children: if self.offline { Children::None } else { Children::All },
        }
    }

    fn uses_api(&self) -> bool {
        self.node.is_some() || self.cluster || self.command.takes_names()
    }

    /// Whoever types `kubectl mcd hold worker-1` does not mean this machine.
    pub fn check_for_plugin(self) -> Result<Self> {
        use Command::*;
        let remedy = match self.command {
            _ if self.uses_api() || !self.from.is_empty() => return Ok(self),
            Help | Version | Validate | Render => return Ok(self),
            Hold | Release | Retry | Repair => "pass --node NODE",
            Plan => "pass --cluster",
            _ => "use `pools` or `node`",
        };
        Err(Error::Usage(format!("that would act on this machine; {remedy}, or run it as mcdctl")))
    }

    /// An option that was meant for a cluster must not leave the command acting on this machine.
    fn check_cluster_options(&self) -> Result<(), String> {
        use Command::*;
        let uses_api = self.uses_api();
        let hint = match self.command {
            Hold | Release | Retry | Repair => " without --node",
            Plan if !self.cluster => " without --cluster",
            _ => "",
        };
        for (option, is_given, is_allowed) in [
            ("--kubeconfig", self.kubeconfig.is_some(), uses_api),
            ("--context", self.context.is_some(), uses_api),
            (
                "--timeout",
                self.timeout.is_some(),
                self.node.is_some() || matches!(self.command, Wait | SwapDaemon),
            ),
        ] {
            if is_given && !is_allowed {
                return Err(format!("takes no {option}{hint}"));
            }
        }
        let for_host = [
            ("--root", self.root.is_some()),
            ("--from", !self.from.is_empty()),
            ("--desired", self.desired),
            ("--role", !self.roles.is_empty()),
            ("--host", self.host.is_some()),
            ("--policy", self.policy.is_some()),
            ("--restart", !self.restarts.is_empty()),
            ("--next-boot", self.next_boot),
            ("--reboot", self.reboot),
            ("--allow-lockout", self.allow_lockout),
            ("--accept-storage", self.accept_storage),
        ];
        match for_host.iter().find(|(_, is_given)| *is_given && uses_api) {
            Some((option, _)) => Err(format!("takes no {option} when it acts on a cluster")),
            None => Ok(()),
        }
    }
}
