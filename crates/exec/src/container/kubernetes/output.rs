//! A step's output, from its pod into the task's log. A broken connection is taken up where it ended.

use super::api::Api;
use super::manifest::MARK;
use boardrig_core::{Log, Result, TaskContext, wait_timeout};
use reqwest::Response;
use std::time::{Duration, Instant};

/// The part of a step's output that has been read so far.
#[derive(Default)]
pub struct Output {
    response: Option<Response>,
    /// How far the present connection has come, and how far any has.
    position: usize,
    furthest: usize,
    /// The end so far, if it may be the closing mark.
    held: Vec<u8>,
    /// Whether the node had dropped the start of a long log.
    rotated: bool,
}

impl Output {
    /// Copies for at most this long, and says whether the output came to an end.
    pub fn copy(&mut self, api: &Api, pod: &str, limit: Duration, ctx: &TaskContext) -> Result<bool> {
        if self.response.is_none() {
            self.response = api.stream(&format!("pods/{pod}/log?container=step&follow=true"), &ctx.cancel)?;
            self.position = 0;
        }
        let start = Instant::now();
        while let Some(response) = &mut self.response {
            let Some(left) = limit.checked_sub(start.elapsed()) else { return Ok(false) };
            match wait_timeout(response.chunk(), left, &ctx.cancel)? {
                None => return Ok(false),
                Some(Ok(Some(chunk))) => self.take(&chunk, &ctx.log),
                Some(_) => self.response = None,
            }
        }
        Ok(true)
    }

    /// Whether both marks have been seen, so that nothing is missing.
    pub fn is_whole(&self) -> bool {
        !self.rotated && self.held == MARK.as_bytes()
    }

    fn take(&mut self, chunk: &[u8], log: &Log) {
        let mark = MARK.as_bytes();
        self.rotated |= mark.iter().skip(self.position).zip(chunk).any(|(expected, found)| expected != found);
        let known = self.furthest.max(mark.len()).saturating_sub(self.position);
        self.position += chunk.len();
        self.furthest = self.furthest.max(self.position);
        self.held.extend(chunk.iter().skip(known));
        let last = self.held.iter().rposition(|byte| *byte == mark[0]).filter(|at| mark.starts_with(&self.held[*at..]));
        let ready = last.unwrap_or(self.held.len());
        log.write(self.held.drain(..ready).as_slice());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gets_each_byte_once_wherever_the_connection_breaks() {
        let printed = format!("{MARK}one\u{1e}\ntwo{MARK}").into_bytes();
        for (cut, size) in (0..printed.len()).flat_map(|cut| [1, 3, 100].map(|size| (cut, size))) {
            let mut output = Output::default();
            let log = Log::default();
            log.record();
            for chunk in printed[..cut].chunks(size) {
                output.take(chunk, &log);
            }
            assert!(!output.is_whole());
            output.position = 0;
            for chunk in printed.chunks(size) {
                output.take(chunk, &log);
            }
            assert!(output.is_whole() && log.recorded().unwrap() == b"one\x1e\ntwo", "{cut} {size}");
        }
        let mut late = Output::default();
        late.take(format!("the end of a long log{MARK}").as_bytes(), &Log::default());
        assert!(!late.is_whole());
    }
}
