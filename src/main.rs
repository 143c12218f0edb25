//! The `atmiq` command.

mod cli;

/// Rust's runtime puts `/dev/null` in the place of a closed standard stream, where a message
/// would vanish. Ahead of that, this opens it the wrong way round, so that its use still fails.
#[allow(unsafe_code, reason = "it must run before the runtime starts")]
#[used]
#[unsafe(link_section = ".init_array")]
static KEEP_CLOSED_STREAMS_USELESS: extern "C" fn() = {
    extern "C" fn fill() {
        for (stream, mode) in [(0, libc::O_WRONLY), (1, libc::O_RDONLY)] {
            // SAFETY: the path is terminated, and `open` takes the lowest free descriptor.
            unsafe {
                if libc::fcntl(stream, libc::F_GETFD) == -1 {
                    libc::open(c"/dev/null".as_ptr(), mode);
                }
            }
        }
    }
    fill
};

fn main() -> std::process::ExitCode {
    cli::run()
}
