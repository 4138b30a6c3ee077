fn main() -> std::process::ExitCode {
    boardrig::cli::main()
}
