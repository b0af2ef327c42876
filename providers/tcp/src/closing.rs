//! Sockets of closed links, kept until their last frames have reached the other host.
//!
//! Closing a socket with unread bytes, or one that more bytes then reach, resets the connection
//! and discards all that it had yet to deliver.

use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::time::{Duration, Instant};

use crate::framing::Backlog;
use crate::poller::{Interest, Token, Watched};
use crate::socket::{self, received};

/// How long the other side has to take the last frames.
const GRACE: Duration = Duration::from_secs(10);

pub struct Closing {
    socket: Watched,
    backlog: Backlog,
    pub deadline: Instant,
}

impl Closing {
    pub fn new(socket: Watched, backlog: Backlog) -> Self {
        // This makes room for the backlog in the kernel, which delivers it even after we have gone.
        socket::tune(&socket, libc::TCP_NOTSENT_LOWAT, i32::MAX);
        Self { socket, backlog, deadline: Instant::now() + GRACE }
    }

    /// Does what can be done now. True once there is no reason to keep the socket.
    pub fn advance(&mut self, token: Token) -> bool {
        const READS_PER_TURN: usize = 64;
        if self.backlog.flush(&self.socket).is_err() {
            return true;
        }
        let delivered = self.backlog.is_empty() && socket::unacknowledged(&self.socket) == 0;
        if self.backlog.is_empty() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        let mut interest = Interest::IN;
        interest.set(Interest::OUT, !self.backlog.is_empty());
        let mut discarded = [MaybeUninit::uninit(); 16 << 10];
        for _ in 0..READS_PER_TURN {
            match received(self.socket.recv(&mut discarded)) {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) if self.backlog.is_empty() => return true,
                // A peer that has stopped writing may still be reading.
                Err(_) => {
                    interest = Interest::OUT;
                    break;
                }
            }
        }
        self.socket.rewatch(token, interest);
        delivered || Instant::now() >= self.deadline
    }
}
