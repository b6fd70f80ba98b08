fn main() {
    machine_config::exit(machine_config::controller(std::env::args_os().skip(1)))
}
