//! A Java program that obeys commands, as `java/common/Commands.java` describes.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use tempfile::NamedTempFile;

use super::{PATIENCE, installed};

pub struct Jvm {
    child: Child,
    answers: Receiver<String>,
    log: NamedTempFile,
}

impl Jvm {
    /// Runs a class of an installed program. `home` is on its class path, and takes its scratch files.
    pub fn start(program: &str, main: &[&str], home: &Path) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut child = Command::new(installed("java/bin/java"))
            .arg(format!("@{}", installed(program).display()))
            .arg(format!("-Djava.io.tmpdir={}", home.display()))
            .args(main)
            .current_dir(home)
            .env("LC_ALL", "C.UTF-8")
            .env("HADOOP_USER_NAME", super::cluster::SUPERUSER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let (lines, (answer, answers)) =
            (BufReader::new(child.stdout.take().unwrap()).lines(), channel());
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| answer.send(line)));
        Self { child, answers, log }
    }

    #[track_caller]
    pub fn ask(&self, words: &[&str]) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{}", words.join("\t")).unwrap();
        let answer = self.answers.recv_timeout(PATIENCE).unwrap_or_else(|error| error.to_string());
        match answer.strip_prefix("ok ") {
            Some(answer) => answer.into(),
            None => panic!("{words:?}: {answer}"),
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = fs::read_to_string(self.log.path()).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with(['\t', ' '])).collect();
            println!(
                "The end of a JVM's log:\n{}",
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
