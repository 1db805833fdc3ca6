fn main() -> std::process::ExitCode {
    busmark::main()
}
