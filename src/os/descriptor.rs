//! Handing a file descriptor to another process of this user, over an abstract Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

fn is_own_user(stream: &UnixStream) -> io::Result<bool> {
    Ok(socket_peercred(stream)?.uid == rustix::process::geteuid())
}

/// Gives `file` to the first process that asks for `name` within `timeout`. It does not wait.
pub(crate) fn offer(file: OwnedFd, name: &str, timeout: Duration) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    set_socket_timeout(&listener, Timeout::Recv, Some(timeout))?;
    let serve = move || -> io::Result<()> {
        let stream = loop {
            let (stream, _) = listener.accept()?;
            if is_own_user(&stream)? {
                break stream;
            }
        };
        let (mut space, files) = ([MaybeUninit::uninit(); SPACE], [file.as_fd()]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    // Whoever asks learns of a failure.
    std::thread::Builder::new().spawn(serve).map(drop)
}

pub(crate) fn take(name: &str, timeout: Duration) -> io::Result<OwnedFd> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    if !is_own_user(&stream)? {
        return Err(io::Error::other("it is another user's"));
    }
    stream.set_read_timeout(Some(timeout))?;
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| io::Error::other("no descriptor came"))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_descriptor_is_handed_over_once() {
        let (name, timeout) =
            (format!("busmark-test-{}", fastrand::u64(..)), Duration::from_secs(5));
        let (mut kept, given) = UnixStream::pair().unwrap();
        offer(given.into(), &name, timeout).unwrap();
        UnixStream::from(take(&name, timeout).unwrap()).write_all(b"x").unwrap();
        assert_eq!(kept.read(&mut [0; 2]).unwrap(), 1);
        assert!(take(&name, timeout).is_err());
    }
}
