//! Times commands. The kernel gives their CPU time and memory, so nothing runs beside them.

use std::io;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::{quantile, row};

/// Linux's `struct rusage`.
#[repr(C)]
#[derive(Default)]
struct Usage {
    user: [std::ffi::c_long; 2],
    system: [std::ffi::c_long; 2],
    peak_kib: std::ffi::c_long,
    rest: [std::ffi::c_long; 13],
}

unsafe extern "C" {
    fn wait4(pid: i32, status: &mut i32, options: i32, usage: &mut Usage) -> i32;
}

/// The runs of one command. Its figures are their medians.
#[derive(Default)]
pub struct Timer {
    wall: Vec<f64>,
    cpu: Vec<f64>,
    peak_mb: Vec<f64>,
}

impl Timer {
    /// Runs a command that must succeed, and returns its output.
    #[allow(clippy::zombie_processes, reason = "wait4 reaps it")]
    pub fn run(&mut self, mut command: Command) -> String {
        // Nobody pays for writing out what came before.
        rustix::fs::syncfs(std::fs::File::open(std::env::temp_dir()).unwrap()).unwrap();
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = io::read_to_string(child.stdout.take().unwrap()).unwrap();
        let (mut status, mut usage) = (0, Usage::default());
        // SAFETY: both references are valid, and `Usage` has the layout that the call fills.
        let waited = unsafe { wait4(child.id() as i32, &mut status, 0, &mut usage) };
        self.wall.push(start.elapsed().as_secs_f64());
        assert!(waited > 0 && status == 0, "{command:?} failed: {output}");
        let times = [usage.user, usage.system].map(|[s, micros]| s as f64 + micros as f64 / 1e6);
        self.cpu.push(times.iter().sum());
        self.peak_mb.push(usage.peak_kib as f64 * 1024.0 / 1e6);
        output
    }

    pub fn wall(&self) -> f64 {
        median(&self.wall)
    }

    fn figures(&self) -> [String; 2] {
        [self.wall(), median(&self.cpu)].map(|seconds| format!("{seconds:.3}"))
    }
}

fn median(values: &[f64]) -> f64 {
    quantile(values.to_vec(), 0.5)
}

pub const COLUMNS: [&str; 8] =
    ["Work", "lakesweep, s", "CPU, s", "Memory, MB", "Peer", "s", "CPU, s", "Ratio"];

/// Prints a row for each peer, or one without.
pub fn report(work: &str, ours: &Timer, peers: &[(&str, &Timer)]) {
    let start =
        [&[work.into()][..], &ours.figures(), &[format!("{:.0}", median(&ours.peak_mb))]].concat();
    for &(name, peer) in peers {
        let ratio = format!("{:.2}x", peer.wall() / ours.wall());
        row(&[&start[..], &[name.into()], &peer.figures(), &[ratio]].concat());
    }
    if peers.is_empty() {
        row(&[start, vec!["-".into(); 4]].concat());
    }
}
