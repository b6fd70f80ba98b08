fn main() -> std::process::ExitCode {
    machine_config::daemon(std::env::args_os().skip(1))
}
