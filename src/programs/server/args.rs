//! The server's command line, compatible with the Go server's.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use lexopt::prelude::*;

use crate::base::error::{Error, Result};
use crate::cli::go_flags::{is_ignored_setting, is_ignored_switch, list, setting, switch};
use crate::http::tls::Profile;

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Help,
    Version,
    Start,
    Bootstrap,
}

pub struct Args {
    pub command: Command,
    pub verbosity: i32,
    bind_address: Option<IpAddr>,
    pub secure_port: u16,
    pub insecure_port: u16,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub tls: Profile,
    pub auth_token_file: Option<PathBuf>,
    pub allows_anonymous: bool,
    pub api_server_url: String,
    pub kubeconfig: Option<PathBuf>,
    pub token_directory: PathBuf,
    pub base_directory: PathBuf,
    pub bootstrap_kubeconfig: PathBuf,
    /// Each registry, and its file.
    pub bootstrap_certs: Vec<(String, String)>,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            command: Command::Help,
            verbosity: 0,
            bind_address: None,
            secure_port: 22623,
            insecure_port: 22624,
            certificate: "/etc/ssl/mcs/tls.crt".into(),
            key: "/etc/ssl/mcs/tls.key".into(),
            tls: Profile::default(),
            auth_token_file: None,
            allows_anonymous: false,
            api_server_url: String::new(),
            kubeconfig: None,
            token_directory: "/etc/mcs/bootstrap-token".into(),
            base_directory: "/etc/mcs/bootstrap".into(),
            bootstrap_kubeconfig: crate::base::paths::BOOTSTRAP_KUBECONFIG.into(),
            bootstrap_certs: Vec::new(),
        }
    }
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let (mut args, mut command) = (Self::default(), None);
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self::default()),
                Long("bind-address") => {
                    args.bind_address = parser.value()?.parse_with(ip_address)?
                }
                Long("secure-port") => args.secure_port = parser.value()?.parse()?,
                Long("insecure-port") => args.insecure_port = parser.value()?.parse()?,
                Long("cert") => args.certificate = parser.value()?.into(),
                Long("key") => args.key = parser.value()?.into(),
                Long("tls-min-version") => {
                    args.tls.min_version = parser.value()?.parse_with(tls_version)?
                }
                Long("tls-cipher-suites") => args.tls.ciphers.extend(list(&mut parser)?),
                Long("auth-token-file") => args.auth_token_file = Some(parser.value()?.into()),
                Long("allow-anonymous") => args.allows_anonymous = switch(&mut parser)?,
                Long("apiserver-url") => args.api_server_url = parser.value()?.string()?,
                Long("kubeconfig") => args.kubeconfig = setting(&mut parser)?.map(PathBuf::from),
                Long("bootstrap-token-dir") => args.token_directory = parser.value()?.into(),
                Long("server-basedir") => args.base_directory = parser.value()?.into(),
                Long("bootstrap-kubeconfig") => args.bootstrap_kubeconfig = parser.value()?.into(),
                Long("bootstrap-certs") => {
                    args.bootstrap_certs.push(parser.value()?.parse_with(registry_file)?)
                }
                Short('v') | Long("v") => args.verbosity = parser.value()?.parse()?,
                Long(flag) if is_ignored_setting(flag) => _ = parser.value()?,
                Long(flag) if is_ignored_switch(flag) => _ = switch(&mut parser)?,
                Value(word) if command.is_none() => {
                    command = Some(match word.string()?.as_str() {
                        "help" => return Ok(Self::default()),
                        "version" => Command::Version,
                        "start" => Command::Start,
                        "bootstrap" => Command::Bootstrap,
                        other => return Err(Error::unknown_command(Some(other))),
                    });
                }
                other => return Err(other.unexpected().into()),
            }
        }
        args.command = command.ok_or_else(|| Error::unknown_command(None))?;
        if args.command == Command::Start && args.api_server_url.is_empty() {
            return Err(Error::Usage("start needs --apiserver-url".into()));
        }
        if args.allows_anonymous && args.auth_token_file.is_some() {
            return Err(Error::Usage(
                "pass --auth-token-file or --allow-anonymous, not both".into(),
            ));
        }
        Ok(args)
    }

    pub fn address(&self, port: u16) -> String {
        self.bind_address.map_or(format!(":{port}"), |ip| SocketAddr::new(ip, port).to_string())
    }
}

/// Rejects an unknown version, so that a typo cannot allow older TLS than intended.
fn tls_version(text: &str) -> Result<String, &'static str> {
    let is_known =
        matches!(text, "" | "VersionTLS10" | "VersionTLS11" | "VersionTLS12" | "VersionTLS13");
    is_known.then(|| text.into()).ok_or("expected VersionTLS12 or VersionTLS13")
}

fn ip_address(text: &str) -> Result<Option<IpAddr>, &'static str> {
    let bare = Some(text.trim_matches(['[', ']'])).filter(|bare| !bare.is_empty());
    bare.map(str::parse).transpose().map_err(|_| "expected an IP address")
}

fn registry_file(text: &str) -> Result<(String, String), &'static str> {
    match text.split('=').collect::<Vec<_>>()[..] {
        [host, file]
            if !matches!(host, "" | "." | "..") && !host.contains('/') && !file.is_empty() =>
        {
            Ok((host.into(), file.into()))
        }
        _ => Err("expected HOST=FILE"),
    }
}
