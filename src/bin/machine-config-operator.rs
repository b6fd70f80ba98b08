fn main() {
    machine_config::exit(machine_config::operator(std::env::args_os().skip(1)))
}
