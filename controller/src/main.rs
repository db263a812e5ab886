//! The `nodeprep` command.

fn main() -> std::process::ExitCode {
    nodeprep::cli::main()
}
