//! Blocking network calls with a timeout or a way out, shared by SSH, serial servers and HTTP power switches.

use boardrig_core::{Cancel, Context, Error, Result};
use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Connects to the first of a name's addresses that answers.
pub fn dial(to: impl ToSocketAddrs, timeout: Duration) -> io::Result<TcpStream> {
    let none = Err(io::Error::other("the name has no address"));
    to.to_socket_addrs()?
        .fold(none, |stream, address| stream.or_else(|_| TcpStream::connect_timeout(&address, timeout)))
}

/// Runs blocking work, which has timeouts of its own, on a thread that Ctrl-C can abandon.
pub fn interruptible<T: Send + 'static>(
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(done.send(work()))).context(|| "cannot start a thread")?;
    loop {
        match result.recv_timeout(Cancel::POLL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => cancel.check()?,
            Err(RecvTimeoutError::Disconnected) => return Err(Error::failed("a thread panicked")),
        }
    }
}
