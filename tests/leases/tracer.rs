//! Runs a real process from one system call to the next, so that a test can pause or kill it at each.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use libc::{c_long, c_void, pid_t};

/// The calls that change a file or send a statement.
const EFFECTS: [(c_long, &str); 10] = [
    (libc::SYS_fsync, "sync"),
    (libc::SYS_fdatasync, "sync"),
    (libc::SYS_renameat2, "rename"),
    (libc::SYS_unlinkat, "unlink"),
    (libc::SYS_mkdirat, "mkdir"),
    (libc::SYS_newfstatat, "stat"),
    (libc::SYS_copy_file_range, "copy"),
    (libc::SYS_fchmod, "chmod"),
    (libc::SYS_pwrite64, "write"),
    (libc::SYS_sendto, "send"),
];

pub struct Traced {
    pid: pid_t,
    /// Its exit code, once it has ended.
    pub code: Option<i32>,
    last: Option<Call>,
}

/// A call that is about to be made, and the file or folder that it is made on.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: &'static str,
    pub on: PathBuf,
}

impl Traced {
    #[expect(clippy::zombie_processes, reason = "`wait` reaps it")]
    pub fn start(command: &mut Command) -> Self {
        let trace_me = || match trace(libc::PTRACE_TRACEME, 0, 0, 0) {
            -1 => Err(std::io::Error::last_os_error()),
            _ => Ok(()),
        };
        // SAFETY: `ptrace` is safe to call between `fork` and `exec`.
        let child = unsafe { command.pre_exec(trace_me) }.stdout(Stdio::null()).spawn().unwrap();
        let mut traced = Self { pid: child.id() as pid_t, code: None, last: None };
        traced.wait();
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;
        trace(libc::PTRACE_SETOPTIONS, traced.pid, 0, options as usize);
        traced
    }

    fn wait(&mut self) {
        let mut status = 0;
        // SAFETY: `status` outlives the call.
        assert_eq!(unsafe { libc::waitpid(self.pid, &mut status, 0) }, self.pid);
        if !libc::WIFSTOPPED(status) {
            self.code = Some(if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { -1 });
        }
    }

    fn about_to_make(&self) -> Option<Call> {
        // The start of `struct ptrace_syscall_info`: the kind of stop, two addresses, the call, its first argument.
        let mut info = [0_u64; 11];
        trace(
            libc::PTRACE_GET_SYSCALL_INFO,
            self.pid,
            size_of_val(&info),
            info.as_mut_ptr() as usize,
        );
        let is_entry = info[0].to_ne_bytes()[0] == 1;
        let (_, name) = EFFECTS.iter().find(|(number, _)| is_entry && *number as u64 == info[3])?;
        Some(Call { name, on: fs::read_link(format!("/proc/{}/fd/{}", self.pid, info[4])).ok()? })
    }
}

/// Each step runs the process up to its next effect. A run of writes to one file counts as one.
impl Iterator for Traced {
    type Item = Call;

    fn next(&mut self) -> Option<Call> {
        while self.code.is_none() {
            trace(libc::PTRACE_SYSCALL, self.pid, 0, 0);
            self.wait();
            let call = self
                .about_to_make()
                .filter(|call| call.name != "write" || Some(call) != self.last.as_ref());
            if call.is_some() {
                self.last.clone_from(&call);
                return call;
            }
        }
        None
    }
}

/// `kill -9`.
impl Drop for Traced {
    fn drop(&mut self) {
        while self.code.is_none() {
            // SAFETY: the process is a child that has not been reaped, so the id is still its own.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            self.wait();
        }
    }
}

fn trace(request: libc::c_uint, pid: pid_t, address: usize, data: usize) -> c_long {
    // SAFETY: the one request that writes to `data` is told that buffer's size.
    unsafe { libc::ptrace(request, pid, address as *mut c_void, data as *mut c_void) }
}
