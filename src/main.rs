//! The binary. All else is a library, so that the fuzzer can link it.

/// It hands out what was freed last, which is still in the cache. A review makes hundreds of small
/// allocations.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    sandgate::main()
}
