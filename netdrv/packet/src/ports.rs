//! Which worker a destination port belongs to, and how a NIC's hash is made to agree.

/// The management port, followed by one data port for each worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    /// The management port.
    pub management: u16,
    /// How many workers there are.
    pub workers: usize,
}

impl Ports {
    /// The data port of a worker.
    pub fn data(&self, worker: usize) -> u16 {
        self.management.wrapping_add(1 + worker as u16)
    }

    /// The worker that owns `port`, if it is a data port.
    #[inline]
    pub fn worker(&self, port: u16) -> Option<usize> {
        let worker = usize::from(port).checked_sub(usize::from(self.management) + 1)?;
        (worker < self.workers).then_some(worker)
    }
}

/// Receive-side scaling that steers by destination port alone.
///
/// A Toeplitz key with a single bit set copies a window of the input into the hash, reversed. The
/// bit is placed so that the hash's low bits, which index the NIC's table, are the destination
/// port's low bits. Neither address nor the source port has a say.
#[derive(Clone, Copy, Debug)]
pub struct Rss {
    ports: Ports,
    queues: usize,
    bits: u32,
}

impl Rss {
    /// For a table of `table_len` entries, if that is a power of two from 2 to 65,536.
    pub fn new(ports: Ports, queues: usize, table_len: usize) -> Option<Self> {
        let fits = table_len.is_power_of_two() && (2..=1 << 16).contains(&table_len);
        fits.then(|| Self { ports, queues, bits: table_len.ilog2() })
    }

    /// The hash key. A NIC with a longer key takes zeros after it.
    pub fn key(&self) -> [u8; 40] {
        // The destination port ends at input bit 95, and hash bit `j` is input bit `set - j`.
        let set = (95 + 32 - self.bits) as usize;
        let mut key = [0; 40];
        key[set / 8] = 0x80 >> (set % 8);
        key
    }

    /// The queue for one entry of the table.
    pub fn queue(&self, entry: usize) -> usize {
        let low_bits = (entry as u16).reverse_bits() >> (16 - self.bits);
        let worker = usize::from(low_bits.wrapping_sub(self.ports.data(0))) % (1 << self.bits);
        if worker < self.ports.workers { worker % self.queues } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn toeplitz(key: &[u8; 40], input: &[u8; 12]) -> u32 {
        let key = u128::from_be_bytes(key[..16].try_into().unwrap());
        let set = (0..96).filter(|bit| input[bit / 8] & (0x80 >> (bit % 8)) != 0);
        set.fold(0, |hash, bit| hash ^ (key >> (96 - bit)) as u32)
    }

    #[test]
    fn the_hash_sends_a_data_port_to_its_workers_queue_whoever_sends() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let ports = Ports { management: rng.u16(1..65000), workers: rng.usize(1..=32) };
            let (queues, table_len) = (rng.usize(1..=ports.workers), 64 << rng.u32(0..4));
            let rss = Rss::new(ports, queues, table_len).unwrap();
            let worker = rng.usize(..ports.workers);
            let mut input = [0; 12];
            rng.fill(&mut input);
            input[10..].copy_from_slice(&ports.data(worker).to_be_bytes());
            let entry = toeplitz(&rss.key(), &input) as usize % table_len;
            assert_eq!(rss.queue(entry), worker % queues);
        }
    }

    #[test]
    fn only_the_ports_after_management_are_data_ports() {
        let ports = Ports { management: 100, workers: 2 };
        assert_eq!(
            [99, 100, 101, 102, 103].map(|port| ports.worker(port)),
            [None, None, Some(0), Some(1), None]
        );
    }
}
