//! Transfers so small that one record on the link's own socket beats waking a worker.

use hmem_provider_api::Result;
use zerocopy::{FromBytes, IntoBytes};

use super::{Common, Connection};
use crate::bulk::Job;
use crate::framing::MAX_BODY;
use crate::socket::Scatter;
use crate::wire::{Header, Range, Refusal, record, violation};

/// The most requests that await a reply, which bounds what a peer must hold for us.
pub const WINDOW: usize = 16;
const MAX_PAYLOAD: usize = 64 << 10;
const MAX_RANGES: usize = 256;
const _: () =
    assert!(size_of::<Header>() + MAX_RANGES * size_of::<Range>() + MAX_PAYLOAD <= MAX_BODY);

pub fn fits(job: &Job) -> bool {
    job.len <= MAX_PAYLOAD as u64 && job.spans.len() <= MAX_RANGES
}

/// # Safety
/// The parts lie in registered memory.
unsafe fn place(payload: &[u8], parts: impl Iterator<Item = (*const u8, usize)>) -> Result<()> {
    let mut target = Scatter::default();
    parts.for_each(|(start, len)| target.push(start, len));
    // SAFETY: registered memory is live, and never yields a reference.
    let fitted = unsafe { target.fill_from(payload) };
    fitted.then_some(()).ok_or_else(|| violation("a payload of the wrong length"))
}

impl Connection {
    pub(super) fn start_small(&mut self, common: &mut Common, job: Job) {
        self.small.push_back(job);
        if self.small.len() <= WINDOW {
            self.request(common, self.small.len() - 1);
        }
    }

    fn request(&mut self, common: &mut Common, index: usize) {
        let jobs = std::mem::take(&mut self.small);
        if let Some(job) = jobs.get(index) {
            let head = job.request(&job.spans);
            let payload = job.parts(if job.is_write() { &job.spans } else { &[] });
            let parts = std::iter::once((head.as_ptr(), head.len())).chain(payload);
            // SAFETY: the job has a share of its memory, and fits a record.
            unsafe { self.write(common, record::TRANSFER, parts) };
        }
        self.small = jobs;
    }

    pub(super) fn on_small(&mut self, common: &mut Common, body: &[u8]) -> Result<()> {
        match Header::read_from_prefix(body) {
            Ok((reply, payload)) if reply.verb == Header::REPLY => {
                let job =
                    self.small.pop_front().ok_or_else(|| violation("a reply to no request"))?;
                if reply.refusal != 0 {
                    job.fail(Refusal::error(reply.refusal));
                } else {
                    if !job.is_write() {
                        // SAFETY: the job has a share of its memory.
                        unsafe { place(payload, job.parts(&job.spans))? };
                    }
                    job.confirm(job.len);
                }
                self.request(common, WINDOW - 1);
                Ok(())
            }
            Ok((request, rest)) if matches!(request.verb, Header::READ | Header::WRITE) => {
                self.serve(common, &request, rest)
            }
            _ => Err(violation("a malformed request")),
        }
    }

    fn serve(&mut self, common: &mut Common, request: &Header, rest: &[u8]) -> Result<()> {
        let (ranges, payload) =
            <[Range]>::ref_from_prefix_with_elems(rest, request.ranges.get().into())
                .map_err(|_| violation("a request without its ranges"))?;
        request.payload_len(ranges, MAX_PAYLOAD)?;
        let grant =
            if self.admitted { common.regions.grant(request) } else { Err(Refusal::NotAdmitted) };
        let reply = Header::reply(grant.as_ref().err().copied());
        match grant {
            Ok(region) if request.verb == Header::READ => {
                let head = std::iter::once((reply.as_bytes().as_ptr(), size_of::<Header>()));
                // SAFETY: the ranges lie within the region, and add up to a small payload.
                unsafe { self.write(common, record::TRANSFER, head.chain(region.parts(ranges))) };
                return Ok(());
            }
            // SAFETY: the ranges lie within the region.
            Ok(region) => unsafe { place(payload, region.parts(ranges))? },
            Err(_) => {}
        }
        self.write_bytes(common, record::TRANSFER, reply.as_bytes());
        Ok(())
    }
}
