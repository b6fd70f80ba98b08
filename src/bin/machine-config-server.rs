fn main() {
    machine_config::exit(machine_config::server(std::env::args_os().skip(1)))
}
