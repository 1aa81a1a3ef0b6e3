//! `cargo run --release -p pipeline -- FILE [--check | --console | --graph]`

fn main() -> std::process::ExitCode {
    pipeline::main(std::env::args_os().skip(1))
}
