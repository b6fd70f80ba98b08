//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::prelude::*;

use super::commands::{Command, Usage};
use crate::base::error::{Error, Result};
use crate::cli::inputs::{Children, Reader};
use crate::config::duration;
use crate::plan::service_name;

#[derive(Default)]
pub struct Args {
    pub command: Command,
    /// The command whose help is wanted.
    pub topic: Option<&'static Usage>,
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
        let mut typed_options = Vec::new();
        while let Some(argument) = parser.next()? {
            match argument {
                Short(letter) => typed_options.push(format!("-{letter}")),
                Long(word) => typed_options.push(format!("--{word}")),
                Value(_) => {}
            }
            match argument {
                Short('h') | Long("help") => return Self::help(name, &mut parser),
                Value(word) if name.is_none() && word == "help" => {
                    return Self::help(None, &mut parser);
                }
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
        if name == "version" {
            return Ok(Self { command: Command::Version, ..Self::default() });
        }
        let usage = Usage::of(&name)?;
        args.command = usage.command;
        if let Some(option) = typed_options.iter().find(|option| !usage.takes(option)) {
            return Err(Error::Usage(format!("{name} takes no {option}")));
        }
        if usage.operands.is_empty() && !args.inputs.is_empty() {
            return Err(Error::Usage(format!("{name} takes no argument")));
        }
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

    /// For the command that has been named, or else for the one that comes next.
    fn help(name: Option<String>, parser: &mut lexopt::Parser) -> Result<Self> {
        let name = match (name, parser.next()) {
            (None, Ok(Some(Value(word)))) => Some(word.string()?),
            (name, _) => name,
        };
        let topic = name.filter(|name| !["help", "version"].contains(&&**name));
        Ok(Self { topic: topic.as_deref().map(Usage::of).transpose()?, ..Self::default() })
    }

    fn check(&self) -> Result<(), String> {
        use Command::*;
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
            return Err("--try needs a duration above 0, such as 5m".into());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_and_option_of_the_help_is_accepted() {
        let parse = |line: &str| Args::parse(line.split_whitespace().map(OsString::from));
        for usage in Usage::all() {
            assert!(!usage.examples.is_empty(), "{}", usage.name);
            for example in usage.examples {
                let command = example.split(['|', '>']).next().unwrap();
                assert!(
                    parse(command).is_ok_and(|args| args.command == usage.command),
                    "{example}"
                );
            }
            for option in usage.options {
                let value = if option.value.is_empty() { "" } else { "1s" };
                let line = format!("{} --{} {value} --version", usage.name, option.long);
                assert!(parse(&line).is_ok_and(|args| args.command == Command::Version), "{line}");
            }
        }
    }
}
