//! The `skelf` command.

fn main() -> std::process::ExitCode {
    skelf::main()
}
