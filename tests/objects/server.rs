//! Real S3 servers on loopback, and a plain client for them that shares no code with lakesweep's.

// The interop tests use a part of this.
#![allow(dead_code)]

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::mock::{ACCESS_KEY, SECRET_KEY};
use crate::support::{free_port, tool};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
pub const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

/// A server's process, which ends with the test that started it.
pub struct ServerProcess {
    child: Child,
    home: TempDir,
}

impl ServerProcess {
    /// Runs a command in an empty folder, with no environment but its own and the search path.
    pub fn start(command: &mut Command, home: TempDir) -> Self {
        let own: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        command.env_clear().envs(own).env("PATH", std::env::var_os("PATH").unwrap());
        let die_with_the_test = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: the closure makes one system call, and allocates nothing.
        unsafe { command.pre_exec(die_with_the_test) };
        let log = File::create(home.path().join("log")).unwrap();
        command.current_dir(&home).env("HOME", home.path()).env("TMPDIR", home.path());
        Self { child: command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(), home }
    }

    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_ready() {
            let is_running = self.child.try_wait().unwrap().is_none();
            assert!(
                is_running && start.elapsed().as_secs() < 180,
                "{}",
                fs::read_to_string(self.home.path().join("log")).unwrap()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Sends one request to a server on loopback, and returns the status and body of its answer.
pub fn send(
    method: &str,
    url: &str,
    headers: &[(&str, String)],
    body: &[u8],
) -> Option<(u16, Vec<u8>)> {
    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let request = headers
        .iter()
        .fold(ureq::http::Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(*name, value)
        });
    let sent = if matches!(method, "PUT" | "POST") {
        agent.run(request.body(body).unwrap())
    } else {
        agent.run(request.body(()).unwrap())
    };
    let mut answer = sent.ok()?;
    Some((answer.status().as_u16(), answer.body_mut().read_to_vec().ok()?))
}

/// The text of each element with this name.
pub fn elements(xml: &[u8], name: &str) -> Vec<String> {
    let text = |rest: &str| {
        quick_xml::escape::unescape(rest.split_once('<').unwrap().0).unwrap().into_owned()
    };
    str::from_utf8(xml).unwrap().split(&format!("<{name}>")).skip(1).map(text).collect()
}

/// A server with the buckets `lake` and `state`.
pub struct S3Server {
    pub url: String,
    process: Option<ServerProcess>,
}

impl S3Server {
    pub fn minio() -> Self {
        let (mut command, port) = (Command::new(tool("minio")), free_port());
        command.args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}"), "data"]);
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.envs(
            ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")),
        );
        Self::ready(port, ServerProcess::start(&mut command, TempDir::new().unwrap()))
    }

    pub fn seaweedfs() -> Self {
        let (mut command, home, port) =
            (Command::new(tool("weed")), TempDir::new().unwrap(), free_port());
        let keys = serde_json::json!([{ "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY }]);
        let identity = serde_json::json!({ "name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"] });
        fs::write(
            home.path().join("s3.json"),
            serde_json::json!({ "identities": [identity] }).to_string(),
        )
        .unwrap();
        command.args([
            "server",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-master.peers=none",
            "-dir=.",
        ]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-volume.max=64",
            "-volume.minFreeSpace=10MiB",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            &format!("-s3.port={port}"),
        ]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        let ports = [
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
            "s3.port.grpc",
        ];
        command.args(ports.map(|name| format!("-{name}={}", free_port())));
        Self::ready(port, ServerProcess::start(&mut command, home))
    }

    fn ready(port: u16, mut process: ServerProcess) -> Self {
        let mut server = Self { url: format!("http://127.0.0.1:{port}"), process: None };
        let succeeds = |method, path: &str, body: &[u8]| {
            server
                .try_call(method, path, &[], body)
                .is_some_and(|(status, _)| status < 300 || status == 409)
        };
        // SeaweedFS makes buckets before it has volumes in which to store their objects.
        let takes_objects = |bucket: &str| {
            let probe = format!("{bucket}/probe");
            succeeds("PUT", bucket, b"")
                && succeeds("PUT", &probe, &[0; 4096])
                && succeeds("DELETE", &probe, b"")
        };
        process.wait_until(|| ["lake", "state"].into_iter().all(takes_objects));
        server.process = Some(process);
        server
    }

    /// `path` is `BUCKET/KEY`, and `query` is sorted by name.
    fn try_call(
        &self,
        method: &str,
        path: &str,
        query: &[(&str, &str)],
        body: &[u8],
    ) -> Option<(u16, Vec<u8>)> {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let query: Vec<_> = query
            .iter()
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, IN_QUERY)))
            .collect();
        let (path, query) = (format!("/{}", utf8_percent_encode(path, IN_PATH)), query.join("&"));
        let now = chrono::Utc::now().format("%Y%m%dT%H%M%SZ").to_string();
        let (scope, signed) = (
            format!("{}/us-east-1/s3/aws4_request", &now[..8]),
            "host;x-amz-content-sha256;x-amz-date",
        );
        let headers = format!(
            "host:{}\nx-amz-content-sha256:UNSIGNED-PAYLOAD\nx-amz-date:{now}\n",
            &self.url["http://".len()..]
        );
        let request = format!("{method}\n{path}\n{query}\n{headers}\n{signed}\nUNSIGNED-PAYLOAD");
        let to_sign = format!(
            "AWS4-HMAC-SHA256\n{now}\n{scope}\n{}",
            hex(digest::digest(&digest::SHA256, request.as_bytes()).as_ref())
        );
        let sign = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let signature = hex(&scope
            .split('/')
            .chain([&*to_sign])
            .fold(format!("AWS4{SECRET_KEY}").into(), sign));
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={signed}, Signature={signature}"
        );
        let headers = [
            ("authorization", authorization),
            ("x-amz-date", now),
            ("x-amz-content-sha256", "UNSIGNED-PAYLOAD".into()),
        ];
        send(method, format!("{}{path}?{query}", self.url).trim_end_matches('?'), &headers, body)
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, query: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
        let (status, answer) = self.try_call(method, path, query, body).unwrap();
        assert!(status < 300, "{method} {path}: {status} {}", String::from_utf8_lossy(&answer));
        answer
    }

    /// The keys below a prefix, without folder markers and marks.
    pub fn keys(&self, bucket: &str, prefix: &str) -> Vec<String> {
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        loop {
            let next = token.iter().map(|token| ("continuation-token", token.as_str()));
            let page = self.call(
                "GET",
                bucket,
                &next.chain([("list-type", "2"), ("prefix", prefix)]).collect::<Vec<_>>(),
                b"",
            );
            keys.extend(
                elements(&page, "Key")
                    .into_iter()
                    .filter(|key| !key.ends_with('/') && !key.contains(".lakesweep/")),
            );
            token =
                elements(&page, "NextContinuationToken").pop().filter(|token| !token.is_empty());
            if token.is_none() {
                return keys;
            }
        }
    }

    /// The ids of the open uploads below a prefix.
    pub fn uploads(&self, bucket: &str, prefix: &str) -> Vec<String> {
        let page = self.call("GET", bucket, &[("uploads", "")], b"");
        let uploads = elements(&page, "Key").into_iter().zip(elements(&page, "UploadId"));
        uploads.filter(|(key, _)| key.starts_with(prefix)).map(|(_, id)| id).collect()
    }

    /// Begins an upload at `BUCKET/KEY`, and returns its id.
    pub fn begin_upload(&self, path: &str) -> String {
        elements(&self.call("POST", path, &[("uploads", "")], b""), "UploadId").remove(0)
    }
}
