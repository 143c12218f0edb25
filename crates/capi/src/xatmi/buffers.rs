//! Typed buffers. A table of the live ones tells a foreign or freed pointer without reading it.

mod request;

use std::{
    collections::BTreeMap,
    ffi::{c_char, c_long},
    ptr::{null_mut, with_exposed_provenance_mut},
};

use atmiq_client::{
    transport::fork::ForkSafe,
    xatmi::{Extras, notices},
};
use atmiq_proto::{
    format::ubf::{self, Ubf, UbfMut},
    model::{BufferType, Content, Dialect, ErrorKind, Headers, Result},
    wire::try_copy,
};

pub(super) use self::request::Request;
use super::{
    constants::TPENOENT,
    errors::{TpError, export},
    types::TPINIT,
};
use crate::{
    native::check_message_len,
    pointer::{self, invalid},
};

static LIVE: ForkSafe<BTreeMap<usize, Shape>> = ForkSafe::new(BTreeMap::new());

/// Of the live buffers that have any.
static HEADERS: ForkSafe<BTreeMap<usize, Headers>> = ForkSafe::new(BTreeMap::new());

/// The most that a request's buffer gets for its sender's sake.
const MAX_ROOM: usize = 8 << 20;

/// The room that a UBF buffer gets when it has to grow for a message, so that the reader can add
/// a few fields, as services do.
const UBF_HEADROOM: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Message(BufferType),
    Init,
}

impl Kind {
    const UBF: Self = Self::Message(BufferType::Ubf);

    fn from_name(name: &str) -> Option<Self> {
        let init = (name == Self::Init.name()).then_some(Self::Init);
        BufferType::from_name(name).map(Self::Message).or(init)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Message(buffer_type) => buffer_type.name(),
            Self::Init => "TPINIT",
        }
    }

    fn least_size(self) -> usize {
        match self {
            Self::Message(BufferType::Null) => 0,
            Self::UBF => 1024,
            Self::Message(_) => 512,
            Self::Init => size_of::<TPINIT>(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Shape {
    kind: Kind,
    size: usize,
    /// Whether it goes by the name "FML".
    is_16_bit: bool,
    has_headers: bool,
    /// Set for a request.
    ticket: Option<u64>,
}

/// A pointer known to be from `tpalloc`, or the null pointer, whose type is NULL.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    pub start: *mut c_char,
    shape: Shape,
}

impl Buffer {
    pub const NULL: Self = Self {
        start: null_mut(),
        shape: Shape {
            kind: Kind::Message(BufferType::Null),
            size: 0,
            is_16_bit: false,
            has_headers: false,
            ticket: None,
        },
    };

    pub fn find(start: *const c_char, argument: &str) -> Result<Self> {
        if start.is_null() {
            return Ok(Self::NULL);
        }
        let shape = LIVE.with(|live| live.get(&start.addr()).copied());
        let shape = shape
            .ok_or_else(|| invalid(format!("{argument} is not from tpalloc, or was freed")))?;
        let start = start.cast_mut();
        Ok(Self { start, shape })
    }

    pub fn size(self) -> usize {
        self.shape.size
    }

    pub fn buffer_type(self) -> Result<BufferType> {
        match self.shape.kind {
            Kind::Message(buffer_type) => Ok(buffer_type),
            Kind::Init => Err(invalid("a TPINIT buffer cannot hold a message")),
        }
    }

    pub fn headers(self) -> Headers {
        let find = || HEADERS.with(|all| all.get(&self.start.addr()).cloned());
        (self.shape.has_headers.then(find).flatten()).unwrap_or_default()
    }

    /// Gives a live buffer these, in place of any that it has.
    pub fn with_headers(mut self, headers: Headers) -> Self {
        self.take_headers();
        self.shape.has_headers = !headers.is_empty();
        self.enlist(self.shape.has_headers.then_some(headers));
        self
    }

    fn take_headers(self) -> Option<Headers> {
        let take = || HEADERS.with(|all| all.remove(&self.start.addr()));
        self.shape.has_headers.then(take).flatten()
    }

    /// Puts it on the table.
    fn enlist(self, headers: Option<Headers>) {
        LIVE.with(|live| live.insert(self.start.addr(), self.shape));
        headers.inspect(|own| _ = HEADERS.with(|all| all.insert(self.start.addr(), own.clone())));
    }

    /// Copies out what a call sends. `len` counts only for CARRAY.
    pub fn content(self, len: c_long) -> Result<Content> {
        // SAFETY: the bytes are copied at once.
        let mut content = unsafe { self.lend(len) }?;
        content.data = try_copy(&content.data)?.into();
        Ok(content)
    }

    /// As [`Buffer::content`], with no copy.
    ///
    /// # Safety
    /// The content and its clones are dropped before the buffer is changed or freed.
    pub unsafe fn lend(self, len: c_long) -> Result<Content> {
        // SAFETY: the caller's contract is this function's.
        let mut content = unsafe { self.body(len) }?;
        content.headers = self.headers();
        let shape = self.shape;
        let is_roomy = shape.size > shape.kind.least_size().max(content.data.len() + 1);
        let room = if is_roomy { shape.size } else { 0 };
        Extras::edit(&mut content, |Extras { notes, .. }| {
            (notes.room, notes.is_16_bit) = (room.min(MAX_ROOM) as u32, shape.is_16_bit);
        });
        Ok(content)
    }

    unsafe fn body(self, len: c_long) -> Result<Content> {
        let (buffer_type, size) = (self.buffer_type()?, self.shape.size);
        let len = match buffer_type {
            BufferType::Null => return Ok(Content::new(buffer_type, Vec::new())),
            BufferType::Ubf => {
                let fields = self.fields()?;
                check_message_len(fields.header().used)?;
                return Ok(Content::new(buffer_type, fields.to_message()?));
            }
            BufferType::Carray => usize::try_from(len)
                .ok()
                .filter(|&len| len <= size)
                .ok_or_else(|| {
                    invalid(format!("len is {len}, and the buffer holds {size} bytes"))
                })?,
            BufferType::String | BufferType::Json => self.text_len()?,
        };
        check_message_len(len)?;
        // SAFETY: `len` is within the buffer, which outlives the content by the contract of `lend`.
        let bytes: &'static [u8] = unsafe { std::slice::from_raw_parts(self.start.cast(), len) };
        Ok(Content::new(buffer_type, bytes))
    }

    fn text_len(self) -> Result<usize> {
        // SAFETY: the buffer has `size` bytes.
        match unsafe { libc::strnlen(self.start, self.shape.size) } {
            len if len < self.shape.size => Ok(len),
            _ => Err(invalid("the text is not terminated within its buffer")),
        }
    }

    /// Bounded by the allocation, whatever size the header claims.
    fn fields(&self) -> ubf::Result<Ubf<'_>> {
        // SAFETY: a UBF buffer is not null, and has `size` bytes.
        Ubf::open(unsafe { std::slice::from_raw_parts(self.start.cast(), self.shape.size) })
    }

    fn memory(&mut self) -> &mut [u8] {
        // SAFETY: only buffers that were just allocated or resized are asked.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.shape.size) }
    }

    /// Grows or retypes the buffer to hold `content`. Gives it and the length to report.
    pub fn receive(self, content: &Content) -> Result<(Self, c_long)> {
        let (buffer, len) = self.receive_body(content)?;
        Ok((buffer.receive_headers(content), len))
    }

    /// Those of the last message must not pass for this one's.
    pub fn receive_headers(self, content: &Content) -> Self {
        match self.start.is_null() || (content.headers.is_empty() && !self.shape.has_headers) {
            true => self,
            false => self.with_headers(content.headers.clone()),
        }
    }

    fn receive_body(self, content: &Content) -> Result<(Self, c_long)> {
        if content.buffer_type == BufferType::Null {
            self.release(|_| Vec::new());
            return Ok((Self::NULL, 0));
        }
        let data = &content.data;
        if content.buffer_type == BufferType::Ubf {
            return self.receive_fields(data, Extras::of(content).notes.is_16_bit);
        }
        let len = data.len() + usize::from(content.buffer_type.is_text());
        let kind = Kind::Message(content.buffer_type);
        let mut buffer = self.reshape(kind, len.max(self.shape.size), false)?;
        let (body, terminator) = buffer.memory()[..len].split_at_mut(data.len());
        body.copy_from_slice(data);
        terminator.fill(0);
        Ok((buffer, len as c_long))
    }

    fn receive_fields(self, body: &[u8], is_16_bit: bool) -> Result<(Self, c_long)> {
        let fields = Ubf::from_message(body).map_err(|cause| {
            ErrorKind::Damaged.because(format!("the message is not valid UBF: {cause}"))
        })?;
        let size = match self.shape.size {
            size if size >= body.len() => size.min(ubf::MAX_SIZE),
            _ => body.len() + UBF_HEADROOM,
        };
        let mut buffer = self.reshape(Kind::UBF, size, is_16_bit)?;
        UbfMut::init(buffer.memory())?.assign(fields)?;
        Ok((buffer, buffer.shape.size as c_long))
    }

    fn allocate(kind: Kind, size: usize, is_16_bit: bool) -> Result<Self> {
        let mut buffer = Self::NULL.reshape(kind, size, is_16_bit)?;
        if kind == Kind::UBF {
            UbfMut::init(buffer.memory())?;
        }
        Ok(buffer)
    }

    fn resize(self, size: usize) -> Result<Self> {
        let kind = self.shape.kind;
        if kind != Kind::UBF {
            return self.reshape(kind, size, false);
        }
        let used = self.fields()?.header().used;
        if used > size.max(kind.least_size()) {
            return Err(invalid(format!(
                "size is {size}, and the fields use {used} bytes"
            )));
        }
        let mut buffer = self.reshape(kind, size, self.shape.is_16_bit)?;
        UbfMut::open(buffer.memory())?;
        Ok(buffer)
    }

    /// On failure the buffer is as it was. New bytes are zero.
    fn reshape(self, kind: Kind, size: usize, is_16_bit: bool) -> Result<Self> {
        if kind == Kind::UBF {
            ubf::checked_size(size.max(kind.least_size()))?;
        }
        let shape = Shape {
            kind,
            size: size.max(kind.least_size()),
            is_16_bit,
            ..self.shape
        };
        let old = self.shape;
        if !self.start.is_null() && shape == old {
            return Ok(self);
        }
        // Off the table first: once `realloc` moves it, another thread may get the address.
        let was_live = LIVE.with(|live| live.remove(&self.start.addr())).is_some();
        let headers = self.take_headers();
        let start = match was_live {
            // SAFETY: the pointer is from this allocator.
            true => unsafe { libc::realloc(self.start.cast(), shape.size.max(1)) },
            // SAFETY: no conditions.
            false => unsafe { libc::calloc(1, shape.size.max(1)) },
        };
        if start.is_null() {
            if was_live {
                self.enlist(headers);
            }
            return Err(pointer::no_memory(size));
        }
        let start = start.cast::<c_char>();
        if was_live && shape.size > old.size {
            // SAFETY: this is the part that `realloc` added.
            unsafe { start.add(old.size).write_bytes(0, shape.size - old.size) };
        }
        if let Some(ticket) = shape.ticket {
            request::follow(ticket, start);
        }
        let buffer = Self { start, shape };
        buffer.enlist(headers);
        Ok(buffer)
    }

    /// Also frees the buffers that its ptr fields hold, and theirs, once each.
    pub fn free(self) {
        self.release(Self::held);
    }

    /// The addresses in ptr fields. Those of a damaged buffer are not trusted.
    fn held(self) -> Vec<u64> {
        match self.shape.kind {
            Kind::UBF => self.fields().and_then(Ubf::addresses).unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    fn release(self, held: fn(Self) -> Vec<u64>) {
        let Some(first) = Self::claim(self.start) else {
            return;
        };
        // Nothing is freed until all are claimed: another thread could get a freed address, and
        // a second field that holds it would then name that thread's buffer.
        let (mut addresses, mut others) = (held(first), Vec::new());
        while let Some(address) = addresses.pop() {
            if let Some(buffer) = Self::claim(with_exposed_provenance_mut(address as usize)) {
                addresses.extend(held(buffer));
                others.push(buffer);
            }
        }
        for buffer in others.into_iter().chain([first]) {
            // SAFETY: from this allocator, and only the caller who claimed it frees it.
            unsafe { libc::free(buffer.start.cast()) };
        }
    }

    /// Takes a buffer off the table, if it is there.
    fn claim(start: *mut c_char) -> Option<Self> {
        let shape = LIVE.with(|live| live.remove(&start.addr()))?;
        if let Some(ticket) = shape.ticket {
            request::forget(ticket);
        }
        let buffer = Self { start, shape };
        buffer.take_headers();
        Some(buffer)
    }
}

fn size_argument(size: c_long) -> Result<usize> {
    usize::try_from(size).map_err(|_| invalid(format!("size is {size}")))
}

/// Allocates a zeroed buffer of type "STRING", "CARRAY" (or "X_OCTET"), "JSON", "NULL" or
/// "TPINIT", or an empty one of type "UBF" (or "UBF32", "FML", "FML32"). None of them has
/// subtypes. Gives NULL on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpalloc(
    r#type: *const c_char,
    subtype: *const c_char,
    size: c_long,
) -> *mut c_char {
    let _ = subtype;
    export(null_mut(), || {
        // SAFETY: by the contract in `pointer`.
        let name = unsafe { pointer::text(r#type, "type") }?;
        let kind = Kind::from_name(name)
            .ok_or_else(|| TpError::new(TPENOENT, format!("there is no buffer type {name:?}")))?;
        let is_16_bit = name == "FML";
        let [wide, narrow] = super::dialect_of_program().rules().fielded_buffer_names;
        notices::ONE_FIELDED_TYPE.give_if(is_16_bit && wide != narrow);
        Ok(Buffer::allocate(kind, size_argument(size)?, is_16_bit)?.start)
    })
}

/// Resizes a buffer, which may move. On failure gives NULL and leaves it as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tprealloc(ptr: *mut c_char, size: c_long) -> *mut c_char {
    export(null_mut(), || {
        if ptr.is_null() {
            return Err(invalid("ptr is NULL").into());
        }
        Ok(Buffer::find(ptr, "ptr")?
            .resize(size_argument(size)?)?
            .start)
    })
}

/// Frees a buffer, and those from tpalloc that its ptr fields hold. NULL is fine; a foreign or
/// freed pointer only sets tperrno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tpfree(ptr: *mut c_char) {
    export((), || {
        Buffer::find(ptr, "ptr")?.free();
        Ok(())
    });
}

/// Gives a buffer's size, or -1. Writes its type, at most 8 bytes, unless `type` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tptypes(
    ptr: *const c_char,
    r#type: *mut c_char,
    subtype: *mut c_char,
) -> c_long {
    let _ = subtype;
    // SAFETY: by the contract in `pointer`.
    unsafe { describe(ptr, r#type, Dialect::Endurox) }
}

/// `tptypes`, with the caller's own name for a UBF buffer.
pub(super) unsafe fn describe(ptr: *const c_char, r#type: *mut c_char, dialect: Dialect) -> c_long {
    export(-1, || {
        let shape = Buffer::find(ptr, "ptr")?.shape;
        if !r#type.is_null() {
            let name = match shape.kind {
                Kind::UBF => dialect.rules().fielded_buffer_names[usize::from(shape.is_16_bit)],
                kind => kind.name(),
            };
            // SAFETY: the caller gives XATMI_TYPE_LEN bytes, and every name is shorter.
            let field = unsafe { std::slice::from_raw_parts_mut(r#type, name.len() + 1) };
            pointer::fill_text(field, name);
        }
        Ok(shape.size as c_long)
    })
}
