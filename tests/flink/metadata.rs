//! Writes state as Flink does, for histories that no recording has. The benchmark uses it too.

use std::io::Write;

/// Where a piece of state is.
pub enum Stream {
    Inline(Vec<u8>),
    /// A path as Flink saw it, and a length.
    File(String, u64),
    /// The same, for the start of a merged file.
    Segment(String, u64),
}

/// One subtask's state.
#[allow(dead_code, reason = "each test binary uses some of the kinds")]
pub enum Piece {
    Operator(Stream),
    /// The state of a file sink's writer, with an entry for each of these buckets' states.
    Writer(Vec<Vec<u8>>),
    Keyed(Stream),
    /// Keyed state as RocksDB takes it, with these shared files.
    Incremental(Vec<Stream>),
    /// A changelog with no changes since this keyed state.
    Changelog(Box<Piece>),
    Channel(Stream),
}

/// A `_metadata` of version 3, with one operator and a subtask for each piece.
pub fn metadata(checkpoint: u64, operator: u128, pieces: &[Piece]) -> Vec<u8> {
    let mut out = vec![0x49, 0x60, 0x67, 0x2d, 0, 0, 0, 3];
    out.extend(checkpoint.to_be_bytes());
    out.extend(ints(&[0, 1]));
    out.extend(operator.to_be_bytes());
    out.extend([ints(&[pieces.len(), 128]), vec![0], ints(&[pieces.len()])].concat());
    for (subtask, piece) in pieces.iter().enumerate() {
        out.extend(ints(&[subtask]));
        // The zeros stand for the kinds of state that it does not have.
        out.extend(match piece {
            Piece::Operator(state) => {
                [ints(&[1]), vec![4], ints(&[0]), stream(state), vec![0; 14]].concat()
            }
            Piece::Writer(buckets) => {
                let name = [&[0, 17][..], b"writer_raw_states", &[0]].concat();
                let offsets = [ints(&[buckets.len()]), vec![0; 8 * buckets.len()]].concat();
                let state = stream(&Stream::Inline(buckets.concat()));
                [ints(&[1]), vec![4], ints(&[1]), name, offsets, state, vec![0; 14]].concat()
            }
            Piece::Keyed(_) | Piece::Incremental(_) | Piece::Changelog(_) => {
                [vec![0; 8], keyed(piece), vec![0; 9]].concat()
            }
            Piece::Channel(state) => {
                [vec![0; 10], ints(&[1]), vec![0; 24], stream(state), ints(&[0])].concat()
            }
        });
    }
    out
}

fn keyed(piece: &Piece) -> Vec<u8> {
    match piece {
        Piece::Keyed(state) => [vec![3], ints(&[0, 0]), stream(state)].concat(),
        Piece::Incremental(files) => {
            let shared = files.iter().flat_map(|file| [vec![0; 2], stream(file)].concat());
            [vec![5], vec![0; 19], ints(&[files.len()]), shared.collect(), ints(&[0])].concat()
        }
        Piece::Changelog(base) => {
            [vec![8], vec![0; 16], ints(&[1]), keyed(base), vec![0; 14]].concat()
        }
        _ => panic!("it is not keyed state"),
    }
}

fn ints(values: &[usize]) -> Vec<u8> {
    values.iter().flat_map(|&value| (value as u32).to_be_bytes()).collect()
}

fn stream(state: &Stream) -> Vec<u8> {
    match state {
        Stream::Inline(bytes) => [&[1, 0, 0], &ints(&[bytes.len()])[..], bytes].concat(),
        Stream::Segment(path, len) => {
            let path_len = (path.len() as u16).to_be_bytes();
            [&[15][..], &[0; 8], &len.to_be_bytes(), &[0; 4], &path_len, path.as_bytes(), &[0; 2]]
                .concat()
        }
        Stream::File(path, len) => {
            let path_len = (path.len() as u16).to_be_bytes();
            [&[2][..], &len.to_be_bytes(), &path_len, path.as_bytes()].concat()
        }
    }
}

/// A sink's note of the temporary file at an absolute path.
pub fn reference(temporary: &str) -> Vec<u8> {
    let (folder, name) = temporary.rsplit_once("/.").unwrap();
    let finished = format!("{folder}/{}", name.rsplit_once(".inprogress.").unwrap().0);
    let lengths = [finished.len(), temporary.len()].map(|len| (len as u32).to_le_bytes());
    let header = [&0x1e74_4b57_u32.to_le_bytes()[..], &[0; 8], lengths.as_flattened()].concat();
    [&header, finished.as_bytes(), temporary.as_bytes()].concat()
}

/// The state of the bucket at `folder`, below a sink's `base`. Both are absolute paths, or URIs.
pub fn bucket(base: &str, folder: &str) -> Vec<u8> {
    let scheme = if folder.starts_with('/') { "file:" } else { "" };
    let (id, path) = (folder[base.len()..].trim_start_matches('/'), format!("{scheme}{folder}"));
    let header = ints(&[0x1e76_4b79, 1, 4 + id.len()]);
    let lengths = ((id.len() as u32).to_le_bytes(), (path.len() as u16).to_be_bytes());
    [&header[..], &lengths.0, id.as_bytes(), &lengths.1, path.as_bytes()].concat()
}

/// The state of a bucket that is writing the temporary file at an absolute path.
pub fn in_progress(base: &str, temporary: &str) -> Vec<u8> {
    let (folder, _) = temporary.rsplit_once('/').unwrap();
    [bucket(base, folder), ints(&[0xb3a4_073d]), vec![0], ints(&[1, 0]), reference(temporary)]
        .concat()
}

/// The state of a sink whose files at these absolute paths are closed and wait for their commit,
/// as every file of a bulk format is at a checkpoint.
pub fn pending(base: &str, files: &[String]) -> [Piece; 2] {
    let buckets = files.iter().map(|file| bucket(base, file.rsplit_once('/').unwrap().0));
    let committables =
        files.iter().flat_map(|file| [ints(&[0x2c85_3c89]), reference(file)].concat());
    [Piece::Writer(buckets.collect()), Piece::Operator(Stream::Inline(committables.collect()))]
}

/// Turns a `_metadata` into that of the savepoint of a `stop`: version 4, which ends in properties.
pub fn of_stop(mut metadata: Vec<u8>) -> Vec<u8> {
    metadata[7] = 4;
    [&metadata[..], &[0xac, 0xed, 0, 5, 0x74, 0, 7], b"SUSPEND"].concat()
}

/// What comes before the compressed stream in operator state.
pub const COMPRESSED_HEADER: [u8; 9] = [0, 0, 0, 6, 1, 0, 0, 0, 0];

pub fn snappy(plain: &[u8]) -> Vec<u8> {
    let mut encoder = snap::write::FrameEncoder::new(Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.into_inner().unwrap()
}
