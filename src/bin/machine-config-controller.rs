fn main() -> std::process::ExitCode {
    machine_config::controller(std::env::args_os().skip(1))
}
