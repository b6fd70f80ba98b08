//! Hosts that follow a repository through the shipped timer, and really reboot.

use std::net::TcpListener;

use crate::lab::*;
use crate::support::*;

const TIMER: &str = "machine-config-follow.timer";
const SSHD_DEFAULTS: &str = "/etc/default/ssh";

struct Member {
    remote: Remote,
    _to_lock: Link,
}

impl Member {
    /// It sees the repository at `/srv/configs`, and the lock on its own loopback.
    fn boot(name: &str, repository: &Repository, lock: &FleetLock) -> Self {
        let mut host = LabHost::install();
        let listener = host.network.inside(|| TcpListener::bind("127.0.0.1:0").unwrap());
        let link = Link::new(listener, lock.address);
        let settings = format!(
            "source: file:///srv/configs\nwindow: 00:00-24:00\nfleetLock: http://{}{}\n",
            link.address, lock.base
        );
        let hurry = "[Timer]\nOnUnitInactiveSec=2s\nRandomizedDelaySec=1s\n";
        host.files
            .write("/etc/hostname", name)
            .write(FOLLOW_SETTINGS, settings)
            .write(ALLOWED_SIGNERS, repository.signer("admin", ""))
            .write(&format!("/etc/systemd/system/{TIMER}.d/lab.conf"), hurry)
            .write(
                "/etc/systemd/system/machine-config-follow.service.d/lab.conf",
                "[Unit]\nStartLimitIntervalSec=0\n",
            );
        host.options.push(format!("--bind-ro={}:/srv/configs", repository.files.root.display()));
        host.enable(TIMER);
        Self { remote: Remote::boot_from(host), _to_lock: link }
    }

    fn following(&self) -> Value {
        self.remote.host.files.mcdctl(&["status", "--json"]).json()["follow"].take()
    }

    fn has_rolled_back(&self) -> bool {
        self.remote.host.files.history().iter().any(|it| it.ends_with("rolled-back"))
    }
}

/// Waits while the hosts reboot as they like, and checks that no two are unproven after a reboot at once.
#[track_caller]
fn wait_for(fleet: &mut [Member], what: &str, condition: impl Fn(&[Member]) -> bool) {
    wait_up_to(3 * PATIENCE, what, || {
        fleet.iter_mut().for_each(|it| it.remote.host.tend());
        let is_out = |it: &&Member| {
            it.remote.host.files.pending()["verification"]["gate"]["followsReboot"] == true
        };
        // The hosts are not read at one instant, so one that is out must still be so afterwards.
        let out = Vec::from_iter(fleet.iter().filter(is_out));
        assert!(out.into_iter().filter(is_out).count() <= 1, "two hosts are out at once");
        condition(fleet).then_some(())
    });
}

#[track_caller]
fn wait_for_commit(fleet: &mut [Member], id: &str) -> Vec<usize> {
    wait_for(fleet, "all are at the commit, and hold no slot", |fleet| {
        fleet.iter().all(|it| {
            let following = it.following();
            following["current"]["commit"] == id
                && following["slot"].is_null()
                && it.remote.host.files.pending()["verification"].is_null()
        })
    });
    fleet.iter_mut().for_each(|it| it.remote.wait_for_login());
    fleet.iter().map(|it| it.remote.host.reboots).collect()
}

#[test]
#[ignore = "needs the lab"]
fn three_hosts_go_through_a_good_commit_one_that_breaks_sshd_and_its_fix() {
    follow_three_commits(&FleetLock::start());
}

#[test]
#[ignore = "needs the lab and MC_AIRLOCK"]
fn needs_airlock_three_hosts_go_through_three_commits() {
    follow_three_commits(&FleetLock::airlock(loopback_address(13333)));
}

fn follow_three_commits(lock: &FleetLock) {
    let (repository, names) = (Repository::new(), ["web1", "web2", "web3"]);
    for name in names {
        let own = files([file("/etc/motd", name)]).to_string();
        repository.files.write(&format!("/hosts/{name}/motd.json"), own);
    }
    // Nothing says what reads the note, so a change of it needs a reboot.
    let config = |note: &str, options: &str| {
        files([file(NOTE, note), file(SSHD_DEFAULTS, format!("SSHD_OPTS={options}\n"))])
    };
    let good = repository.push("Good", &files([]));
    let mut fleet = names.map(|name| Member::boot(name, &repository, lock));
    assert_eq!(wait_for_commit(&mut fleet, &good), [0, 0, 0]);
    for (member, name) in fleet.iter().zip(names) {
        member.remote.sudo(&["cat", "/etc/motd"]).ok().says(name);
        member
            .remote
            .sudo(&["mcdctl", "status"])
            .ok()
            .says("\"Good\", signed by admin@example.com");
    }

    let bad = repository.push("Break sshd", &config("bad", "--nonsense"));
    wait_for(&mut fleet, "one host is back, and the others wait", |fleet| {
        fleet.iter().all(|it| {
            let following = it.following();
            let is_back =
                following["failure"].as_str().is_some_and(|it| it.contains("ssh.service"));
            following["latest"]["commit"] == bad
                && (is_back || following["awaiting"]["what"] == "slot")
        })
    });
    let first = fleet.iter().position(Member::has_rolled_back).unwrap();
    for (index, member) in fleet.iter_mut().enumerate() {
        member.remote.wait_for_login();
        let (reboots, text) =
            if index == first { (2, "holds a slot") } else { (0, "a FleetLock slot") };
        member.remote.sudo(&["mcdctl", "status"]).ok().says(text);
        assert_eq!(
            (member.remote.host.reboots, member.remote.host.files.exists(NOTE)),
            (reboots, false)
        );
    }
    assert!(!lock.is_free());

    let fix = repository.push("Fix sshd", &config("fixed", "-4"));
    let reboots = wait_for_commit(&mut fleet, &fix);
    assert_eq!(reboots, [0, 1, 2].map(|index| if index == first { 3 } else { 1 }));
    assert_eq!(fleet.iter().filter(|it| it.has_rolled_back()).count(), 1);
    assert!(lock.is_free());

    // With no reboot there is no slot to wait for, so each host finds the fault and undoes it.
    repository.push("Break sshd live", &config("fixed", "--nonsense"));
    wait_for(&mut fleet, "all have refused it", |fleet| {
        fleet.iter().all(|it| {
            it.following()["failure"].as_str().is_some_and(|it| it.contains("was rolled back"))
        })
    });
    for (member, reboots) in fleet.iter_mut().zip(reboots) {
        member.remote.wait_for_login();
        assert_eq!(member.remote.host.reboots, reboots);
    }
}

#[test]
#[ignore = "needs the lab"]
fn over_ssh_a_host_gets_a_service_whose_secret_is_encrypted() {
    let (repository, mut host) = (Repository::new(), LabHost::install());
    host.options.push(format!("--bind-ro={}:/srv/configs", repository.files.root.display()));
    let remote = Remote::boot_from(host);
    let host = &remote.host;
    let sh = |script: &str| host.run(&["sh", "-ec", script]).ok().stdout.clone();
    let source = "source: root@127.0.0.1:/srv/configs\n";
    host.files
        .write(FOLLOW_SETTINGS, source)
        .write(ALLOWED_SIGNERS, repository.signer("admin", ""));
    let unit = "[Service]\nEnvironmentFile=/etc/app.env\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    let environment =
        with(file("/etc/app.env", "WORD="), json!({"append": [{"source": "credential:word"}]}));
    let app = units(json!([{"name": "app.service", "enabled": true, "contents": unit}]));
    repository.push("App", &with(files([environment.clone()]), app.clone()));
    let pass = || host.run(&["mcdctl", "follow", "--verbose", "--diff", "--show-secrets"]);
    pass().exits(1).says("Host key verification failed");
    sh(
        "ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519; ssh-keyscan 127.0.0.1 >/root/.ssh/known_hosts",
    );
    pass().exits(1).says("Permission denied");
    host.journal(&["--unit=ssh"]).omits("Failed password");
    sh("(echo; cat /root/.ssh/id_ed25519.pub) >>/etc/ssh/admin_keys");
    pass().exits(1).says("credential word: the host does not have it");

    let encrypt = |name: &str, word: &str| {
        sh(&format!("echo {word} | systemd-creds encrypt --name={name} - -"))
    };
    let word = || {
        sh(r"tr '\0' '\n' </proc/$(systemctl show --value -p MainPID app)/environ | grep ^WORD=")
    };
    let store = "/etc/credstore.encrypted/word";
    host.files.write(store, encrypt("other", "hunter1"));
    pass().exits(1).says("does not match").omits("hunter");
    for secret in ["hunter2", "hunter3"] {
        host.files.write(store, encrypt("word", secret));
        pass().ok().omits("hunter").omits("reboot is due");
        assert_eq!(word(), format!("WORD={secret}\n"));
    }
    // Encrypted for one host, it can be in the repository too.
    repository
        .push("Rotate", &with(files([environment, file(store, encrypt("word", "hunter4"))]), app));
    pass().ok().omits("hunter").says("Needs: restart app.service");
    assert_eq!(word(), "WORD=hunter4\n");
    assert_eq!(sh("grep -rlsa hunter[234] /etc /var /run /tmp || true"), "/etc/app.env\n");

    // The timer can be enabled with no reboot, and an administrator is then told of it.
    host.run(&["mcdctl", "hold"]).ok();
    let timer = units(json!([{"name": TIMER, "enabled": true}]));
    host.apply(&["--force", "/srv/configs"], &timer).ok().says(&format!("Done: start {TIMER}"));
    host.run(&["mcdctl", "release"]).ok();
    let ran = host.run(&["mcdctl", "apply", "--yes", "/absent"]);
    ran.exits(1).says("its next pass undoes this");
}

#[test]
#[ignore = "needs the lab"]
fn an_os_update_is_downloaded_early_and_a_pass_that_fails_to_reboot_is_finished_by_the_next() {
    let (repository, mut host) = (Repository::new(), LabHost::install());
    host.make_image_based();
    host.enable("machine-config-complete.service");
    host.options.push(format!("--bind-ro={}:/srv/configs", repository.files.root.display()));
    let settings = format!("source: /srv/configs\nwindow: {}", closed_window());
    host.files
        .write(FOLLOW_SETTINGS, settings)
        .write(ALLOWED_SIGNERS, repository.signer("admin", ""));
    host.reset();
    repository
        .push("Image", &machine_config("os", json!({"osImageURL": OS_2, "config": noted("new")})));
    for downloads in [1, 0] {
        host.run(&["mcdctl", "follow"]).ok().says("awaits the window");
        let log = host.take_log();
        assert_eq!(log.iter().filter(|it| **it == format!("fetch {OS_2}")).count(), downloads);
        assert_eq!((host.staged(), host.files.exists(NOTE)), (None, false));
    }

    let now = ["mcdctl", "follow", "--window=00:00-24:00"];
    host.files.link("/usr/local/bin/systemd-run", "/bin/false");
    host.run(&now).exits(1).says("error: rebooting");
    host.files.remove("/usr/local/bin/systemd-run");
    host.run(&["mcdctl", "follow"]).ok().says("awaits the window");
    host.run(&now).ok().says("Rebooting");
    host.await_reboot();
    host.run(&["mcdctl", "follow"]).ok().says("The host is at commit").omits("awaits");
    assert_eq!(host.booted(), Deployment::of(OS_2, "", ""));
    assert_eq!((host.files.history().last().unwrap().as_str(), host.reboots), ("os healthy", 1));
}
