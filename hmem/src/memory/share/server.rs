//! The exporter's threads: one that accepts, and one for each importing process.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;
use rustix::net::SocketFlags;

use super::channel::{self, Channel, Note, PARTS_PER_NOTE};
use super::export::{self, Offer};
use super::{tidy, withdrawn};
use crate::memory::{Site, device};
use crate::process::{PerProcess, ProcessId};
use crate::{Error, Result};

/// Makes sure that other processes can reach this one's exports.
pub(crate) fn serve() -> Result<()> {
    static STARTED: PerProcess<Mutex<bool>> = PerProcess::new(Mutex::default);
    let mut started = STARTED.get().lock();
    if !*started {
        let start = || {
            let listener = channel::socket(SocketFlags::empty())?;
            rustix::net::bind(&listener, &channel::address(ProcessId::current())?)?;
            rustix::net::listen(&listener, 4096)?;
            spawn(move || accept(&listener))
        };
        start().map_err(|cause| Error::system("offer memory to other processes", cause))?;
        *started = true;
    }
    Ok(())
}

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    thread::Builder::new().name("hmem-export".into()).spawn(work).map(drop)
}

fn accept(listener: &OwnedFd) {
    loop {
        match rustix::net::accept_with(listener, SocketFlags::CLOEXEC) {
            // An importer that we cannot serve sees its socket close, and may try again.
            Ok(socket) => drop(Channel::new(socket).map(|it| spawn(move || attend(&it)))),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn attend(channel: &Arc<Channel>) {
    let mut leases = HashMap::new();
    let end = |lease, (export, offer): (u64, Arc<Offer>)| {
        export::end_lease(export, channel, lease);
        if let Some(last) = Arc::into_inner(offer) {
            tidy(move || drop(last));
        }
    };
    while let Some((note, _)) = channel.receive() {
        match note {
            Note::Open { lease, export } => {
                let offer = export::lease(export, Some((channel.clone(), lease)));
                let sent = offer.ok_or_else(withdrawn).and_then(|offer| {
                    leases.insert(lease, (export, offer.clone()));
                    send_offer(channel, lease, &offer)
                });
                if let Err(error) = sent {
                    let (kind, message) = (error.kind(), error.to_string());
                    let _ = channel.send(&Note::Refused { lease, kind, message }, None);
                }
            }
            Note::Release { lease } => leases.remove(&lease).map_or((), |held| end(lease, held)),
            _ => break,
        }
    }
    leases.into_iter().for_each(|(lease, held)| end(lease, held));
}

fn send_offer(channel: &Channel, lease: u64, offer: &Offer) -> Result<()> {
    if offer.groups.is_empty() {
        return Err(Error::unsupported("that memory cannot be mapped by another process"));
    }
    let device = device::open(offer.device)?;
    let (kind, pinned) = (device.kind(), matches!(offer.layout.site, Site::Pinned(_)));
    let (groups, parts) = (offer.groups.len(), offer.parts.len());
    channel.send(&Note::Opening { lease, kind, pinned, groups, parts }, None)?;
    for group in &offer.groups {
        let len = group.iter().map(|segment| segment.len).sum();
        channel.send(&Note::Group { len, segments: group.len() }, None)?;
        for &segment in group {
            // SAFETY: the segment came from this device, and the offer keeps it alive.
            let handle = unsafe { device.driver.export(segment) }?;
            let note = Note::Segment { len: handle.len, bytes: handle.bytes };
            channel.send(&note, handle.descriptor.as_ref())?;
        }
    }
    let mut batches = offer.parts.chunks(PARTS_PER_NOTE);
    batches.try_for_each(|parts| channel.send(&Note::Parts(parts.to_vec()), None))
}
