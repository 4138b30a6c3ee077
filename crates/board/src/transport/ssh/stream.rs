//! The byte stream to an SSH server: a TCP connection, a tunnel through a jump host, or a ProxyCommand's pipes.

use super::{Hop, Jump};
use boardrig_core::{Context, Result, TaskContext};
use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The byte stream to a server, and whatever has to live for it to work.
pub struct Stream {
    pub socket: OwnedFd,
    _jump: Jump,
    proxy: Option<Child>,
}

impl Stream {
    /// Opens the stream to `hop`. A jump host wins over a ProxyCommand.
    pub fn open(hop: &Hop, jump: &Jump, ctx: &TaskContext) -> Result<Stream> {
        let socket = match (jump, &hop.proxy) {
            (Some(jump), _) => jump.tunnel(&hop.host, hop.port, ctx)?.into(),
            (None, Some(line)) => return proxy(line, ctx).context(|| format!("cannot run the ProxyCommand `{line}`")),
            (None, None) => dial(hop).context(|| hop.address())?.into(),
        };
        Ok(Stream { socket, _jump: jump.clone(), proxy: None })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Without this, libssh2 would wait for the peer while it frees its session.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        if let Some(proxy) = &mut self.proxy {
            boardrig_core::process::kill_tree(rustix::process::Pid::from_child(proxy));
            let _ = proxy.wait();
        }
    }
}

fn dial(hop: &Hop) -> io::Result<TcpStream> {
    let stream = crate::net::dial((hop.host.as_str(), hop.port), CONNECT_TIMEOUT)?;
    stream.set_nodelay(true)?;
    // Little unsent data in the kernel, or on a slow link heartbeats would queue behind an upload.
    let unsent: libc::c_int = 128 << 10;
    let value = (&raw const unsent).cast();
    let size = size_of_val(&unsent) as libc::socklen_t;
    // SAFETY: the descriptor is open, and the option's value is the integer that the pointer and the size describe.
    unsafe { libc::setsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, size) };
    Ok(stream)
}

/// Starts a ProxyCommand, with its stderr going to the task's log.
fn proxy(line: &str, ctx: &TaskContext) -> io::Result<Stream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("exec {line}")]).stderr(Stdio::piped()).process_group(0);
    let mut child = command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?;
    let stderr = BufReader::new(child.stderr.take().expect("it is piped"));
    let log = ctx.log.clone();
    std::thread::spawn(move || {
        for line in stderr.lines().map_while(Result::ok) {
            log.line(line);
        }
    });
    Ok(Stream { socket: ours.into(), _jump: None, proxy: Some(child) })
}
