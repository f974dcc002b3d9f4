//! Sound TCP segments that no sane peer would send. smoltcp panics on some, so they must not reach it.

use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use super::*;

const PORT: u16 = 11211;
const HALF_WAY_ROUND: i32 = i32::MIN;

/// One TCP client, played by hand, and what the server last told it.
struct Caller {
    rig: Rig,
    window: usize,
    seq: i32,
    ack: i32,
}

impl Caller {
    fn new() -> Self {
        let mut rig = Rig::new(STATIC);
        rig.network.workers.iter_mut().for_each(|worker| worker.1.listen(PORT).unwrap());
        Self { rig, window: 0, seq: 0, ack: 0 }
    }

    fn segment(&self, control: TcpControl, len: usize) -> TcpRepr<'static> {
        TcpRepr {
            src_port: 999,
            dst_port: PORT,
            control,
            seq_number: TcpSeqNumber(self.seq),
            ack_number: (control != TcpControl::Syn).then_some(TcpSeqNumber(self.ack)),
            window_len: 4000,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[7; 1024][..len],
        }
    }

    fn send(&mut self, segment: TcpRepr<'_>) {
        let checksums = ChecksumCapabilities::default();
        let mut bytes = vec![0; segment.buffer_len()];
        let (from, to) = (CLIENT.ip.into(), SERVER.ip.into());
        segment.emit(&mut TcpPacket::new_unchecked(&mut bytes), &from, &to, &checksums);
        self.rig.send_ip(IpProtocol::Tcp, &bytes);
        self.seq = self.seq.wrapping_add(segment.segment_len() as i32);
    }

    /// Lets the server take what was sent as one batch. Says whether it answered.
    fn serve(&mut self, mut host: impl FnMut(&mut NicTcp, Event)) -> bool {
        self.rig.step();
        for (_, tcp) in &mut self.rig.network.workers {
            let mut events = Vec::new();
            tcp.poll(self.rig.now_ns, &mut events);
            events.into_iter().for_each(|event| host(tcp, event));
            tcp.flush();
        }
        let Some(frame) = core::mem::take(&mut *self.rig.cable.outbound.lock()).pop_back() else {
            return false;
        };
        let reply =
            TcpPacket::new_checked(Ipv4Packet::new_checked(&frame[14..]).unwrap().payload());
        let reply = reply.unwrap();
        (self.seq, self.ack) = (reply.ack_number().0, (reply.seq_number() + reply.segment_len()).0);
        self.window = reply.window_len().into();
        true
    }

    fn asks_to_connect(&mut self) -> bool {
        self.send(self.segment(TcpControl::Syn, 0));
        self.serve(|_, _| {}) && self.window > 0
    }
}

#[test]
fn a_far_segment_after_a_fin_that_fills_the_window_is_refused() {
    let mut caller = Caller::new();
    assert!(caller.asks_to_connect());
    for left in (0..caller.window / 1024).rev() {
        let control = if left == 0 { TcpControl::Fin } else { TcpControl::None };
        caller.send(caller.segment(control, 1024));
    }
    let end = caller.seq;
    caller.seq = end.wrapping_add(HALF_WAY_ROUND);
    caller.send(caller.segment(TcpControl::None, 0));
    assert!(caller.serve(|_, _| {}));
    assert_eq!(caller.seq, end);
}

#[test]
fn a_handshake_that_was_reset_leaves_nothing_to_the_next() {
    let mut caller = Caller::new();
    assert!(caller.asks_to_connect());
    caller.send(caller.segment(TcpControl::Rst, 0));
    caller.seq += 100_000;
    caller.send(caller.segment(TcpControl::Syn, 0));
    caller.seq = caller.seq.wrapping_add(HALF_WAY_ROUND);
    caller.send(caller.segment(TcpControl::Rst, 0));
    caller.serve(|_, _| {});
    assert!(caller.asks_to_connect());
}

#[test]
fn no_run_of_segments_panics_or_leaves_a_connection_behind() {
    use TcpControl::{Fin, None as Plain, Rst, Syn};
    let mut closed = 0;
    for seed in 0..300 {
        let (mut caller, mut rng) = (Caller::new(), fastrand::Rng::with_seed(seed));
        let mut open = Vec::new();
        caller.seq = [0, i32::MIN, rng.i32(..)][rng.usize(..3)].wrapping_sub(rng.i32(0..9000));
        for round in 0..12 {
            for _ in 0..if round == 0 { 1 } else { rng.u8(..14) } {
                let control = rng.choice([Syn, Fin, Fin, Rst]).filter(|_| rng.u8(..6) == 0);
                let control = if round == 0 { Syn } else { control.unwrap_or(Plain) };
                let mut segment =
                    caller.segment(control, rng.choice([0, 1, 1024, 1024, 1024, 1024]).unwrap());
                let mut stray = |number: &mut TcpSeqNumber| {
                    let far = [0, 1024, 8192, -8192, HALF_WAY_ROUND, rng.i32(..)][rng.usize(..6)];
                    if rng.u8(..8) == 0 {
                        number.0 = number.0.wrapping_add(far).wrapping_add(rng.i32(-2..=2));
                    }
                };
                stray(&mut segment.seq_number);
                segment.ack_number.iter_mut().for_each(stray);
                segment.window_len = rng.choice([0, 1, 4000, u16::MAX]).unwrap();
                if control == Syn {
                    segment.max_seg_size = rng.choice([0, 1, 1460, u16::MAX]);
                    segment.window_scale = rng.choice([0, 14, 255]);
                    segment.sack_permitted = rng.bool();
                }
                caller.send(segment);
                if control != Plain && rng.bool() {
                    let mut far = caller.segment(rng.choice([Plain, Rst]).unwrap(), 0);
                    far.seq_number.0 = caller.seq.wrapping_add(HALF_WAY_ROUND);
                    caller.send(far);
                }
            }
            caller.rig.now_ns += rng.choice([0, 0, 0, 2000 * MS, 70_000 * MS]).unwrap();
            caller.serve(|tcp, event| match (event, rng.u8(..6)) {
                (Event::Opened(id, _), _) => open.push(id),
                (Event::Ready(id), 0) => {
                    tcp.close(id);
                    closed += open.extract_if(.., |open| *open == id).count();
                }
                (Event::Ready(id), 1 | 2) => _ = tcp.read(id, &mut [0; 9000][..rng.usize(..9000)]),
                (Event::Ready(id), 3) => _ = tcp.write(id, &[0; 9000][..rng.usize(..9000)]),
                _ => {}
            });
        }
        for (_, tcp) in &mut caller.rig.network.workers {
            open.iter().for_each(|&id| tcp.close(id));
            tcp.poll(caller.rig.now_ns + 40_000 * MS, &mut Vec::new());
            tcp.flush();
            tcp.poll(caller.rig.now_ns + 80_000 * MS, &mut Vec::new());
            assert_eq!(tcp.deadline_ns(), Some(u64::MAX), "seed {seed}");
        }
    }
    assert!(closed > 50, "only {closed} connections got far");
}
