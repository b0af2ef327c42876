//! Checks a file before the loader sees it. The loader maps a truncated library and dies of
//! SIGBUS, and calls one for another processor "not found".

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Why a file cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("it does not exist")]
    Missing,
    #[error("it is not a file; name the library itself")]
    NotAFile,
    #[error("it is not a shared library")]
    NotElf,
    #[error("it was built for another architecture than {}", std::env::consts::ARCH)]
    OtherArchitecture,
    #[error("it is truncated; install it again")]
    Truncated,
    #[error("{0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for Flaw {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Unreadable(error),
        }
    }
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    class_and_byte_order: [u8; 2],
    _identity: [u8; 12],
    machine: u16,
    _version_and_entry: [u8; 12],
    segments_at: u64,
    _sections: [u8; 16],
    segment_count: u16,
    _rest: [u8; 6],
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Segment {
    _kind_and_flags: [u32; 2],
    offset: u64,
    _addresses: [u64; 2],
    file_len: u64,
    _rest: [u64; 2],
}

const CLASS_AND_BYTE_ORDER: [u8; 2] = [
    libc::ELFCLASS64,
    if cfg!(target_endian = "little") { libc::ELFDATA2LSB } else { libc::ELFDATA2MSB },
];

fn is_this_machine(machine: u16) -> bool {
    match std::env::consts::ARCH {
        "x86_64" => machine == libc::EM_X86_64,
        "aarch64" => machine == libc::EM_AARCH64,
        "powerpc64" => machine == libc::EM_PPC64,
        _ => true,
    }
}

pub(super) fn check(path: &Path) -> Result<(), Flaw> {
    // A directory on the path that this user cannot enter holds nothing for them.
    let metadata = path.metadata().map_err(|_| Flaw::Missing)?;
    if !metadata.is_file() {
        return Err(Flaw::NotAFile);
    }
    let file = File::open(path)?;
    let mut header = Header::new_zeroed();
    file.read_exact_at(&mut header.magic, 0)?;
    if header.magic != *b"\x7fELF" {
        return Err(Flaw::NotElf);
    }
    file.read_exact_at(header.as_mut_bytes(), 0)?;
    if header.class_and_byte_order != CLASS_AND_BYTE_ORDER || !is_this_machine(header.machine) {
        return Err(Flaw::OtherArchitecture);
    }
    let mut segments: Vec<_> = (0..header.segment_count).map(|_| Segment::new_zeroed()).collect();
    file.read_exact_at(segments.as_mut_bytes(), header.segments_at)?;
    let is_whole = |segment: &Segment| {
        segment.file_len == 0 || segment.offset.saturating_add(segment.file_len) <= metadata.len()
    };
    if segments.iter().all(is_whole) { Ok(()) } else { Err(Flaw::Truncated) }
}
