//! The API server as an administrator sees it, through none of the product's code.

use std::io::{BufRead, BufReader};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use ureq::http::{Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::support::*;

pub const MCO_API: &str = "/apis/machineconfiguration.openshift.io/v1";

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    pub server: String,
    pub token: String,
    /// Headers that have the server take us for another.
    impersonation: Vec<(&'static str, String)>,
}

impl Api {
    pub fn new(server: String, authority: &str, token: String) -> Self {
        let roots =
            RootCerts::new_with_certs(&[Certificate::from_pem(authority.as_bytes()).unwrap()]);
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let config = Agent::config_builder()
            .tls_config(
                TlsConfig::builder()
                    .root_certs(roots)
                    .unversioned_rustls_crypto_provider(provider)
                    .build(),
            )
            .proxy(None)
            .max_idle_connections(16)
            .max_idle_connections_per_host(16)
            .http_status_as_error(false);
        Self { agent: config.build().into(), server, token, impersonation: Vec::new() }
    }

    pub fn as_node(&self, user: &str) -> Self {
        let impersonation =
            vec![("Impersonate-User", user.into()), ("Impersonate-Group", "system:nodes".into())];
        Self { impersonation, ..self.clone() }
    }

    pub fn is_ready(&self) -> bool {
        self.send("GET", "/readyz", None).is_ok_and(|response| response.status().is_success())
    }

    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        self.ask("GET", path, None)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.find(path).expect(path)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.ask("POST", path, Some(object)).expect(path)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.ask("PATCH", path, Some(patch)).expect(path)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.ask("DELETE", path, None).expect(path);
    }

    /// Each version of an object, from the present one on.
    pub fn watch(&self, collection: &str, name: &str) -> Receiver<Value> {
        let number = |object: &Value| -> Option<u64> {
            object["metadata"]["resourceVersion"].as_str()?.parse().ok()
        };
        let present = number(&self.get(&format!("{collection}/{name}")));
        let versions = self.versions(&format!(
            "{collection}?fieldSelector=metadata.name={name}&resourceVersion=0"
        ));
        let mut versions = versions.skip_while(move |object| number(object) < present);
        let (sender, receiver) = mpsc::channel();
        sender.send(versions.next().unwrap()).unwrap();
        thread::spawn(move || versions.try_for_each(|version| sender.send(version)));
        receiver
    }

    /// Each present object, and then each change to any.
    pub fn watch_all(&self, collection: &str) -> Receiver<Value> {
        let list = self.get(collection);
        let version = list["metadata"]["resourceVersion"].as_str().unwrap();
        let changes = self.versions(&format!("{collection}?resourceVersion={version}"));
        let mut versions = list["items"].as_array().unwrap().clone().into_iter().chain(changes);
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || versions.try_for_each(|version| sender.send(version)));
        receiver
    }

    fn versions(&self, selection: &str) -> impl Iterator<Item = Value> + use<> {
        let response = self.send("GET", &format!("{selection}&watch=true"), None).unwrap();
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines.map_while(|line| {
            Some(serde_json::from_str::<Value>(&line.ok()?).ok()?["object"].take())
        })
    }

    #[track_caller]
    fn ask(&self, method: &str, path: &str, body: Option<&Value>) -> Option<Value> {
        let mut response = self.send(method, path, body).expect(path);
        let (status, text) = (
            response.status(),
            response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap(),
        );
        assert!(status.is_success() || status == 404, "{method} {path}: {text}");
        status.is_success().then(|| serde_json::from_str(&text).unwrap())
    }

    pub fn send(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Body>, ureq::Error> {
        let kind = match (method, body) {
            ("PATCH", Some(Value::Array(_))) => "json-patch+json",
            ("PATCH", _) => "merge-patch+json",
            _ => "json",
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header("Authorization", format!("Bearer {}", self.token))
            .header("Content-Type", format!("application/{kind}"));
        let request =
            self.impersonation.iter().fold(request, |it, (name, value)| it.header(*name, value));
        match body {
            Some(body) => self.agent.run(request.body(body.to_string())?),
            None => self.agent.run(request.body(())?),
        }
    }
}
