//! Runs a test's body in a process of its own for each vendor, and calls that vendor's library.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use libloading::Library;

pub const MIB: usize = 1 << 20;
pub const NOT_READY: i32 = 600;
pub const VENDORS: [&str; 2] = ["cuda", "rocm"];

/// The status of a call, by its CUDA name or its HIP name. Every argument goes as a word.
macro_rules! status {
    ($driver:expr, $($name:ident)|+ ($($argument:expr),*)) => {
        $driver.call(&[$(stringify!($name)),+], &[$($argument as usize),*])
    };
}

/// A call that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!(status!($($call)*), 0, "{}", stringify!($($call)*)) };
}

/// The word that a call writes through its first argument, which is left out.
macro_rules! made {
    ($driver:expr, $($name:ident)|+ ($($argument:expr),*)) => {{
        let mut made = 0usize;
        ok!($driver, $($name)|+ (&raw mut made $(, $argument)*));
        made
    }};
}

#[derive(Clone, Copy)]
pub struct Driver {
    pub library: &'static Library,
    pub is_cuda: bool,
}

impl Driver {
    pub fn call(self, names: &[&str], arguments: &[usize]) -> i32 {
        type W = usize;
        let name = if self.is_cuda { names[0] } else { names[names.len() - 1] };
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
        // SAFETY: the tests pass what each function takes, and C ignores further arguments.
        unsafe {
            let function =
                self.library.get::<unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> i32>(
                    name.as_bytes(),
                );
            function.unwrap()(a, b, c, d, e, f, g, h, i, j, k)
        }
    }

    pub fn has(self, name: &str) -> bool {
        // SAFETY: the symbol is not used.
        unsafe { self.library.get::<*const ()>(name.as_bytes()) }.is_ok()
    }

    /// Starts the driver and makes a device current.
    pub fn on(self, device: usize) -> Self {
        ok!(self, cuInit | hipInit(0));
        let current =
            if self.is_cuda { made!(self, cuDevicePrimaryCtxRetain(device)) } else { device };
        ok!(self, cuCtxSetCurrent | hipSetDevice(current));
        self
    }

    pub fn alloc(self, len: usize) -> usize {
        made!(self, cuMemAlloc_v2 | hipMalloc(len))
    }

    pub fn pinned(self, len: usize) -> usize {
        made!(self, cuMemHostAlloc | hipHostMalloc(len, 0))
    }

    pub fn stream(self) -> usize {
        made!(self, cuStreamCreate | hipStreamCreateWithFlags(1))
    }

    pub fn recorded(self, stream: usize) -> usize {
        let event = made!(self, cuEventCreate | hipEventCreateWithFlags(2));
        ok!(self, cuEventRecord | hipEventRecord(event, stream));
        event
    }

    pub fn query(self, event: usize) -> i32 {
        status!(self, cuEventQuery | hipEventQuery(event))
    }

    pub fn wait(self, stream: usize) {
        ok!(self, cuStreamSynchronize | hipStreamSynchronize(stream));
    }

    pub fn queue_fill(self, to: usize, value: u8, len: usize, stream: usize) {
        ok!(self, cuMemsetD8Async | hipMemsetAsync(to, value, len, stream));
    }

    pub fn fill(self, to: usize, value: u8, len: usize) {
        self.queue_fill(to, value, len, 0);
        self.wait(0);
    }

    pub fn read(self, from: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        ok!(self, cuMemcpyDtoH_v2 | hipMemcpyDtoH(bytes.as_mut_ptr(), from, len));
        bytes
    }

    pub fn in_use(self) -> usize {
        let mut total = 0usize;
        let free = made!(self, cuMemGetInfo_v2 | hipMemGetInfo(&raw mut total));
        total - free
    }

    /// The code object of a source, as the simulated hiprtc compiles it for a target.
    pub fn compile(self, target: &str) -> Vec<u8> {
        let source = c"extern \"C\" __global__ void hmem_copy_blocks(const void *) {}";
        let program = made!(self, hiprtcCreateProgram(source.as_ptr()));
        let (option, mut len) = (format!("--offload-arch={target}\0"), 0usize);
        ok!(self, hiprtcCompileProgram(program, 1, [option.as_ptr()].as_ptr()));
        ok!(self, hiprtcGetCodeSize(program, &raw mut len));
        let mut code = vec![0u8; len];
        ok!(self, hiprtcGetCode(program, code.as_mut_ptr()));
        code
    }

    /// Queues the copy kernel with a table of `to`, `from` and `len`.
    pub fn launch(self, blocks: &[[usize; 3]], stream: usize) {
        let ptx = b".version 7.0 .target sm_70 .entry hmem_copy_blocks()\0";
        let code = if self.is_cuda { ptx.to_vec() } else { self.compile("gfx90a") };
        let module = made!(self, cuModuleLoadData | hipModuleLoadData(code.as_ptr()));
        let name = c"hmem_copy_blocks".as_ptr();
        let kernel = made!(self, cuModuleGetFunction | hipModuleGetFunction(module, name));
        let table = self.pinned(size_of_val(blocks));
        let (arguments, count) = ([&raw const table], blocks.len());
        let list = arguments.as_ptr();
        ok!(
            self,
            cuLaunchKernel | hipModuleLaunchKernel(kernel, count, 1, 1, 64, 1, 1, 0, stream, list)
        );
        // Only now, as the kernel reads its table when it runs.
        // SAFETY: the table has room.
        unsafe { (table as *mut [usize; 3]).copy_from(blocks.as_ptr(), count) };
    }
}

pub fn peek(address: usize) -> u8 {
    // SAFETY: it is host memory, or the test wants the fault.
    unsafe { (address as *const u8).read_volatile() }
}

pub fn poke(address: usize, value: u8) {
    // SAFETY: it is pinned memory that the test allocated.
    unsafe { (address as *mut u8).write_volatile(value) }
}

/// This test again, in a new process.
pub fn this_test() -> Command {
    let name = std::env::var("TEST_NAME");
    let name = name.unwrap_or_else(|_| std::thread::current().name().unwrap().to_owned());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &name, "--nocapture"]).env("TEST_NAME", name);
    command
}

/// In the test's first process, runs one more for each vendor. In those, runs `body`.
fn run(vendors: &[&str], settings: &[(&str, &str)], body: impl Fn(Driver)) -> Vec<Output> {
    if let Ok(vendor) = std::env::var("TEST_VENDOR") {
        let no_core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the library is a simulator. The alarm ends a test that hangs.
        let library = unsafe {
            libc::alarm(30);
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            Library::new(hmem_simulators::library(&vendor)).unwrap()
        };
        body(Driver { library: Box::leak(Box::new(library)), is_cuda: vendor == "cuda" });
        println!("the body ran to its end");
        std::process::exit(0);
    }
    let outputs = vendors.iter().map(|vendor| {
        let mut command = this_test();
        for list in ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
            command.env_remove(list);
        }
        command.envs(hmem_simulators::environment_of(&[vendor])).envs(settings.iter().copied());
        command.env("TEST_VENDOR", vendor).output().unwrap()
    });
    outputs.collect()
}

pub fn passes_on(vendors: &[&str], settings: &[(&str, &str)], body: impl Fn(Driver)) {
    for (output, vendor) in run(vendors, settings, body).iter().zip(vendors) {
        let has_run = String::from_utf8_lossy(&output.stdout).contains("the body ran to its end");
        assert!(output.status.success() && has_run, "{vendor} with {settings:?}: {output:?}");
    }
}

pub fn passes(body: impl Fn(Driver)) {
    passes_on(&VENDORS, &[], body);
}

pub fn dies(signal: i32, message: &str, body: impl Fn(Driver)) {
    for output in run(&VENDORS, &[], body) {
        let has_said = String::from_utf8_lossy(&output.stderr).contains(message);
        assert!(output.status.signal() == Some(signal) && has_said, "{output:?}");
    }
}

pub fn is_caught(message: &str, body: impl Fn(Driver)) {
    dies(libc::SIGABRT, message, body);
}
