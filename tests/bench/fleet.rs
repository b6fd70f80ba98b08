//! What a rollout costs the controller for each node, in a small fleet and in a large one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::crowd::{report_interval, while_reporting};
use crate::lab::*;
use crate::score::{Score, median, megabytes};
use crate::support::*;

const POOL: &str = "machineconfigpools/worker";
const MAX_UNAVAILABLE: usize = 5;
const REAL_DAEMONS: usize = 3;
/// In megabytes.
const MAX_MEMORY: f64 = 60.0;
/// For how long the reports are measured alone.
const BEFORE_ROLLOUT: Duration = Duration::from_secs(20);

pub struct Figures {
    pub seconds: f64,
    /// In milliseconds for each node, less what the reports of that time cost.
    pub cpu: f64,
    pub cpu_of_a_report: f64,
    pub requests: f64,
    pub peak_memory: f64,
    /// In milliseconds.
    handovers: Vec<f64>,
}

pub fn measure(score: &mut Score) {
    // One rollout through 100 nodes is too short to be the baseline of a ratio as close as 1.1.
    let [small, large] =
        [(100, 10), (5000, 1)].map(|(size, rollouts)| roll_through(size, rollouts, score));
    score.report_ratio("CPU for a node, of 5,000", large.cpu, ("of 100", small.cpu), 1.1);
    let [ours, theirs] = [&large, &small].map(|it| it.cpu_of_a_report);
    score.report_ratio("CPU for a report, of 5,000", ours, ("of 100", theirs), 1.1);
    let ratio = large.requests / small.requests;
    let figures = format!(
        "{:.1}, {ratio:.2} x of 100 ({:.1}); at most 1.1 x",
        large.requests, small.requests
    );
    score.report("Requests for a node, of 5,000", figures, ratio <= 1.1);
    let figures = format!(
        "{:.1} MB ({:.1} MB at 100); under {MAX_MEMORY} MB",
        large.peak_memory, small.peak_memory
    );
    score.report("The controller's peak memory", figures, large.peak_memory < MAX_MEMORY);
}

pub fn roll_through(size: usize, rollouts: usize, score: &mut Score) -> Figures {
    let mut lab = Installation::running(Platform::Plain);
    let real = [(); REAL_DAEMONS].map(|()| ScratchNode::provision(lab.cluster.clone(), &empty()));
    let real = real.map(|mut node| {
        node.start(&[]);
        node.wait_until("it has joined", |seen| seen.is_done_at(&lab.target("worker")));
        node
    });
    let of_a_daemon = || lab.cluster.requests_by(&real[0].user()).len();
    let before = of_a_daemon();
    let figures =
        roll_out_keys(&lab, lab.controller.as_ref().unwrap(), &real, size, rollouts, score);
    println!("{:<7}Our daemon made {} requests for each", "", (of_a_daemon() - before) / rollouts);
    let longest = figures.handovers.iter().copied().fold(0.0, f64::max);
    let typical = median(figures.handovers.clone());
    let shown = format!("{typical:.0} ms, and {longest:.0} ms at worst; at most 1000 ms");
    score.report(&format!("From Done to a turn, of {size}"), shown, longest <= 1000.0);
    lab.wait_for_pool("worker", "Updated", &lab.target("worker"));
    assert!(real.iter().all(|node| node.files.read(CORE_KEYS) == key(rollouts) + "\n"));
    let peak = peak_after_a_relist(&mut lab);
    let work = format!("Peak memory with a relist, of {size}");
    score.report(&work, format!("{peak:.1} MB; under {MAX_MEMORY} MB"), peak < MAX_MEMORY);
    figures
}

/// Once the API server is back, the controller lists everything again while it holds the old objects.
fn peak_after_a_relist(lab: &mut Installation) -> f64 {
    // An API server that is starting forbids everything until it has read the roles, so check that now.
    let [_operator, controller] = [&mut lab.operator, &mut lab.controller]
        .map(|it| it.take().inspect(assert_never_forbidden).unwrap());
    lab.cluster.kill_api_server();
    let before = lab.cluster.requests_by(&controller_user()).len();
    lab.cluster.start_api_server();
    wait_up_to(PATIENCE * 5, "the controller has listed and watches again", || {
        let requests = lab.cluster.requests_by(&controller_user()).split_off(before);
        let is_watched = |plural| {
            let mut since_list = requests.iter().skip_while(|it| **it != format!("list {plural}"));
            since_list.any(|it| *it == format!("watch {plural}"))
        };
        (is_watched("nodes") && is_watched("machineconfignodes")).then_some(())
    });
    megabytes(&format!("/proc/{}/status", controller.id()), "VmHWM:")
}

fn controller_user() -> String {
    format!("system:serviceaccount:{MCO_NAMESPACE}:machine-config-controller")
}

/// Through the `real` nodes, and as many played ones as make `size`. The figures are the means of
/// the `rollouts`.
pub fn roll_out_keys(
    lab: &Installation,
    controller: &Process,
    real: &[ScratchNode],
    size: usize,
    rollouts: usize,
    score: &mut Score,
) -> Figures {
    let played = Vec::from_iter((real.len()..size).flat_map(|_| lab.add_nodes::<1>("worker")));
    let all = Vec::from_iter(real.iter().map(|node| &**node).chain(&played));
    all.iter().for_each(|node| node.flesh_out());
    let specs = format!("{MCO_API}/machineconfignodes/{}", played.last().unwrap().name);
    wait_up_to(PATIENCE * 5, "the last node is known", || lab.cluster.api.find(&specs));

    let controller = format!("/proc/{}", controller.id());
    let user = controller_user();
    let requests =
        || lab.cluster.requests_by(&user).iter().filter(|it| !it.contains(" leases")).count();
    let prepare = |number| {
        lab.patch(POOL, json!({"spec": {"paused": true, "maxUnavailable": MAX_UNAVAILABLE}}));
        lab.retarget("worker", || lab.apply_config("10-keys", "worker", &keyed(&key(number))));
    };
    prepare(1);
    while_reporting(&all, |reports: &AtomicUsize| {
        let spent = || [cpu_milliseconds(&controller), reports.load(Relaxed) as f64];
        let since = |[cpu, reports]: [f64; 2]| [spent()[0] - cpu, spent()[1] - reports];
        let idle = spent();
        thread::sleep(BEFORE_ROLLOUT);
        let [cpu, count] = since(idle);
        let cpu_of_a_report = cpu / count;

        let (mut cpu, mut count, mut seconds, mut asked) = (0.0, 0.0, 0.0, 0);
        let mut handovers = Vec::new();
        for number in 1..=rollouts {
            if number > 1 {
                prepare(number);
            }
            let (earlier, busy, began) = (requests(), spent(), Instant::now());
            handovers.extend(play_daemons(lab, &played, size));
            let [own_cpu, own_count] = since(busy);
            (cpu, count) = (cpu + own_cpu, count + own_count);
            seconds += began.elapsed().as_secs_f64();
            asked += requests() - earlier;
        }
        let [cpu, count, seconds, asked] =
            [cpu, count, seconds, asked as f64].map(|sum| sum / rollouts as f64);
        let interval = seconds * size as f64 / count;
        let bytes = played[0].get().0.to_string().len();
        score.report(
            &format!("A rollout through {size} nodes"),
            format!("{seconds:.0} s and {cpu:.0} ms of CPU, as each reported {bytes} bytes every {interval:.1} s"),
            interval < report_interval(size).as_secs_f64() * 1.1,
        );
        Figures {
            seconds,
            cpu: (cpu - count * cpu_of_a_report) / size as f64,
            cpu_of_a_report,
            requests: asked / size as f64,
            peak_memory: megabytes(&format!("{controller}/status"), "VmHWM:"),
            handovers,
        }
    })
}

fn key(rollout: usize) -> String {
    format!("key-{rollout}")
}

/// Sees the rollout through. Returns how long each place stood empty.
fn play_daemons(lab: &Installation, played: &[Node], size: usize) -> Vec<f64> {
    let played = BTreeMap::from_iter(played.iter().map(|node| (&*node.name, node)));
    let (versions, target) = (lab.cluster.api.watch_all(NODES), lab.target("worker"));
    let (mut out, mut last_steps) = (BTreeSet::new(), BTreeMap::new());
    let (mut turns, mut finishes) = (Vec::new(), Vec::new());
    lab.patch(POOL, json!({"spec": {"paused": false}}));
    let mut progress = Instant::now();
    thread::scope(|scope| {
        while finishes.len() < size {
            assert!(progress.elapsed() < PATIENCE, "{out:?} do not finish");
            let seen = Seen(versions.recv_timeout(PATIENCE).unwrap());
            let name = seen.0["metadata"]["name"].as_str().unwrap().to_owned();
            if seen.is_done_at(&target) && out.remove(&name) {
                progress = Instant::now();
                finishes.push(progress);
            } else if seen.is_updating() && out.insert(name.clone()) {
                assert!(out.len() <= MAX_UNAVAILABLE, "{out:?}");
                turns.push(Instant::now());
            }
            if let Some((node, step)) = played.get(&*name).zip(seen.next_step())
                && last_steps.insert(name, step.clone()).as_ref() != Some(&step)
            {
                scope.spawn(move || node.patch(step));
            }
        }
    });
    let pairs = finishes.iter().zip(&turns[MAX_UNAVAILABLE..]);
    pairs.map(|(finish, turn)| turn.duration_since(*finish).as_secs_f64() * 1e3).collect()
}

fn cpu_milliseconds(process: &str) -> f64 {
    let threads = fs::read_dir(format!("{process}/task")).unwrap();
    let nanoseconds = threads.filter_map(|thread| {
        let text = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.sum::<f64>() / 1e6
}
