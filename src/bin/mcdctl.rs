fn main() {
    machine_config::exit(machine_config::mcdctl(std::env::args_os().skip(1)))
}
