//! Arguments from C, results for it, and memory that the caller frees.

use std::{
    ffi::{CStr, c_char, c_int},
    mem::MaybeUninit,
    time::{Duration, Instant},
};

use atmiq_client::broker::Deadline;
use atmiq_proto::format::event::{Code, Refusal, Verdict};

use super::types::AW_INFINITE;

pub(super) fn unsigned(number: c_int, what: &str) -> Verdict<usize> {
    usize::try_from(number).map_err(|_| Code::OutOfRange.because(format!("{what} is negative")))
}

pub(super) fn saturated(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

pub(super) fn deadline(milliseconds: c_int) -> Verdict<Deadline> {
    match u64::try_from(milliseconds) {
        Ok(wait) => Ok(Deadline(Some(Instant::now() + Duration::from_millis(wait)))),
        Err(_) if milliseconds == AW_INFINITE => Ok(Deadline(None)),
        Err(_) => Err(Code::OutOfRange.because("a wait is below -1")),
    }
}

pub(super) fn null() -> Refusal {
    Code::NullParam.because("a required pointer is NULL")
}

pub(super) unsafe fn text<'a>(string: *const c_char) -> Verdict<&'a str> {
    // SAFETY: the caller's contract is this function's.
    unsafe { optional_text(string) }?.ok_or_else(null)
}

pub(super) unsafe fn optional_text<'a>(string: *const c_char) -> Verdict<Option<&'a str>> {
    if string.is_null() {
        return Ok(None);
    }
    // SAFETY: not null, and terminated by the contract in `pointer`.
    let text = unsafe { CStr::from_ptr(string) }.to_str();
    text.map(Some)
        .map_err(|_| Code::InvalidName.because("a name or filter is not UTF-8"))
}

/// # Safety
/// `first` is NULL or points to `n` values that outlast the call.
pub(super) unsafe fn list<'a, T>(n: c_int, first: *const T) -> Verdict<&'a [T]> {
    match usize::try_from(n) {
        Err(_) => Err(Code::OutOfRange.because(format!("the count {n} is negative"))),
        Ok(0) => Ok(&[]),
        Ok(_) if first.is_null() => Err(Code::NullParam.because("an array is NULL")),
        // SAFETY: by this function's contract.
        Ok(n) => Ok(unsafe { std::slice::from_raw_parts(first, n) }),
    }
}

/// Where a result goes. C may pass it uninitialised.
pub(super) unsafe fn out<'a, T>(pointer: *mut T) -> Verdict<&'a mut MaybeUninit<T>> {
    // SAFETY: null or writable, by the contract in `pointer`.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(null)
}

pub(super) unsafe fn put<T>(pointer: *mut T, value: T) -> Verdict<()> {
    // SAFETY: the caller's contract is this function's.
    unsafe { give(pointer, || Ok(value)) }
}

/// Makes the result only if there is a place for it, so that none is stranded.
pub(super) unsafe fn give<T>(pointer: *mut T, make: impl FnOnce() -> Verdict<T>) -> Verdict<()> {
    // SAFETY: the caller's contract is this function's.
    unsafe { out(pointer) }?.write(make()?);
    Ok(())
}

/// The same for a list and its length.
pub(super) unsafe fn give_list<T, U>(
    n: *mut c_int,
    array: *mut *mut U,
    make: impl FnOnce() -> Verdict<Vec<T>>,
    export: impl FnOnce(Vec<T>) -> Verdict<*mut U>,
) -> Verdict<()> {
    // SAFETY: the caller's contract is this function's.
    let (n, array) = unsafe { (out(n)?, out(array)?) };
    let items = make()?;
    let count = items.len() as c_int;
    array.write(export(items)?);
    n.write(count);
    Ok(())
}

/// Never null, even for no bytes.
fn allocate(size: usize) -> Verdict<*mut u8> {
    // SAFETY: any size may be asked for.
    let memory = unsafe { libc::malloc(size.max(1)) };
    if memory.is_null() {
        return Err(Code::NoMemory.because(format!("cannot allocate {size} bytes")));
    }
    Ok(memory.cast())
}

pub(super) fn c_array<T: Copy>(items: &[T]) -> Verdict<*mut T> {
    let array = allocate(size_of_val(items))?.cast::<T>();
    // SAFETY: the new memory has room for the items, and malloc aligns it for any C type.
    unsafe { array.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
    Ok(array)
}

pub(super) fn c_string(bytes: &[u8]) -> Verdict<*mut c_char> {
    c_array(&[bytes, &[0]].concat()).map(|string| string.cast())
}

/// An array of `count` entries and then the texts, so that one `free` releases all. `entry` is
/// given its index and the address of each text.
pub(super) fn c_block<T, U: Copy + Default>(
    count: usize,
    texts: &[impl AsRef<[U]>],
    entry: impl Fn(usize, &[*mut U]) -> T,
) -> Verdict<*mut T> {
    const { assert!(align_of::<U>() <= align_of::<T>()) };
    let units: usize = texts.iter().map(|text| text.as_ref().len() + 1).sum();
    let array = allocate(count * size_of::<T>() + units * size_of::<U>())?.cast::<T>();
    // SAFETY: every write falls within the sizes that were summed above.
    unsafe {
        let (mut next, mut addresses) = (array.add(count).cast::<U>(), Vec::new());
        for text in texts.iter().map(AsRef::as_ref) {
            addresses.push(next);
            next.copy_from_nonoverlapping(text.as_ptr(), text.len());
            next.add(text.len()).write(U::default());
            next = next.add(text.len() + 1);
        }
        (0..count).for_each(|index| array.add(index).write(entry(index, &addresses)));
    }
    Ok(array)
}

/// The array ends with a null pointer.
pub(super) fn c_list<U: Copy + Default>(texts: &[impl AsRef<[U]>]) -> Verdict<*mut *mut U> {
    c_block(texts.len() + 1, texts, |index, addresses| {
        addresses.get(index).copied().unwrap_or_default()
    })
}

pub(super) fn c_string_list(strings: Vec<impl AsRef<[u8]>>) -> Verdict<*mut *mut c_char> {
    Ok(c_list(&strings)?.cast())
}
