//! The copper PHY, which the driver shares with the card's management firmware.

use skelf_pci::{Error, Mmio, Platform, wait_for};

use crate::registers::*;

const ADDRESS: u32 = 1;
/// For the PHY's register 0: powered up, and negotiating afresh for up to a gigabit, full duplex.
const NEGOTIATE: u32 = 1 << 12 | 1 << 9 | 1 << 8 | 1 << 6;

/// Starts negotiation. The link comes up a few seconds later.
pub(crate) fn negotiate(registers: Mmio, platform: &dyn Platform) -> Result<(), Error> {
    let ours = SYNC_PHY_0 << (registers.read::<u32>(STATUS) >> STATUS_PORT_SHIFT & 1);
    let take = |owners: u32| (owners & ours << SYNC_FIRMWARE_SHIFT == 0).then_some(owners | ours);
    wait_for(platform, "the handover of its PHY", 1000, || change_owners(registers, take))?;
    registers.write(MDIC, MDIC_WRITE | ADDRESS << MDIC_PHY_SHIFT | NEGOTIATE);
    let written = wait_for(platform, "a write to its PHY", 100, || {
        registers.read::<u32>(MDIC) & (MDIC_READY | MDIC_ERROR) == MDIC_READY
    });
    wait_for(platform, "the return of its PHY", 1000, || {
        change_owners(registers, |owners| Some(owners & !ours))
    })?;
    written
}

/// Tries once to change who owns what, under the semaphore that guards that register.
fn change_owners(registers: Mmio, change: impl Fn(u32) -> Option<u32>) -> bool {
    let semaphore = registers.read::<u32>(SWSM);
    registers.write(SWSM, semaphore | SWSM_HELD);
    // The bit does not stick while the firmware holds the semaphore.
    let held = registers.read::<u32>(SWSM) & SWSM_HELD != 0;
    let owners = held.then(|| change(registers.read(SW_FW_SYNC))).flatten();
    owners.inspect(|&owners| registers.write(SW_FW_SYNC, owners));
    registers.write(SWSM, semaphore & !(SWSM_HELD | SWSM_SEEN));
    owners.is_some()
}
