//! What a connection remembers of its requests, so that each takes effect at most once.
//!
//! ```text
//! Unseen -> Running(a) -> Kept(a)            it wrote, or is ordered or long: the reply is stored
//!               ^    `--> Open(a)            no effect: only the attempt number is stored
//!               `-----------'  attempt > a
//! ```

use alloc::collections::VecDeque;

use skelf_wire::{Header, Status, WINDOW};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Unseen,
    Running(u8),
    Open(u8),
    Kept(u8),
}

/// What to do with an arriving request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Run,
    /// Nobody waits for an answer.
    Stale,
    /// Answer with this status and no body.
    Say(Status),
    /// Send the kept reply.
    Resend,
}

struct Kept {
    id: u64,
    /// Where its bytes start, counted over all bytes ever kept.
    position: u64,
    length: u32,
    status: Status,
    /// The commit that must be on disk before the reply is sent, or 0.
    awaits_version: u64,
}

pub(crate) struct KeptReply<'a> {
    pub status: Status,
    pub body: &'a [u8],
    pub awaits_version: u64,
}

#[repr(C)]
pub(crate) struct Window {
    /// The client has settled every id below this.
    floor: u64,
    /// The id of the first of `kept`, or the largest number. It spares each request a cache miss.
    first_kept: u64,
    /// In order of completion, so at most two windows long.
    kept: VecDeque<Kept>,
    bytes: VecDeque<u8>,
    bytes_position: u64,
    slots: [Slot; WINDOW],
}

impl Window {
    pub fn new() -> Self {
        Self {
            floor: 0,
            first_kept: u64::MAX,
            slots: [Slot::Unseen; WINDOW],
            kept: VecDeque::new(),
            bytes: VecDeque::new(),
            bytes_position: 0,
        }
    }

    /// Where in a window the state of `id` lies.
    #[inline]
    pub fn offset_of(id: u64) -> usize {
        core::mem::offset_of!(Self, slots) + id as usize % WINDOW * size_of::<Slot>()
    }

    #[inline]
    fn slot(&mut self, id: u64) -> Option<&mut Slot> {
        let inside = id.wrapping_sub(self.floor) < WINDOW as u64;
        inside.then(|| &mut self.slots[id as usize % WINDOW])
    }

    /// Forgets what `header` says that the client has settled.
    #[inline]
    pub fn advance(&mut self, header: &Header) {
        let floor = header.id - u64::from(header.lag);
        for id in (self.floor..floor).take(WINDOW) {
            self.slots[id as usize % WINDOW] = Slot::Unseen;
        }
        self.floor = self.floor.max(floor);
        while self.first_kept < self.floor
            && let Some(kept) = self.kept.pop_front()
        {
            self.first_kept = self.kept.front().map_or(u64::MAX, |next| next.id);
            self.bytes.drain(..kept.length as usize);
            self.bytes_position += u64::from(kept.length);
        }
    }

    /// Drops the settled replies that [`advance`](Self::advance) leaves: those that were completed
    /// after one that is still unsettled.
    #[cold]
    pub fn drop_settled(&mut self) {
        let (bytes, mut from, mut to) = (self.bytes.make_contiguous(), 0, 0);
        self.kept.retain_mut(|kept| {
            let (length, stays) = (kept.length as usize, kept.id >= self.floor);
            if stays {
                if from != to {
                    bytes.copy_within(from..from + length, to);
                }
                kept.position = self.bytes_position + to as u64;
                to += length;
            }
            from += length;
            stays
        });
        self.bytes.truncate(to);
    }

    /// Says what [`admit`](Self::admit) would.
    #[inline]
    pub fn judge(&mut self, header: &Header) -> Admission {
        match self.slot(header.id).copied() {
            Some(Slot::Unseen) => Admission::Run,
            Some(Slot::Open(attempt)) if attempt < header.attempt => Admission::Run,
            Some(Slot::Open(attempt)) if attempt == header.attempt => Admission::Say(Status::Again),
            Some(slot) if slot == Slot::Running(header.attempt) => Admission::Say(Status::Pending),
            Some(slot) if slot == Slot::Kept(header.attempt) => Admission::Resend,
            _ => Admission::Stale,
        }
    }

    /// Judges a request, and marks it as running if it is new.
    #[inline]
    pub fn admit(&mut self, header: &Header) -> Admission {
        let admission = self.judge(header);
        if admission == Admission::Run {
            self.slots[header.id as usize % WINDOW] = Slot::Running(header.attempt);
        }
        admission
    }

    /// Whether the client has stopped waiting for `id`.
    pub fn settled(&self, id: u64) -> bool {
        id < self.floor
    }

    /// Whether the predecessor of an ordered request is out of its way.
    pub fn has_turn(&mut self, header: &Header) -> bool {
        let before = header.id - u64::from(header.behind);
        header.behind == 0
            || self.settled(before)
            || matches!(self.slot(before), Some(Slot::Kept(_)))
    }

    /// Ends a running attempt that had no effect.
    #[inline]
    pub fn reopen(&mut self, header: &Header) {
        if let Some(slot) = self.slot(header.id) {
            *slot = Slot::Open(header.attempt);
        }
    }

    /// Makes room to keep `length` bytes, or returns false.
    pub fn reserve(&mut self, length: usize) -> bool {
        self.bytes.try_reserve(length).is_ok() && self.kept.try_reserve(1).is_ok()
    }

    /// Ends a running attempt for good.
    pub fn keep(&mut self, header: &Header, reply: KeptReply<'_>) {
        let Some(slot) = self.slot(header.id) else { return };
        *slot = Slot::Kept(header.attempt);
        if self.kept.is_empty() {
            self.first_kept = header.id;
        }
        self.kept.push_back(Kept {
            id: header.id,
            position: self.bytes_position + self.bytes.len() as u64,
            length: reply.body.len() as u32,
            status: reply.status,
            awaits_version: reply.awaits_version,
        });
        self.bytes.extend(reply.body);
    }

    /// The kept reply of `id`.
    pub fn reply(&mut self, id: u64) -> Option<KeptReply<'_>> {
        let kept = self.kept.iter().rfind(|kept| kept.id == id)?;
        let start = (kept.position - self.bytes_position) as usize;
        let body = &self.bytes.make_contiguous()[start..][..kept.length as usize];
        Some(KeptReply { status: kept.status, body, awaits_version: kept.awaits_version })
    }

    /// The size of the kept replies, and of the entries for them.
    #[inline]
    pub fn kept_bytes(&self) -> usize {
        self.bytes.len() + self.kept.len() * size_of::<Kept>()
    }

    /// Returns spare memory once it is twice what the kept replies need.
    pub fn shrink(&mut self) {
        fn shrink<T>(queue: &mut VecDeque<T>) {
            if queue.capacity() > 3 * queue.len() {
                queue.shrink_to(queue.len() * 3 / 2);
            }
        }
        shrink(&mut self.bytes);
        shrink(&mut self.kept);
    }
}

#[cfg(test)]
mod tests {
    use skelf_wire::Kind;

    use super::*;

    fn arrive(window: &mut Window, id: u64, lag: u16, attempt: u8) -> (Header, Admission) {
        let header = Header { lag, attempt, ..Header::new(Kind::Call, 1, id) };
        window.advance(&header);
        (header, window.admit(&header))
    }

    fn ok(body: &[u8]) -> KeptReply<'_> {
        KeptReply { status: Status::Ok, body, awaits_version: 0 }
    }

    #[test]
    fn a_write_runs_once_and_its_reply_lasts_until_it_is_settled() {
        let window = &mut Window::new();
        let (header, first) = arrive(window, 5, 0, 0);
        assert_eq!(first, Admission::Run);
        assert_eq!(arrive(window, 5, 0, 0).1, Admission::Say(Status::Pending));
        window.keep(&header, ok(b"five"));
        let (six, _) = arrive(window, 6, 1, 0);
        window.keep(&six, ok(b"six"));
        assert_eq!(arrive(window, 5, 0, 0).1, Admission::Resend);
        assert_eq!(arrive(window, 5, 0, 1).1, Admission::Stale);
        arrive(window, 7, 1, 0);
        assert_eq!(arrive(window, 5, 0, 0).1, Admission::Stale);
        assert_eq!(window.reply(6).unwrap().body, b"six");
        assert_eq!(window.kept_bytes(), 3 + size_of::<Kept>());
    }

    #[test]
    fn settled_replies_can_be_dropped_from_behind_an_unsettled_one() {
        let window = &mut Window::new();
        let headers = [1, 2, 3, 4].map(|id| arrive(window, id, id as u16 - 1, 0).0);
        for (id, body) in [(3, "three"), (1, "one"), (4, "four"), (2, "two")] {
            window.keep(&headers[id - 1], ok(body.as_bytes()));
        }
        arrive(window, 5, 2, 0);
        window.drop_settled();
        assert_eq!(window.kept_bytes(), 9 + 2 * size_of::<Kept>());
        assert_eq!(window.reply(3).unwrap().body, b"three");
        assert_eq!(window.reply(4).unwrap().body, b"four");
    }

    #[test]
    fn a_late_duplicate_of_an_attempt_without_effect_never_runs() {
        let window = &mut Window::new();
        let (header, _) = arrive(window, 1, 0, 0);
        window.reopen(&header);
        assert_eq!(arrive(window, 1, 0, 0).1, Admission::Say(Status::Again));
        assert_eq!(arrive(window, 1, 0, 1).1, Admission::Run);
        assert_eq!(arrive(window, 1, 0, 0).1, Admission::Stale);
    }

    #[test]
    fn an_abandoned_request_leaves_no_mark_on_the_id_that_reuses_its_slot() {
        let window = &mut Window::new();
        let (old, _) = arrive(window, 1, 0, 0);
        let (new, admission) = arrive(window, 1 + WINDOW as u64, 0, 0);
        assert_eq!(admission, Admission::Run);
        window.keep(&old, ok(b"late"));
        assert_eq!(window.judge(&new), Admission::Say(Status::Pending));
    }
}
