use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // By default, whichever thread allocates next returns what was freed a second ago. After a
    // reload that is a worker, for tens of milliseconds. With no delay, the thread that frees pays.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    tollbar::cli::run()
}
