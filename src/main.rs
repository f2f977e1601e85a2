mod allocator;

fn main() -> std::process::ExitCode {
    allocator::start_purging();
    tollbar::cli::run()
}
