//! The one descriptor that stands for all of an instance's.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use hmem_provider_api::{Link, Result};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::cannot;

const RETRY_AFTER: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// What has turned readable.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Listener,
    Retry,
    Alarm,
    Socket(Link),
    Process(Link),
}

impl Source {
    fn encode(self) -> u64 {
        match self {
            Self::Listener => 0,
            Self::Retry => 1,
            Self::Alarm => 2,
            Self::Socket(link) => u64::from(link) << 32 | 3,
            Self::Process(link) => u64::from(link) << 32 | 4,
        }
    }

    fn decode(data: u64) -> Self {
        match (data as u32, (data >> 32) as Link) {
            (0, _) => Self::Listener,
            (1, _) => Self::Retry,
            (2, _) => Self::Alarm,
            (3, link) => Self::Socket(link),
            (_, link) => Self::Process(link),
        }
    }
}

/// Lets any thread of this process make the descriptor readable.
#[derive(Clone)]
pub(crate) struct Alarm(Arc<OwnedFd>);

impl Alarm {
    pub fn raise(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

pub(crate) struct Watcher {
    pub alarm: Alarm,
    epoll: OwnedFd,
    timer: OwnedFd,
}

impl Watcher {
    pub fn new() -> Result<Self> {
        let failed = cannot("create a descriptor to sleep on");
        let alarm = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let timer_flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, timer_flags);
        let watcher = Self {
            alarm: Alarm(Arc::new(alarm.map_err(&failed)?)),
            epoll: epoll::create(CreateFlags::CLOEXEC).map_err(&failed)?,
            timer: timer.map_err(&failed)?,
        };
        watcher.watch(&watcher.alarm.0, Source::Alarm)?;
        watcher.watch(&watcher.timer, Source::Retry)?;
        Ok(watcher)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Does nothing if `file` is watched already.
    pub fn watch(&self, file: &OwnedFd, source: Source) -> Result<()> {
        match epoll::add(&self.epoll, file, EventData::new_u64(source.encode()), EventFlags::IN) {
            Ok(()) | Err(rustix::io::Errno::EXIST) => Ok(()),
            Err(errno) => Err(cannot("watch a descriptor")(errno)),
        }
    }

    /// Closing `file` is not enough: a copy or a forked child may keep it open.
    pub fn forget(&self, file: &OwnedFd) {
        let _ = epoll::delete(&self.epoll, file);
    }

    /// Makes `Source::Retry` ready in a moment.
    pub fn retry_soon(&self) {
        let once = Itimerspec { it_interval: Timespec::default(), it_value: RETRY_AFTER };
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    pub fn any_ready(&self) -> bool {
        let mut epoll = [PollFd::new(&self.epoll, PollFlags::IN)];
        rustix::event::poll(&mut epoll, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Some of the sources that are ready. The alarm and the timer are reset.
    pub fn ready(&self) -> Vec<Source> {
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        else {
            return Vec::new();
        };
        let sources = events.iter().map(|event| Source::decode(event.data.u64()));
        let reset = |source: &Source| {
            let _ = match source {
                Source::Alarm => rustix::io::read(&self.alarm.0, &mut [0; 8]),
                Source::Retry => rustix::io::read(&self.timer, &mut [0; 8]),
                _ => Ok(0),
            };
        };
        sources.inspect(reset).collect()
    }
}
