fn main() -> std::process::ExitCode {
    machine_config::mcdctl(std::env::args_os().skip(1))
}
