fn main() -> std::process::ExitCode {
    machine_config::operator(std::env::args_os().skip(1))
}
