//! The channel by which two sides of a test keep in step, apart from hmem.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Route;

/// One end of a channel of JSON lines.
pub struct Link {
    socket: Mutex<BufReader<UnixStream>>,
    rank: usize,
    within_process: bool,
}

impl Link {
    pub(crate) fn new(socket: UnixStream, rank: usize, within_process: bool) -> Self {
        Self { socket: Mutex::new(BufReader::new(socket)), rank, within_process }
    }

    /// This side's number in its job.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Whether this is rank 0, which by custom holds the source.
    pub fn is_first(&self) -> bool {
        self.rank == 0
    }

    /// The routes that endpoints on the two sides can have.
    pub fn routes(&self) -> &'static [Route] {
        if self.within_process { &[Route::Local] } else { &Route::PROVIDERS }
    }

    /// The value that is meant for this side.
    pub fn pick<T>(&self, first: T, other: T) -> T {
        if self.is_first() { first } else { other }
    }

    /// Sends a value.
    #[track_caller]
    pub fn tell(&self, value: impl Serialize) {
        self.try_tell(value).expect("the other side has ended");
    }

    /// Waits for a value.
    #[track_caller]
    pub fn hear<T: DeserializeOwned>(&self) -> T {
        self.try_hear().expect("the other side has ended, or is out of step")
    }

    /// Sends a value and returns the other side's.
    #[track_caller]
    pub fn swap<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        self.tell(value);
        self.hear()
    }

    /// Whether it holds on both sides.
    #[track_caller]
    pub fn both(&self, holds: bool) -> bool {
        self.swap(holds) && holds
    }

    /// Waits until the other side meets too.
    #[track_caller]
    pub fn meet(&self) {
        self.swap(());
    }

    /// Waits until the other side meets too, or has ended.
    pub fn part(&self) {
        let _ = self.try_tell(()).and_then(|()| self.try_hear::<()>());
    }

    fn try_tell(&self, value: impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(&value)? + "\n";
        self.socket.lock().unwrap().get_mut().write_all(line.as_bytes())
    }

    fn try_hear<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut line = String::new();
        self.socket.lock().unwrap().read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
