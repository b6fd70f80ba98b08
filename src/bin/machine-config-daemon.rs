fn main() {
    machine_config::exit(machine_config::daemon(std::env::args_os().skip(1)))
}
