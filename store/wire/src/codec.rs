//! Little-endian encoding of fields and lists.

use alloc::vec::Vec;
use core::marker::PhantomData;

use crate::MAX_LIST_ITEMS;

/// Bytes that do not follow the format, with what was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(pub &'static str);

/// Somewhere to append bytes.
pub trait Sink {
    /// Appends `bytes`.
    fn append(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Counts bytes and keeps none.
impl Sink for usize {
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

/// Fills a slice that the caller sized with [`Codec::encoded_len`]; appending past its end panics.
pub struct SliceSink<'a>(pub &'a mut [u8]);

impl Sink for SliceSink<'_> {
    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        let (head, tail) = core::mem::take(&mut self.0).split_at_mut(bytes.len());
        head.copy_from_slice(bytes);
        self.0 = tail;
    }
}

/// The bytes not yet parsed.
#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Takes the next `count` bytes.
    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed("it ends early"))
    }

    /// Takes the next field.
    #[inline]
    pub fn field<T: Codec<'a>>(&mut self) -> Result<T, Malformed> {
        T::take(self)
    }
}

/// A value with a wire encoding.
pub trait Codec<'a>: Sized {
    /// Appends the encoding.
    fn encode(&self, sink: &mut impl Sink);

    /// Parses one value from the front of `reader`.
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed>;

    /// Parses a value that fills `bytes` exactly.
    #[inline]
    fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(bytes);
        let value = Self::take(&mut reader)?;
        if reader.0.is_empty() { Ok(value) } else { Err(Malformed("it has trailing bytes")) }
    }

    /// The length of the encoding.
    #[inline]
    fn encoded_len(&self) -> usize {
        let mut length = 0;
        self.encode(&mut length);
        length
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Codec<'_> for $integer {
            #[inline]
            fn encode(&self, sink: &mut impl Sink) {
                sink.append(&self.to_le_bytes());
            }

            #[inline]
            fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                reader.field().map(Self::from_le_bytes)
            }
        }
    )*};
}
integers!(u8, u16, u32, u64);

/// Implements [`Codec`] for a struct as its fields in the order given.
macro_rules! fields {
    ($name:ty: $($field:ident),+) => {
        impl<'a> $crate::Codec<'a> for $name {
            #[inline]
            fn encode(&self, sink: &mut impl $crate::Sink) {
                $(self.$field.encode(sink);)+
            }

            #[inline]
            fn take(reader: &mut $crate::Reader<'a>) -> Result<Self, $crate::Malformed> {
                Ok(Self { $($field: reader.field()?),+ })
            }
        }
    };
}
pub(crate) use fields;

impl<const N: usize> Codec<'_> for [u8; N] {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        sink.append(self);
    }

    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (head, tail) = reader.0.split_first_chunk().ok_or(Malformed("it ends early"))?;
        reader.0 = tail;
        Ok(*head)
    }
}

/// A `u32` length, then the bytes.
impl<'a> Codec<'a> for &'a [u8] {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        (self.len() as u32).encode(sink);
        sink.append(self);
    }

    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let length: u32 = reader.field()?;
        reader.bytes(length as usize)
    }
}

/// A byte, 0 for none or 1, then the value.
impl<'a, T: Codec<'a>> Codec<'a> for Option<T> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        u8::from(self.is_some()).encode(sink);
        if let Some(value) = self {
            value.encode(sink);
        }
    }

    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        match reader.field::<u8>()? {
            0 => Ok(None),
            1 => reader.field().map(Some),
            _ => Err(Malformed("an optional field's tag is neither 0 nor 1")),
        }
    }
}

/// All remaining bytes, with no length before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rest<'a>(pub &'a [u8]);

impl<'a> Codec<'a> for Rest<'a> {
    #[inline]
    fn encode(&self, sink: &mut impl Sink) {
        sink.append(self.0);
    }

    #[inline]
    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self(core::mem::take(&mut reader.0)))
    }
}

/// A `u32` count, then that many items, kept encoded. Parsing checks every item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a, T> {
    count: u32,
    bytes: &'a [u8],
    item: PhantomData<T>,
}

impl<'a, T: Codec<'a>> List<'a, T> {
    /// Encodes `items` into `scratch`, which it clears first.
    pub fn build(scratch: &'a mut Vec<u8>, items: impl IntoIterator<Item = T>) -> Self {
        scratch.clear();
        let count = items.into_iter().map(|item| item.encode(scratch)).fold(0, |n, ()| n + 1);
        Self::encoded(count, scratch)
    }

    /// Wraps `count` items that the caller has encoded into `bytes`.
    pub fn encoded(count: u32, bytes: &'a [u8]) -> Self {
        Self { count, bytes, item: PhantomData }
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The items, in order.
    pub fn iter(&self) -> Items<'a, T> {
        Items(Reader(self.bytes), PhantomData)
    }
}

impl<'a, T: Codec<'a>> Codec<'a> for List<'a, T> {
    fn encode(&self, sink: &mut impl Sink) {
        self.count.encode(sink);
        sink.append(self.bytes);
    }

    fn take(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let count: u32 = reader.field()?;
        if count as usize > MAX_LIST_ITEMS {
            return Err(Malformed("a list has more than 16,384 items"));
        }
        let mut ahead = *reader;
        for _ in 0..count {
            ahead.field::<T>()?;
        }
        Ok(Self::encoded(count, reader.bytes(reader.0.len() - ahead.0.len())?))
    }
}

/// The items of a [`List`].
#[derive(Clone)]
pub struct Items<'a, T>(Reader<'a>, PhantomData<T>);

impl<'a, T: Codec<'a>> Iterator for Items<'a, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.field().ok()
    }
}
