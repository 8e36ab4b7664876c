//! The binary. All else is a library, so that the fuzzer can link it.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    sandgate::main()
}
