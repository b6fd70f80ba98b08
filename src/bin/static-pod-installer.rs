fn main() -> std::process::ExitCode {
    machine_config::StaticPodInstaller::default().run(std::env::args_os().skip(1))
}
