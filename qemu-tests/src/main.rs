//! The `skelf` command, linked again here so that Cargo rebuilds it before these tests run.

fn main() -> std::process::ExitCode {
    skelf::main()
}
