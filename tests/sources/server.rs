//! A web server on loopback that can break off, stall and misbehave, which a server library will not do.

use super::sha256;
use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

/// An address whose port this process holds without listening. It is on a loopback address of its own, because apt
/// gives up on a whole host after one refusal.
pub fn refusing() -> &'static str {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with};
    static HELD: LazyLock<(OwnedFd, String)> = LazyLock::new(|| {
        let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        bind(&socket, &SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
        let url = format!("http://{}", SocketAddr::try_from(getsockname(&socket).unwrap()).unwrap());
        (socket, url)
    });
    &HELD.1
}

pub enum Fault {
    Status(u16),
    /// Closes the connection after this many bytes of the body.
    Cut(usize),
    /// Sends this many bytes, and then nothing until the client leaves.
    Stall(usize),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
}

#[derive(Default)]
pub struct State {
    pub requests: Vec<Request>,
    /// What goes wrong with the next requests.
    pub faults: VecDeque<Fault>,
    pub redirects: HashMap<String, String>,
    /// The `Authorization` header that it insists on.
    pub login: Option<String>,
    /// Lines added to every answer's head.
    pub headers: String,
    pub without_etag: bool,
    pub ignores_range: bool,
    pub ignores_if_range: bool,
}

/// Serves a folder.
pub struct Server {
    pub url: String,
    dir: tempfile::TempDir,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Server { url, dir: tempfile::tempdir().unwrap(), state: Arc::default() };
        let (dir, state) = (server.dir().to_owned(), server.state.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (dir, state) = (dir.clone(), state.clone());
                std::thread::spawn(move || answer(stream, dir, &state));
            }
        });
        server
    }

    pub fn with(path: &str, content: impl AsRef<[u8]>) -> Server {
        let server = Server::new();
        server.put(path, content);
        server
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.dir().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// One header of each request so far; empty where it was missing.
    pub fn seen(&self, header: &str) -> Vec<String> {
        self.state().requests.iter().map(|request| request.headers.get(header).cloned().unwrap_or_default()).collect()
    }

    pub fn count(&self) -> usize {
        self.state().requests.len()
    }
}

fn answer(mut stream: TcpStream, dir: PathBuf, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let path = first.split([' ', '?']).nth(1)?.to_owned();
    let headers: HashMap<String, String> = lines
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())))
        .collect();
    let mut state = state.lock().unwrap();
    state.requests.push(Request { path: path.clone(), headers: headers.clone() });
    let fault = state.faults.pop_front();
    // A request through a proxy names the whole address.
    let local = url::Url::parse(&path).map_or(path.clone(), |url| url.path().to_owned());
    let file = dir.join(&*percent_encoding::percent_decode_str(local.trim_start_matches('/')).decode_utf8_lossy());
    let content = std::fs::read(&file).or_else(|_| std::fs::read(file.join("index.html")));
    let (mut head, mut body) = (state.headers.clone(), Vec::new());
    let status = match (&fault, state.redirects.get(&path), content) {
        (Some(Fault::Status(status)), ..) => *status,
        _ if state.login.is_some() && state.login.as_ref() != headers.get("authorization") => 401,
        (_, Some(target), _) => {
            head += &format!("Location: {target}\r\n");
            302
        }
        (.., Err(_)) => 404,
        (.., Ok(content)) => {
            let etag = format!("\"{}\"", sha256(&content));
            if !state.without_etag {
                head += &format!("ETag: {etag}\r\n");
            }
            let is_current = state.ignores_if_range || headers.get("if-range").is_none_or(|tag| *tag == etag);
            let range = headers.get("range").filter(|_| is_current && !state.ignores_range);
            body = content;
            match range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<usize>().ok()) {
                None => 200,
                Some(start) if start >= body.len() => 416,
                Some(start) => {
                    head += &format!("Content-Range: bytes {start}-{}/{}\r\n", body.len() - 1, body.len());
                    body.drain(..start);
                    206
                }
            }
        }
    };
    drop(state);
    write!(stream, "HTTP/1.1 {status} Answer\r\nConnection: close\r\nContent-Length: {}\r\n{head}\r\n", body.len())
        .ok()?;
    match fault {
        _ if first.starts_with("HEAD") => Some(()),
        Some(Fault::Cut(sent)) => stream.write_all(&body[..sent]).ok(),
        Some(Fault::Stall(sent)) => stream.write_all(&body[..sent]).and_then(|()| stream.read(&mut [0])).ok().map(drop),
        _ => stream.write_all(&body).ok(),
    }
}
