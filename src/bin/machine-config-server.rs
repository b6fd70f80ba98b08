fn main() -> std::process::ExitCode {
    machine_config::server(std::env::args_os().skip(1))
}
