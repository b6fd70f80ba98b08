fn main() {
    machine_config::exit(
        machine_config::StaticPodInstaller::default().run(std::env::args_os().skip(1)),
    )
}
