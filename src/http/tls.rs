//! TLS over a connection.

use std::io::{self, Write};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Layer, Stream, Timed};
use crate::base::error::{Context, Result};

pub fn layer(config: ServerConfig) -> Layer {
    let config = Arc::new(config);
    Arc::new(move |socket| {
        let connection = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        Ok(Box::new(StreamOwned::new(connection, socket)))
    })
}

/// With a key that lasts as long as the process.
pub fn self_signed() -> Result<Layer> {
    let made = rcgen::generate_simple_self_signed(["localhost".into()])
        .context(|| "making a certificate")?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_no_client_auth().with_single_cert(vec![made.cert.into()], key));
    Ok(layer(config.context(|| "setting up TLS")?))
}

impl Stream for StreamOwned<ServerConnection, Timed> {
    fn finish(&mut self) -> io::Result<()> {
        self.conn.send_close_notify();
        self.flush().and_then(|()| self.sock.finish())
    }
}
