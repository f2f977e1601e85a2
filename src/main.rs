#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tollbar::runtime::allocator::start_purging();
    tollbar::cli::run()
}
