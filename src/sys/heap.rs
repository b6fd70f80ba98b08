//! Keeps a service that is mostly idle from holding on to the memory of its busiest moment.

/// Makes all threads share one malloc arena, so that `release` can trim all of it.
#[allow(unsafe_code, reason = "glibc's allocator has no safe binding")]
pub fn share() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, and locks the allocator itself.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1)
    };
}

/// Gives the pages that are free back to the kernel.
#[allow(unsafe_code, reason = "glibc's allocator has no safe binding")]
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: It takes no pointer, touches only free memory, and locks the allocator itself.
    unsafe {
        nix::libc::malloc_trim(0)
    };
}
