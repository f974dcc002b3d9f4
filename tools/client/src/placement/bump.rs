//! Bytes that never move, for the keys and values that a running extension points into.

use std::sync::Arc;

const CHUNK_BYTES: usize = 4096;
const ALIGN: usize = skelf_loader::abi::ALIGN;

/// In a span's chunk number: it counts shared values.
const SHARED: u32 = 1 << 31;

/// Where some bytes lie in a [`Bump`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    chunk: u32,
    start: u32,
    len: u32,
}

impl Span {
    pub fn len(self) -> usize {
        self.len as usize
    }
}

#[derive(Default)]
pub struct Bump {
    chunks: Vec<Vec<u8>>,
    shared: Vec<Arc<[u8]>>,
    /// How much of the last chunk is used.
    used: usize,
    total: usize,
}

impl Bump {
    /// Takes `len` aligned bytes, whose content is stale.
    #[inline]
    pub fn take(&mut self, len: usize) -> Span {
        let padded = len.next_multiple_of(ALIGN);
        if self.chunks.last().is_none_or(|chunk| self.used + padded > chunk.len()) {
            let chunk = vec![0; CHUNK_BYTES.max(padded + ALIGN)];
            self.total += chunk.len();
            self.used = chunk.as_ptr().align_offset(ALIGN);
            self.chunks.push(chunk);
        }
        let span =
            Span { chunk: self.chunks.len() as u32 - 1, start: self.used as u32, len: len as u32 };
        self.used += padded;
        span
    }

    #[inline]
    pub fn copy(&mut self, bytes: &[u8]) -> Span {
        let span = self.take(bytes.len());
        self.get_mut(span).copy_from_slice(bytes);
        span
    }

    /// Holds on to `bytes` in place. The span cannot be written.
    #[inline]
    pub fn share(&mut self, bytes: &Arc<[u8]>) -> Span {
        self.shared.push(bytes.clone());
        self.total += bytes.len();
        Span { chunk: (self.shared.len() as u32 - 1) | SHARED, start: 0, len: bytes.len() as u32 }
    }

    #[inline]
    pub fn get(&self, span: Span) -> &[u8] {
        if span.chunk & SHARED != 0 {
            return &self.shared[(span.chunk - SHARED) as usize];
        }
        &self.chunks[span.chunk as usize][span.start as usize..][..span.len()]
    }

    #[inline]
    pub fn get_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.chunks[span.chunk as usize][span.start as usize..][..span.len()]
    }

    /// The memory that it holds.
    pub fn total_bytes(&self) -> usize {
        self.total
    }

    /// Forgets every span, and keeps one small chunk.
    pub fn clear(&mut self) {
        self.shared.clear();
        self.chunks.truncate(1);
        self.chunks.retain(|chunk| chunk.len() == CHUNK_BYTES);
        self.used = self.chunks.first().map_or(0, |chunk| chunk.as_ptr().align_offset(ALIGN));
        self.total = self.chunks.len() * CHUNK_BYTES;
    }
}
