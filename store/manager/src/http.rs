//! `GET /metrics` and `GET /ready`: one request on each connection.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use skelf_wire::stream::{Next, OUTPUT_PAUSE_BYTES, Progress};

use crate::Manager;
use crate::metrics::Scrape;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;

/// One connection to the metrics port.
#[derive(Default)]
pub struct Http {
    /// The scrape being sent, and whether it goes in chunks.
    sending: Option<(Box<Scrape>, bool)>,
}

#[derive(Debug, PartialEq)]
enum Route {
    Metrics { chunked: bool },
    Ready,
    Refused(&'static str),
}

/// The route and whether a body is wanted, once the whole head has arrived.
fn route(input: &[u8]) -> Option<(Route, bool)> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let route = match request.parse(&input[..input.len().min(MAX_REQUEST_BYTES)]) {
        Ok(httparse::Status::Partial) if input.len() < MAX_REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            Route::Refused("431 Request Header Fields Too Large")
        }
        Err(_) => Route::Refused("400 Bad Request"),
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => {
            Route::Refused("405 Method Not Allowed")
        }
        Ok(_) => match request.path?.split('?').next() {
            Some("/metrics") => Route::Metrics { chunked: request.version == Some(1) },
            Some("/ready") => Route::Ready,
            _ => Route::Refused("404 Not Found"),
        },
    };
    Some((route, request.method != Some("HEAD")))
}

impl Http {
    /// Takes a turn, as [`skelf_wire::stream`] describes.
    pub fn advance(&mut self, manager: &Manager, input: &[u8], output: &mut Vec<u8>) -> Progress {
        let next = match self.sending {
            Some(_) => self.send_more(output),
            None => match route(input) {
                Some((route, with_body)) => self.answer(manager, route, with_body, output),
                None => return Progress { consumed: 0, next: Next::Input },
            },
        };
        Progress { consumed: input.len(), next }
    }

    fn answer(
        &mut self,
        manager: &Manager,
        route: Route,
        with_body: bool,
        output: &mut Vec<u8>,
    ) -> Next {
        let mut head = |status: &str, format: &str, more: &str| {
            let kind = format!("Content-Type: text/plain; {format}charset=utf-8");
            output.extend(
                format!("HTTP/1.1 {status}\r\n{kind}\r\nConnection: close\r\n{more}\r\n").bytes(),
            );
        };
        let (status, body) = match route {
            Route::Metrics { chunked } => {
                head(
                    "200 OK",
                    "version=0.0.4; ",
                    if chunked { "Transfer-Encoding: chunked\r\n" } else { "" },
                );
                if with_body {
                    let tenants =
                        manager.catalog.tenants.values().map(|entry| entry.tenant.stats());
                    self.sending =
                        Some((Box::new(Scrape::new(manager.store().stats(), tenants)), chunked));
                }
                return self.send_more(output);
            }
            Route::Ready if manager.is_ready() => ("200 OK", "ready\n"),
            Route::Ready => ("503 Service Unavailable", "shutting down\n"),
            Route::Refused(status) => (status, "Try GET /metrics or GET /ready.\n"),
        };
        head(status, "", &format!("Allow: GET, HEAD\r\nContent-Length: {}\r\n", body.len()));
        output.extend(body.bytes().filter(|_| with_body));
        Next::Close
    }

    fn send_more(&mut self, output: &mut Vec<u8>) -> Next {
        let Some((scrape, chunked)) = &mut self.sending else { return Next::Close };
        let mut text = String::new();
        while text.len() < OUTPUT_PAUSE_BYTES && scrape.write_more(&mut text) {}
        match chunked {
            // An empty chunk is the end.
            true => output.extend(format!("{:x}\r\n{text}\r\n", text.len()).bytes()),
            false => output.extend(text.bytes()),
        }
        if text.is_empty() { Next::Close } else { Next::More }
    }
}

/// The entry that the fuzz target and the property test share. Input is never awaited without bound.
pub fn fuzz(bytes: &[u8]) {
    assert!(route(bytes).is_some() || bytes.len() < MAX_REQUEST_BYTES);
}
