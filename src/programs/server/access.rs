//! Who may have a config. It holds the pull secret, and a token for joining the cluster.

use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::args::Args;
use super::replies::Refusal;
use crate::base::error::{Context, Error, Result};
use crate::config::document;
use crate::http::Status;
use crate::sys::watched::Watched;

const CLOSED: &str = "no config is served; pass --auth-token-file FILE to require a bearer token, \
                      or --allow-anonymous to serve whoever can reach the port";
const NOT_OVER_HTTP: &str = "configs are served only over TLS, unless --allow-anonymous is passed";

pub enum Access {
    Closed,
    Tokens(TokenFile),
    Anonymous,
}

impl Access {
    pub fn of(args: &Args) -> Result<Self> {
        let Some(path) = args.auth_token_file.clone() else {
            return Ok(if args.allows_anonymous { Self::Anonymous } else { Self::Closed });
        };
        let file = TokenFile { path, digests: Watched::default() };
        file.digests().context(|| "--auth-token-file")?;
        Ok(Self::Tokens(file))
    }

    pub fn check(&self, is_secure: bool, authorization: &str) -> Result<(), Refusal> {
        let forbidden = |why| Refusal { is_public: true, ..Refusal::new(Status::FORBIDDEN, why) };
        match self {
            Self::Anonymous => Ok(()),
            Self::Closed => Err(forbidden(CLOSED)),
            Self::Tokens(_) if !is_secure => Err(forbidden(NOT_OVER_HTTP)),
            Self::Tokens(file) if file.admits(authorization)? => Ok(()),
            Self::Tokens(_) => {
                Err(Refusal::new(Status::UNAUTHORIZED, "the token is missing or wrong"))
            }
        }
    }

    /// Why no client at all can be served, if that is so.
    pub fn trouble(&self) -> Option<String> {
        match self {
            Self::Closed => Some(CLOSED.into()),
            Self::Tokens(file) => file.digests().err().map(|error| error.to_string()),
            Self::Anonymous => None,
        }
    }
}

/// One token to a line, so that an old one and a new one can overlap.
pub struct TokenFile {
    path: PathBuf,
    /// Digests are compared, so not even a token's length shows in the time taken.
    digests: Watched<Vec<[u8; 32]>>,
}

impl TokenFile {
    fn digests(&self) -> Result<Arc<Vec<[u8; 32]>>> {
        self.digests.require(&self.path, |bytes| {
            let text = document::decode(&bytes).map_err(Error::new)?;
            let lines = text.lines().map(str::trim);
            let tokens = Vec::from_iter(lines.filter(|it| !it.is_empty()));
            if tokens.is_empty() {
                return Err(Error::new("it holds no token"));
            }
            // Catch a wrong file, such as a Secret's YAML or a key, which has guessable lines.
            if tokens.len() > 1 && tokens.iter().any(|token| token.contains(char::is_whitespace)) {
                return Err(Error::new("expected one token to a line, and nothing else"));
            }
            Ok(tokens.into_iter().map(|token| Sha256::digest(token).into()).collect())
        })
    }

    fn admits(&self, authorization: &str) -> Result<bool> {
        let (scheme, shown) = authorization.split_once(' ').unwrap_or_default();
        let (shown, digests) = (Sha256::digest(shown.trim()), self.digests()?);
        let is_ours = digests.iter().fold(Choice::from(0), |any, digest| any | shown.ct_eq(digest));
        Ok(scheme.eq_ignore_ascii_case("Bearer") && is_ours.into())
    }
}
