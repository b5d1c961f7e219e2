//! HTTP requests from many connections, made on one thread so that the service keeps the other cores.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const TOKEN: &str = "benchmark";

pub struct Load<'a> {
    pub address: &'a str,
    pub step: &'a str,
    pub connections: usize,
    /// Requests a second. Unset: each connection sends its next one at once.
    pub rate: Option<f64>,
}

pub struct Answered {
    pub per_second: f64,
    /// At a set rate a wait starts when its request was due, so a stall cannot hide the ones behind it.
    pub waits_ms: Vec<f64>,
}

impl Load<'_> {
    /// Sends the `n`th body until there is none. Every answer must be 200.
    pub fn run(&self, body: impl Fn(u64) -> Option<String>) -> Answered {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let streams = runtime
            .block_on(join_all((0..self.connections).map(|_| TcpStream::connect(self.address))));
        let (next, start) = (Cell::new(0), Instant::now());
        let connection = async |mut stream: TcpStream| {
            let mut waits_ms = Vec::new();
            loop {
                let n = next.replace(next.get() + 1);
                let Some(body) = body(n) else { return waits_ms };
                let due = self.rate.map(|rate| start + Duration::from_secs_f64(n as f64 / rate));
                if let Some(due) = due {
                    tokio::time::sleep_until(due.into()).await;
                }
                let sent = due.unwrap_or_else(Instant::now);
                self.post(&mut stream, &body).await;
                waits_ms.push(sent.elapsed().as_secs_f64() * 1000.0);
            }
        };
        let waits_ms = runtime
            .block_on(join_all(streams.into_iter().map(|s| connection(s.unwrap()))))
            .concat();
        Answered { per_second: waits_ms.len() as f64 / start.elapsed().as_secs_f64(), waits_ms }
    }

    async fn post(&self, stream: &mut TcpStream, body: &str) {
        let request = format!(
            "POST /v1/{} HTTP/1.1\r\nhost: {}\r\nauthorization: Bearer {TOKEN}\r\ncontent-length: {}\r\n\r\n{body}",
            self.step,
            self.address,
            body.len()
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = Vec::with_capacity(1024);
        // Every body is one flat JSON object.
        while !answer.ends_with(b"}") {
            assert!(stream.read_buf(&mut answer).await.unwrap() > 0, "the service hung up");
        }
        assert!(answer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&answer));
    }
}
