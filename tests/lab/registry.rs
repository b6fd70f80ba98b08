//! A container registry of OS images, each of which is the guest's own image and one more layer.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use sha2::{Digest, Sha256};

use crate::support::*;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry {
    listener: TcpListener,
    /// An OCI layout. Only the real tools have one, and they hold its layers already.
    base: PathBuf,
    content: Arc<Mutex<Content>>,
}

#[derive(Default)]
struct Content {
    /// By the last part of the URL, which is a tag or a digest.
    objects: HashMap<String, Vec<u8>>,
    requests: Vec<String>,
}

impl Registry {
    pub fn start(listener: TcpListener, base: &Path) -> Self {
        let content = Arc::<Mutex<Content>>::default();
        let (accepting, shared) = (listener.try_clone().unwrap(), content.clone());
        thread::spawn(move || {
            for client in accepting.incoming().map_while(Result::ok) {
                let content = shared.clone();
                thread::spawn(move || answer(client, &content));
            }
        });
        Self { listener, base: base.into(), content }
    }

    /// Publishes `image` with these files over the base, and returns the digest of their layer.
    pub fn publish(&self, image: &str, fill: impl FnOnce(&Scratch)) -> String {
        let (files, tag) = (Scratch::bare(), image.rsplit_once(':').unwrap().1);
        fill(files.write("/usr/share/lab/image", image));
        let archive = files.directory.path().join("layer.tar");
        tool("tar", &[&"--mode=go+rX,go-w", &"-cf", &archive, &"-C", &files.root, &"."]);
        let layer = self.store("layer.v1.tar", fs::read(archive).unwrap());

        let (mut manifest, mut config) = self.base_image();
        let push = |list: &mut Value, item| list.as_array_mut().unwrap().push(item);
        push(&mut config["rootfs"]["diff_ids"], layer["digest"].clone());
        push(&mut config["history"], json!({"created_by": image}));
        config["config"]["Labels"]["org.opencontainers.image.version"] = tag.into();
        manifest["config"] = self.store("config.v1+json", config.to_string().into());
        push(&mut manifest["layers"], layer.clone());
        // The stand-ins take the last digest in the text for the layer's.
        let text = format!(
            r#"{{"schemaVersion": 2, "mediaType": "{MANIFEST}", "config": {}, "layers": {}}}"#,
            manifest["config"], manifest["layers"]
        );
        self.content.lock().unwrap().objects.insert(tag.into(), text.into());
        layer["digest"].as_str().unwrap().into()
    }

    /// How often a tag or a digest has been asked for.
    pub fn requests_for(&self, name: &str) -> usize {
        self.content.lock().unwrap().requests.iter().filter(|it| *it == name).count()
    }

    /// Removes every image.
    pub fn clear(&self) {
        self.content.lock().unwrap().objects.clear();
    }

    /// Returns its descriptor.
    fn store(&self, kind: &str, bytes: Vec<u8>) -> Value {
        let hex = String::from_iter(Sha256::digest(&bytes).iter().map(|it| format!("{it:02x}")));
        let (digest, size) = (format!("sha256:{hex}"), bytes.len());
        self.content.lock().unwrap().objects.insert(digest.clone(), bytes);
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest, "size": size})
    }

    /// Its manifest and its config.
    fn base_image(&self) -> (Value, Value) {
        if !self.base.exists() {
            return (json!({"layers": []}), json!({"rootfs": {"diff_ids": []}, "history": []}));
        }
        let read = |name: &str| -> Value {
            serde_json::from_slice(&fs::read(self.base.join(name)).unwrap()).unwrap()
        };
        let blob = |descriptor: &Value| {
            read(&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/")))
        };
        let manifest = blob(&read("index.json")["manifests"][0]);
        let config = blob(&manifest["config"]);
        (manifest, config)
    }
}

fn answer(mut client: TcpStream, content: &Mutex<Content>) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let name = path.rsplit('/').next().unwrap_or_default();
    let found = {
        let mut content = content.lock().unwrap();
        content.requests.push(name.into());
        content.objects.get(name).cloned()
    };
    let unknown = json!({"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]});
    let (status, kind, body) = match found {
        _ if path == "/v2/" => ("200 OK", "application/json", b"{}".into()),
        Some(body) if path.contains("/manifests/") => ("200 OK", MANIFEST, body),
        Some(body) => ("200 OK", "application/octet-stream", body),
        None => ("404 Not Found", "application/json", unknown.to_string().into()),
    };
    let length = body.len();
    write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )?;
    client.write_all(&body)
}

impl Drop for Registry {
    fn drop(&mut self) {
        // This ends the thread that is accepting.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
