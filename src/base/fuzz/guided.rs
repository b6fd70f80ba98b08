//! Hands a parser to libFuzzer. Only `tests/fuzz` builds this.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::fs;

type Target = Box<dyn Fn(&[u8]) -> String>;

thread_local! {
    static TARGET: RefCell<Option<Target>> = const { RefCell::new(None) };
}

#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        try_input: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// A panic cannot unwind from here, so it aborts, and libFuzzer then saves the input.
#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
extern "C" fn try_input(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer passes a buffer of that size, which is never null and outlasts this call.
    let input = unsafe { std::slice::from_raw_parts(data, size) };
    TARGET.with_borrow(|target| target.as_ref().map(|target| target(input)));
    0
}

/// libFuzzer ends the process.
#[expect(unsafe_code, reason = "libFuzzer is a C++ library")]
pub fn run(samples: &[&str], words: &[&str], target: Target) {
    let directory = std::env::var("MC_FUZZ_DIR").unwrap();
    let seconds = std::env::var("MC_FUZZ_SECONDS").unwrap_or("600".into());
    fs::create_dir_all(format!("{directory}/corpus")).unwrap();
    for (number, sample) in samples.iter().enumerate() {
        fs::write(format!("{directory}/corpus/sample-{number}"), sample).unwrap();
    }
    let escape = |word: &&str| String::from_iter(word.bytes().map(|it| format!("\\x{it:02x}")));
    let lines = words.iter().map(|word| format!("\"{}\"\n", escape(word)));
    fs::write(format!("{directory}/words"), String::from_iter(lines)).unwrap();

    let arguments = [
        "fuzz".into(),
        "-rss_limit_mb=1024".into(),
        "-timeout=10".into(),
        format!("-max_len={}", super::MAX_INPUT),
        format!("-max_total_time={seconds}"),
        format!("-dict={directory}/words"),
        format!("-artifact_prefix={directory}/"),
        format!("{directory}/corpus"),
    ];
    let arguments = arguments.map(|it: String| CString::new(it).unwrap());
    let pointers = Vec::from_iter(arguments.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]));
    TARGET.set(Some(target));
    // SAFETY: The arguments are as `main` gets them, and outlast the call.
    unsafe {
        LLVMFuzzerRunDriver(&mut (arguments.len() as c_int), &mut pointers.as_ptr(), try_input)
    };
}
