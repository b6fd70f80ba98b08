//! How the time and the memory of each command grow with its input.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::inputs::{Workspace, butane, machine_config, many_files, text};
use crate::score::{Score, median, milliseconds};
use crate::support::{MCDCTL, run};

const ROUNDS: usize = 5;
/// How much more than in proportion a cost may grow, and still count as linear.
const SLACK: f64 = 1.3;

/// All that a host's life brings. `A` and `B` stand for two configs that differ in every entry.
const LIFE: [&str; 12] = [
    "validate A",
    "render A",
    "plan A",
    "apply A",
    "apply A",
    "verify",
    "status",
    "plan B",
    "apply B",
    "diff 1 2",
    "rollback",
    "repair",
];

/// Makes the first or the second version of a config, with a number of entries.
type Shape = fn(usize, usize) -> Value;

/// Entries whose handling depends on other entries.
const SHAPES: [(&str, Shape); 4] = [
    ("empty drop-ins", |count, version| {
        let dropins = json!([{"name": format!("{version}.conf"), "contents": ""}]);
        let units = (0..count).map(|i| json!({"name": format!("{i}.service"), "dropins": dropins}));
        json!({"systemd": {"units": Vec::from_iter(units)}})
    }),
    ("masks", |count, version| {
        let units =
            (0..count).map(|i| json!({"name": format!("{i}.service"), "mask": version == 1}));
        json!({"systemd": {"units": Vec::from_iter(units)}})
    }),
    ("hard links to one file", |count, version| {
        let source = format!("data:,{}", version.to_string().repeat(100 * count));
        let file = json!({"path": "/etc/file", "contents": {"source": source}});
        let links = (0..count).map(
            |i| json!({"path": format!("/etc/links/{i}"), "target": "/etc/file", "hard": true}),
        );
        json!({"storage": {"files": [file], "links": Vec::from_iter(links)}})
    }),
    ("directories that become files", |count, version| {
        let below = if version == 1 { "/file" } else { "" };
        let files = (0..count).map(
            |i| json!({"path": format!("/etc/many/{i}{below}"), "contents": {"source": "data:,"}}),
        );
        json!({"storage": {"files": Vec::from_iter(files)}})
    }),
];

pub fn measure(score: &mut Score) {
    let mut space = Workspace::new();
    let deep = |space: &mut Workspace, depth| {
        let file = (format!("/etc{}/file", "/d".repeat(depth)), "text".into());
        space.save(".json", machine_config(&[file], Vec::new()))
    };
    compare(score, &mut space, "plan", "A path {} deep", [100, 500], deep);

    let stream = |space: &mut Workspace, count| {
        let configs = (0..count).map(|i| {
            let mut config = machine_config(&[(format!("/etc/{i}"), "text".into())], Vec::new());
            config["metadata"] = json!({"name": format!("config-{i}")});
            config.to_string() + "\n"
        });
        space.save(".json", String::from_iter(configs))
    };
    compare(score, &mut space, "validate", "{} MachineConfigs", [2000, 8000], stream);

    let directory = |space: &mut Workspace, count| {
        let directory = space.new_path("");
        fs::create_dir(&directory).unwrap();
        for i in 0..count {
            let config = butane(&[(format!("/etc/{i}"), "text".into())]);
            fs::write(directory.join(format!("{i}.bu")), config).unwrap();
        }
        directory
    };
    compare(score, &mut space, "validate", "{} Butane files", [2000, 8000], directory);

    for (work, make) in SHAPES {
        let [small, large] = [1000, 4000].map(|count| {
            let configs = [1, 2].map(|version| {
                let mut config = make(count, version);
                config["ignition"] = json!({"version": "3.4.0"});
                space.save(".json", config)
            });
            cpu(&live(&mut space, &configs))
        });
        score.report_ratio(&format!("4,000 {work}"), large, ("1,000", small), 4.0 * SLACK);
    }

    let large = [1, 2].map(|seed| {
        let file = ("/etc/large".into(), text(&mut fastrand::Rng::with_seed(seed), 10_000_000));
        space.save(".json", machine_config(&[file], Vec::new()))
    });
    let costs = live(&mut space, &large);
    report_memory(score, "One file of 10 MB", &large[0], &costs);

    let [tenth, whole] = [1, 10].map(|tenths| {
        let configs = [1, 2].map(|seed| {
            let units = (0..600 * tenths).map(|i| {
                let contents = format!(
                    "[Service]\nExecStart=/bin/{seed}\n[Install]\nWantedBy=multi-user.target\n"
                );
                json!({"name": format!("unit-{i}.service"), "enabled": true, "contents": contents})
            });
            space.save(".json", machine_config(&many_files(1000 * tenths, seed), units.collect()))
        });
        (live(&mut space, &configs), configs)
    });
    let work = "10,000 files and 6,000 units";

    score.report_ratio(work, cpu(&whole.0), ("a tenth", cpu(&tenth.0)), 10.0 * SLACK);
    report_memory(score, work, &whole.1[0], &whole.0);
}

fn compare(
    score: &mut Score,
    space: &mut Workspace,
    command: &str,
    work: &str,
    sizes: [usize; 2],
    make: impl Fn(&mut Workspace, usize) -> PathBuf,
) {
    let (root, inputs) = (space.new_root(), sizes.map(|size| make(space, size)));
    let time = |input: &PathBuf| {
        milliseconds(|| {
            _ = run(Command::new(MCDCTL).args(arguments(command, &root)).arg(input)).ok()
        })
    };
    let (small, large) = (0..ROUNDS).map(|_| (time(&inputs[0]), time(&inputs[1]))).unzip();
    let [baseline, work] = sizes.map(|size| work.replace("{}", &size.to_string()));
    let most = (SLACK * (sizes[1] / sizes[0]) as f64 * 10.0).round() / 10.0;
    score.report_ratio(&work, median(large), (&baseline, median(small)), most);
}

fn arguments<'a>(command: &'a str, root: &'a Path) -> Vec<&'a str> {
    match command {
        "validate" | "render" => vec![command],
        _ => vec![command, "--root", root.to_str().unwrap()],
    }
}

struct Cost {
    /// In milliseconds.
    cpu: f64,
    /// In megabytes.
    peak: f64,
}

fn cpu(costs: &[Cost]) -> f64 {
    costs.iter().map(|cost| cost.cpu).sum()
}

fn live(space: &mut Workspace, [a, b]: &[PathBuf; 2]) -> [Cost; LIFE.len()] {
    let (root, output) = (space.new_root(), space.new_path(""));
    LIFE.map(|line| {
        let mut words = line.split(' ');
        let mut command = Command::new("time");
        command.args(["-f", "%U %S %M", "-o"]).arg(&output).arg(MCDCTL);
        command.args(arguments(words.next().unwrap(), &root));
        run(command.args(words.map(|word| match word {
            "A" => a,
            "B" => b,
            other => Path::new(other),
        })))
        .ok();
        let figures = fs::read_to_string(&output).unwrap();
        let figures =
            Vec::from_iter(figures.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        Cost { cpu: (figures[0] + figures[1]) * 1e3, peak: figures[2] * 1024.0 / 1e6 }
    })
}

fn report_memory(score: &mut Score, work: &str, input: &Path, costs: &[Cost]) {
    let input = input.metadata().unwrap().len() as f64 / 1e6;
    let bound = 2.0 * input + 15.0;
    let peaks = LIFE.iter().zip(costs).map(|(line, cost)| format!("{line} {:.0}", cost.peak));
    let peaks = Vec::from_iter(peaks).join(", ");
    let figures = format!("in MB, for an input of {input:.0}: {peaks}; at most {bound:.0}");
    score.report(work, figures, costs.iter().all(|cost| cost.peak <= bound));
}
