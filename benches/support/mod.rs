//! What the benchmarks share: their arguments, timing, and the table that they print.

// Each benchmark uses a part of this.
#![allow(dead_code)]

use std::fs;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// A size, multiplied by the environment's `SCALE`.
pub fn scaled(size: u64) -> u64 {
    let scale: f64 =
        std::env::var("SCALE").map_or(1.0, |scale| scale.parse().expect("SCALE is a number"));
    (size as f64 * scale).ceil() as u64
}

/// Whether the command line names this part, or no part at all.
pub fn wanted(part: &str) -> bool {
    let named: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|name| name == part)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// The value below which this share of the samples lie.
pub fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share).round() as usize]
}

/// Does `work`, and calls `watch` every few milliseconds meanwhile.
pub fn watching<T>(mut watch: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                watch();
                thread::sleep(Duration::from_millis(5));
            }
        });
        let result = work();
        done.store(true, Ordering::Relaxed);
        result
    })
}

/// A command that succeeded.
pub struct Timed {
    pub seconds: f64,
    /// The most memory that it held, as last sampled.
    pub peak_mb: f64,
    pub output: Output,
}

pub fn timed(command: &mut Command) -> Timed {
    let start = Instant::now();
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (status, mut peak_kb) = (format!("/proc/{}/status", child.id()), 0.0);
    let sample = || {
        let status = fs::read_to_string(&status).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak_kb =
            line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(peak_kb);
    };
    let (output, took) = watching(sample, || (child.wait_with_output().unwrap(), start.elapsed()));
    assert!(output.status.success(), "{command:?}: {output:?}");
    Timed { seconds: took.as_secs_f64(), peak_mb: peak_kb * 1024.0 / 1e6, output }
}

/// Starts a Markdown table.
pub fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// Such as `0.72 s (14.4x)`: a peer's time, and how many times faster lakesweep is.
pub fn beside(peer: f64, ours: f64) -> String {
    format!("{peer:.2} s ({:.1}x)", peer / ours)
}
