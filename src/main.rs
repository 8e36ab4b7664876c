//! The binary. All else is a library, so that the fuzzer can link it.

/// It hands out what was freed last, which is still in the cache. A review makes hundreds of small
/// allocations.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// By default each thread's arena keeps what it has freed for 10 s. Under a flood of large reviews
/// that comes to twice the manifests' memory limit.
#[expect(
    unsafe_code,
    reason = "jemalloc reads this symbol as a pointer to a C string, which it is"
)]
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_SETTINGS: &[u8; 30] = b"narenas:1,dirty_decay_ms:1000\0";

fn main() -> std::process::ExitCode {
    sandgate::cli::main()
}
