#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // In milliseconds. By default it holds on to freed memory for long enough to double a copy's peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    topic_cutover::main()
}
