fn main() -> std::process::ExitCode {
    boardrig::main()
}
