//! The disk on a simulated device.

mod cuts;
mod sim;

use sim::{Server, SimDisk};
use skelf_disk::{Error, Keeping, Opened, TenantUpdate};
use skelf_table::{Expect, Meta};

const MIB: usize = 1 << 20;

/// A disk whose tenant 1 has `records` records of 1,000 `x`s in a snapshot.
fn saved(disk_bytes: usize, records: u32) -> (SimDisk, Server) {
    let device = SimDisk::new(disk_bytes);
    let mut server = Server::boot(&device).unwrap();
    server.save(1, Keeping::Snapshots, &[7]).unwrap();
    (0..records).for_each(|n| _ = server.write(1, &[(&n.to_le_bytes(), &[b'x'; 1000])]).unwrap());
    server.snapshot().unwrap();
    (device, server)
}

/// Why the disk does not boot. The attempt must write nothing.
fn refusal(device: &SimDisk, memory: usize) -> Error {
    let steps = device.medium().steps;
    let error = Server::boot_with(device, memory, 1).err().expect("a refusal");
    assert_eq!(device.medium().steps, steps);
    error
}

fn damage(device: &SimDisk, pattern: &[u8], back: usize) {
    let bytes = &mut device.medium().flushed;
    let at = bytes.windows(pattern.len()).position(|window| window == pattern).unwrap();
    bytes[at - back] ^= 1;
}

#[test]
fn tables_flags_expiry_versions_and_the_largest_values_come_back() {
    for keeping in [Keeping::Snapshots, Keeping::Everything] {
        let device = SimDisk::new(16 * MIB);
        let mut server = Server::boot(&device).unwrap();
        server.save(1, keeping, &[]).unwrap();
        let heap = server.heaps[&1].clone();
        for (table, len, expires_at_ms) in
            [(0, 0, 0), (1, MIB, 500), (u64::MAX, MIB, 0), (2, 5, 100)]
        {
            let draft = heap.draft_from(
                table,
                &[9; 1024],
                &vec![3; len],
                Meta { flags: u32::MAX, expires_at_ms },
            );
            heap.put(draft.unwrap(), Expect::Any, 1).unwrap();
            server.disk.poll(1);
        }
        if keeping == Keeping::Snapshots {
            server.snapshot().unwrap();
        }
        server.now_ms = 100;
        let after = Server::boot_with(&device, 8 * MIB, 100).unwrap();
        assert!(after.contents(1) == server.contents(1) && after.heaps[&1].stats().records == 3);
    }
}

#[test]
fn many_commits_share_one_flush() {
    let (device, mut server) = saved(4 * MIB, 0);
    server.save(1, Keeping::Everything, &[]).unwrap();
    (0..100).for_each(|n| _ = server.write(1, &[(&[n], b"v")]).unwrap());
    let (steps, version) = (device.medium().steps, server.heaps[&1].unflushed().unwrap());
    assert!(server.disk.poll(1).has_flushed && server.heaps[&1].is_flushed(version));
    assert_eq!(device.medium().steps - steps, 2);
}

#[test]
fn the_log_trims_itself() {
    let (device, mut server) = saved(2 * MIB, 0);
    server.save(1, Keeping::Everything, &[]).unwrap();
    for n in 0..2000u32 {
        server.write(1, &[(b"k", &n.to_le_bytes())]).unwrap();
        assert!(server.disk.poll(1).failure.is_none());
    }
    assert_eq!(Server::boot(&device).unwrap().contents(1), server.contents(1));
}

#[test]
fn an_unchanged_store_is_not_written_again_and_a_removed_tenant_frees_its_blocks() {
    let (device, mut server) = saved(8 * MIB, 2000);
    let (steps, free) = (device.medium().steps, server.disk.free_bytes());
    server.snapshot().unwrap();
    assert_eq!(device.medium().steps, steps);
    server.remove(1).unwrap();
    assert!(server.disk.free_bytes() > free + 1_900_000);
    assert_eq!(Server::boot(&device).unwrap().last_id, 1);
}

#[test]
fn a_full_disk_keeps_the_last_snapshot_and_can_be_enlarged() {
    let (device, mut server) = saved(2 * MIB, 1200);
    let before = server.contents(1);
    server.write(1, &[(b"new", b"v")]).unwrap();
    assert_eq!(server.snapshot(), Err(Error::Tenant(1, Box::new(Error::Full))));
    device.medium().flushed.resize(4 * MIB, 0);
    let mut server = Server::boot(&device).unwrap();
    assert!(server.contents(1) == before);
    server.write(1, &[(b"new", b"v")]).unwrap();
    server.snapshot().unwrap();
}

#[test]
fn a_full_disk_refuses_durable_writes_until_a_tenant_is_removed() {
    let (device, mut server) = saved(2 * MIB, 1200);
    server.save(2, Keeping::Everything, &[]).unwrap();
    let refused = (0..1000u32).find_map(|n| {
        server.settle();
        server.write(2, &[(&n.to_le_bytes(), &[1; 3000])]).err()
    });
    assert_eq!(refused, Some(skelf_table::Error::JournalClosed));
    assert_eq!(server.heaps[&2].unflushed(), None);
    let mut server = Server::boot(&device).unwrap();
    server.remove(1).unwrap();
    server.settle();
    server.write(2, &[(b"k", b"v")]).unwrap();
}

#[test]
fn a_large_catalog_is_saved_on_a_disk_full_of_small_holes() {
    let (device, mut server) = saved(32 * MIB, 0);
    let names: Vec<_> = (0..2000u16).map(u16::to_be_bytes).collect();
    let description = vec![1; 2 * MIB];
    for step in [1, 2] {
        let files: Vec<_> = names.iter().step_by(step).map(|name| (&name[..], &name[..])).collect();
        let (heap, keeping) = (&server.heaps[&1], Keeping::Snapshots);
        let update =
            TenantUpdate { id: 1, description: &description, files: &files, heap, keeping };
        server.disk.save_tenant(&update, 1).unwrap();
    }
    server.snapshot().unwrap();
    let opened = Opened::open(Box::new(device), 0).unwrap();
    assert!(opened.tenants().eq([(1, &description[..])]));
}

#[test]
fn a_disk_that_is_not_ours_or_is_newer_is_left_alone() {
    let device = SimDisk::new(2 * MIB);
    device.medium().flushed[65_600] = 1;
    assert_eq!(refusal(&device, MIB), Error::Foreign);
    let (device, _) = saved(2 * MIB, 1);
    device.medium().flushed[0] = 2;
    assert_eq!(refusal(&device, MIB), Error::Newer(2));
    assert_eq!(refusal(&SimDisk::new(4096), MIB), Error::TooSmall);
}

#[test]
fn damage_and_too_little_memory_are_named_and_overwrite_nothing() {
    let (device, _) = saved(8 * MIB, 2000);
    assert_eq!(refusal(&device, MIB), Error::Tenant(1, Box::new(Error::Memory)));
    damage(&device, &[b'x'; 100], 0);
    assert_eq!(
        refusal(&device, 8 * MIB),
        Error::Tenant(1, Box::new(Error::Damaged("its snapshot")))
    );
    damage(&device, &[7; 100], 0);
    assert_eq!(refusal(&device, 8 * MIB), Error::Damaged("an extension"));
    device.medium().flushed.truncate(MIB);
    assert!(matches!(refusal(&device, 8 * MIB), Error::Damaged(_)));
}

#[test]
fn damage_inside_the_log_is_not_taken_for_its_end() {
    // In the payload, and in the frame's header.
    for back in [0, 125] {
        let (device, mut server) = saved(64 * MIB, 0);
        server.save(1, Keeping::Everything, &[]).unwrap();
        for value in [&b"first"[..], b"second", b"third", b"fourth"] {
            server.write(1, &[(b"k", value)]).unwrap();
            server.settle();
        }
        damage(&device, b"second", back);
        assert_eq!(refusal(&device, MIB), Error::Damaged("the log"));
    }
}

#[test]
fn damage_to_the_header_that_leads_to_the_logs_next_run_is_noticed() {
    let ends: [fn(&mut Server); 2] =
        [|server| server.snapshot().unwrap(), |server| _ = server.disk.poll(1001)];
    for (end, damaged) in ends.into_iter().flat_map(|end| (0..11).map(move |n| (end, n))) {
        let device = SimDisk::new(MIB);
        let mut server = Server::boot(&device).unwrap();
        for id in 1..=12 {
            server.save(id, Keeping::Snapshots, &[]).unwrap();
        }
        end(&mut server);
        // The log is alone on the disk, and starts with the boot's own frame in block 2.
        device.medium().flushed[(3 + damaged) * 4096] ^= 1;
        assert_eq!(refusal(&device, MIB), Error::Damaged("the log"));
    }
}

#[test]
fn either_superblock_is_enough() {
    let (device, server) = saved(2 * MIB, 10);
    for copy in [0, 4096, 0] {
        device.medium().flushed[copy..copy + 4096].fill(0x55);
        assert_eq!(Server::boot(&device).unwrap().contents(1), server.contents(1));
    }
    [20, 4116].into_iter().for_each(|at| device.medium().flushed[at] ^= 1);
    assert_eq!(refusal(&device, MIB), Error::Damaged("the superblock"));
}

#[test]
fn no_bytes_panic_the_decoders() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let byte = |_| if rng.u8(..8) == 0 { rng.u8(..) } else { rng.u8(..5) };
        skelf_disk::fuzz::fuzz(&(0..40).map(byte).collect::<Vec<_>>());
    }
}
