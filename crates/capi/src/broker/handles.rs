//! Handles, pointer arguments, and memory that the caller frees.

use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use atmiq_proto::format::event::{Code, Refusal, Verdict};

/// Shared by every kind, so that a handle of the wrong kind is as dead as a freed one.
static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(1);

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What handles stand for. A handle is a number that is never reused, and never dereferenced.
pub(super) struct Registry<T> {
    dead: Code,
    items: Mutex<BTreeMap<usize, Arc<T>>>,
}

impl<T> Registry<T> {
    pub const fn new(dead: Code) -> Self {
        let items = Mutex::new(BTreeMap::new());
        Self { dead, items }
    }

    pub fn insert<H>(&self, item: T) -> *mut H {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        lock(&self.items).insert(number, Arc::new(item));
        std::ptr::without_provenance_mut(number)
    }

    pub fn get<H>(&self, handle: *mut H) -> Verdict<Arc<T>> {
        let item = lock(&self.items).get(&handle.addr()).cloned();
        item.ok_or_else(|| self.refusal())
    }

    pub fn remove<H>(&self, handle: *mut H) -> Verdict<Arc<T>> {
        let item = lock(&self.items).remove(&handle.addr());
        item.ok_or_else(|| self.refusal())
    }

    pub fn all(&self) -> Vec<(usize, Arc<T>)> {
        lock(&self.items).clone().into_iter().collect()
    }

    fn refusal(&self) -> Refusal {
        self.dead
            .because("the handle is NULL, freed, or of another kind")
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

/// Where a result goes. C may pass it uninitialised.
pub(super) struct Out<'a, T>(&'a mut MaybeUninit<T>);

impl<T> Out<'_, T> {
    pub fn set(self, value: T) {
        self.0.write(value);
    }
}

pub(super) unsafe fn out<'a, T>(pointer: *mut T) -> Verdict<Out<'a, T>> {
    // SAFETY: null or writable, by the contract in `pointer`.
    let place = unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() };
    place.map(Out).ok_or_else(null)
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

/// The pointers, a null one, and then the strings, so that one `free` releases all.
pub(super) fn c_string_list(strings: &[impl AsRef<[u8]>]) -> Verdict<*mut *mut c_char> {
    let mut offset = (strings.len() + 1) * size_of::<*mut c_char>();
    let text_size: usize = strings.iter().map(|text| text.as_ref().len() + 1).sum();
    let memory = allocate(offset + text_size)?;
    let list = memory.cast::<*mut c_char>();
    // SAFETY: every write falls within the sizes that were summed above.
    unsafe {
        for (index, string) in strings.iter().map(AsRef::as_ref).enumerate() {
            let place = memory.add(offset);
            place.copy_from_nonoverlapping(string.as_ptr(), string.len());
            place.add(string.len()).write(0);
            list.add(index).write(place.cast());
            offset += string.len() + 1;
        }
        list.add(strings.len()).write(std::ptr::null_mut());
    }
    Ok(list)
}
