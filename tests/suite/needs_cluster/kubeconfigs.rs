//! `mcdctl` takes the kubeconfigs that kubectl takes, and is the same user with them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Arc, mpsc};

use crate::lab::*;
use crate::support::*;

const EXEC_API: &str = "client.authentication.k8s.io/v1";

struct Workstation {
    cluster: Arc<Cluster>,
    home: Scratch,
}

impl Workstation {
    fn new() -> Self {
        let home = Scratch::bare();
        // Each run notes its input, and prints the file that its argument names.
        let script = "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >>\"$LOG\"\nexec cat \"$1\"\n";
        home.write("/script", script);
        // A script that another thread's child still has open for writing could not be run.
        tool("install", &[&"-D", &home.path("/script"), &home.path("/.kube/bin/login")]);
        Self { cluster: Cluster::shared(), home }
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.home.root);
        command.current_dir(&self.home.root);
        command
    }

    fn save(&self, kubeconfig: &Value) {
        self.home.write("/.kube/config", serde_yaml::to_string(kubeconfig).unwrap());
    }

    /// A user whose plugin returns `status`.
    fn plugin(&self, status: Value) -> Value {
        self.issue(status);
        json!({"exec": {
            "apiVersion": EXEC_API, "command": "bin/login", "args": ["a; credential"],
            "env": [{"name": "LOG", "value": self.home.path("/log")}], "interactiveMode": "Never",
        }})
    }

    fn issue(&self, status: Value) {
        let credential =
            json!({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status});
        self.home.write("/a; credential", credential.to_string()).write("/log", "");
    }

    fn plugin_inputs(&self) -> Vec<Value> {
        let log = self.home.read("/log");
        serde_json::Deserializer::from_str(&log).into_iter().map(Result::unwrap).collect()
    }

    /// Has kubectl and then `mcdctl` list the pools. Both must succeed, or else be refused as `user`.
    #[track_caller]
    fn compare(&self, options: &[&str], list: &str, refused_as: Option<&str>) {
        let get = ["get", "--raw", &format!("{MCO_API}/machineconfigpools")];
        for (program, words) in [(which("kubectl"), &get[..]), (MCDCTL.into(), &["pools"])] {
            let ran = run(self.command(program).env("KUBECONFIG", list).args(words).args(options));
            match refused_as {
                None => ran.ok(),
                Some(user) => ran.exits(1).says(&format!("User \"{user}\" cannot")),
            };
        }
    }

    fn pools(&self) -> Ran {
        run(self.command(MCDCTL).arg("pools"))
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_plugin_gets_what_kubectl_gives_it_and_is_run_again_only_after_expiry() {
    let desk = Workstation::new();
    let token = &desk.cluster.api.token;
    let mut user = desk.plugin(json!({"token": token}));
    user["exec"]["provideClusterInfo"] = json!(true);
    let mut kubeconfig = desk.cluster.kubeconfig(user);
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["tls-server-name"] = json!(SERVER_NAME);
    cluster["extensions"] =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": ["a"]}}]);
    desk.save(&kubeconfig);
    desk.compare(&[], "", None);
    let [kubectls, ours] = <[Value; 2]>::try_from(desk.plugin_inputs()).unwrap();
    assert_eq!(ours, kubectls);

    desk.issue(json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    desk.pools().ok();
    assert!(desk.plugin_inputs().len() > 1);

    let identity = desk.cluster.authority.issue("plugin", "/CN=from-plugin", "DNS:plugin");
    desk.issue(
        json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key}),
    );
    desk.compare(&[], "", Some("from-plugin"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_plugin_that_fails_is_named_and_its_output_is_not_shown() {
    let desk = Workstation::new();
    for (settings, printed, message) in [
        (
            json!({"command": "absent", "installHint": "see\nthe wiki"}),
            "",
            "installed; see the wiki",
        ),
        (json!({"command": "false"}), "", "plugin false: exit status: 1"),
        (json!({"interactiveMode": "Always"}), "", "needs a terminal"),
        (json!({}), "hush: [", "printed no ExecCredential"),
        (json!({}), r#"{"kind": "ExecCredential", "status": {"token": "hush"}}"#, EXEC_API),
    ] {
        let exec = with(desk.plugin(json!({}))["exec"].take(), settings);
        desk.save(&desk.cluster.kubeconfig(json!({"exec": exec})));
        desk.home.write("/a; credential", printed);
        desk.pools().exits(1).says(message).omits("hush");
    }
    desk.save(&desk.cluster.kubeconfig(desk.plugin(json!({"clientKeyData": "hush"}))));
    desk.pools().exits(1).says("neither a token").omits("hush");
}

#[test]
#[ignore = "needs a cluster"]
fn files_contexts_and_impersonation_choose_the_user_that_kubectl_chooses() {
    let desk = Workstation::new();
    desk.pools().exits(1).says("there is no ~/.kube/config");
    let admin = json!({"token": desk.cluster.api.token});
    let impersonating = |settings| desk.cluster.kubeconfig(with(admin.clone(), settings));
    desk.save(&impersonating(json!({"as": "at-home"})));
    desk.compare(&[], "", Some("at-home"));

    desk.home.write("/first", impersonating(json!({"as": "first"})).to_string());
    let mut second = impersonating(json!({"as": "second"}));
    let extra = json!({"example.com/reason": ["a", "b"]});
    let master = json!({"as": "m", "as-uid": "1", "as-groups": ["a", "system:masters"], "as-user-extra": extra});
    let oidc = json!({"name": "oidc", "config": {"id-token": desk.cluster.api.token}});
    for (name, user) in [("master", with(admin, master)), ("oidc", json!({"auth-provider": oidc}))]
    {
        let context = json!({"cluster": "lab", "user": name, "namespace": "other"});
        second["contexts"].as_array_mut().unwrap().push(json!({"name": name, "context": context}));
        second["users"].as_array_mut().unwrap().push(json!({"name": name, "user": user}));
    }
    desk.home.write("/second", second.to_string());
    desk.compare(&[], "absent:first::second", Some("first"));
    desk.compare(&["--context", "master"], "first:second", None);
    desk.compare(&["--kubeconfig=second"], "first", Some("second"));

    let pools = |options: &[&str]| run(desk.command(MCDCTL).arg("pools").args(options));
    pools(&["--kubeconfig=second", "--context=oidc"]).ok();
    pools(&["--context=master"]).exits(1).says("no context named \"master\"");
    pools(&["--kubeconfig=absent"]).exits(1).says("absent is missing");
}

#[test]
#[ignore = "needs a cluster"]
fn a_socks_proxy_is_told_what_kubectl_tells_it() {
    let desk = Workstation::new();
    let (told, messages) = mpsc::channel();
    let greet = move |mut client: &TcpStream| {
        let mut heard = Vec::new();
        for reply in [&[5, 2][..], &[1, 0], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            let mut message = [0; 300];
            let length = client.read(&mut message).unwrap_or_default();
            heard.push(message[..length].to_vec());
            _ = client.write_all(reply);
        }
        _ = told.send(heard);
    };
    let proxy = Link::greeting(listen_on_loopback(), desk.cluster.address, greet);
    let mut kubeconfig = desk.cluster.kubeconfig(json!({"token": desk.cluster.api.token}));
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = json!(format!("https://{SERVER_NAME}:6443"));
    cluster["proxy-url"] = json!(format!("socks5://me:p%40ss@{}", proxy.address));
    desk.save(&kubeconfig);
    desk.compare(&[], "", None);
    let mut heard = Vec::from_iter(messages.try_iter());
    assert!(heard.len() > 1);
    heard.dedup();
    assert_eq!(heard.len(), 1, "{heard:?}");
}
