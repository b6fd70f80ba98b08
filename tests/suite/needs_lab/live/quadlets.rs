//! Quadlets, with a real podman.

use super::*;

const QUADLET: &str = "/etc/containers/systemd/app.container";

fn container(settings: &str) -> String {
    format!(
        "[Container]\nImage=localhost/busybox\nNetwork=none\nExec=sleep infinity\n{settings}\n{ENABLED}"
    )
}

#[test]
#[ignore = "needs the lab"]
fn a_container_follows_its_quadlet_and_the_files_that_it_mounts() {
    let host = LabHost::boot_with_podman();
    let neighbour =
        file("/etc/containers/systemd/web/other.container", container("ServiceName=renamed"));
    let config = |settings: &str, mounted: &str, env: &str| {
        let text =
            container(&format!("Volume=/etc/site/a:/a:ro\nEnvironmentFile=app.env\n{settings}"));
        let env = file("/etc/containers/systemd/app.env", format!("FROM_FILE={env}"));
        files([file(QUADLET, text), file("/etc/site/a", mounted), env, neighbour.clone()])
    };
    let seen = || host.sh("podman exec systemd-app sh -c 'echo $WORD $(cat /a) $FROM_FILE'");
    host.apply_live(&config("Environment=WORD=one", "a", "x"));
    let other = host.pid("renamed.service");
    assert_eq!(seen(), "one a x");
    for (changed, expected) in [
        (config("Environment=WORD=two", "a", "x"), "two a x"),
        (config("Environment=WORD=two", "b", "x"), "two b x"),
        (config("Environment=WORD=two", "b", "y"), "two b y"),
    ] {
        host.applied(&changed).says("Done: restart app.service");
        assert_eq!(seen(), expected);
    }

    host.apply(&[], &config("Enviroment=WORD=three", "b", "y"))
        .exits(1)
        .says("would not accept")
        .says("'Enviroment'");
    host.apply(&[], &config("Image=localhost/absent\nPull=never", "b", "y"))
        .exits(1)
        .says("the update was undone");
    assert_eq!(seen(), "two b y");

    host.apply(&["--restart", "app"], &config("Environment=WORD=four", "b", "y"))
        .ok()
        .omits("reboot is due");
    assert_eq!(seen(), "four b y");
    let mut unrelated = config("Environment=WORD=five", "b", "y");
    unrelated["storage"]["files"].as_array_mut().unwrap().push(file("/etc/unknown.conf", ""));
    let plan = host.run(&["mcdctl", "plan", "--restart", "app", host.input(&unrelated)]);
    plan.ok().says("Needs: reboot").says("the reboot is also for /etc/unknown.conf");

    host.applied(&files([neighbour.clone()])).says("Done: stop app.service");
    assert_eq!(host.sh("podman ps --all --format '{{.Names}}'"), "systemd-renamed");
    assert_eq!(host.pid("renamed.service"), other);
    host.run(&["mcdctl", "why", "renamed"]).ok().says("other.container is managed");
}

#[test]
#[ignore = "needs the lab"]
fn a_pods_only_container_is_restarted_with_it_and_one_of_two_is_restarted_alone() {
    let host = LabHost::boot_with_podman();
    let infra = r#"--infra-image=localhost/busybox "--infra-command=sleep infinity""#;
    let pod = format!("[Pod]\nNetwork=none\nPodmanArgs={infra}\n{ENABLED}");
    let config = |members: &[(&str, &str)]| {
        let member = |(name, word): &(&str, &str)| {
            let text = format!(
                "[Container]\nImage=localhost/busybox\nExec=sleep infinity\nPod=web.pod\nEnvironment=WORD={word}\n"
            );
            file(&format!("/etc/containers/systemd/{name}.container"), text)
        };
        files(members.iter().map(member).chain([file("/etc/containers/systemd/web.pod", &pod)]))
    };
    let word = |name: &str| host.sh(&format!("podman exec systemd-{name} sh -c 'echo $WORD'"));
    host.apply_live(&config(&[("a", "one")]));
    host.applied(&config(&[("a", "two")])).says("Done: restart web-pod.service");
    assert_eq!(word("a"), "two");
    host.apply_live(&config(&[("b", "one")]));
    host.apply_live(&config(&[("a", "three"), ("b", "one")]));
    let neighbour = host.pid("b.service");
    host.apply_live(&config(&[("a", "four"), ("b", "one")]));
    assert_eq!([word("a"), word("b"), host.pid("b.service")], ["four", "one", &neighbour]);
}
