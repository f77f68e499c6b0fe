//! Runs a parser's check on its examples, or under libFuzzer when `tests/fuzz` has built it.

/// `examples` are where fuzzing starts. An input that it has found to fail becomes one.
#[cfg(not(fuzzing))]
pub(crate) fn check(examples: &[&[u8]], check: fn(&[u8])) {
    for example in examples {
        let step = example.len() / 32 + 1;
        (0..=example.len()).rev().step_by(step).for_each(|end| check(&example[..end]));
    }
}

#[cfg(fuzzing)]
#[expect(unsafe_code, reason = "libFuzzer has only a C interface")]
pub(crate) fn check(examples: &[&[u8]], check: fn(&[u8])) {
    use std::{
        env,
        ffi::{CString, c_char, c_int},
        fs, panic, process, slice,
        sync::OnceLock,
    };

    static CHECK: OnceLock<fn(&[u8])> = OnceLock::new();
    unsafe extern "C" {
        fn LLVMFuzzerRunDriver(
            count: *mut c_int,
            arguments: *mut *mut *const c_char,
            run: extern "C" fn(*const u8, usize) -> c_int,
        ) -> c_int;
    }
    extern "C" fn run(input: *const u8, length: usize) -> c_int {
        // SAFETY: libFuzzer gives a buffer of that length, which outlives this call.
        let input = unsafe { slice::from_raw_parts(input, length) };
        panic::catch_unwind(|| CHECK.get().unwrap()(input))
            .map_or_else(|_| process::abort(), |()| 0)
    }

    CHECK.set(check).unwrap();
    for (at, example) in examples.iter().enumerate() {
        fs::write(format!("corpus/example-{at}"), example).unwrap();
    }
    let line = format!("fuzz corpus {}", env::var("FUZZ_FLAGS").unwrap());
    let words = Vec::from_iter(line.split_whitespace().map(|it| CString::new(it).unwrap()));
    let mut pointers = Vec::from_iter(words.iter().map(|it| it.as_ptr()));
    // SAFETY: these are `main`'s arguments as C has them, and they outlive the call.
    unsafe { LLVMFuzzerRunDriver(&mut (words.len() as c_int), &mut pointers.as_mut_ptr(), run) };
}

/// An input as texts, which NUL bytes part.
pub(crate) fn texts<const N: usize>(input: &[u8]) -> [String; N] {
    let mut parts = input.splitn(N, |it| *it == 0);
    [(); N].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()).into())
}
