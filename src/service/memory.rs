//! A run can take hundreds of megabytes, and glibc would keep them through a whole idle day.

/// Stops glibc from raising, as large blocks come and go, how much each thread's heap may keep.
pub(super) fn keep_little() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and is called before there is a second thread.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

/// Returns the free pages that lie between blocks still in use.
pub(super) fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each heap.
    unsafe {
        libc::malloc_trim(0);
    }
}
