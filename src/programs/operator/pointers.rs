//! The pointer configs: the user data with which a new machine finds the config server.

use std::net::{IpAddr, SocketAddr};

use base64::prelude::*;
use serde_json::json;
use ureq::http::Uri;

use super::documents::{Kind, Operand};
use super::objects::Objects;
use crate::api::pool::{MASTER, Pool, WORKER};
use crate::base::error::{Context, Result};
use crate::kube::OwnerReference;

const PORT: u16 = 22623;

pub struct Pointer<'a> {
    pub namespace: &'a str,
    /// The config server runs where the API server does.
    pub api_server_url: &'a str,
    /// To use in place of that URL's host.
    pub address: Option<IpAddr>,
    /// The authority of the config server's certificate, in PEM.
    pub authority: &'a [u8],
    pub token: &'a str,
}

impl Pointer<'_> {
    /// Keeps a Secret for each built-in pool, and if asked for each other, under the Go operator's name
    /// for it. It goes with its pool.
    pub fn publish(&self, objects: &mut Objects, has_custom_pools: bool) -> Result<()> {
        let url = self.api_server_url.parse::<Uri>().context(|| "the API server's URL")?;
        let host = url.host().ok_or("it has no host").context(|| "the API server's URL")?;
        let server = self
            .address
            .map_or(format!("{host}:{PORT}"), |it| SocketAddr::new(it, PORT).to_string());
        let pools = objects.stores.pools.all().into_iter().map(|pool| &pool.metadata);
        let pools = pools.filter(|it| has_custom_pools || [MASTER, WORKER].contains(&&*it.name));
        for owner in Vec::from_iter(pools.map(|it| it.as_owner(Pool::KIND))) {
            let pool = &owner.name;
            let header =
                json!({"name": "Authorization", "value": format!("Bearer {}", self.token)});
            let source = format!("https://{server}/config/{pool}");
            let child = json!({"source": source, "httpHeaders": [header]});
            let mut ignition = json!({"version": "3.2.0", "config": {"merge": [child]}});
            if !self.authority.is_empty() {
                let source = format!("data:;base64,{}", BASE64_STANDARD.encode(self.authority));
                ignition["security"] =
                    json!({"tls": {"certificateAuthorities": [{"source": source}]}});
            }
            let user_data = json!({"ignition": ignition}).to_string();
            let data = json!({"userData": BASE64_STANDARD.encode(user_data), "disableTemplating": BASE64_STANDARD.encode("true")});
            let secret = Operand::new(
                "v1",
                Kind::Secret,
                Some(self.namespace),
                &format!("{pool}-user-data-managed"),
            );
            objects.apply(&secret.with("data", data).with_metadata(
                "ownerReferences",
                json!([OwnerReference { controller: false, ..owner }]),
            ))?;
        }
        Ok(())
    }
}
