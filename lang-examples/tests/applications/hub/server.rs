//! A hub on 127.0.0.1 with one model. As the real one does, it keeps the weights on a second server.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

pub const MODEL: &str = "owner/model";
pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct State {
    /// The files of each commit, oldest first.
    pub commits: Vec<Files>,
    /// The token without which the hub refuses.
    pub token: Option<String>,
    /// Whether the store hangs up halfway through a file, and if so, whether it had announced the length.
    pub breaks_off: Option<bool>,
    /// Whether a missing file gets a bare 404, as from a mirror.
    pub is_mirror: bool,
    /// The first line of each request.
    pub requests: Vec<String>,
    pub store_saw_token: bool,
    store: String,
}

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct Request {
    path: String,
    token: Option<String>,
}

struct Response {
    status: u16,
    headers: Vec<String>,
    body: Vec<u8>,
}

pub fn commit_name(number: usize) -> String {
    format!("{number:040x}")
}

pub fn etag(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    format!("{:040x}", hasher.finish())
}

impl Hub {
    pub fn new(files: Files) -> Self {
        let state = Arc::new(Mutex::new(State { commits: vec![files], ..State::default() }));
        state.lock().unwrap().store = serve(&state, State::answer_as_store);
        Self { url: serve(&state, State::answer_as_hub), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn answer_as_hub(&mut self, request: &Request) -> Response {
        if self.token.is_some() && request.token != self.token {
            return Response::empty(401, vec![]);
        }
        let Some((_, rest)) = request.path.split_once(&format!("/{MODEL}/resolve/")) else {
            return match request.path.strip_prefix("/old/name/") {
                Some(rest) => Response::empty(307, vec![format!("location: /{MODEL}/{rest}")]),
                None => Response::empty(404, vec!["x-error-code: RepoNotFound".into()]),
            };
        };
        let (revision, file) = rest.split_once('/').unwrap();
        let number = usize::from_str_radix(revision, 16).unwrap_or(self.commits.len() - 1);
        let commit = format!("x-repo-commit: {}", commit_name(number));
        let file = percent_encoding::percent_decode_str(file).decode_utf8().unwrap();
        match self.commits[number].get(&*file) {
            None if self.is_mirror => Response::empty(404, vec![]),
            None => Response::empty(404, vec![commit, "x-error-code: EntryNotFound".into()]),
            Some(bytes) if file.ends_with(".safetensors") => {
                let (etag, size) = (etag(bytes), bytes.len());
                let location = format!("location: {}/{etag}", self.store);
                let linked = [format!("x-linked-etag: \"{etag}\""), format!("x-linked-size: {size}")];
                Response::empty(302, [[commit, location], linked].concat())
            }
            Some(bytes) => Response::whole(bytes, vec![commit, format!("etag: W/\"{}\"", etag(bytes))]),
        }
    }

    fn answer_as_store(&mut self, request: &Request) -> Response {
        self.store_saw_token |= request.token.is_some();
        let mut files = self.commits.iter().flat_map(Files::values);
        let mut response =
            Response::whole(files.find(|it| request.path.ends_with(&etag(it))).unwrap(), vec![]);
        if let Some(announces_length) = self.breaks_off {
            response.body.truncate(response.body.len() / 2);
            response.headers.retain(|_| announces_length);
        }
        response
    }
}

impl Response {
    fn empty(status: u16, headers: Vec<String>) -> Self {
        Self { status, ..Self::whole(&[], headers) }
    }

    fn whole(body: &[u8], mut headers: Vec<String>) -> Self {
        headers.push(format!("content-length: {}", body.len()));
        Self { status: 200, headers, body: body.into() }
    }
}

/// Answers on a new port until the tests end, and gives its URL.
fn serve(state: &Arc<Mutex<State>>, answer: fn(&mut State, &Request) -> Response) -> String {
    let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            converse(&stream.unwrap(), &mut state.lock().unwrap(), answer);
        }
    });
    url
}

fn converse(mut stream: &TcpStream, state: &mut State, answer: fn(&mut State, &Request) -> Response) {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    state.requests.push(lines[0].clone());
    if lines[0].starts_with("CONNECT ") {
        // As a proxy, it serves the other end of the tunnel itself.
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        return converse(stream, state, answer);
    }
    let token = lines.iter().find_map(|line| line.strip_prefix("authorization: Bearer ")).map(String::from);
    let response = answer(state, &Request { path: lines[0].split(' ').nth(1).unwrap().into(), token });
    let headers = String::from_iter(response.headers.iter().map(|header| format!("{header}\r\n")));
    let head = format!("HTTP/1.1 {} -\r\nconnection: close\r\n{headers}\r\n", response.status);
    let body = if lines[0].starts_with("HEAD ") { &[][..] } else { &response.body };
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
}
